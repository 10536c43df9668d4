"""Synthetic-Persona-Chat (Jandaghi et al., 2023): model-written talk in PERSONA-CHAT's personas."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import read_text, tidy, wording

from ..episodes import Episode, Utterance, digest
from .published import Corpus, Split

_SPEAKERS = ("1", "2")
_LINE = re.compile(r"^User ([12]): *(\S.*)", re.MULTILINE)
# The model that wrote it left blanks such as "[user 1's name]", and stage directions.
_BLANK = re.compile(r"[\[(*]|\buser \d", re.IGNORECASE)
# Many personas share one line, such as "I like to read."
_LINES_THAT_TELL = 2


def _read(split: Split) -> Iterator[Episode]:
    rows = csv.DictReader(io.StringIO(read_text(split.path, "corpus file")))
    for row in split.among(rows, lambda row: row["Best Generated Conversation"]):
        conversation = row["Best Generated Conversation"]
        said = [(speaker, tidy(text)) for speaker, text in _LINE.findall(conversation)]
        for bot in _SPEAKERS:
            lines = filter(None, map(tidy, row[f"user {bot} personas"].splitlines()))
            pool = tuple(map(Piece, lines))
            turns = [
                Utterance(text, speaker == bot, pool, is_history=bool(_BLANK.search(text)))
                for speaker, text in said
            ]
            yield Episode(f"{digest(conversation)[:12]}-{bot}", turns)


def without_personas_of(episodes: Iterable[Episode], others: Iterable[Episode]) -> list[Episode]:
    holders: defaultdict[str, set[int]] = defaultdict(set)
    for number, other in enumerate(others):
        for line in _persona(other):
            holders[line].add(number)

    def is_new(episode: Episode) -> bool:
        shared = Counter(number for line in _persona(episode) for number in holders[line])
        return max(shared.values(), default=0) < _LINES_THAT_TELL

    return list(filter(is_new, episodes))


def _persona(episode: Episode) -> set[str]:
    return {wording(piece.text) for turn in episode.turns[:1] for piece in turn.pool}


CORPUS = Corpus(
    "Synthetic-Persona-Chat",
    "data/ in https://github.com/google-research-datasets/Synthetic-Persona-Chat",
    {fold: (f"**/Synthetic-Persona-Chat_{fold}.csv",) for fold in ("train", "valid", "test")},
    _read,
    unit="dialogue",
)
