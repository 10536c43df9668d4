"""DSTC11's track 5 (Zhao et al., 2023): questions that reviews and FAQs answer, amid bookings.

A log ends with a turn of the user, and may repeat other logs. Only that turn has a label, so each
log asks for one reply, and the rest of it is history.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from string import capwords
from typing import Any, ClassVar

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy, wording

from ..episodes import Episode, Utterance, digest
from .download import read_json
from .published import Files, PublishedTeacher, Split

# Whether the system spoke, and what was said.
_Log = tuple[tuple[bool, str], ...]
_Key = tuple[str, str]
# A pool is filled up to this many, since an empty one would give away that the reply needs no
# knowledge.
_FEWEST_PLACES = 2


class _Place:
    """A hotel or a restaurant."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        title = capwords(entry["name"])
        self.spoken_name = re.sub(r"^ the | restaurant $", " ", _words(entry["name"]))
        self.pieces: dict[tuple[str, ...], Piece] = {
            ("review", review, number): Piece(tidy(sentence), title)
            for review, written in entry["reviews"].items()
            for number, sentence in written["sentences"].items()
        }
        for number, faq in entry["faqs"].items():
            self.pieces["faq", number] = Piece(tidy(f"{faq['question']} {faq['answer']}"), title)

    def cited(self, mark: Mapping[str, Any]) -> Piece:
        fields = ("doc_type", "doc_id", "sent_id")[: 3 if mark["doc_type"] == "review" else 2]
        return self.pieces[tuple(str(mark[field]) for field in fields)]


class Dstc11Teacher(PublishedTeacher):
    name = "kgdg:dstc11"
    title = "DSTC11"
    address = "data/ in https://github.com/alexa/dstc11-track5"
    files: ClassVar[Files] = {
        "train": ("train/labels.json", "labels.json"),
        "valid": ("val/labels.json",),
        "test": ("test/labels.json",),
    }
    companions = "the logs.json beside each and knowledge.json"
    unit = "dialogue group"

    def read_split(self, split: Split) -> Iterator[Episode]:
        knowledge = read_json(split.companion(split.folder / "knowledge.json"))
        places = {
            (domain, number): _Place(entry)
            for domain, entries in knowledge.items()
            for number, entry in entries.items()
        }
        logs = read_json(split.companion(split.path.with_name("logs.json")))
        said = (tuple((turn["speaker"] == "S", tidy(turn["text"])) for turn in log) for log in logs)
        labelled = dict(zip(said, read_json(split.path), strict=True))
        subjects = _subjects(labelled)
        labels = dict(split.among(labelled.items(), lambda entry: subjects[_opening(entry[0])]))
        # A reply that needs no knowledge is written only in the logs that go on from it.
        sequels = {
            log[:index]: text
            for log in labels
            for index, (by_system, text) in enumerate(log)
            if by_system and log[:index] in labels
        }
        for log, label in labels.items():
            reply = tidy(label["response"]) if label["target"] else sequels.get(log)
            if not reply:
                continue
            marks = [((m["domain"], str(m["entity_id"])), m) for m in label.get("knowledge", ())]
            pool = _pool(log, places, (key for key, _ in marks))
            gold = tuple(dict.fromkeys(places[key].cited(mark) for key, mark in marks))
            turns = [
                Utterance(text, by_system, pool, is_history=by_system) for by_system, text in log
            ]
            turns.append(Utterance(reply, True, pool, gold, answerable=label["target"] or None))
            yield Episode(digest("\n".join(text for _, text in log))[:12], turns)


def _subjects(labels: Mapping[_Log, Any]) -> dict[str, str]:
    """What each dialogue is split by: a place that it cites, whose reviews then stay together."""
    cited: dict[str, list[str]] = {}
    for log, label in labels.items():
        names = cited.setdefault(_opening(log), [])
        names += [f"{mark['domain']} {mark['entity_id']}" for mark in label.get("knowledge", ())]
    return {opening: min(names, default=opening) for opening, names in cited.items()}


def _pool(log: _Log, places: Mapping[_Key, _Place], cited: Iterable[_Key]) -> tuple[Piece, ...]:
    """All that is known of the places that were named. A cited one may have been misspelled."""
    words = _words(" ".join(text for _, text in log))
    chosen = {key for key, place in places.items() if place.spoken_name in words} | set(cited)
    keys, start = list(places), int(digest(_opening(log)), 16)
    while len(chosen) < min(_FEWEST_PLACES, len(keys)):
        chosen.add(keys[start % len(keys)])
        start += 1
    return tuple(piece for key in sorted(chosen) for piece in places[key].pieces.values())


def _opening(log: _Log) -> str:
    """What all the logs of one dialogue share."""
    return wording(log[0][1])


def _words(text: str) -> str:
    unquoted = text.replace("'", "")
    return f" {wording(unquoted)} "
