"""Removes what a chat model thinks aloud before it replies."""

import re

_MARK = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>|\[(/?)THINK\]")


def without_reasoning(text: str) -> str:
    """The reply alone. A model that was cut short while it reasoned has given none.

    Reasoning comes first. Its opening mark is missing where a chat template wrote that into the
    prompt. One that opens further on is part of the reply, which is then about such marks.
    """
    marks = list(_MARK.finditer(text))
    if not marks or (not _closes(marks[0]) and text[: marks[0].start()].strip()):
        return text
    return next((text[mark.end() :].lstrip() for mark in marks if _closes(mark)), "")


def _closes(mark: re.Match[str]) -> bool:
    return any(mark.groups())
