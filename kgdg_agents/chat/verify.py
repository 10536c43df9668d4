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
from kgdg_agents.models.conddl.steering import GAPS, editable_sketch
from kgdg_agents.words import best_support, content_stems, likely_sources, plain_words

_LEAST_PROBABILITY = 0.5
# For a claim with words of the user's that its source lacks.
_LEAST_PROBABILITY_WITH_GIVEN_WORDS = 0.95
_FEWEST_WORDS_OF_A_CLAIM, _MOST_CLAIMS = 3, 12
_SHARE_OF_NEW_WORDS = 0.2
_VERDICT = re.compile(r"\W*(yes|no)\s*(?:[,.!;:\u2013\u2014]+\s*|-\s+|$)", re.IGNORECASE)
# A number keeps its sign, its separators and its currency, which all change what it says.
_NUMBER = re.compile(r"(?:(?<![\w.])[-\u2212.])?[$£€¥]?\d+(?:[.,:/]\d+)*%?")
# An option, a path or an address is wrong with one character changed.
_LITERAL = re.compile(r"(?<!\S)[-/~$.]+\w\S*|\S*\w[_/=@\\.:]\w\S*")
_CONDITION = re.compile(r"\b(if|unless|except|only|until|provided|but|otherwise)\b", re.IGNORECASE)
_ASIDE = re.compile(r"\s+\([^()]*\)|\s*\[\d+\]")
_CLAUSE = re.compile(r"(?=.).*?(?:[,:;.!?]\s+|\b(?:and|but|so|because|that)\s+|$)")
_PRONOUN = re.compile(r"(i|you|he|she|it|we|they|there)\b", re.IGNORECASE)
_REFERS_BACK = re.compile(r"\b(its?|he|his|she|her|they|their)\b", re.IGNORECASE)
_DENIALS = frozenset(content_stems("not never"))


def split_verdict(text: str) -> tuple[str, str]:
    """An opening "Yes" or "No", if any, and the rest as a sentence."""
    if not (found := _VERDICT.match(text)):
        return "", text
    rest = text[found.end() :]
    return found[1].lower(), rest[:1].upper() + rest[1:]


def denies(text: str) -> bool:
    return not _DENIALS.isdisjoint(content_stems(text))


def is_supported(
    reply: str, question: str, read: Sequence[Piece], models: CrossEncoders, given: str = ""
) -> bool:
    """Whether each sentence follows from the pieces that it retells. It errs towards no.

    The checker loses its way in a whole passage, and cannot be trusted with a verdict.
    `given` has the user's words of a steered reply, which may retell just a part of its source.
    """
    claims = split_sentences(reply)
    if split_verdict(reply)[0] or not 0 < len(claims) <= _MOST_CLAIMS:
        return False
    # The checker would let a filled gap join the subject of one sentence to the figure of another.
    just_one = bool(GAPS.search(given))
    if just_one and any(_joins_sentences(claim, read) for claim in claims):
        return False
    return all(_follows(c, question, sources(c, read, just_one), models, given) for c in claims)


def can_fill(reply: str, sketch: str, read: Sequence[Piece], models: CrossEncoders) -> bool:
    """Whether the evidence speaks of what each gap asks for: "It was designed by something"."""
    fixed = (re.escape(part.strip()) for part in GAPS.split(editable_sketch(reply, sketch)))
    found = re.fullmatch(r"\s*(.+?)\s*".join(fixed), reply)
    premise = _premise(sources(reply, read))
    if not found or set(content_stems(GAPS.sub(" ", sketch))) <= set(content_stems(premise)):
        return True
    fillings = (found.span(gap + 1) for gap in range(found.re.groups))
    claims = (f"{reply[:start]}something{reply[end:]}" for start, end in fillings)
    return all(models.inference(premise, c)["entailment"] >= _LEAST_PROBABILITY for c in claims)


def model_part_is_supported(
    reply: str, question: str, read: Sequence[Piece], models: CrossEncoders, steering: Context
) -> bool:
    """Whether a steered reply only retells its evidence, once the user's own words are set aside.

    Those are the keywords that the evidence lacks, and a sketch's clauses that have no gap.
    """
    known = set(content_stems(_premise(read)))
    own = [word for word in steering.keywords if not known & set(content_stems(word))]
    own += [clause for clause in _CLAUSE.findall(steering.sketch) if not GAPS.search(clause)]
    rest = reply
    for words in own:
        rest = re.sub(rf"(?i)(?<!\w){re.escape(words.strip())}(?!\w)", "", rest, count=1)
    rest = " ".join(rest.lstrip(" ,:;.!?").split())
    if plain_words(rest):
        # "Agnes Holt, who retired" follows too, and would pass after "The dog's name:".
        subjects = {stem for piece in read for stem in content_stems(piece.answer)[:1]}
        has_subject = _PRONOUN.match(rest) or not subjects.isdisjoint(content_stems(rest))
        if rest == reply or not has_subject:
            return False
        if not is_supported(rest, question, read, models, steering.given_text):
            return False
    elif GAPS.search(steering.sketch) or steering.keywords:
        return False
    return not contradicts(reply, read, models)


def sources(claim: str, read: Sequence[Piece], just_one: bool = False) -> list[Piece]:
    """The pieces that it retells, with the line over any that is an item of a list."""
    taken = best_support(claim, read) if just_one else likely_sources(claim, read)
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


def _joins_sentences(claim: str, read: Sequence[Piece]) -> bool:
    """Whether a word that its source lacks is another sentence's, and stands for no pronoun."""
    source = _premise(sources(claim, read, just_one=True))
    lacking = set(content_stems(claim)) - set(content_stems(source))
    return not (lacking.isdisjoint(content_stems(_premise(read))) or _REFERS_BACK.search(source))


def _follows(
    claim: str, question: str, read: Sequence[Piece], models: CrossEncoders, given: str
) -> bool:
    stated, premise = " ".join(piece.answer for piece in read), _premise(read)
    plain = _ASIDE.sub("", stated)
    if not read or stated.endswith(":") or len(claim.split()) < _FEWEST_WORDS_OF_A_CLAIM:
        return False
    # The checker takes one figure for another, and lets "free over £60" become "free".
    needed = _qualifiers(claim, plain) if given else _particulars(plain)
    if not needed <= _particulars(claim) <= _particulars(premise):
        return False
    if wording(claim) in (wording(stated), wording(plain)):
        return True
    # It also passes a loop, a cut, and words from nowhere.
    said, known = Counter(content_stems(claim)), Counter(content_stems(premise))
    new = said.keys() - known.keys() - set(content_stems(question))
    typed = Counter(content_stems(given))
    own = (said.keys() - known.keys()) & typed.keys()
    loops = any(count > max(1, known[stem] + typed[stem]) for stem, count in said.items())
    most_new = 0 if given else max(1, _SHARE_OF_NEW_WORDS * len(said))
    if loops or not (has_stop(claim) or given) or len(new - own) > most_new:
        return False
    if invents(claim, read, question):
        return False
    least = _LEAST_PROBABILITY_WITH_GIVEN_WORDS if own else _LEAST_PROBABILITY
    return models.inference(premise, claim)["entailment"] >= least


def _particulars(text: str) -> set[str]:
    """Numbers, literals, conditions and denial, which a retelling may neither add nor drop."""
    literals = (found.strip(",;:!?\"'`()").rstrip(".") for found in _LITERAL.findall(text))
    conditions = _CONDITION.findall(text.lower())
    return {*_NUMBER.findall(text), *literals, *conditions, *["not"] * denies(text)}


def _qualifiers(claim: str, source: str) -> set[str]:
    """What even a part of the source must keep: conditions, denial, and figures that trail it."""
    said = set(content_stems(claim))
    clauses = [clause for clause in _CLAUSE.findall(source) if said & set(content_stems(clause))]
    words = clauses[-1].split() if clauses else []
    trailing = takewhile(lambda word: said.isdisjoint(content_stems(word)), reversed(words))
    return _particulars(" ".join(trailing)) | set(filter(str.isalpha, _particulars(source)))


def _premise(read: Sequence[Piece]) -> str:
    return titled(read[0].title, " ".join(piece.answer for piece in read)) if read else ""
