"""Reads a system's replies from files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kgdg_agents.agents.host.world_logs import LOG_AGAIN, logged_turns
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import JSON_SUFFIXES, Place, read_plain_text
from kgdg_agents.metrics.scorer import Answer


def read_answers(paths: Sequence[Path]) -> Iterator[Answer]:
    are_logs = [path.suffix.lower() in JSON_SUFFIXES for path in paths]
    if all(are_logs):
        for path in paths:
            yield from _logged(path)
    elif any(are_logs):
        raise InputError(
            "A world log holds its own references, and batches change its order. "
            "Give logs alone, or two text files."
        )
    elif len(paths) == 2:
        yield from _paired(*paths)
    else:
        raise InputError("Give two text files, REPLIES and REFERENCES, or world logs (.jsonl).")


def _paired(replies_path: Path, references_path: Path) -> Iterator[Answer]:
    replies = _lines(replies_path, "file of replies")
    references = _lines(references_path, "file of references")
    while references and not references[-1]:
        references.pop()
    # A blank line is an empty reply, unless it comes after the last reference.
    while len(replies) > len(references) and not replies[-1]:
        replies.pop()
    if not references:
        raise InputError(f"{references_path} is empty. Give one reference a line.")
    if len(replies) != len(references):
        raise InputError(
            f"{replies_path} has {len(replies)} lines, and {references_path} has "
            f"{len(references)}. Give one line a reply, and a blank line for an empty one."
        )
    for number, (reply, reference) in enumerate(zip(replies, references, strict=True), 1):
        if reference:
            yield Answer(reply, [reference])
        elif reply:
            raise Place(references_path, number).error(
                "the reference is blank. Fill it in, or remove the line from both files."
            )


def _lines(path: Path, role: str) -> list[str]:
    text = read_plain_text(path, role)
    return [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []


def _logged(path: Path) -> Iterator[Answer]:
    for turn in logged_turns(path):
        if turn.answer.text is None:
            raise turn.place.error(f"a reply has no `text`. {LOG_AGAIN}, with generation on.")
        yield turn.answer
