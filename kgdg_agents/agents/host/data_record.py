"""What a model has trained and validated on. Its file carries this, as hashes.

A dialogue is known again in two ways: by its exchanges, which finds a part of it word for word, and
by a signature of its rare trigrams, which outlasts edits and passes over boilerplate.
"""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from kgdg_agents.files.text import wording
from kgdg_agents.models.storage.model_file import read_model_file

_AMOUNTS = ("turns", "updates", "epochs")
# A rare trigram is in at most this many episodes. A dialogue may have one for each side.
_RARE = 3
_SIGNATURE_SIZE = 16
# Unrelated dialogues may share fewer than these by chance.
_TELLING_TRIGRAMS, _TELLING_REPLY_WORDS = 3, 8
_SHARE_OF_A_SIGNATURE, _SHARE_OF_THE_WORDS = 0.5, 0.9


class Exchange(NamedTuple):
    """A reply and the turn that it answers, without their case and punctuation."""

    prompt: str
    reply: str

    @classmethod
    def of(cls, prompt: str, reply: str) -> "Exchange":
        return cls(wording(prompt), wording(reply))


Dialogue = Sequence[Exchange]


def trigrams(texts: Iterable[str]) -> set[int]:
    words = " ".join(texts).encode(errors="replace").split()
    return {zlib.crc32(b" ".join(words[n : n + 3])) for n in range(len(words) - 2)}


def short_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@dataclass
class Seen:
    """A set of dialogues."""

    exchanges: set[int] = field(default_factory=set)
    signatures: set[tuple[int, ...]] = field(default_factory=set)
    # The trigrams that are not rare, among the dialogues that this command has added.
    common: set[int] = field(default_factory=set)

    def add(self, dialogues: Sequence[Dialogue], common: Iterable[int] = ()) -> None:
        of_each = [np.fromiter(trigrams(chain(*each)), np.uint32) for each in dialogues]
        found, counts = np.unique(
            np.concatenate([np.empty(0, np.uint32), *of_each]), return_counts=True
        )
        self.common.update(found[counts > _RARE].tolist(), common)
        for dialogue, own in zip(dialogues, of_each, strict=True):
            # Both sides, since the partner's turns are read too.
            self.exchanges.update(map(_key, pairwise(chain(*dialogue))))
            if len(rare := sorted(set(own.tolist()) - self.common)) >= _TELLING_TRIGRAMS:
                self.signatures.add(tuple(rare[:_SIGNATURE_SIZE]))

    def update(self, *others: "Seen") -> None:
        for other in others:
            self.exchanges |= other.exchanges
            self.signatures |= other.signatures

    def repeats(self, dialogue: Dialogue) -> bool:
        words = [(len(each.reply.split()), _key(each) in self.exchanges) for each in dialogue]
        return sum(n for n, is_known in words if is_known) >= _SHARE_OF_THE_WORDS * _words(dialogue)

    def resembling(self, dialogues: Sequence[Dialogue]) -> set[int]:
        """The indices of the dialogues that share many rare trigrams with a recorded one."""
        holders = defaultdict(list)
        for signature in self.signatures:
            for trigram in signature:
                holders[trigram].append(signature)
        found = set()
        for index, dialogue in enumerate(dialogues):
            hits = Counter(s for t in trigrams(chain(*dialogue)) for s in holders.get(t, ()))
            for signature, count in hits.items():
                if count >= max(_TELLING_TRIGRAMS, _SHARE_OF_A_SIGNATURE * len(signature)):
                    found.add(index)
        return found

    def contents(self) -> dict[str, torch.Tensor]:
        rows = [(*each, *[0] * (_SIGNATURE_SIZE - len(each))) for each in sorted(self.signatures)]
        return {
            "exchanges": _tensor(self.exchanges),
            "signatures": torch.from_numpy(np.array(rows, np.uint32).view(np.int32)),
        }

    @classmethod
    def from_contents(cls, saved: dict[str, torch.Tensor]) -> "Seen":
        rows = saved["signatures"].numpy().view(np.uint32).tolist()
        return cls(set(saved["exchanges"].tolist()), {tuple(filter(None, row)) for row in rows})


def _key(turns: Iterable[str]) -> int:
    return short_hash("\n".join(turns))


def _words(dialogue: Dialogue) -> int:
    return sum(len(exchange.reply.split()) for exchange in dialogue)


def _tensor(keys: set[int]) -> torch.Tensor:
    return torch.tensor(sorted(keys), dtype=torch.long)


@dataclass
class DataRecord:
    """It includes what the models that this one started from have seen."""

    trained: Seen = field(default_factory=Seen)
    validated: Seen = field(default_factory=Seen)
    # Dialogues that a task held out when training began. They never count as edited copies of a
    # training dialogue, however like one they are.
    held_out: set[int] = field(default_factory=set)
    # How single files were split, as `kgdg:file` describes that.
    splits: dict[str, Any] = field(default_factory=dict)
    # For each task that it trained on, the flags that chose its data.
    teachers: dict[str, dict[str, Any]] = field(default_factory=dict)
    # How much it has trained. Empty where it started from a model that does not say.
    amount: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_AMOUNTS, 0))

    @classmethod
    def read(cls, path: Path | None) -> "DataRecord":
        """Empty for a model whose format has none."""
        if not (saved := path and read_model_file(path, None, "data")["data"]):
            return cls(amount={}) if path else cls()
        trained, validated = (Seen.from_contents(saved[name]) for name in ("trained", "validated"))
        read = {"trained": trained, "validated": validated}
        return cls(**saved | read | {"held_out": set(saved["held_out"].tolist())})

    def add_training(self, **amounts: float) -> None:
        self.amount = {name: total + amounts.get(name, 0) for name, total in self.amount.items()}

    def contents(self) -> dict[str, Any]:
        seen = {"trained": self.trained.contents(), "validated": self.validated.contents()}
        return vars(self) | seen | {"held_out": _tensor(self.held_out)}

    def hold_out(self, dialogues: Sequence[Dialogue]) -> None:
        """Call this before the dialogues that they are held out from are added."""
        edits = self.trained.resembling(dialogues) | self.validated.resembling(dialogues)
        self.held_out.update(
            _key(chain(*each)) for n, each in enumerate(dialogues) if n not in edits
        )

    def seen_among(self, dialogues: Sequence[Dialogue], fold: str) -> set[int]:
        """The indices of the dialogues that the model has seen, and that this fold leaves out."""
        seen = Seen()
        seen.update(self.trained, *[self.validated] * (fold == "test"))
        repeated = {index for index, dialogue in enumerate(dialogues) if seen.repeats(dialogue)}
        if len(repeated) == len(dialogues):
            return repeated
        alike = seen.resembling(dialogues)
        edited = {index for index in alike if _key(chain(*dialogues[index])) not in self.held_out}
        long = {index for index in repeated if _words(dialogues[index]) >= _TELLING_REPLY_WORDS}
        return edited | long | (repeated & alike)
