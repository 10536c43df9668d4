"""Checks a written reply against its evidence."""

import re
from collections import Counter
from collections.abc import Sequence

from kgdg_agents.answering.document import titled
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.query import is_polar
from kgdg_agents.dialogue import Evidence
from kgdg_agents.files.sentences import has_stop, split_sentences
from kgdg_agents.metrics.grounding import content_stems

_LEAST_ENTAILMENT = _LEAST_CONTRADICTION = 0.5
_LEAST_KEPT = 0.75
_FEWEST_WORDS_OF_A_CLAIM = 3
_MOST_NEW_WORDS = 1
_VERDICT = re.compile(r"(yes|no)\s*(?:[,.!;:\u2013\u2014]+\s*|-\s+|$)", re.IGNORECASE)
# A number keeps its sign, its separators and its currency, which all change what it says.
NUMBER = re.compile(r"(?:(?<![\w.])[-\u2212.])?[$£€¥]?\d+(?:[.,:/]\d+)*%?")
_OPENING_DO = re.compile(r"^(do|does|did)\s+", re.IGNORECASE)
_ONESELF = re.compile(r"\bi\b", re.IGNORECASE)
_ANOTHER = re.compile(r"\b(my|he|she|they)\b", re.IGNORECASE)
_DENIALS = frozenset(content_stems("not never"))


def is_supported(reply: str, question: str, evidence: Sequence[Evidence], judges: Judges) -> bool:
    """Whether each sentence is entailed. It errs towards no, as that only costs a quotation."""
    premise = premise_of(evidence)
    # Entailment models take one figure for another.
    if not set(NUMBER.findall(reply)) <= set(NUMBER.findall(premise)):
        return False
    verdict, rest = split_verdict(reply)
    if is_garbled(rest, premise):
        return False
    if verdict == "yes" and denies(rest) and not denies(question):
        return False
    if verdict and not bears_out(premise, verdict, question, judges):
        return False
    claims = split_sentences(rest)
    return bool(verdict or claims) and all(follows(c, question, premise, judges) for c in claims)


def bears_out(premise: str, verdict: str, question: str, judges: Judges) -> bool:
    label = "entailment" if verdict == "yes" else "contradiction"
    return judges.inference(premise, _as_claim(question))[label] >= _LEAST_ENTAILMENT


def contradicts(reply: str, evidence: Sequence[Evidence], judges: Judges) -> bool:
    """The lighter check of conversation, which may say more than its evidence does."""
    premise = premise_of(evidence)
    # The checker takes a change of subject for a contradiction.
    is_related = bool(set(content_stems(reply)) & set(content_stems(premise)) - _DENIALS)
    if not is_related:
        return False
    chances = judges.inference(premise, reply)
    if _may_take_over(reply, premise):
        return chances["entailment"] < _LEAST_ENTAILMENT
    return chances["contradiction"] >= _LEAST_CONTRADICTION


def invents(reply: str, evidence: Sequence[Evidence], said: str) -> bool:
    """Whether it has a number or a name from neither its evidence nor what the person said."""
    known = f"{premise_of(evidence)} {said}"
    names = (word for claim in split_sentences(reply) for word in claim.split()[1:])
    stems = content_stems(" ".join(word for word in names if word[:1].isupper()))
    has_new_name = not set(stems) <= set(content_stems(known))
    return has_new_name or not set(NUMBER.findall(reply)) <= set(NUMBER.findall(known))


def is_complete(reply: str, text: str, span: str) -> bool:
    """Whether a reply keeps the answer in a text, which is the reader's `span` if it has one.

    "Delivery is free" follows from "Delivery is free over £60" too easily for a checker to mind.
    """
    said, stated = set(content_stems(reply)), set(content_stems(text))
    if denies(reply) != denies(text) or not set(content_stems(span)) <= said:
        return False
    numbers = set(NUMBER.findall(span) or NUMBER.findall(text))
    keeps_enough = bool(span) or len(said & stated) >= _LEAST_KEPT * len(stated)
    return keeps_enough and numbers <= set(NUMBER.findall(reply))


def quotation(evidence: Sequence[Evidence], question: str, judges: Judges) -> str:
    return " ".join(_fitting_quotation(item, question, judges) for item in evidence)


def _may_take_over(reply: str, fact: str) -> bool:
    """ "I am a vet" does not contradict "My wife is a vet", but must not be made of it."""
    if not fact.lower().startswith("my ") or _ONESELF.search(fact) or denies(reply):
        return False
    return bool(_ONESELF.search(reply)) and not _ANOTHER.search(reply)


def _fitting_quotation(evidence: Evidence, question: str, judges: Judges) -> str:
    """A FAQ's "No" to "Do you charge?" is the wrong answer to "Is it free?"."""
    own = (evidence.passage or (evidence.piece,))[0].layout.question
    verdict, rest = split_verdict(evidence.text)
    if not (own and verdict):
        return evidence.text
    is_opposite = is_polar(question) and (
        judges.inference(_as_claim(own), _as_claim(question))["contradiction"]
        >= _LEAST_CONTRADICTION
    )
    if (is_opposite or not is_polar(question)) and len(content_stems(rest)) > 1:
        return rest[0].upper() + rest[1:]
    return f"{own} {evidence.text}" if is_opposite else evidence.text


def denies(text: str) -> bool:
    return not _DENIALS.isdisjoint(content_stems(text))


def premise_of(evidence: Sequence[Evidence]) -> str:
    return " ".join(titled(item.title, " ".join(item.text.split())) for item in evidence)


def split_verdict(text: str) -> tuple[str, str]:
    found = _VERDICT.match(text)
    return (found[1].lower(), text[found.end() :]) if found else ("", text)


def is_garbled(reply: str, premise: str, question: str = "") -> bool:
    """Faults that entailment lets pass: a loop, a cut, or words that the evidence does not have."""
    said, stated = Counter(content_stems(reply)), Counter(content_stems(premise))
    repeats = any(count > max(1, stated[stem]) for stem, count in said.items())
    is_cut = said.total() >= _FEWEST_WORDS_OF_A_CLAIM and has_stop(premise) and not has_stop(reply)
    new = said.keys() - stated.keys() - set(content_stems(question))
    return repeats or is_cut or len(new) > _MOST_NEW_WORDS


def follows(claim: str, question: str, premise: str, judges: Judges) -> bool:
    if len(claim.split()) < _FEWEST_WORDS_OF_A_CLAIM:
        # A bare "1869" claims nothing until it is read as the answer to its question.
        (span,) = judges.spans(question, [premise])
        if set(content_stems(claim)).isdisjoint(content_stems(span.text)):
            return False
        claim = f"{question} {claim}"
    return judges.inference(premise, claim)["entailment"] >= _LEAST_ENTAILMENT


def _as_claim(question: str) -> str:
    return f"{_OPENING_DO.sub('', question).rstrip('? ')}."
