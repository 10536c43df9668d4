"""PERSONA-CHAT (Zhang et al., 2018), ConvAI2 (Dinan et al., 2019) and Synthetic-Persona-Chat."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_train_model
from kgdg_agents.agents.messages import PERSONA_PREFIX, SILENCE, clean
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, read_text, tidy, wording

from ..episodes import FOLDS, Episode, Utterance, digest, share_of
from ..teacher import Flags, GroundedTeacher
from .download import corpus_file, read_json
from .published import Files, PublishedTeacher, Split

# What the partner said, the reply, and the candidates for it.
_Exchange = tuple[str, str, Sequence[str]]
_SPACE_BEFORE_A_MARK = re.compile(r" +(?=[,.!?;:])")
_CAPITAL = re.compile(r"(?:^|(?<=[.!?] ))[a-z]|\bi\b")
_LAYOUT = (
    "personachat_self_original.json has a list under `train` and under `valid`. Each dialogue has "
    "`personality`, and `utterances` with `history` and `candidates`. "
    "For dialogues of your own, use -t kgdg:file."
)
_SHARE_TO_VALIDATE = 0.03
_SPEAKERS = ("1", "2")
_LINE = re.compile(r"^User ([12]): *(\S.*)", re.MULTILINE)
# The model that wrote Synthetic-Persona-Chat left stage directions, and blanks such as "[name]".
_BLANK = re.compile(r"[\[(*]|\buser \d", re.IGNORECASE)
# Many personas share one line, such as "I like to read."
_LINES_THAT_TELL = 2


class PersonachatTeacher(GroundedTeacher):
    name = "kgdg:personachat"
    flags: ClassVar[Flags] = {
        "personachat_edition": {
            "choices": ["personachat", "convai2"],
            "default": "personachat",
            "help": "The first release, or the larger one of the ConvAI2 competition.",
        },
        "personachat_personas": {
            "choices": ["original", "revised"],
            "default": "original",
            "help": "Revised personas say the same in other words.",
        },
        "personachat_case": {
            "choices": ["lower", "ordinary"],
            "default": "lower",
            "help": "ordinary: with capitals, and no space before punctuation.",
        },
        "personachat_file": {
            "type": "nonestr",
            "default": None,
            "help": "A local personachat_self_original.json, in place of a download.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        episodes = self._as_published(fold)
        is_ordinary = self.opt["personachat_case"] == "ordinary"
        return list(map(in_ordinary_case, episodes)) if is_ordinary else episodes

    def _as_published(self, fold: str) -> list[Episode]:
        read, has_test = self._edition()
        if has_test:
            return read(fold)
        if fold == "test":
            warn_once("ConvAI2's test set is not public, so `test` is its validation set.")
            return read("valid")
        if not is_train_model(self.opt):
            return read(fold)
        # A model that is chosen on the validation set would have no held-out score.
        episodes = read("train")
        held = {each.dialogue_id for each in share_of(episodes, _SHARE_TO_VALIDATE, seed=-1)}
        return [each for each in episodes if (each.dialogue_id in held) == (fold == "valid")]

    def _edition(self) -> tuple[Callable[[str], list[Episode]], bool]:
        """Its reader, and whether it has a test set."""
        edition, personas = self.opt["personachat_edition"], self.opt["personachat_personas"]
        if not self.opt["personachat_file"]:
            read = partial(_read_lines, self.opt["datapath"], edition=edition, personas=personas)
            return read, edition != "convai2"
        if (edition, personas) != ("personachat", "original"):
            raise InputError(
                "--personachat-file settles the edition and the personas. "
                "Leave out --personachat-edition and --personachat-personas."
            )
        path = Path(self.opt["personachat_file"]).expanduser()
        folds = read_json(path)
        has_test = isinstance(folds, dict) and "test" in folds
        return partial(_read_json, path, folds), has_test


def _read_lines(datapath: str, fold: str, edition: str, personas: str) -> list[Episode]:
    name = f"{'personachat/' if edition == 'personachat' else ''}{fold}_self_{personas}.txt"
    path = corpus_file(datapath, edition, name)
    dialogues: list[tuple[list[str], list[_Exchange]]] = []
    for number, line in enumerate(read_text(path, "corpus file").split("\n"), 1):
        position, _, rest = line.partition(" ")
        if position == "1":
            dialogues.append(([], []))
        if dialogues and rest.startswith(PERSONA_PREFIX):
            dialogues[-1][0].append(rest.removeprefix(PERSONA_PREFIX))
        elif dialogues and "\t" in rest:
            said, reply, _, candidates, *_ = *rest.split("\t"), "", ""
            dialogues[-1][1].append((said, reply, candidates.split("|") if candidates else ()))
        elif line.strip():
            raise Place(path, number).error("neither a persona nor a turn. Download it again.")
    return [_episode(f"{fold}-{n}", *dialogue) for n, dialogue in enumerate(dialogues, 1)]


def _read_json(path: Path, folds: Any, fold: str) -> list[Episode]:
    """`folds` is what the file holds."""
    if not (isinstance(folds, dict) and isinstance(folds.get(fold), list) and folds[fold]):
        raise InputError(f"{path} has no `{fold}` dialogues. {_LAYOUT}")
    episodes = []
    for number, dialogue in enumerate(folds[fold], 1):
        try:
            exchanges = [
                (_texts(u["history"])[-1], _texts(u["candidates"])[-1], u["candidates"])
                for u in dialogue["utterances"]
            ]
            persona = _texts(dialogue["personality"])
        except (LookupError, TypeError) as error:
            raise InputError(f"{path}, `{fold}` dialogue {number} is amiss. {_LAYOUT}") from error
        episodes.append(_episode(f"{fold}-{number}", persona, exchanges))
    return episodes


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError(value)
    return value


def _episode(name: str, persona: Sequence[str], exchanges: Sequence[_Exchange]) -> Episode:
    pool = tuple(Piece(clean(line)) for line in persona)
    turns = []
    for said, reply, candidates in exchanges:
        if said.replace(" ", "") != SILENCE:  # The JSON edition spells it with spaces.
            turns.append(Utterance(clean(said), False, pool))
        turns.append(Utterance(clean(reply), True, pool, candidates=tuple(map(clean, candidates))))
    return Episode(name, turns)


def in_ordinary_case(episode: Episode) -> Episode:
    """Sentences get their capitals and their marks close up. Names stay in lower case."""
    pool = tuple(Piece(_ordinary(piece.text)) for turn in episode.turns[:1] for piece in turn.pool)
    turns = [
        replace(t, text=_ordinary(t.text), pool=pool, candidates=[*map(_ordinary, t.candidates)])
        for t in episode.turns
    ]
    return replace(episode, turns=turns)


def _ordinary(text: str) -> str:
    closed = _CAPITAL.sub(lambda found: found[0].upper(), _SPACE_BEFORE_A_MARK.sub("", text))
    return closed + "." * closed[-1:].isalnum()


class SyntheticPersonaChatTeacher(PublishedTeacher):
    """Synthetic-Persona-Chat (Jandaghi et al., 2023): model-written talk in the same personas."""

    name = "kgdg:synthetic_persona_chat"
    title = "Synthetic-Persona-Chat"
    address = "data/ in https://github.com/google-research-datasets/Synthetic-Persona-Chat"
    files: ClassVar[Files] = {fold: (f"**/Synthetic-Persona-Chat_{fold}.csv",) for fold in FOLDS}
    unit = "dialogue"

    def read(self, fold: str) -> list[Episode]:
        """Training leaves out the personas that PERSONA-CHAT is scored on."""
        episodes = super().read(fold)
        for scored in ("valid", "test") if fold == "train" else ():
            others = _read_lines(self.opt["datapath"], scored, "personachat", "original")
            episodes = _without_personas_of(episodes, others)
        return episodes

    def read_split(self, split: Split) -> Iterator[Episode]:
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


def _without_personas_of(episodes: Iterable[Episode], others: Iterable[Episode]) -> list[Episode]:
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
