"""MTRAG and MTRAG-UN (Katsis et al., 2025): a task is a conversation so far, and its next reply.

The publisher gives a task only the passages that its reply used, so an unanswerable one has none.
Here passages of other conversations in the same split and collection fill every pool to one size.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance, history, linked_groups
from .download import read_json_lines
from .passages import Lookalikes, Passage
from .published import Files, PublishedTeacher, Split

_Task = Mapping[str, Any]
# The most that MTRAG-UN gives a task.
_PASSAGES_OF_A_POOL = 10
# A partial answer, a request to clarify and small talk count as neither of these.
_ANSWERABLE = {"ANSWERABLE": True, "UNANSWERABLE": False}
_OFFSETS = re.compile(r"(_\d+-\d+)?-\d+-\d+$")


class MtragTeacher(PublishedTeacher):
    name = "kgdg:mtrag"
    title = "MTRAG"
    address = "a generation_tasks/ folder in https://github.com/IBM/mt-rag-benchmark"
    files: ClassVar[Files] = {"train": ("reference.jsonl",)}
    unit = "document group"

    def read_split(self, split: Split) -> Iterator[Episode]:
        # Editions differ in the case of their keys.
        tasks = [{k.lower(): v for k, v in task.items()} for task in read_json_lines(split.path)]
        group_of = _groups(tasks)
        tasks = list(split.among(tasks, lambda task: group_of[task["conversation_id"]]))
        of_collection: defaultdict[str, set[str]] = defaultdict(set)
        of_group: defaultdict[str, set[str]] = defaultdict(set)
        for task in tasks:
            of_collection[task["collection"]] |= _passages(task)
            of_group[group_of[task["conversation_id"]]] |= _passages(task)
        lookalikes = {name: Lookalikes(passages) for name, passages in of_collection.items()}
        pieces = cache(_pieces)
        for task in tasks:
            own, said = _passages(task), [turn["text"] for turn in task["input"]]
            # The conversation's other passages may well hold the answer, and are not marked.
            barred = of_group[group_of[task["conversation_id"]]]
            query = " ".join(said[-3:])
            shown = lookalikes[task["collection"]].fill(own, query, _PASSAGES_OF_A_POOL, barred)
            pool = tuple(dict.fromkeys(piece for passage in shown for piece in pieces(passage)))
            answerable = _ANSWERABLE.get(task["answerability"][0])
            used = [passage for passage in shown if passage in own and answerable is not False]
            gold = tuple(dict.fromkeys(piece for passage in used for piece in pieces(passage)))
            reply = Utterance(
                tidy(task["targets"][0]["text"]), True, pool, gold, answerable=answerable
            )
            yield Episode(task["conversation_id"], [*history(said, pool), reply])


def _passages(task: _Task) -> set[str]:
    """Each has its title on the first line, which some texts repeat."""
    titled = ((tidy(c.get("title") or ""), c["text"]) for c in task["contexts"])
    return {f"{title}\n" + text.removeprefix(f"{title}\n") for title, text in titled}


def _pieces(passage: str) -> tuple[Piece, ...]:
    title, _, text = passage.partition("\n")
    return Passage(text, title).pieces


def _groups(tasks: Sequence[_Task]) -> dict[str, str]:
    """One name for all the conversations that are linked by the documents that they cite."""
    return linked_groups(
        [
            task["conversation_id"],
            *("of " + _OFFSETS.sub("", c["document_id"]) for c in task["contexts"]),
        ]
        for task in tasks
    )
