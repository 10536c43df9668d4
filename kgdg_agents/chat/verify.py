"""Checks a written reply against its evidence."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import titled
from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.files.sentences import has_stop, split_sentences
from kgdg_agents.files.text import wording
from kgdg_agents.models.conddl.steering import GAPS
from kgdg_agents.words import content_stems, likely_sources, plain_words, vocabulary_of

_LEAST_PROBABILITY = 0.5
_LEAST_PROBABILITY_IF_STEERED = 0.85
_FEWEST_WORDS_OF_A_CLAIM, _MOST_CLAIMS = 3, 12
_SHARE_OF_NEW_WORDS = 0.2
_VERDICT = re.compile(r"\W*(yes|no)\s*(?:[,.!;:\u2013\u2014]+\s*|-\s+|$)", re.IGNORECASE)
# A number keeps its sign, its separators and its currency, which all change what it says.
_NUMBER = re.compile(r"(?:(?<![\w.])[-\u2212.])?[$£€¥]?\d+(?:[.,:/]\d+)*%?")
# An option, a path or an address is wrong with one character changed.
_LITERAL = re.compile(r"(?<!\S)[-/~$.]+\w\S*|\S*\w[_/=@\\.:]\w\S*")
_CONDITION = re.compile(r"\b(if|unless|except|only|until|provided|but|otherwise)\b", re.IGNORECASE)
# Other ways for a user to word a condition. The checker says whether it is the right one.
_CIRCUMSTANCE = re.compile(r"\b(when|whenever|once|without|as long as)\b", re.IGNORECASE)
_ASIDE = re.compile(r"\s+\([^()]*\)|\s*\[\d+\]")
_CLAUSE = re.compile(r"(?=.).*?(?:[,:;.!?]\s+|\b(?:and|but|so|because|that)\s+|$)")
_DENIALS = frozenset(content_stems("not never"))


def split_verdict(text: str) -> tuple[str, str]:
    """An opening "Yes" or "No", if any, and the rest as a sentence."""
    if not (found := _VERDICT.match(text)):
        return "", text
    rest = text[found.end() :]
    return found[1].lower(), rest[:1].upper() + rest[1:]


def denies(text: str) -> bool:
    return not _DENIALS.isdisjoint(content_stems(text))


def is_supported(reply: str, question: str, read: Sequence[Piece], models: CrossEncoders) -> bool:
    """Whether each sentence follows from the pieces that it retells. It errs towards no.

    The checker loses its way in a whole passage, and cannot be trusted with a verdict.
    """
    claims = split_sentences(reply)
    if split_verdict(reply)[0] or not 0 < len(claims) <= _MOST_CLAIMS:
        return False
    return all(_follows(claim, question, sources(claim, read), models) for claim in claims)


def steered_is_supported(
    reply: str, question: str, passage: Sequence[Piece], models: CrossEncoders, given: str
) -> bool:
    """The same for a reply with the user's `given` words. It may retell a part of a sentence."""
    claims = split_sentences(reply)
    if split_verdict(reply)[0] or not 0 < len(claims) <= _MOST_CLAIMS:
        return False
    return all(_follows_in_part(claim, question, passage, models, given) for claim in claims)


def model_part_is_supported(
    reply: str, question: str, passage: Sequence[Piece], models: CrossEncoders, steering: Context
) -> bool:
    """Whether a steered reply follows from its evidence, once the user's own words are set aside.

    Those are a verdict, the keywords that the evidence lacks, and a sketch's sentences that have no
    gap. Any other words of a sketch say what a filling is about, so they must follow with it.
    """
    known = set(content_stems(_premise(passage)))
    own = [word for word in steering.keywords if not known & set(content_stems(word))]
    own += [sentence for sentence in split_sentences(steering.sketch) if not GAPS.search(sentence)]
    rest = reply
    for words in own:
        rest = re.sub(rf"(?i)(?<!\w){re.escape(words)}(?!\w)", "", rest, count=1)
    rest = split_verdict(" ".join(rest.lstrip(" ,:;.!?").split()))[1]
    if steering.keywords:  # One that stood in place of a word would change the claim.
        stated = " ".join(piece.answer for piece in sources(rest, passage))
        if not set(content_stems(_ASIDE.sub("", stated))) <= set(content_stems(reply)):
            return False
    has_model_part = bool(steering.keywords or GAPS.search(steering.sketch))
    if has_model_part and (
        rest == reply
        or not steered_is_supported(rest, question, passage, models, steering.given_text)
    ):
        return False
    scores = models.steered_inferences(_premise(passage), reply)
    return all(score["contradiction"] < _LEAST_PROBABILITY for score in scores)


def sources(claim: str, read: Sequence[Piece], given: str = "") -> list[Piece]:
    """The pieces that it retells, with the line over any that is an item of a list.

    The user's `given` words were not taken from the pieces, so they only break ties.
    """
    said, typed = set(content_stems(claim)), set(content_stems(given))
    added = " ".join(word for word in claim.split() if set(content_stems(word)) - typed)
    closest = sorted(read, key=lambda piece: -len(said & typed & vocabulary_of(piece)))
    taken = likely_sources(added or claim, closest)
    last_item = max((read.index(p) for p in taken if p.layout.kind == "item"), default=0)
    lead_ins = [piece for piece in read[:last_item] if piece.text.endswith(":")]
    return [piece for piece in read if piece in taken or piece in lead_ins[-1:]]


def contradicts(reply: str, read: Sequence[Piece], models: CrossEncoders) -> bool:
    """The lighter check of conversation, which may say more than its evidence does."""
    premise = _premise(read)
    # The checker takes a change of subject for a contradiction.
    if set(content_stems(reply)).isdisjoint(set(content_stems(premise)) - _DENIALS):
        return False
    return models.inference(premise, reply)["contradiction"] >= _LEAST_PROBABILITY


def invents(reply: str, read: Sequence[Piece], said: str) -> bool:
    """Whether it has a number or a name from neither its evidence nor what the person said."""
    known = f"{_premise(read)} {said}"
    words = (word for claim in split_sentences(reply) for word in claim.split()[1:])
    names = content_stems(" ".join(word for word in words if word[:1].isupper()))
    has_new_name = not set(names) <= set(content_stems(known))
    return has_new_name or not set(_NUMBER.findall(reply)) <= set(_NUMBER.findall(known))


def missing_words(reply: str, context: Context) -> tuple[str, ...]:
    """The keywords, or the words of the sketch, that the reply lacks, whatever their case."""
    given = context.keywords or re.findall(r"\w(?:\S*\w)?", GAPS.sub(" ", context.sketch))
    said = f" {' '.join(plain_words(reply))} "
    spelled = {word: " ".join(plain_words(word)) for word in given}
    return tuple(word for word, plain in spelled.items() if plain and f" {plain} " not in said)


def _follows(claim: str, question: str, read: Sequence[Piece], models: CrossEncoders) -> bool:
    stated, premise = " ".join(piece.answer for piece in read), _premise(read)
    plain = _ASIDE.sub("", stated)
    if not read or stated.endswith(":") or len(claim.split()) < _FEWEST_WORDS_OF_A_CLAIM:
        return False
    # The checker takes one figure for another, and lets "free over £60" become "free".
    if not _particulars(plain) <= _particulars(claim) <= _particulars(premise):
        return False
    if wording(claim) in (wording(stated), wording(plain)):
        return True
    # It also passes a loop, a cut, and words from nowhere.
    said = content_stems(claim)
    new = set(said) - set(content_stems(f"{premise} {question}"))
    most_new = max(1, _SHARE_OF_NEW_WORDS * len(set(said)))
    if _loops(claim, premise) or not has_stop(claim) or len(new) > most_new:
        return False
    if invents(claim, read, question):
        return False
    return models.inference(premise, claim)["entailment"] >= _LEAST_PROBABILITY


def _follows_in_part(
    claim: str, question: str, passage: Sequence[Piece], models: CrossEncoders, given: str
) -> bool:
    read = sources(claim, passage, given)
    stated = _ASIDE.sub("", " ".join(piece.answer for piece in read))
    if not read or stated.endswith(":") or len(claim.split()) < _FEWEST_WORDS_OF_A_CLAIM:
        return False
    # The whole passage says what its pronouns stand for.
    premise = _premise(passage)
    # No checker is trusted with figures, loops, new words or conditions.
    allowed = _particulars(premise) | set(filter(str.isalpha, _particulars(given)))
    new = set(content_stems(claim)) - set(content_stems(f"{premise} {question} {given}"))
    if new or _particulars(claim) - allowed or _loops(claim, f"{_premise(read)} {given}"):
        return False
    if not _keeps_qualifiers(claim, stated):
        return False
    scores = models.steered_inferences(premise, claim)
    return all(score["entailment"] >= _LEAST_PROBABILITY_IF_STEERED for score in scores)


def _loops(claim: str, source: str) -> bool:
    known = Counter(content_stems(source))
    return any(count > max(1, known[stem]) for stem, count in Counter(content_stems(claim)).items())


def _particulars(text: str) -> set[str]:
    """Numbers, literals, conditions and denial, which a retelling may neither add nor drop."""
    literals = (found.strip(",;:!?\"'`()").rstrip(".") for found in _LITERAL.findall(text))
    conditions = _CONDITION.findall(text.lower())
    return {*_NUMBER.findall(text), *literals, *conditions, *["not"] * denies(text)}


def _keeps_qualifiers(claim: str, source: str) -> bool:
    """A part of the source must keep a condition, and any figures that trail it."""
    said = set(content_stems(claim))
    clauses = [clause for clause in _CLAUSE.findall(source) if said & set(content_stems(clause))]
    words = clauses[-1].split() if clauses else []
    trailing = takewhile(lambda word: said.isdisjoint(content_stems(word)), reversed(words))
    is_conditional = set(_CONDITION.findall(source.lower())) - {"but"}
    if is_conditional and not (_CONDITION.search(claim) or _CIRCUMSTANCE.search(claim)):
        return False
    return _particulars(" ".join(trailing)) <= _particulars(claim)


def _premise(read: Sequence[Piece]) -> str:
    return titled(read[0].title, " ".join(piece.answer for piece in read)) if read else ""
