"""Reads a system's replies from files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kgdg_agents.agents.host.world_logs import LOG_AGAIN, logged_turns
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import JSON_SUFFIXES, Place, read_plain_text
from kgdg_agents.metrics.declining import declines
from kgdg_agents.metrics.scorer import Answer


def read_answers(paths: Sequence[Path], evidence: Path | None = None) -> Iterator[Answer]:
    are_logs = [path.suffix.lower() in JSON_SUFFIXES for path in paths]
    if evidence and any(are_logs):
        raise InputError("A world log holds its own evidence. Give --metrics supported instead.")
    if all(are_logs):
        for path in paths:
            yield from _logged(path)
    elif any(are_logs):
        raise InputError(
            "A world log holds its own references, and batches change its order. "
            "Give logs alone, or two text files."
        )
    elif len(paths) == 2:
        yield from _paired(paths[0], paths[1], evidence)
    else:
        raise InputError("Give two text files, REPLIES and REFERENCES, or world logs (.jsonl).")


def _paired(
    replies_path: Path, references_path: Path, evidence_path: Path | None
) -> Iterator[Answer]:
    references = _lines(references_path, "file of references")
    while references and not references[-1]:
        references.pop()
    if not references:
        raise InputError(f"{references_path} is empty. Give one reference a line.")

    def beside_references(path: Path, role: str) -> list[str]:
        lines = _lines(path, role)
        # A blank line is an empty one, unless it comes after the last reference.
        while len(lines) > len(references) and not lines[-1]:
            lines.pop()
        if len(lines) != len(references):
            raise InputError(
                f"{path} has {len(lines)} lines, and {references_path} has "
                f"{len(references)}. Give one line a reply, and a blank line for an empty one."
            )
        return lines

    replies = beside_references(replies_path, "file of replies")
    cited = beside_references(evidence_path, "file of evidence") if evidence_path else None
    for index, (reply, reference) in enumerate(zip(replies, references, strict=True)):
        if reference:
            # A blank line is evidence that supports nothing.
            evidence = None if cited is None else [Piece(cited[index])]
            yield Answer(reply, [reference], evidence=evidence, declined=declines(reply))
        elif reply:
            raise Place(references_path, index + 1).error(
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
