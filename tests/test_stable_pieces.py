"""Training data keeps its pieces. A failure here means that people's gold would move."""

from pathlib import Path

import pytest

from kgdg_agents.files.knowledge import find_gold, read_knowledge, read_knowledge_file
from kgdg_agents.files.text import Notes, Place

PLACE = Place(Path("train.jsonl"))
DOCUMENT = """\
# Ferry

1. Boarding times

Gates close at nine. Dr. Lee
checks the tickets.

--bike
    Bring a bike. It is free.

Take with you:
- a coat
- a hat

## Can I smoke?
No. Not on deck.

Not below either.
"""
PIECES = [
    ("Boarding times", "Ferry"),
    ("Gates close at nine.", "Ferry"),
    ("Dr. Lee checks the tickets.", "Ferry"),
    ("--bike", "Ferry"),
    ("Bring a bike.", "Ferry"),
    ("It is free.", "Ferry"),
    ("Take with you: a coat, a hat", "Ferry"),
    ("Can I smoke? No. Not on deck. Not below either.", "Ferry"),
]


def test_a_dialogues_document_keeps_its_pieces_and_each_is_its_own_gold():
    knowledge = read_knowledge(DOCUMENT, PLACE, Notes())
    assert [(piece.text, piece.title) for piece in knowledge.pieces] == PIECES
    for piece in knowledge.pieces:
        assert find_gold(piece.text, [knowledge], PLACE) == (piece,)


@pytest.mark.parametrize("name", ["knowledge.txt", "knowledge.md"])
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_shared_knowledge_file_keeps_its_pieces(tmp_path, name, as_folder):
    (tmp_path / name).write_text(DOCUMENT)
    knowledge = read_knowledge_file(tmp_path if as_folder else tmp_path / name, Notes())
    assert [(piece.text, piece.title) for piece in knowledge.pieces] == PIECES


def test_a_folder_of_shared_knowledge_has_the_files_that_it_always_had(tmp_path):
    (tmp_path / ".gitignore").write_text("*.md")
    (tmp_path / "knowledge.md").write_text(f"---\ntitle: Boats\nseats: 9\n---\n{DOCUMENT}")
    (tmp_path / "more.rst").write_text(DOCUMENT)
    for path in (tmp_path, tmp_path / "more.rst"):
        assert [(p.text, p.title) for p in read_knowledge_file(path, Notes()).pieces] == PIECES
