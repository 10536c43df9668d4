"""Marks a reply by what its question's corpus knows. The document model's card has the marks."""

import re
from typing import Any

_MOST_WORDS_OF_EVIDENCE, _MOST_WORDS_OF_A_REPLY, _MOST_WORDS_OF_A_SHORT_REPLY = 80, 60, 35
_SHARED_RUN, _FEWEST_NEW_WORDS = 6, 3
_ARTICLES = {"a", "an", "the"}
_NEGATIVE = re.compile(r"n['\u2019]t|\b(?:cannot|never|no|not|unfortunately)\b")


def marks(turn: dict[str, Any], reply: Any) -> dict[str, bool]:
    """`reply` has the `text`, `origin` and `evidence` of a `Reply`."""
    is_declined = reply.origin == "fallback"
    if turn.get("unanswerable"):
        return {"declines": is_declined}
    if turn.get("social"):
        return {"cites nothing": not (reply.evidence or is_declined)}
    is_answered = bool(reply.evidence) and not is_declined
    said = _words(reply.text)[:_MOST_WORDS_OF_A_REPLY]
    given = {}
    if passages := [_words(text) for text in turn.get("evidence", ())]:
        cited = _words(reply.evidence[0].text)[:_MOST_WORDS_OF_EVIDENCE] if is_answered else ()
        given["evidence"] = any(_share_a_run(cited, p, min(_SHARED_RUN, len(p))) for p in passages)
    if answers := [_words(text) for text in turn.get("answers", ())]:
        given["answer"] = any(_share_a_run(said, answer, len(answer)) for answer in answers)
    elif passages:
        told = set(said) & set().union(*passages) - set(_words(turn["text"]))
        given["informs"] = sum(len(word) > 3 for word in told) >= _FEWEST_NEW_WORDS
    if "yes" in turn:
        given["polarity"] = turn["yes"] == (not _NEGATIVE.search(reply.text.lower()))
    given = {name: is_answered and is_right for name, is_right in given.items()}
    is_short = len(reply.text.split()) <= _MOST_WORDS_OF_A_SHORT_REPLY
    of_an_answer = {"written": reply.origin == "model", "short": is_short}
    return given | of_an_answer if given and is_answered else given


def _words(text: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"\w+", text.lower()) if word not in _ARTICLES)


def _share_a_run(first: tuple[str, ...], second: tuple[str, ...], size: int) -> bool:
    runs = [{w[at : at + size] for at in range(len(w) - size + 1)} for w in (first, second)]
    return size > 0 and bool(runs[0] & runs[1])
