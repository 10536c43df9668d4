"""Lays a turn out as the messages that a chat model takes, and reads what it writes."""

import re
from collections.abc import Sequence
from itertools import accumulate, groupby

from parlai.utils.misc import warn_once

from kgdg_agents.chat import tfidf
from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.reasoning import without_reasoning

Messages = list[dict[str, str]]

KNOWLEDGE = "{knowledge}"
DEFAULT = (
    f"Here is what you have read:\n{KNOWLEDGE}\n\n"
    "You are chatting with a person. Reply in one or two short sentences, with facts only from "
    f"what you have read. If you are asked for a fact that is not there, say: {STOCK_FALLBACK}"
)
THINKS = "<think>"
# A model that reasons for longer than this has failed by itself, and not for lack of room.
_TOKENS_TO_REASON = 4096


def within(context: Context, words: int) -> tuple[Piece, ...]:
    """The pool, or as many of its closest pieces as fit, in the pool's order."""
    sizes = [len(piece.text.split()) for piece in context.pool]
    if sum(sizes) <= words:
        return context.pool
    best = [index for index, _ in tfidf.ranked(context)]
    count = sum(total <= words for total in accumulate(sizes[index] for index in best))
    return tuple(context.pool[index] for index in sorted(best[: max(count, 1)]))


def messages_for(prompt: str, context: Context, pieces: Sequence[Piece], turns: int) -> Messages:
    values = {"knowledge": _listed(pieces), "topic": context.topic}
    # A shell leaves \n as two characters. Other braces, and those in the values, stay as they are.
    system = re.sub(r"\{(knowledge|topic)\}", lambda m: values[m[1]], prompt.replace("\\n", "\n"))
    said = [
        {"role": "assistant" if by_bot else "user", "content": " ".join(t.text for t in run)}
        for by_bot, run in groupby(context.turns[-turns:], key=lambda turn: turn.by_bot)
    ]
    # Many chat templates insist that the user both opens and has the last word.
    if not said or said[0]["role"] == "assistant":
        opener = f"Let's talk about {context.topic}." if context.topic else "Hello."
        said.insert(0, {"role": "user", "content": opener})
    if said[-1]["role"] == "assistant":
        said.append({"role": "user", "content": "Go on."})
    return [{"role": "system", "content": system}, *said]


def reply_in(written: str, cut_at: int | None) -> str:
    """`cut_at` is the limit on tokens, if that is what stopped the model."""
    reply = without_reasoning(written)
    if cut_at and cut_at < _TOKENS_TO_REASON and not reply.strip():
        raise InputError(
            f"The model spent all {cut_at} tokens on reasoning, and gave no reply. "
            f"Give --reply-tokens {_TOKENS_TO_REASON} or more."
        )
    if cut_at:
        warn_once("Some replies were cut short. Raise --reply-tokens.")
    return reply


def _listed(pieces: Sequence[Piece]) -> str:
    sections: dict[str, dict[str, None]] = {"": {}}
    for piece in pieces:
        sections.setdefault(piece.title, {})[f"- {piece.text}"] = None
    headed = ([f"{title}:"] * bool(title) + list(lines) for title, lines in sections.items())
    return "\n".join(line for section in headed for line in section)
