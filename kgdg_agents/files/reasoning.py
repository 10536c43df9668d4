"""Removes what a chat model thinks aloud before it replies."""

import re

# A group matches in a closing mark alone.
_MARK = re.compile(
    r"(?i:[<◁](/?)(?:think|thinking|thought|reasoning|scratchpad)[>▷])|\[(/?)THINK\]"
    r"|<\|(?:begin|(end))_of_thought\|>|<\|channel\|>(?:analysis|(final))<\|message\|>"
)
# After reasoning, the reply may have marks of its own.
_WRAPPED = re.compile(r"(?s)(?:<answer>|<\|begin_of_solution\|>)\s*(.*?)\s*<[^<>]+>\s*")


def without_reasoning(text: str) -> str:
    """The reply alone. A model that was cut short while it reasoned has given none.

    Reasoning comes first. Its opening mark is missing where a chat template wrote that into the
    prompt. One that opens further on is part of the reply, which is then about such marks.
    """
    marks = list(_MARK.finditer(text))
    if not marks or (not _closes(marks[0]) and text[: marks[0].start()].strip()):
        return text
    reply = next((text[mark.end() :].lstrip() for mark in marks if _closes(mark)), "")
    return wrapped[1] if (wrapped := _WRAPPED.fullmatch(reply)) else reply


def _closes(mark: re.Match[str]) -> bool:
    return any(mark.groups())
