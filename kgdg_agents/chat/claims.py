"""The check of strict mode: a reply's names, numbers and negations against its evidence."""

import re
from collections.abc import Iterator, Sequence

from kgdg_agents.chat.names import looks_like_name
from kgdg_agents.dialogue import Piece
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.models.backbones import Tokenizer

# A number keeps its sign, its separators and its currency, which all change what it says.
_WORD = re.compile(r"(?:(?<!\w)[-\u2212])?[$£€¥]?\w+(?:(?:'|(?<=\d)[.,:/](?=\d))\w+)*%?|[,;:]")
_NUMBERS = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred
thousand million billion trillion dozen half quarter once twice double triple first second third
fourth fifth sixth seventh eighth ninth tenth
"""
_NEGATIONS = "no not cannot never none nothing nobody nowhere neither nor without nope dont cant"
_NUMBER_WORDS, _NEGATION_WORDS = frozenset(_NUMBERS.split()), frozenset(_NEGATIONS.split())
_NOT = "not"


def is_supported(reply: str, evidence: Sequence[Piece], tokenizer: Tokenizer) -> bool:
    """It errs towards no, as that only costs a quotation."""
    texts = [text for piece in evidence for text in (piece.text, piece.title)]
    known = {_plain(word) for text in texts for words in _sentences(text) for word in words}
    if not known.issuperset(_names(reply, tokenizer)):
        return False
    stated = {claim for text in texts for claim in _claims(text)}
    stated |= {(word, "") for word, _ in stated}
    claimed = set(_claims(reply))
    denies = [any(word == _NOT for word, _ in claims) for claims in (stated, claimed)]
    # To drop a negation makes a fact up as much as to add one.
    return claimed <= stated and denies[0] == denies[1]


def _names(text: str, tokenizer: Tokenizer) -> Iterator[str]:
    for words in _sentences(text):
        for place, word in enumerate(words):
            plain = _plain(word)
            is_capitalised = place and word[0].isupper() and plain != "i"
            if is_capitalised or (plain.isalpha() and looks_like_name(plain, tokenizer)):
                yield plain


def _claims(text: str) -> Iterator[tuple[str, str]]:
    """Each number with the word that it counts, and each negation with the word that it denies."""
    for sentence in _sentences(text):
        words = [word.lower() for word in sentence]
        for place, word in enumerate(words):
            if word in _NEGATION_WORDS or word.endswith("n't"):
                yield _NOT, _first_content(words[place + 1 :])
            elif word.removesuffix("s") in _NUMBER_WORDS or any(map(str.isdigit, word)):
                yield _plain(word), _first_content(words[place + 1 : place + 2])


def _first_content(words: Sequence[str]) -> str:
    clause = re.split("[,;:] ", " ".join(words) + " ")[0]
    return next(iter(content_stems(clause)), "")


def _sentences(text: str) -> list[list[str]]:
    return [_WORD.findall(part) for part in split_sentences(text.replace("\u2019", "'"))]


def _plain(word: str) -> str:
    return word.lower().partition("'")[0]
