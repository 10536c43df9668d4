"""Turns a document of training data into knowledge pieces."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise, takewhile

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.files.sentences import has_stop, sentence_spans, split_sentences
from kgdg_agents.files.stable.markdown import plain_lines
from kgdg_agents.files.stable.passages import ANSWER_MARKER, QUESTION_MARKER, Passage, read_passages

_MOST_WORDS_OF_A_JOINED_LIST = 45


def split_document(document: str, is_markdown: bool = False) -> Iterator[tuple[int, Piece]]:
    """Pieces and their first lines."""
    typed = document.split("\n")
    passages = read_passages(plain_lines(document) if is_markdown else typed, typed)
    # One question among other lines is more likely rhetorical than a FAQ.
    answered = [a for a, b in pairwise(passages) if a.text.endswith("?") and not _asks(b)]
    answered += [passage for passage in passages if not passage.text.endswith("?")]
    is_faq = sum(map(_asks, answered)) > 1
    headings: dict[int, str] = {}
    for heading, body in _sections(passages):
        if heading:
            headings = {level: text for level, text in headings.items() if level < heading.level}
            headings[heading.level] = heading.text.removesuffix(":")
        titles = list(headings.values())
        if heading and heading.text.endswith("?"):
            titles.pop()
            body = [heading, *body]
        title = SUBHEADING.join(titles)
        for number, text in _section_texts(list(_with_lists_joined(body)), is_faq):
            if any(map(str.isalnum, text)):
                yield number, Piece(text, title)


def _sections(passages: Sequence[Passage]) -> Iterator[tuple[Passage | None, list[Passage]]]:
    starts = [index for index, passage in enumerate(passages) if passage.level]
    for start, end in pairwise([-1, *starts, len(passages)]):
        yield (passages[start] if start >= 0 else None), list(passages[start + 1 : end])


def _with_lists_joined(body: Sequence[Passage]) -> Iterator[Passage]:
    """Items that are no sentences finish the line that leads in to them, if it ends in a colon."""
    runs = [list(run) for _, run in groupby(body, lambda passage: passage.is_item)]
    for run, after in pairwise([*runs, []]):
        lead = run[-1] if run else None
        if lead and after and after[0].is_item and lead.text.endswith(":"):
            listed = ", ".join(item.text.rstrip(",;") for item in after)
            if any(has_stop(item.text) for item in after[:-1]):
                yield from run
                continue
            if len(listed.split()) <= _MOST_WORDS_OF_A_JOINED_LIST:
                lead.lines.append((after[0].number, listed))
                after.clear()
        yield from run


def _section_texts(body: Sequence[Passage], is_faq: bool) -> Iterator[tuple[int, str]]:
    def is_question(passage: Passage) -> bool:
        marked = passage.level or QUESTION_MARKER.match(passage.text)
        return bool(marked or (is_faq and _asks(passage)))

    starts = [index for index, passage in enumerate(body) if is_question(passage)]
    for start, end in pairwise([0, *starts, len(body)]):
        passages = body[start:end]
        if passages and is_question(passages[0]):
            answer = _answer(passages)
            yield answer[0].number, _joined(answer)
            passages = passages[len(answer) :]
        for passage in passages:
            yield from _sentences(passage)


def _answer(passages: Sequence[Passage]) -> Sequence[Passage]:
    """The question, the paragraph that answers it, and a list below that. A heading takes all."""
    question = passages[0]
    if question.level:
        return passages
    is_bare = question.text.endswith("?") or len(split_sentences(_unmarked(question.text))) <= 1
    opening = passages[: 1 + is_bare]
    rest = passages[len(opening) :]
    return [*opening, *takewhile(lambda p: p.is_item or not p.opens_block, rest)]


def _joined(passages: Sequence[Passage]) -> str:
    texts = [_unmarked(passage.text) for passage in passages]
    if passages[0].text.startswith("Q."):  # Elsewhere, "A." is more likely an initial.
        texts = [text.removeprefix("A. ") for text in texts]
    return " ".join(texts)


def _unmarked(text: str) -> str:
    marker = QUESTION_MARKER.match(text) or ANSWER_MARKER.match(text)
    return text[marker.end() :] if marker else text


def _asks(passage: Passage) -> bool:
    if "?" not in passage.text:
        return False
    first, *rest = split_sentences(_unmarked(passage.text))
    return first.endswith("?") or (len(rest) == 1 and rest[0].endswith("?"))


def _sentences(passage: Passage) -> Iterator[tuple[int, str]]:
    text = passage.text
    line_ends = list(accumulate(len(line) + 1 for _, line in passage.lines))
    for start, end in sentence_spans(text):
        yield passage.lines[bisect_right(line_ends, start)][0], text[start:end]
