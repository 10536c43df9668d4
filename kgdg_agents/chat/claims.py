"""The check of strict mode: a reply's names, numbers and negations against its evidence."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from kgdg_agents.chat.names import looks_like_name
from kgdg_agents.dialogue import Piece
from kgdg_agents.files.sentences import split_question, split_sentences
from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.models.backbones import Tokenizer

# A number keeps its sign, its separators and its currency, which all change what it says.
_WORD = re.compile(
    r"(?:(?<![\w.])[-\u2212.](?=\d))?[$£€¥]?\w+(?:(?:'|(?<=\d)[.,:/](?=\d))\w+)*%?|[,;:]"
)
_NUMBER = re.compile(
    r"zero|one|two|three|five|eight(een|y|h)?|nine(teen|ty)?|ten|eleven|twelve|(four|six|seven)"
    r"(teen|ty)?|(thir|fif)(teen|ty)|twenty|forty|(hundred|thousand|[mb]illion|trillion|dozen)s?"
    r"|half|quarter|once|twice|double|triple|first|second|third|[a-z]+(teenth|tieth)"
    r"|(four|fif|six|seven|nin|ten|eleven|twelf|hundred)th"
)
_NEGATION = re.compile(
    r"no|not|cannot|never|none|nothing|nobody|nowhere|neither|nor|without|nope|\w+n't"
    r"|(is|are|was|were|do|does|did|has|have|had|ca|wo|could|should|would)nt"
)
_CLAUSE_ENDS = frozenset([",", ";", "and", "but", "or", "while", "whereas"])
_OPENERS = re.compile(r"sure|actually|apparently|no|not|never")
_CONTRACTION = re.compile(r"'(s|m|d|re|ve|ll)$")

Words = list[str]


def is_supported(reply: str, evidence: Sequence[Piece], tokenizer: Tokenizer) -> bool:
    """It errs towards no, as that only costs a quotation."""
    stated, asked = [], set()
    for piece in evidence:
        question, answer = split_question(piece.text)
        # A FAQ's question states nothing, unless its answer is yes.
        is_agreed = bool(answer) and answer[0].lower().startswith("yes")
        stated += _sentences(" ".join([question] * is_agreed + answer)) + _sentences(piece.title)
        asked.update(content_stems(question))
    said = _sentences(reply)
    known = {_plain(word) for words in stated for word in words}
    denials = _denials(stated)
    # "No" denies its question, so a reply that takes up the question's words may affirm them.
    echoes = (asked - _stems(*stated)) & _stems(*said)
    return (
        known.issuperset(_names(said, tokenizer))
        and _numbers_hold(said, stated)
        and _denials(said) <= denials
        and bool(_denials(said)) == bool(denials)  # To drop one makes a fact up too.
        and not (denials and echoes)
    )


def _names(sentences: Sequence[Words], tokenizer: Tokenizer) -> Iterator[str]:
    for words in sentences:
        for place, word in enumerate(words):
            plain = _plain(word)
            may_open = _OPENERS.fullmatch(plain) or not content_stems(plain)
            is_capitalised = word[0].isupper() and plain != "i" and (place or not may_open)
            is_code = plain[0].isalpha() and any(map(str.isnumeric, plain))
            is_name = plain.isalpha() and looks_like_name(plain, tokenizer)
            if is_capitalised or is_code or is_name:
                yield plain


def _numbers_hold(said: Sequence[Words], stated: Sequence[Words]) -> bool:
    facts = [(dict(_numbers(clause)), _stems(clause)) for clause in _clauses(stated)]
    for clause in _clauses(said):
        claimed = dict(_numbers(clause))
        for number, unit in claimed.items():
            if not any(number in numbers and unit in ("", numbers[number]) for numbers, _ in facts):
                return False
        # Words that belong to another number, as in "Children pay £10" for the adults' price.
        own = set().union(*(stems for numbers, stems in facts if numbers.keys() & claimed))
        other = set().union(*(stems for numbers, stems in facts if numbers))
        if claimed and _stems(clause) & (other - own):
            return False
    return True


def _numbers(clause: Words) -> Iterator[tuple[str, str]]:
    """Each number, and the word that it counts."""
    runs = [list(run) for _, run in groupby(map(_plain, clause), _is_number)]
    for run, after in zip(runs, [*runs[1:], [""]], strict=True):
        if _is_number(run[0]):
            yield " ".join(run), "am" if after[0] == "am" else "".join(content_stems(after[0]))


def _is_number(word: str) -> bool:
    is_code = word[0].isalpha()  # "K2" is checked as a name.
    return bool(_NUMBER.fullmatch(word)) or (any(map(str.isnumeric, word)) and not is_code)


def _denials(sentences: Sequence[Words]) -> set[str]:
    """For each negation, the word that it denies."""
    return {
        next(iter(content_stems(" ".join(clause[place + 1 :]))), "")
        for clause in _clauses(sentences)
        for place, word in enumerate(clause)
        if _NEGATION.fullmatch(word.lower())
    }


def _clauses(sentences: Sequence[Words]) -> Iterator[Words]:
    for words in sentences:
        yield from (
            list(run) for ends, run in groupby(words, _CLAUSE_ENDS.__contains__) if not ends
        )


def _sentences(text: str) -> list[Words]:
    return [_WORD.findall(part) for part in split_sentences(text.replace("\u2019", "'"))]


def _stems(*parts: Words) -> set[str]:
    return set(content_stems(" ".join(map(" ".join, parts))))


def _plain(word: str) -> str:
    return _CONTRACTION.sub("", word.lower())
