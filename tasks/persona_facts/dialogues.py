"""Dialogues that ask a persona about what it states, what it denies, and whose fact is whose."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from kgdg_agents.dialogue import Piece

from ..episodes import Episode, Utterance
from .facts import Fact, Pattern, capitalised, contracted

_DIALOGUES = {"train": 3000, "valid": 100, "test": 100}
_LEAD_INS = ("So, ", "By the way, ", "Tell me, ", "Nice. ", "I see. ", "Hi! ", "Cool! ", "And ")
_RETURNS = ("What about you?", "How about you?", "And you?")
_ABOUT = ("Tell me about your {}.", "What about your {}?", "What can you tell me about your {}?")


def read(fold: str) -> list[Episode]:
    return [_dialogue(f"{fold}-{number}") for number in range(1, _DIALOGUES[fold] + 1)]


def _dialogue(name: str) -> Episode:
    random = Random(name)
    facts = _persona(random)
    lines = [capitalised(fact.statement(is_firm=random.random() < 0.35)) + "." for fact in facts]
    pool = tuple(Piece(contracted(line) if random.random() < 0.4 else line) for line in lines)
    turns = []
    for index in random.sample(range(len(facts)), 3):
        question, answer = random.choice([*_exchanges(facts[index], facts, random)])
        if not facts[index].relative and random.random() < 0.2:
            answer += f" {random.choice(_RETURNS)}"
        turns.append(Utterance(_as_typed(question, random), False, pool))
        turns.append(Utterance(contracted(answer), True, pool, (pool[index],)))
    return Episode(name, turns)


def _persona(random: Random) -> list[Fact]:
    """No two facts are on one matter, unless one is a relative's."""
    data, facts, size = _data(), list[Fact](), random.randint(3, 6)
    while len(facts) < size:
        pattern = Pattern(**random.choice(data["patterns"]))
        is_twin = bool(facts) and random.random() < 0.2
        pattern = facts[-1].pattern if is_twin else pattern
        fact = Fact(pattern, random.choice(data["fillers"][pattern.fillers]))
        if random.random() < 0.3 or (is_twin and not facts[-1].relative):
            pronoun = random.choice(["she", "he"])
            relative = random.choice(data["relatives"][pronoun])
            fact = replace(fact, relative=relative, pronoun=pronoun)
        if not any(_clash(fact, other) for other in facts):
            facts.append(replace(fact, is_denied=pattern.is_deniable and random.random() < 0.55))
    random.shuffle(facts)
    return facts


def _clash(fact: Fact, other: Fact) -> bool:
    ours, theirs = fact.pattern, other.pattern
    is_alike = ours.fillers == theirs.fillers or not set(ours.asks).isdisjoint(theirs.asks)
    return fact.filler == other.filler or (is_alike and fact.relative == other.relative)


def _exchanges(fact: Fact, facts: Sequence[Fact], random: Random) -> Iterator[tuple[str, str]]:
    pattern, said = fact.pattern, fact.statement()
    again = fact.statement(by_pronoun=random.random() < 0.4)
    if pattern.auxiliary != "its":
        yield fact.polar_question(), f"{'Yes' if fact.holds else 'No'}, {again}."
    if pattern.asks and not fact.is_denied:
        for template in random.choices(pattern.asks, k=3):
            opening = "Yes, " * template.startswith("{Do}")
            yield fact.open_question(template), capitalised(f"{opening}{again}.")
    if pattern.is_single:
        others = [filler for filler in _data()["fillers"][pattern.fillers] if filler != fact.filler]
        yield replace(fact, filler=random.choice(others)).polar_question(), f"No, {again}."
    if pattern.offers and fact.is_denied and not fact.relative:
        yield random.choice(pattern.offers).format(fact.filler), f"{said}."
    if not fact.relative:
        return
    if [other.relative for other in facts].count(fact.relative) == 1:
        yield random.choice(_ABOUT).format(fact.relative), f"{capitalised(said)}."
    if fact.holds:
        as_mine = replace(fact, relative="").polar_question()
        mine = [f for f in facts if not f.relative and f.pattern.fillers == pattern.fillers]
        if not mine:
            yield as_mine, f"{'No, but' if pattern.is_single else 'Well,'} {said}."
        elif pattern.is_single and mine[0].pattern == pattern:
            yield as_mine, f"No, {mine[0].statement()}. {capitalised(said)}."


def _as_typed(question: str, random: Random) -> str:
    if random.random() < 0.25:
        lead_in = random.choice(_LEAD_INS)
        keeps_capital = lead_in[-2] in ".!" or question.startswith(("I ", "I'"))
        question = lead_in + (question if keeps_capital else question[0].lower() + question[1:])
    return question.lower().rstrip("?.") if random.random() < 0.1 else question


@cache
def _data() -> Any:
    return json.loads(Path(__file__).with_name("patterns.json").read_text(encoding="utf-8"))
