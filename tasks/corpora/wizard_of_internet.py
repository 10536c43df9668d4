"""Wizard of the Internet (Komeili, Shuster and Weston, 2022), with the pages that were found."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance
from .download import built_folder, read_json_lines
from .published import Corpus, Split

_MakePiece = Callable[[str, str, str], Piece]


def _read(split: Split) -> Iterator[Episode]:
    dialogues = (entry for line in read_json_lines(split.path) for entry in line.items())
    for name, dialogue in split.among(dialogues, lambda entry: entry[0]):
        # A page is found at many turns, which then share its lines.
        piece = cache(lambda text, title, url: Piece(tidy(text), tidy(title), url))
        turns = _turns(dialogue["dialog_history"], piece)
        yield Episode(name, turns, tidy(dialogue["apprentice_persona"]))


def _turns(actions: list[dict[str, Any]], piece: _MakePiece) -> list[Utterance]:
    turns: list[Utterance] = []
    heard: list[str] = []
    pool: tuple[Piece, ...] = ()
    for action in actions:
        if action["action"] == "Apprentice => Wizard":
            heard.append(tidy(action["text"]))
        elif action["action"] == "Wizard => Apprentice":
            lines = [(p, is_used) for p, is_used in _lines(action["context"], piece) if p.text]
            # The last pages stay, or an empty pool would give away that the wizard needed none.
            pool = tuple(dict.fromkeys(p for p, _ in lines)) or pool
            gold = tuple(dict.fromkeys(p for p, is_used in lines if is_used))
            turns += [Utterance(text, False, pool) for text in heard]
            turns.append(Utterance(tidy(action["text"]), True, pool, gold))
            heard = []
    return turns


def _lines(context: dict[str, Any], piece: _MakePiece) -> Iterator[tuple[Piece, bool]]:
    # The first row of ticks is the box for having used no page.
    ticks = context["selected_contents"]
    for row, page in enumerate(context["contents"], 1):
        for column, line in enumerate(page["content"]):
            yield piece(line, page["title"], page["url"]), ticks[row][column] and not ticks[0][0]


CORPUS = Corpus(
    "Wizard of the Internet",
    "http://parl.ai/downloads/wizard_of_internet/wizard_of_internet.tgz",
    {"train": ("train.jsonl",), "valid": ("valid.jsonl",), "test": ("test.jsonl",)},
    _read,
    unit="dialogue",
    fetch=partial(built_folder, task="wizard_of_internet"),
)
