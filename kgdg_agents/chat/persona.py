"""Talk in a persona: what the model is shown, and what it may say of itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kgdg_agents.chat import verify
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import PERSONA, Index
from kgdg_agents.chat.query import Query
from kgdg_agents.dialogue import Context, Evidence, Piece, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.files.text import Place, printable
from kgdg_agents.words import content_stems, plain_words

_COURTESIES = ("greeting", "wellbeing", "thanks", "farewell")
_PROMPTS = ("I see. Tell me more.", "Oh, really?", "How do you feel about that?", "Go on.")
_EVASIONS = ("I'd rather not say. What about you?", "That's hard to say. And you?")
_CORPORA = ("personachat", "convai2", "synthetic_persona_chat", "persona_facts")
_MOST_FACTS = 12
# More than a model reads of the history, and so more than it can take over.
_MOST_TURNS_HEARD, _MOST_CLAIMS_HEARD = 40, 200
# Cosine similarities: of a message to a fact that it may be about, of a question to the fact that
# it surely asks for, and of two claims on one subject.
RELATED, _ASKED_FOR, _SAME_SUBJECT = 0.25, 0.4, 0.45
_LEAST_PROBABILITY = 0.5

_AUXILIARY = r"(?:are|is|was|were|do|does|did|have|has|can|could|will|would)"
_ASKS = re.compile(rf"\?|(^|[.,!] )(wh\w+|how|tell|{_AUXILIARY} your?)\b", re.IGNORECASE)
_POLAR = re.compile(rf"(?:^|[.,!] )\w* ?\b({_AUXILIARY}) (you|your \w+) ([^.?!,]+)", re.IGNORECASE)
# Speakers use these of themselves and of their own people.
_PRONOUN = r"(?:i|me|my|mine|we|our|he|his|she|her)\b"
_PERSONAL = re.compile(rf"\b{_PRONOUN}", re.IGNORECASE)
# "I do" and "Me too" get their meaning from the partner's words.
_ELLIPSIS = re.compile(rf"(\b({_AUXILIARY}|am|i|not|too|either|neither)|n't)\W*$", re.IGNORECASE)
_CLAUSE = re.compile(rf"(?:,|,? (?:and|but|so|because)) (?={_PRONOUN}|they|it)", re.IGNORECASE)


def read_persona(given: str | Sequence[str | Piece]) -> tuple[Piece, ...]:
    """A piece for each sentence of a text, or of a list of texts."""
    items = given if isinstance(given, list | tuple) else [given]
    texts: list[Any] = [item.text if isinstance(item, Piece) else item for item in items]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"The persona is {given!r:.80}. Give a text, or a list of sentences.")
    text = "\n".join(texts).replace("your persona:", "\n")
    limits.check_size(len(text), Place(Path("persona")))
    sentences = [s for line in text.splitlines() for s in split_sentences(printable(line))]
    with limits.naming(Place(Path("persona"))):
        limits.check_pieces(len(sentences))
    return tuple(Piece(sentence, source=PERSONA) for sentence in sentences)


def are_persona_tasks(tasks: str) -> bool:
    """Whether every task of a `--task` flag is a corpus of talk in a persona."""
    names = (task.removeprefix("kgdg:").partition(":")[0] for task in tasks.split(","))
    return all(name in _CORPORA for name in names)


def asks(message: str) -> bool:
    return bool(_ASKS.search(message))


def nearest_facts(index: Index, message: str) -> list[Evidence]:
    facts = [index.evidence(at, [at], [at], index.similarity(at, message)) for at in index.persona]
    return sorted(facts, key=lambda fact: -fact.score)


@dataclass(frozen=True)
class Checked:
    """What may be said of a draft, which can be nothing."""

    text: str
    # The facts that it states.
    evidence: tuple[Evidence, ...]
    # Why the rest was left out.
    fault: str


class Talk:
    """One turn of a chat in a persona. `facts` come nearest first, after any pinned one."""

    def __init__(
        self,
        context: Context,
        query: Query,
        facts: Sequence[Evidence],
        is_pinned: bool,
        index: Index,
        models: CrossEncoders,
    ) -> None:
        self._context, self._facts, self._index, self._models = context, facts, index, models
        self._message = query.message
        self._courtesy = query.stock_reply if query.intent in _COURTESIES else ""
        self._is_pinned, self._asks = is_pinned, asks(self._message)
        score = 0.0 if self._courtesy else facts[0].score
        self._is_related = is_pinned or score >= RELATED
        # Beside documents, an answer that is made up would pass for theirs.
        least = RELATED if index.has_documents else _ASKED_FOR
        self._needs_fact = is_pinned or (self._asks and score >= least)

    def readings(self) -> list[Context]:
        """What the model reads at each try. With less of the history, it has less to take over."""
        context, whole = self._context, tuple(fact.piece for fact in self._facts[:_MOST_FACTS])
        first = context.reading(whole[:1] if self._is_related else whole)
        if not (self._asks or self._is_pinned):
            return [first, replace(context, turns=context.turns[-2:]).reading(())]
        asked = " ".join(text for text in split_sentences(self._message) if not _claims(text))
        # "What about you?" needs the statement before it.
        alone = replace(context, turns=(Turn(asked if content_stems(asked) else self._message),))
        if not self._needs_fact:
            return [first, alone.reading(whole)]
        first = replace(first, needs_knowledge=self._is_pinned)
        return [first, replace(alone.reading(whole[:1]), needs_knowledge=True)]

    def check(self, draft: str) -> Checked:
        """Keeps the sentences that the bot may say, and any verdict that they bear out."""
        verdict, rest = verify.split_verdict(draft)
        kept, stated, fault = [], [], ""
        for sentence in split_sentences(rest):
            judged = [self._judge(claim) for claim in _claims(sentence)]
            if faults := [each for each in judged if isinstance(each, str) and each]:
                fault = fault or faults[0]
            else:
                kept.append(sentence)
                stated += [each for each in judged if isinstance(each, Evidence)]
        text, is_steered = " ".join(kept) if fault else rest, self._context.is_steered
        if is_steered and self._is_pinned:
            stated.insert(0, self._facts[0])
        if self._needs_fact and not is_steered and self._facts[0] not in stated:
            return Checked("", (), fault or "left out the persona's fact")
        if not text or (fault and self._asks and not stated):
            return Checked("", (), fault or "said nothing that could be checked")
        if verdict and not fault and self._bears_out(text, verdict):
            text = draft
        elif verdict:
            text = re.sub(r"^But (\w)", lambda found: found[1].upper(), text)
        return Checked(text, tuple(dict.fromkeys(stated)), fault)

    def last_resort(self) -> tuple[str, tuple[Evidence, ...]]:
        if self._needs_fact or (self._asks and self._is_related):
            return self._facts[0].text, (self._facts[0],)
        said = [turn.text for turn in self._context.turns if turn.by_bot]
        return self._courtesy or min(_EVASIONS if self._asks else _PROMPTS, key=said.count), ()

    def _judge(self, claim: str) -> Evidence | str:
        """The fact that the claim follows from, or else its fault. A harmless claim has neither.

        The checker's entailments are reliable, but it misses some contradictions. So a claim that
        is new must also be on another subject than the facts and the partner's statements.
        """
        if _ELLIPSIS.search(claim) and set(content_stems(claim)) <= {"not", "either", "neither"}:
            return "agreed with what the persona does not say"
        turns, texts = self._context.turns[-_MOST_TURNS_HEARD:], [fact.text for fact in self._facts]
        heard = [each for turn in turns if not turn.by_bot for each in _claims(turn.text)]
        vectors = self._index.encode([claim, *texts, *heard[-_MOST_CLAIMS_HEARD:]])
        similarities = vectors[1:] @ vectors[0]
        to_facts, to_heard = similarities[: len(texts)], similarities[len(texts) :]
        order = (-to_facts).argsort()[:_MOST_FACTS]
        is_related = to_facts.max() >= RELATED
        nearest = self._models.inference(texts[order[0]], claim) if is_related else {}
        if nearest.get("entailment", 0) >= _LEAST_PROBABILITY:
            return self._facts[order[0]]
        if to_heard.max(initial=0) >= max(_SAME_SUBJECT, to_facts.max()):
            return "took over what you said of yourself"
        whole = self._models.inference(" ".join(texts[at] for at in sorted(order)), claim)
        if max(whole["contradiction"], nearest.get("contradiction", 0)) >= _LEAST_PROBABILITY:
            return "seemed to contradict the persona"
        if self._context.is_steered:  # The user may ask for words that the persona lacks.
            known = content_stems(" ".join([*texts, self._context.given_text]))
            return "" if set(content_stems(claim)) <= set(known) else "made something up"
        return "changed a fact of the persona" if to_facts.max() >= _SAME_SUBJECT else ""

    def _bears_out(self, text: str, verdict: str) -> bool:
        """Whether the text settles the question as its opening "yes" or "no" does."""
        if verdict in plain_words(self._context.given_text):
            return True
        polar = _POLAR.search(self._message)
        if not polar or verify.denies(text) != (verdict == "no"):
            return False
        auxiliary, subject, rest = (part.lower() for part in polar.groups())
        subject = "I" if subject == "you" else subject.replace("your", "My", 1)
        if subject == "I":
            auxiliary = {"are": "am", "were": "was"}.get(auxiliary, auxiliary)
        found = self._models.inference(text, f"{subject} {auxiliary} {rest}.")
        return found["entailment" if verdict == "yes" else "contradiction"] >= _LEAST_PROBABILITY


def _claims(text: str) -> list[str]:
    """The clauses in which a speaker tells of themselves."""
    clauses = (clause for sentence in split_sentences(text) for clause in _CLAUSE.split(sentence))
    return [clause for clause in clauses if _PERSONAL.search(clause)]
