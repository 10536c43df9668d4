"""The records that the tuning set is made of."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kgdg_agents.files.text import tidy
from tasks.episodes import digest, fold_of_each

Json = dict[str, Any]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Corpora:
    folder: Path
    # Only the documents that our teachers keep out of training, for fitting around a trained model.
    held_out: bool = False

    def articles(self) -> list[Json]:
        return self._kept(self._read("squad2/train.json")["data"], lambda a: a["title"])

    def stories(self) -> list[Json]:
        return self._kept(self._read("coqa/train.json"), lambda story: story["filename"])

    def pages(self) -> Json:
        return self._read("doc2dial/documents.json")

    def help_dialogues(self) -> list[Json]:
        dialogues = self._read_lines("doc2dial/train.jsonl")
        return self._kept(dialogues, lambda d: tidy(d["document"].rpartition("#")[0]))

    def places(self) -> list[Json]:
        domains = self._read("dstc9/knowledge.json").items()
        named = ((f"{domain}-{n}", p) for domain, listed in domains for n, p in listed.items())
        return [place for _, place in self._kept(named, lambda entry: entry[0])]

    def tasks(self) -> list[Json]:
        """All of MTRAG's, which the zoo's models are not trained on."""
        return self._read_lines("mtrag/reference.jsonl")

    def _kept(self, records: Iterable[_Record], unit_of: Callable[[_Record], str]) -> list[_Record]:
        named = [(digest(unit_of(record)), record) for record in records]
        fold_of = fold_of_each(name for name, _ in named)
        return [record for name, record in named if not self.held_out or fold_of[name] != "train"]

    def _read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text(encoding="utf-8"))

    def _read_lines(self, name: str) -> list[Json]:
        with (self.folder / name).open(encoding="utf-8") as lines:
            return list(map(json.loads, lines))
