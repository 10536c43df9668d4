"""Joins a question to its answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from kgdg_agents.files.blocks import Block, sentence_blocks
from kgdg_agents.files.questions import QUESTION_MARKER, leading_question, unmarked
from kgdg_agents.files.sentences import split_question, split_sentences

_MOST_WORDS_OF_A_WHOLE_ANSWER = 60
_MOST_WORDS_OF_A_PARAGRAPH = 120


def is_faq(blocks: Sequence[Block]) -> bool:
    """One question among other lines is more likely rhetorical than a FAQ."""
    answered = [a for a, b in pairwise(blocks) if a.text.endswith("?") and not leading_question(b)]
    answered += [block for block in blocks if not block.text.endswith("?")]
    asking = (b for b in answered if leading_question(b) or (b.level and b.text.endswith("?")))
    return sum(1 for _ in asking) > 1


def answer_under(heading: Block, body: Sequence[Block]) -> tuple[Block | None, Sequence[Block]]:
    """A heading that asks, with a short section or the first paragraph of a long one; the rest."""
    length = sum(len(block.text.split()) for block in body)
    answer = list(body)
    if length > _MOST_WORDS_OF_A_WHOLE_ANSWER or not all(
        b.is_prose and not b.question for b in body
    ):
        if body[0].kind != "paragraph" or body[0].question:
            return None, body
        answer[1:] = takewhile(lambda b: b.kind == "paragraph" and b.gap != "\n\n", body[1:])
    rest = body[len(answer) :]
    if sum(len(block.text.split()) for block in answer) > _MOST_WORDS_OF_A_PARAGRAPH:
        # A search reads only the start of a piece, so the rest must be pieces of its own.
        opening, *later = sentence_blocks(answer[0])
        answer, rest = [opening], [*later, *body[1:]]
    return _joined([heading, *answer]), rest


def with_answers_joined(body: Sequence[Block], in_faq: bool) -> Iterator[Block]:
    """Each question takes the paragraph that answers it, and a list below that."""

    def is_question(block: Block) -> bool:
        is_marked = block.is_prose and not block.question and QUESTION_MARKER.match(block.text)
        return bool(is_marked or (in_faq and block.gap != " " and leading_question(block)))

    starts = [index for index, block in enumerate(body) if is_question(block)]
    yield from body[: starts[0] if starts else None]
    for start, end in pairwise([*starts, len(body)]):
        question, *rest = takewhile(lambda b: b.is_prose and not b.question, body[start:end])
        text = unmarked(question.text)
        taken = int(text.endswith("?") or len(split_sentences(text)) <= 1)
        answer = [
            *rest[:taken],
            *takewhile(lambda b: b.kind == "item" or b.gap != "\n\n", rest[taken:]),
        ]
        yield _joined([question, *answer], is_bare=bool(taken))
        yield from body[start + 1 + len(answer) : end]


def _joined(blocks: Sequence[Block], is_bare: bool = True) -> Block:
    first = blocks[0]
    texts = [unmarked(block.text) for block in blocks]
    if first.text.startswith("Q."):  # Elsewhere, "A." is more likely an initial.
        texts = [text.removeprefix("A. ") for text in texts]
    text = " ".join(texts)
    question = texts[0] if is_bare else split_question(texts[0])[0]
    question *= text.startswith(question) and text != question
    lines = [(first.spot, text)]
    return replace(first, kind="paragraph", lines=lines, is_whole=True, question=question)
