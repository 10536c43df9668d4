"""Makes a corpus's answer a short, whole reply that one passage supports."""

import re
from collections.abc import Iterator, Sequence

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.sentences import has_stop, split_sentences
from kgdg_agents.files.text import wording
from kgdg_agents.words import content_stems

MOST_WORDS = 32
_BRIEF_WORDS, _FEWEST_WORDS, _MOST_WORDS_OF_A_PHRASE = 14, 3, 12
_LEAST_SUPPORT = 0.7
_VERDICTS = ("yes", "no")
_ASIDE = re.compile(r"\s+\((?:[^()]|\([^()]*\))*\)|\s*\[[^\[\]]*\]")
# These tie a sentence to the one before it, which a reply does not have.
_CONNECTIVE = re.compile(
    r"^((however|moreover|furthermore|nevertheless|therefore|thus|also|instead|meanwhile|"
    r"in addition|for example|for instance),|but|and|so)\s+",
    re.IGNORECASE,
)
_NEW_CLAUSE = re.compile(
    r",\s+(?=(which|who|where|but|although|though|while|whereas|with|as|so|\w+ing)\b)"
    r"|,\s+(?=and (it|he|she|they|is|was|were|has|had)\b)"
)
_SPACED_MARK = re.compile(r"\s+(?=[,.;:!?)](\s|$)|'s\b|n't\b)")


def is_verdict(answer: str) -> bool:
    return wording(answer) in _VERDICTS


def is_phrase(answer: str, pool: Sequence[Piece]) -> bool:
    """Words that were marked in a sentence, rather than a reply that someone wrote."""
    if len(answer.split()) > _MOST_WORDS_OF_A_PHRASE:
        return False
    return any(holds(p.text, answer) and wording(p.text) != wording(answer) for p in pool)


def holds(text: str, words: str) -> bool:
    return bool(wording(words)) and f" {wording(words)} " in f" {wording(text)} "


def shared(text: str, other: str) -> float:
    """The share of the text's content words that the other has."""
    own = set(content_stems(text))
    return len(own & set(content_stems(other))) / max(1, len(own))


def with_reason(verdict: str, question: str, sentence: str) -> str:
    reason = _shortened(sentence, question)
    return f"{wording(verdict).capitalize()}. {reason}".strip()


def around_phrase(phrase: str, question: str, sentence: str) -> str:
    """The clause that holds it, or the phrase alone where the clause is too long."""
    return _shortened(sentence, question, phrase) or _as_sentence(phrase)


def supported_part(reply: str, known: str) -> str:
    """The reply's first sentences, as far as `known` supports them.

    Training on the rest would teach a model to state what its evidence does not say.
    """
    kept: list[str] = []
    for sentence in split_sentences(_SPACED_MARK.sub("", reply)):
        is_long = len(" ".join([*kept, sentence]).split()) > MOST_WORDS
        is_supported = is_verdict(sentence) or shared(sentence, known) >= _LEAST_SUPPORT
        if is_long or not is_supported or sentence.endswith(("?", ":")):
            break
        kept.append(_as_sentence(sentence))
    text = " ".join(kept)
    return text if len(text.split()) >= _FEWEST_WORDS else ""


def _shortened(sentence: str, question: str, phrase: str = "") -> str:
    """Empty if no part is short enough that keeps the phrase and the words that were asked."""
    asked = set(content_stems(question)) & set(content_stems(sentence))
    plain = _ASIDE.sub(lambda aside: aside[0] * holds(aside[0], phrase), sentence)
    whole = _SPACED_MARK.sub("", plain)
    parts = [
        part
        for part in _parts(whole)
        if (not phrase or holds(part, phrase))
        and asked & set(content_stems(whole)) <= set(content_stems(part))
        and _FEWEST_WORDS <= len(part.split()) <= MOST_WORDS
    ]
    # A short sentence keeps all its clauses, since one of them may be a condition.
    brief = [part for part in parts if len(part.split()) <= _BRIEF_WORDS]
    chosen = max(brief, key=len) if brief else min(parts, key=len, default="")
    return chosen and _as_sentence(_CONNECTIVE.sub("", chosen))


def _parts(sentence: str) -> Iterator[str]:
    yield sentence
    for part in sentence.split("; "):
        yield part
        yield from (part[: found.start()] for found in _NEW_CLAUSE.finditer(part))


def _as_sentence(text: str) -> str:
    text = text.strip().rstrip(",;:")
    return text[:1].upper() + text[1:] + "." * (not has_stop(text))
