"""Checks a reply that retells a part of a passage.

The checker loses its way in a whole passage, and fails even exact copies. So each claim is checked
against the sentences that it was made from.
"""

import re
from collections.abc import Sequence

from kgdg_agents.answering import checking
from kgdg_agents.answering.checking import NUMBER, denies, premise_of, split_verdict
from kgdg_agents.answering.judges import Judges
from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.files.text import wording
from kgdg_agents.metrics.grounding import content_stems, likely_sources

_ASIDE = re.compile(r"\s+\([^()]*\)|\s+\[\d+\]")
# The checker lets a reply drop these, although it then claims more than its source.
_CONDITION = re.compile(r"\b(if|unless|except|only|until|provided)\b", re.IGNORECASE)
_IF_CLAUSE = re.compile(r"\bif\b([^,.;?]+)", re.IGNORECASE)
_EXCEPTION = re.compile(r"\b(except|unless|apart from|other than)\b", re.IGNORECASE)
# An option, a path or an address is wrong with one character changed.
_OPTION = re.compile(r"(?<!\S)(?:--?|~?/)[A-Za-z]\S*")
_LITERAL = re.compile(r"(?<!\S)[-/~$.]+\w\S*|\S*\w[_/=@\\.:]\w\S*")
_MOST_WORDS_TO_KEEP_WHOLE = 20


def is_true(reason: str, question: str, evidence: Evidence, judges: Judges) -> bool:
    """`reason` is a reply less its opening "Yes" or "No"."""
    if not reason or checking.is_garbled(reason, premise_of([evidence]), question):
        return False
    return all(_is_true_to(claim, question, evidence, judges) for claim in split_sentences(reason))


def settles(reply: str, question: str, evidence: Evidence, is_sure: bool, judges: Judges) -> bool:
    """Whether its "Yes" or "No" stands, which a model says as readily before an unrelated reason.

    `is_sure` says that the passage very likely answers the question.
    """
    verdict, reason = split_verdict(reply)
    if denies(reason) == (verdict == "no"):
        # "Yes, all are removed except X" is a no to a question about X.
        if is_sure and not _EXCEPTION.search(reason):
            return True
    elif verdict == "yes" and not denies(question):
        return False
    return checking.bears_out(_premise(sources(reason, evidence)), verdict, question, judges)


def sources(claim: str, evidence: Evidence) -> list[Piece]:
    """An item under "You may not:" would say the opposite without that line."""
    passage, taken = evidence.passage, likely_sources(claim, evidence.passage)
    last_item = max((passage.index(p) for p in taken if p.layout.kind == "item"), default=0)
    lead_ins = [piece for piece in passage[:last_item] if piece.text.endswith(":")]
    return [piece for piece in passage if piece in taken or piece in lead_ins[-1:]]


def _is_true_to(claim: str, question: str, evidence: Evidence, judges: Judges) -> bool:
    pieces = sources(claim, evidence)
    premise, stated = _premise(pieces), " ".join(piece.answer for piece in pieces)
    plain = _ASIDE.sub("", stated)
    # A lead-in says nothing without what it leads in to.
    if not pieces or stated.endswith(":") or not _literals(claim) <= _literals(premise):
        return False
    numbers = set(NUMBER.findall(claim))
    if not numbers <= set(NUMBER.findall(premise)) or checking.invents(claim, [evidence], question):
        return False
    if wording(claim) in (wording(stated), wording(plain)):
        return True
    kept = len(_CONDITION.findall(claim)) + len(_supposed(plain) & _supposed(question))
    drops_a_condition = kept < len(_CONDITION.findall(plain))
    drops_the_command = _OPTION.search(plain) and not _OPTION.search(claim)
    if drops_a_condition or drops_the_command or denies(claim) != denies(plain):
        return False
    # In a short sentence, a figure is likely to bear on all the rest: "free over £60".
    is_short = len(plain.split()) <= _MOST_WORDS_TO_KEEP_WHOLE
    if is_short and not set(NUMBER.findall(plain)) <= numbers:
        return False
    return checking.follows(claim, question, premise, judges)


def _supposed(text: str) -> set[frozenset[str]]:
    """A reply need not repeat a condition that its question has granted."""
    return {frozenset(content_stems(clause)) for clause in _IF_CLAUSE.findall(text)}


def _literals(text: str) -> set[str]:
    return {found.strip(",;:!?\"'`()").rstrip(".") for found in _LITERAL.findall(text)}


def _premise(pieces: Sequence[Piece]) -> str:
    return premise_of([Evidence(pieces[0], 1.0, passage=tuple(pieces))]) if pieces else ""
