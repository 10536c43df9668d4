"""Where a text has code and commands."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from kgdg_agents.files.blocks import Block
from kgdg_agents.files.sentences import has_stop

_FENCE = re.compile(r"\s*(`{3,})[^`]*")
_PROMPT = re.compile(r"\s*(\$ [^\d\s]|>>> )")
_ITEM = re.compile(r"\s*([-*+•o]|\(?\w{1,2}[.)])\s+")
_WORD = re.compile(r"[(\"'\u201c\u2018]*[^\W\d_]+([-'\u2019][^\W\d_]+)*[)\"'\u201d\u2019.,;:!?]*")
_SIGN_OF_CODE = re.compile(r"[={}\\|_$<>]|\w\(|\s--?\w|;$")
_MONOSPACE = re.compile(
    r"mono(?!type)|courier|consol|menlo|monaco|typewriter|code|(cm|sf|ec|tx|lm)s?[il]?tt", re.I
)


def is_monospace(font: str) -> bool:
    return bool(_MONOSPACE.search(font.lower().replace("unicode", "")))


def indent_of(line: str) -> int:
    line = line.expandtabs()
    return len(line) - len(line.lstrip())


def code_block(first: int, lines: Sequence[str]) -> Block:
    return Block("code", list(enumerate(textwrap.dedent("\n".join(lines)).split("\n"), first)))


def code_runs(lines: Sequence[str]) -> Iterator[tuple[int, int, range]]:
    """Where each stretch of code starts and ends, and its lines without the fences."""
    index, lead = 0, -1
    while index < len(lines):
        line, start = lines[index], index
        if not line.strip():
            index += 1
            continue
        if fence := _FENCE.fullmatch(line):
            later = range(index + 1, len(lines))
            end = next((i for i in later if lines[i].lstrip().startswith(fence[1])), len(lines))
            yield start, end + 1, range(start + 1, end)
            index, lead = end + 1, -1
            continue
        before = lines[lead] if lead >= 0 else ""
        end = _end_of_code(lines, index, before, lead == index - 1)
        if end == index:
            index, lead = index + 1, index
            continue
        yield start, end, range(index, end)
        index, lead = end, -1


def _end_of_code(lines: Sequence[str], start: int, lead: str, is_tight: bool) -> int:
    """The end of the code that starts at this line, which is the line itself if none does."""
    indent = indent_of(lines[start])
    marker = _ITEM.match(lead)
    is_deeper = bool(lead) and indent > (len(marker[0]) if marker else indent_of(lead))
    is_literal = is_deeper and lead.rstrip().endswith("::")
    has_prompt = bool(_PROMPT.match(lines[start]))
    if is_literal and is_tight and _is_worded(lines[start]):
        return start  # In AsciiDoc, two colons end a term, and its description follows at once.
    is_led = is_deeper and lead.rstrip().endswith(":")
    if not (is_literal or has_prompt or is_led or (is_deeper and not is_tight)):
        return start
    end = index = start
    while index < len(lines):
        stop, is_level = index, not is_deeper
        while stop < len(lines) and lines[stop].strip() and indent_of(lines[stop]) >= indent:
            if is_level and stop > index and _is_prose(lines[stop]):
                break  # Only its wording sets the next sentence apart.
            stop += 1
        part = lines[index:stop]
        if not part:
            break
        if not (is_literal or _PROMPT.match(part[0])):
            signs = sum(bool(_SIGN_OF_CODE.search(line)) for line in part)
            is_sure = is_led or (is_deeper and (end > start or 2 * signs > len(part)))
            if not is_sure or reads_as_text(part):
                break
        end = index = stop
        while index < len(lines) and not lines[index].strip():
            index += 1
    return end


def reads_as_text(lines: Sequence[str]) -> bool:
    """Whether indented lines are prose, a list, or labels such as opening hours."""
    first = lines[0].strip()
    if _PROMPT.match(first) or first.startswith(("#", "//", "/*")):
        return False
    if _ITEM.match(first) or re.match(r"--?[a-zA-Z]", first) or _is_prose(" ".join(lines)):
        return True
    return not first[0].islower() and all(
        line.strip()[:1].isalnum() and not _SIGN_OF_CODE.search(line) for line in lines
    )


def _share_of_words(text: str) -> float:
    return sum(bool(_WORD.fullmatch(word)) for word in text.split()) / len(text.split())


def _is_worded(line: str) -> bool:
    return _share_of_words(line) >= 0.6 and (line.lstrip()[0].isupper() or len(line.split()) > 4)


def _is_prose(text: str) -> bool:
    words, share = text.split(), _share_of_words(text)
    ends = has_stop(words[-1]) and len(words[-1]) > 2
    return share >= 0.6 if ends else share >= 0.85 and len(words) >= 10 and "," in text
