"""Wizard of Wikipedia, the two corpora that were made from it, and Wizard of the Internet."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from parlai.utils.misc import warn_once

from kgdg_agents.agents.messages import clean
from kgdg_agents.dialogue import NO_KNOWLEDGE, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance, digest, history
from ..teacher import Flags, GroundedTeacher
from .download import built_folder, corpus_file, read_json, read_json_lines
from .published import Files, PublishedTeacher, Split

_MakePiece = Callable[..., Piece]


class WowTeacher(GroundedTeacher):
    """Wizard of Wikipedia (Dinan et al., 2019), with the pools and gold of ParlAI's teacher."""

    name = "kgdg:wow"
    split = "random_split"
    flags: ClassVar[Flags] = {
        "wow_historical_count": {
            "type": "bool",
            "default": False,
            "help": "Drop the last turn of a wizard who both opens and closes, as ParlAI does.",
        }
    }

    def read(self, fold: str) -> list[Episode]:
        name = "train" if fold == "train" else f"{fold}_{self.split}"
        path = corpus_file(self.opt["datapath"], "wizard_of_wikipedia", f"{name}.json")
        # A sentence is in the pools of many turns, which then share it.
        piece = cache(lambda text, title: Piece(clean(text), clean(title)))
        episodes = []
        for number, dialogue in enumerate(read_json(path), 1):
            turns = _wikipedia_turns(dialogue, piece)
            if self.opt["wow_historical_count"] and turns[0].by_bot:
                turns = turns[: (len(turns) - 1) // 2 * 2]
            episodes.append(Episode(f"{name}-{number}", turns, clean(dialogue["chosen_topic"])))
        return episodes


class WowUnseenTeacher(WowTeacher):
    """The same training set, scored on topics that it lacks."""

    name = "kgdg:wow_unseen"
    split = "topic_split"


def _wikipedia_turns(dialogue: dict[str, Any], piece: _MakePiece) -> list[Utterance]:
    said = dialogue["dialog"]
    turns: list[Utterance] = []
    for index, turn in enumerate(said):
        if "Wizard" not in turn["speaker"]:
            continue
        passages = {dialogue["chosen_topic"]: dialogue["chosen_topic_passage"]}
        for earlier in reversed(said[max(index - 2, 0) : index]):
            for retrieved in earlier["retrieved_passages"]:
                for title, sentences in retrieved.items():
                    passages.setdefault(title, sentences)
        pool = tuple(piece(s, title) for title in passages for s in passages[title] if s.strip())
        gold = tuple(piece(*checked) for checked in _checked(turn, passages))
        # The apprentice saw no document: what they said fetched this one.
        turns += [Utterance(clean(t["text"]), False, pool) for t in said[len(turns) : index]]
        candidates = tuple(map(clean, turn.get("candidate_responses", ())))
        turns.append(Utterance(clean(turn["text"]), True, pool, gold, candidates=candidates))
    # Kept for the historical count, which goes by the length of the dialogue.
    return turns + [Utterance(clean(t["text"]), False, ()) for t in said[len(turns) :]]


def _checked(turn: dict[str, Any], passages: dict[str, list[str]]) -> list[tuple[str, str]]:
    """The sentence that the wizard ticked, and its title. The corpus's own title is often wrong."""
    key, sentence = next(iter((turn.get("checked_sentence") or {}).items()), ("", NO_KNOWLEDGE))
    if sentence == NO_KNOWLEDGE:
        return []
    named = [*(turn.get("checked_passage") or {}).values()][:1]
    in_key = " ".join(key.split("_")[1:-1])  # As in self_Maple_syrup_0.
    titles = (title for title in (*named, in_key, *passages) if sentence in passages.get(title, ()))
    return [(sentence, next(titles, ""))]


class WowPpTeacher(PublishedTeacher):
    """WoW++ (Eric et al., 2021): Wizard of Wikipedia, with every sentence rated by people."""

    name = "kgdg:wow_pp"
    title = "WoW++"
    address = "wow++/ in https://github.com/alexa/wow-plus-plus"
    files: ClassVar[Files] = {"test": ("full_test_random_augmented_wow.json",)}

    def read(self, fold: str) -> list[Episode]:
        if fold != "test":
            raise InputError(
                f"{self.name} is for measuring alone, and has no {fold} set. Give -dt test."
            )
        return super().read(fold)

    def read_split(self, split: Split) -> Iterator[Episode]:
        for name, dialogue in read_json(split.path).items():
            rated = [
                (_rated_piece(rating["label"]), rating)
                for rating in dialogue["annotated_sentences"]
            ]
            pool = tuple(dict.fromkeys(piece for piece, _ in rated))
            gold = tuple(
                dict.fromkeys(p for p, rating in rated if rating["relevance"] == "relevant")
            )
            best, _ = max(rated, key=lambda entry: entry[1]["confidence"])
            said = history([_repaired(text) for text in dialogue["turns"]], pool)
            turns = [*said, Utterance(best.text, True, pool, gold, is_placeholder=True)]
            yield Episode(name, turns, _repaired(dialogue["topic"]))


def _rated_piece(label: str) -> Piece:
    title, sentence = label.split("<knowledge_separator>", 1)
    return Piece(_repaired(sentence), _repaired(title))


def _repaired(text: str) -> str:
    """Some of the publisher's text is UTF-8 that was read as Latin-1."""
    try:
        return tidy(text.encode("latin-1").decode())
    except UnicodeError:
        return tidy(text)


class FaithdialTeacher(PublishedTeacher):
    """FaithDial (Dziri et al., 2022): Wizard of Wikipedia's replies, edited to fit their gold."""

    name = "kgdg:faithdial"
    title = "FaithDial"
    address = "data/ in https://huggingface.co/datasets/McGill-NLP/FaithDial"
    files: ClassVar[Files] = {
        "train": ("train.json",),
        "valid": ("valid.json",),
        "test": ("test.json",),
    }
    unit = "dialogue"

    def read_split(self, split: Split) -> Iterator[Episode]:
        warn_once(
            "FaithDial gives each turn its gold sentence alone, so it cannot score selection."
        )
        for dialogue in split.among(read_json(split.path), _faithdial_id):
            turns: list[Utterance] = []
            for turn in dialogue["utterances"]:
                sentence = tidy(turn["knowledge"] or "")
                pool = (Piece(sentence),) if sentence else ()
                turns += history(turn["history"], pool)[len(turns) :]
                turns.append(Utterance(tidy(turn["response"]), True, pool, gold=pool))
            yield Episode(_faithdial_id(dialogue), turns)


def _faithdial_id(dialogue: dict[str, Any]) -> str:
    turns = dialogue["utterances"]
    return digest("\n".join(text for t in turns for text in (*t["history"], t["response"])))[:12]


class WizardOfInternetTeacher(PublishedTeacher):
    """Wizard of the Internet (Komeili, Shuster and Weston, 2022), with the pages found."""

    name = "kgdg:wizard_of_internet"
    title = "Wizard of the Internet"
    address = "http://parl.ai/downloads/wizard_of_internet/wizard_of_internet.tgz"
    files: ClassVar[Files] = {
        "train": ("train.jsonl",),
        "valid": ("valid.jsonl",),
        "test": ("test.jsonl",),
    }
    unit = "dialogue"

    def default_folder(self, datapath: str) -> Path:
        return built_folder(datapath, "wizard_of_internet")

    def read_split(self, split: Split) -> Iterator[Episode]:
        dialogues = (entry for line in read_json_lines(split.path) for entry in line.items())
        for name, dialogue in split.among(dialogues, lambda entry: entry[0]):
            # A page is found at many turns, which then share its lines.
            piece = cache(lambda text, title, url: Piece(tidy(text), tidy(title), url))
            turns = _internet_turns(dialogue["dialog_history"], piece)
            yield Episode(name, turns, tidy(dialogue["apprentice_persona"]))


def _internet_turns(actions: list[dict[str, Any]], piece: _MakePiece) -> list[Utterance]:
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
