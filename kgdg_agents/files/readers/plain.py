"""Plain text: groups its lines into headings, items, code, and runs that a sentence may cross."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from kgdg_agents.files.blocks import ANSWER_MARKER, BOLD_LEVEL, QUESTION_MARKER, Block, Spot, shield
from kgdg_agents.files.readers.code import code_block, code_runs, indent_of
from kgdg_agents.files.readers.outline import LEADERS
from kgdg_agents.files.sentences import ends_in_abbreviation, has_stop
from kgdg_agents.files.text import tidy

LIST_MARKER = re.compile(r"([-*+•◦▪●]|\d{1,2}[.)])\s+")
_HEADING = re.compile(r"(#{1,6})\s+(.*)")
_SECTION = re.compile(r"[A-Z]{3,}([ /&-]+[A-Z]+){0,4}")
_WRAPPED_NUMBER = re.compile(r"(?!1\.)\d+\.")
_RULE = re.compile(r"([=~^*+_#-])\1{2,}")
_RULES_BY_RANK = "#*=-~^+_"
_UNFINISHED = re.compile(r"(,| (a|an|the|and|or|of)|[a-z]{4}[.!?] [A-Z][^.!?:]*)$")
_INLINE_CODE = re.compile(r"(?<![\w`])(``?)[^`\s][^`]*\1(?![\w`])")
_LABEL = re.compile(r"[A-Z\[][\w-]*( [\w-]+){0,2}[:\]] ")
# As in Markdown, a "#" that is set in this far opens no heading.
_INDENT_OF_A_COMMENT = 4
_MOST_WORDS_OF_A_PHRASE = 10
_NARROWEST_COLUMN = 30
# No one wraps text at more than this.
_WIDEST_COLUMN = 160
_OPTION = re.compile(r"--?[a-zA-Z?][\w-]*(?=[\s,=\[]|$)")
_OPTIONS_AND_A_GAP = re.compile(r"\s*(-[^\s,-]|--\w)\S*( \S+){0,4}? {2,}(?=[^\s-])")
_MARKER = re.compile(r"\W|\(?\w{1,2}[.)]|o|.*[:.]")
_OPTION_AND_A_SENTENCE = re.compile(r"\s+--?\w[\w-]* (?=[A-Z][a-z]+ [a-z]+ )")
# `man` breaks words with this hyphen, which no keyboard has.
_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])\u2010$")
_MOST_WORDS_OF_A_TAG, _MOST_WORDS_OF_A_TERM = 4, 8


class Line(NamedTuple):
    spot: Spot
    text: str
    width: int  # As it was typed, with any markup.
    indent: int
    is_bold: bool = False
    # Its markup says that it only points to another part of the document.
    is_link: bool = False
    # It names what the next line describes.
    is_term: bool = False


def plain_blocks(text: str, first: int = 1) -> Iterator[Block]:
    """`first` is the number of the first line."""
    typed, done = text.split("\n"), 0
    for start, end, code in [*code_runs(typed), (len(typed), len(typed), range(0))]:
        lines = _lines(typed[done:start], first + done)
        for has_text, group in groupby(lines, lambda line: bool(line.text)):
            if has_text:
                yield from line_blocks(list(group))
        if code:
            yield code_block(first + code.start, typed[code.start : code.stop])
        done = end


def _lines(typed: Sequence[str], first: int) -> Iterator[Line]:
    """A term and the description beside it are given as two lines."""
    spaced = [line.expandtabs().rstrip() for line in typed]
    for index, (line, after) in enumerate(pairwise([*_with_words_joined(spaced), ""])):
        number, width = first + index, len(spaced[index])
        if column := _description_column(line, after):
            yield _line(number, line[:column], width)._replace(is_term=True)
            line = " " * column + line[column:]
        yield _line(number, line, width)


def _line(number: int, typed: str, width: int) -> Line:
    text = tidy(_INLINE_CODE.sub(lambda code: shield(code[0]), typed))
    return Line(number, text, width, indent_of(typed))


def line_blocks(lines: Sequence[Line]) -> Iterator[Block]:
    """The blocks of a run of lines that has no blank one."""
    lines = _with_list_marked(lines)
    # With no full stop anywhere, the lines are separate facts rather than wrapped prose.
    is_prose = any(has_stop(line.text) for line in lines) or any(
        line.text.endswith(":") for line in lines[1:]
    )
    width = max(_NARROWEST_COLUMN, *(line.width for line in lines))
    labelled = sum(bool(_LABEL.match(line.text)) for line in lines) == len(lines)
    is_wrapped = width <= _WIDEST_COLUMN and not all(has_stop(line.text) for line in lines)
    block: Block | None = None
    previous = lines[0]
    for line in lines:
        if _RULE.fullmatch(line.text):
            if block:
                yield _underlined(block, line.text)
            block = None
            continue
        if block and block.kind != "heading":
            is_deeper = line.indent > block.depth
            if previous.is_term or (is_deeper and _is_term(block) and not _opens_entry(line)):
                block.kind, block.lines = "term", [(block.spot, block.text.removesuffix("::"))]
            elif is_deeper and _is_section_of_a_man_page(block):
                block.kind, block.level = "heading", 2
            elif _is_option(block) and _OPTION.match(line.text) and line.indent == block.depth:
                block.kind = "term"  # One of several ways to spell it
            elif line.text.startswith(": ") and len(block.lines) == 1:
                block.kind = "term"
                line = line._replace(text=line.text[2:], indent=block.depth + 1)
            elif not (labelled or line.is_term or block.kind == "contents"):
                hangs = block.kind == "item" and is_deeper and not has_stop(previous.text)
                wraps = hangs or (is_prose and _wraps(previous, line, width))
                is_open = block.kind == "paragraph" and previous.text[-1] != ":"
                if wraps and (not _opens(line) or (is_open and _WRAPPED_NUMBER.match(line.text))):
                    block.lines.append((line.spot, line.text))
                    previous = line
                    continue
        opened = _opened_by(line)
        if block:
            yield block
            if block.kind != "heading":
                opened.gap = "\n"
                # The sentence ended with its line, but the paragraph goes on.
                was_full = has_stop(previous.text) and _was_full(previous, line, width)
                hangs = block.kind == "item" and line.indent > block.depth
                is_name = _OPTION.match(line.text) or line.text.endswith("::")
                goes_on = not (_opens(line) or (is_name and line.indent < previous.indent))
                if block.is_prose and goes_on and (hangs or (was_full and is_wrapped)):
                    opened.gap, opened.kind, opened.depth = " ", block.kind, block.depth
        block, previous = opened, line
    if block:
        yield block


def _with_list_marked(lines: Sequence[Line]) -> Sequence[Line]:
    """Phrases that are set in under "Do not" are its list, with or without bullets and a colon."""
    head, *rest = lines
    if len(rest) < 2 or head.text[-1] in ",;?" or _SECTION.fullmatch(head.text):
        return lines
    are_phrases = all(
        len(line.text.split()) <= _MOST_WORDS_OF_A_PHRASE
        and not (has_stop(line.text) or _opens(line) or _OPTION.match(line.text) or line.is_bold)
        for line in lines
    )
    if not (are_phrases and all(line.indent == rest[0].indent > head.indent for line in rest)):
        return lines
    lead_in = head._replace(text=f"{head.text.removesuffix(':')}:")
    return [lead_in, *(line._replace(text=f"- {line.text}") for line in rest)]


def list_marker(number: int | None) -> str:
    """What opens an item, in a form that `LIST_MARKER` matches."""
    return f"{number}. " if number in range(100) else "- "


def _opened_by(line: Line) -> Block:
    marker = LIST_MARKER.match(line.text)
    text = line.text[marker.end() :] if marker else line.text
    block = Block("item" if marker else "paragraph", [(line.spot, text)], depth=line.indent)
    block.number = int(marker[1][:-1]) if marker and marker[1][0].isdigit() else None
    if line.is_link or LEADERS.search(text):
        block.kind = "contents"
    elif (heading := _HEADING.fullmatch(text)) and (marker or line.indent < _INDENT_OF_A_COMMENT):
        block.lines = [(line.spot, heading[2])]
        if not marker:
            block.kind, block.level = "heading", len(heading[1])
    elif line.is_bold:
        block.kind, block.level, block.lines = "heading", BOLD_LEVEL, [(line.spot, line.text)]
    return block


def _underlined(block: Block, rule: str) -> Block:
    states = has_stop(block.text) and not block.text.endswith("?")
    # Other signs, and a numbered line, make a heading only if the rule was cut to its length.
    fits = abs(len(rule) - len(block.text)) <= 4
    is_plain = block.kind == "paragraph" and rule[0] in "=-"
    is_line = len(block.lines) == 1 and any(map(str.isalnum, block.text))
    if is_line and block.is_prose and not states and (fits or is_plain):
        block.kind, block.level = "heading", max(1, _RULES_BY_RANK.index(rule[0]) - 1)
    return block


def _is_term(block: Block) -> bool:
    is_line = len(block.lines) == 1 and block.kind == "paragraph"
    return _is_option(block) or (is_line and _names_an_entry(block.text, block.depth > 0))


def _is_section_of_a_man_page(block: Block) -> bool:
    is_line = len(block.lines) == 1 and block.kind == "paragraph" and not block.depth
    return is_line and bool(_SECTION.fullmatch(block.text))


def _opens_entry(line: Line) -> bool:
    return line.is_term or bool(_OPTION.match(line.text))


def _is_option(block: Block) -> bool:
    """An option, with its arguments but none of its description."""
    if len(block.lines) > 1 or not _OPTION.match(block.text):
        return False
    return sum(word.isalpha() and word.islower() for word in block.text.split()) <= 1


def _opens(line: Line) -> bool:
    return line.is_link or line.is_term or bool(LEADERS.search(line.text)) or opens_block(line.text)


def opens_block(text: str) -> bool:
    return any(m.match(text) for m in (_HEADING, LIST_MARKER, QUESTION_MARKER, ANSWER_MARKER))


def _wraps(previous: Line, line: Line, width: int) -> bool:
    if has_stop(previous.text):
        return ends_in_abbreviation(previous.text)
    if _UNFINISHED.search(previous.text):
        return True
    if _OPTION.match(line.text) and _OPTION.match(previous.text):
        return False
    return _was_full(previous, line, width) or (
        line.text[0].islower() and not previous.text.islower()
    )


def _was_full(previous: Line, line: Line, width: int) -> bool:
    """A line that had room for the next word was ended on purpose, as a title is."""
    return previous.width + 1 + len(line.text.split()[0]) > width


def _with_words_joined(lines: Sequence[str]) -> list[str]:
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


def _description_column(line: str, after: str) -> int:
    """Where a description starts on the line of what it describes, or 0. Tabs must be expanded."""
    column = len(after) - len(after.lstrip())
    tag, description = line[:column], line[column:]
    if tag.strip() and tag.endswith("  ") and description[:1].strip():
        is_name = len(tag.split()) <= _MOST_WORDS_OF_A_TAG and not _MARKER.fullmatch(tag.strip())
        if is_name:
            return column
    found = _OPTIONS_AND_A_GAP.match(line) or _OPTION_AND_A_SENTENCE.match(line)
    if not found or _ends_a_clause(found[0].strip()):
        return 0
    is_justified = "  " in line[found.end() :].replace(".  ", "")
    return 0 if is_justified else found.end()


def _names_an_entry(text: str, is_set_in: bool) -> bool:
    """Whether a line names what the deeper lines right under it describe."""
    if text.endswith("::"):  # AsciiDoc's mark
        return True
    words = text.split()
    if len(words) > _MOST_WORDS_OF_A_TERM or _ends_a_clause(text):
        return False
    is_heading = len(words) > 1 and text[0].isupper()
    return bool(_OPTION.match(text)) or (is_set_in and not (is_heading or text.endswith(":")))


def _ends_a_clause(text: str) -> bool:
    return text[-1] in ",;" or (has_stop(text) and "..." not in text)
