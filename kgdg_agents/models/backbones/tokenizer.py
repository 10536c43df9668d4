"""A backbone's tokenizer, without transformers' wrapper."""

from functools import lru_cache
from typing import Any

import tokenizers

_CACHED_TEXTS = 200_000


class Tokenizer:
    """Text to ids and back. Text that spells a special token, such as `</s>`, stays text."""

    def __init__(self, serialized: str) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_str(serialized)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        # A text is read again at every later turn of its dialogue, and in every epoch.
        self.encode = lru_cache(maxsize=_CACHED_TEXTS)(self._encode)

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False).ids)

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
        return self._tokenizer.decode([token], skip_special_tokens=True)

    def decode(self, ids: list[int]) -> str:
        return " ".join(self._tokenizer.decode(ids, skip_special_tokens=True).split())
