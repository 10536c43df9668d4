"""How a document marks a question and its answer."""

import re

from kgdg_agents.files.blocks import Block
from kgdg_agents.files.sentences import split_sentences

QUESTION_MARKER = re.compile(r"(Q\d*|Question ?\d*)\s*[:.)]\s+")
ANSWER_MARKER = re.compile(r"(A\d*|Answer ?\d*)\s*[:)]\s+")


def unmarked(text: str) -> str:
    marker = QUESTION_MARKER.match(text) or ANSWER_MARKER.match(text)
    return text[marker.end() :] if marker else text


def leading_question(block: Block) -> str:
    """The question that a paragraph or item opens with, perhaps after one other sentence."""
    if not block.is_prose or block.question or "?" not in block.text:
        return ""
    first, *rest = split_sentences(unmarked(block.text))
    if len(rest) == 1 and rest[0].endswith("?"):
        return unmarked(block.text)
    return first if first.endswith("?") else ""
