"""A folder as people keep it: with a repository, an environment, links and a few bad files."""

import json
import os

import pytest
from driving import write

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.sources import read_given, read_path
from kgdg_agents.files.text import Notes

FACT = "The ferry sails at nine."
CLEAR = "\u202e\x1b[2J\x1b]0;title\a\x9b"


def files_read(folder):
    sources = (piece.source.rpartition(":")[0] for piece in read_path(folder, Notes()))
    return [os.path.relpath(source, folder) for source in sources]


def test_each_bad_file_is_named_with_its_cause_and_the_rest_is_read(tmp_path):
    bad = {
        "old.txt": ("Café.".encode("cp1252"), "not UTF-8"),
        "older.txt": ("Café.".encode("utf-16"), "not UTF-8"),
        "settings.json": ("{ // Mine\n}", "not valid JSON"),
        "faq.csv": ("question,answer\nWhy?,\n", "no `answer`"),
        "sums.ipynb": ("[1]", "damaged"),
        "letter.docx": ("Text.", "damaged"),
        "empty.md": ("", "no sentences"),
        "huge.txt": ("", "50 MB"),
        "pier.JPG": (b"\xff\xd8", "pictures are not read"),
        "fares.xlsx": (b"PK", "workbooks are not read"),
        "guide.adoc": ("= Guide", "AsciiDoc is not read"),
        "sail.py": ("import boat", ".py files are not read"),
    }
    for name, (content, _) in bad.items():
        write(tmp_path / name, content)
    os.truncate(tmp_path / "huge.txt", limits.MOST_KNOWLEDGE_BYTES + 1)
    (tmp_path / "gone.md").symlink_to("nowhere.md")
    write(tmp_path / "times.txt", FACT)
    notes = Notes()
    assert [piece.text for piece in read_path(tmp_path, notes)] == [FACT]
    assert (notes.files_read, notes.files_left_out) == (1, len(bad) + 1)
    for name, (_, cause) in bad.items():
        assert any(name in note and cause in note for note in notes)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_path(tmp_path / name, Notes())


def test_a_folder_with_nothing_to_read_says_what_it_passed_over(tmp_path):
    write(tmp_path / ".gitignore", "*")
    write(tmp_path / "times.txt", FACT)
    with pytest.raises(InputError, match=r"times\.txt: not read, as a \.gitignore"):
        read_path(tmp_path, Notes())


def test_what_git_ignores_and_what_is_installed_is_not_read(tmp_path):
    write(tmp_path / ".gitignore", "\ufeffbuild/\r\n/top.txt\r\ndraft-*\r\n")
    write(tmp_path / "docs" / ".gitignore", "!draft-kept.txt\nown.txt")
    write(tmp_path / "env" / "pyvenv.cfg", "")
    kept = ["docs/draft-kept.txt", "docs/top.txt", "own.txt"]
    ignored = ["docs/build/a.txt", "top.txt", "docs/draft-1.txt", "docs/own.txt", "draft-kept.txt"]
    for name in [*kept, *ignored, "env/lib/a.txt", "docs/node_modules/a/README.md"]:
        write(tmp_path / name, FACT)
    assert files_read(tmp_path) == kept


def test_linked_folders_are_read_once(tmp_path):
    for name in ("docs/a.txt", "shared/b.txt", "private.txt"):
        write(tmp_path / name, FACT)
    links = {"docs/more": "shared", "docs/same": "shared", "shared/back": "docs", "docs/up": ""}
    for name, target in links.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    assert files_read(tmp_path / "docs") == ["a.txt", "more/b.txt"]


def test_no_terminal_code_gets_into_a_piece_a_note_or_an_error(tmp_path):
    text = f"The ferry{CLEAR} sails at nine."
    files = {
        "a.csv": f"name,text,odd{CLEAR}\nSwan{CLEAR},{text},x",
        "b.json": json.dumps({f"Swan{CLEAR}": text}),
        "c.html": f"<h1 id='a{CLEAR}'>Swan</h1><p>{text}<sup>&#27;</sup>",
        "d.md": text,
        f"e{CLEAR}.txt": text,
    }
    for name, content in (files | {f"f{CLEAR}.json": "{", f"g.{CLEAR}": ""}).items():
        write(tmp_path / name, content)
    notes = Notes()
    pieces = [*read_path(tmp_path, notes), *read_given([text], notes), *read_given(text, notes)]
    assert [piece.text for piece in pieces] == [FACT] * (len(files) + 2)
    with pytest.raises(InputError) as refusal:
        read_path(tmp_path / f"f{CLEAR}.json", notes)
    assert "".join(
        [*(p.title + p.source for p in pieces), *notes, str(refusal.value)]
    ).isprintable()
