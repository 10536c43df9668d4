"""The entries of a manual in plain text: an option or a setting, with its description set in."""

import re
from collections.abc import Sequence

from kgdg_agents.files.sentences import has_stop

OPTION = re.compile(r"--?[a-zA-Z?][\w-]*(?=[\s,=\[]|$)")
_OPTIONS_AND_A_GAP = re.compile(r"\s*(-[^\s,-]|--\w)\S*( \S+){0,4}? {2,}(?=[^\s-])")
_MARKER = re.compile(r"\W|\(?\w{1,2}[.)]|o|.*[:.]")
_PROSE = re.compile(r"[A-Z][a-z]+ [a-z]+ ")
_OPTION_AND_A_SENTENCE = re.compile(rf"\s+--?\w[\w-]* (?={_PROSE.pattern})")
# `man` breaks words with this hyphen, which no keyboard has.
_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])\u2010$")
_MOST_WORDS_OF_A_TAG, _MOST_WORDS_OF_A_TERM = 4, 8


def with_words_joined(lines: Sequence[str]) -> list[str]:
    """A word that was broken at the end of a line is made whole there."""
    joined = list(lines)
    for index, after in enumerate(lines[1:]):
        if _BROKEN_WORD.search(joined[index].rstrip()) and after.strip():
            ending, _, rest = after.strip().partition(" ")
            indent = after[: len(after) - len(after.lstrip())]
            if rest:
                joined[index] = joined[index].rstrip()[:-1] + ending
                joined[index + 1] = indent + rest.lstrip()
            else:  # An empty line would end the paragraph.
                start, _, word = joined[index].rstrip()[:-1].rpartition(" ")
                joined[index], joined[index + 1] = start, indent + word + ending
    return joined


def description_column(line: str, after: str) -> int:
    """Where a description starts on the line of what it describes, or 0. Tabs must be expanded."""
    column = len(after) - len(after.lstrip())
    tag, description = line[:column], line[column:]
    if tag.strip() and tag.endswith(" ") and description[:1].strip():
        is_set_apart = tag.endswith("  ") or (
            OPTION.match(tag.lstrip()) and _PROSE.match(description)
        )
        is_name = len(tag.split()) <= _MOST_WORDS_OF_A_TAG and not _MARKER.fullmatch(tag.strip())
        if is_set_apart and is_name:
            return column
    found = _OPTIONS_AND_A_GAP.match(line) or _OPTION_AND_A_SENTENCE.match(line)
    if not found or _ends_a_clause(found[0].strip()):
        return 0
    is_justified = "  " in line[found.end() :].replace(".  ", "")
    return 0 if is_justified else found.end()


def is_term(text: str, is_set_in: bool) -> bool:
    """Whether a line names what the deeper lines right under it describe."""
    if text.endswith("::"):  # AsciiDoc's mark
        return True
    words = text.split()
    if len(words) > _MOST_WORDS_OF_A_TERM or _ends_a_clause(text):
        return False
    is_heading = len(words) > 1 and text[0].isupper()
    return bool(OPTION.match(text)) or (is_set_in and not (is_heading or text.endswith(":")))


def _ends_a_clause(text: str) -> bool:
    return text[-1] in ",;" or (has_stop(text) and "..." not in text)
