"""What a model has trained and validated on. Its file carries this, as hashes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kgdg_agents.files.text import wording
from kgdg_agents.models.storage.model_file import read_model_file

# Strangers share a few words by chance, such as "Hi" and "Hello there".
_TELLING_WORDS = 6
_AMOUNTS = ("turns", "updates", "epochs")


class Exchange(NamedTuple):
    """A reply and the turn that it answers, in any case and punctuation, from any teacher."""

    prompt: int
    reply: int
    words: int

    @classmethod
    def of(cls, prompt: str, reply: str) -> "Exchange":
        prompt, reply = wording(prompt), wording(reply)
        return cls(short_hash(prompt), short_hash(reply), len(f"{prompt} {reply}".split()))

    @property
    def key(self) -> int:
        return _pair(self.prompt, self.reply)


def _pair(first: int, second: int) -> int:
    return (first >> 1) ^ second  # The shift tells the two orders apart.


def short_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@dataclass
class DataRecord:
    """It includes what the models that this one started from have seen."""

    trained: set[int] = field(default_factory=set)
    validated: set[int] = field(default_factory=set)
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
        trained, validated = (set(saved[name].tolist()) for name in ("trained", "validated"))
        return cls(trained, validated, saved["splits"], saved["teachers"], saved.get("amount", {}))

    def add_training(self, **amounts: float) -> None:
        self.amount = {name: total + amounts.get(name, 0) for name, total in self.amount.items()}

    def contents(self) -> dict[str, Any]:
        return vars(self) | {
            name: torch.tensor(sorted(getattr(self, name)), dtype=torch.long)
            for name in ("trained", "validated")
        }

    def seen_among(self, dialogues: Sequence[Sequence[Exchange]], fold: str) -> set[int]:
        """The indices of those that may not be scored as part of that fold."""
        known = self.trained | self.validated if fold == "test" else self.trained

        def is_seen(dialogue: Sequence[Exchange]) -> bool:
            shared = sum(each.words for each in dialogue if each.key in known)
            return shared >= max(_TELLING_WORDS, sum(each.words for each in dialogue) / 2)

        return {index for index, dialogue in enumerate(dialogues) if is_seen(dialogue)}


def keys_of(dialogues: Iterable[Sequence[Exchange]]) -> set[int]:
    """Of both sides, since the partner's turns are read too."""
    keys: set[int] = set()
    for dialogue in dialogues:
        keys.update(exchange.key for exchange in dialogue)
        keys.update(_pair(one.reply, other.prompt) for one, other in pairwise(dialogue))
    return keys
