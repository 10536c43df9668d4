"""A backbone's tokenizer, without transformers' wrapper."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

import tokenizers

_CACHED_TEXTS = 200_000
_UNKNOWN, _LOST = "<unk>", "\ufffd"


class Tokenizer:
    """Text to ids and back. Text that spells a special token, such as `</s>`, stays text.

    T5's vocabulary lacks such characters as `~` and `{`. They are read as the unknown token, and
    a reply that copies one gets the characters back from the texts that it was written from.
    """

    def __init__(self, serialized: str) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_str(serialized)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        # Among SentencePiece's own pieces are the special tokens, which no setting turns off.
        is_lossy = isinstance(self._tokenizer.model, tokenizers.models.Unigram)
        self._unknown = self._tokenizer.token_to_id(_UNKNOWN) if is_lossy else None
        self._read_as: dict[int, int] = {}
        if self._unknown is not None:
            added = self._tokenizer.get_added_tokens_decoder()
            self._read_as = {token: self._unknown for token in added if added[token].special}
        # A text is read again at every later turn of its dialogue, and in every epoch.
        self.encode = lru_cache(maxsize=_CACHED_TEXTS)(self._encode)

    def _encode(self, text: str) -> tuple[int, ...]:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return tuple(self._read_as.get(token, token) for token in ids)

    def encode_joined(self, text: str) -> tuple[int, ...]:
        """As it follows other text. SentencePiece would start it with a space in any case."""
        ids = self.encode(text)
        return ids[1:] if ids and self.spell(ids[0]) == " " != text[0] else ids

    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode_framed(self, text: str, limit: int) -> list[int]:
        """At most `limit` tokens of the text, inside the special tokens its network expects."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        encoding.truncate(limit)
        return self._tokenizer.post_process(encoding).ids

    def encode_pair(self, first: str, second: str, limits: tuple[int, int]) -> Any:
        """Both texts in one frame, each cut to its limit, as an `Encoding` of `tokenizers`."""
        # `post_process` would trim RoBERTa's offsets a second time, and so the texts are cut.
        return self._tokenizer.encode(self._cut(first, limits[0]), self._cut(second, limits[1]))

    def _cut(self, text: str, limit: int) -> str:
        offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
        return text[: offsets[limit][0]].rstrip() if len(offsets) > limit else text

    def spell(self, token: int) -> str:
        """With the space that it starts with, if any. A special token is empty."""
        return self._following([token])

    def decode(self, ids: Sequence[int], sources: Iterable[str] = ()) -> str:
        """`sources` are the texts that unknown tokens were copied from."""
        if self._unknown not in ids:
            return " ".join(self._tokenizer.decode(ids, skip_special_tokens=True).split())
        text, start, sources = "", 0, tuple(sources)
        for position in (position for position, token in enumerate(ids) if token == self._unknown):
            text += self._following(ids[start:position]) + self._copied(ids, position, sources)
            start = position + 1
        return " ".join((text + self._following(ids[start:])).split())

    @cached_property
    def _letter(self) -> tuple[int, ...]:
        return self.encode("a")

    def _following(self, ids: Sequence[int]) -> str:
        """SentencePiece drops the space at the start of a text, so a letter goes before it."""
        before = self._tokenizer.decode(self._letter)
        return self._tokenizer.decode([*self._letter, *ids])[len(before) :]

    def _copied(self, ids: Sequence[int], position: int, sources: Sequence[str]) -> str:
        """The unknown characters whose neighbours match those at `position` the furthest."""
        found = []
        for text in sources:
            own = self.encode(text)
            offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
            for other in (other for other, token in enumerate(own) if token == self._unknown):
                after = _agreement(ids[position:], own[other:])
                before = _agreement(ids[:position][::-1], own[:other][::-1])
                found.append((before + after, text[slice(*offsets[other])].strip()))
        return max(found, key=lambda each: each[0], default=(0, _LOST))[1]


def _agreement(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))
