"""Wizard of Wikipedia (Dinan et al., 2019), with the pools and gold of ParlAI's teacher."""

from collections.abc import Callable
from functools import cache
from typing import Any

from kgdg_agents.agents.messages import clean
from kgdg_agents.dialogue import NO_KNOWLEDGE, Piece

from ..episodes import Episode, Utterance
from .download import corpus_file, read_json

_Passages = dict[str, list[str]]


def read(datapath: str, fold: str, split: str, historical_count: bool) -> list[Episode]:
    name = "train" if fold == "train" else f"{fold}_{split}"
    dialogues = read_json(corpus_file(datapath, "wizard_of_wikipedia", f"{name}.json"))
    # A sentence is in the pools of many turns, which then share it.
    piece = cache(lambda text, title: Piece(clean(text), clean(title)))
    episodes = []
    for number, dialogue in enumerate(dialogues, 1):
        turns = _turns(dialogue, piece)
        if historical_count and turns[0].by_bot:
            turns = turns[: (len(turns) - 1) // 2 * 2]
        episodes.append(Episode(f"{name}-{number}", turns, clean(dialogue["chosen_topic"])))
    return episodes


def _turns(dialogue: dict[str, Any], piece: Callable[[str, str], Piece]) -> list[Utterance]:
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


def _checked(turn: dict[str, Any], passages: _Passages) -> list[tuple[str, str]]:
    """The sentence that the wizard ticked, and its title. The corpus's own title is often wrong."""
    key, sentence = next(iter((turn.get("checked_sentence") or {}).items()), ("", NO_KNOWLEDGE))
    if sentence == NO_KNOWLEDGE:
        return []
    named = [*(turn.get("checked_passage") or {}).values()][:1]
    in_key = " ".join(key.split("_")[1:-1])  # As in self_Maple_syrup_0.
    titles = (title for title in (*named, in_key, *passages) if sentence in passages.get(title, ()))
    return [(sentence, next(titles, ""))]
