import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

SENTENCES = [
    "Dr. Ames moved to the U.S. in 1990 and opened a small café by the harbour.",
    "A cup costs $2.50, e.g. for tea.",
    "Is it open on Sunday?",
    'The sign says "Always!"',
    "She was taught by Mr. J. Smith, who came from North Wales.",
]


def read(folder, text, name="notes.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_path(folder / name, Notes())


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    sentences=st.permutations(SENTENCES),
    layout=st.sampled_from(["lines", "list", "spaced", 36, 50, 66, 72, 80, 1000]),
    newline=st.sampled_from(["\n", "\r\n", "\r", " \t\n"]),
    mark=st.sampled_from(["", "\ufeff", "\n\n"]),
)
def test_however_it_is_saved_the_sentences_are_the_same(
    tmp_path_factory, sentences, layout, newline, mark
):
    text = {
        "lines": "\n".join(sentences),
        "list": "\n".join(f"{number}. {s}" for number, s in enumerate(sentences, 1)),
        "spaced": "\n\n\n".join(sentences),
    }.get(layout) or textwrap.fill(" ".join(sentences), layout)
    pieces = read(tmp_path_factory.getbasetemp(), mark + text.replace("\n", newline))
    assert [piece.text for piece in pieces] == sentences


def test_a_piece_knows_its_heading_and_first_line(tmp_path):
    pieces = read(tmp_path, "Hello.\n\n# Tea\nTea is hot and\nwet. It is brown.\n---\n- Green\n")
    found = [(p.text, p.title, p.source.removeprefix(str(tmp_path))) for p in pieces]
    assert found == [
        ("Hello.", "", "/notes.txt:1"),
        ("Tea is hot and wet.", "Tea", "/notes.txt:4"),
        ("It is brown.", "Tea", "/notes.txt:5"),
        ("Green", "Tea", "/notes.txt:7"),
    ]


def test_lines_without_full_stops_are_separate_facts(tmp_path):
    assert [p.text for p in read(tmp_path, "i like cats\ni surf")] == ["i like cats", "i surf"]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "notes.txt", "no sentences"),
        ("\ufeff \n---\n# Only a heading\n", "notes.txt", "no sentences"),
        ("Fine.\nCafé.".encode("cp1252"), "notes.txt", "line 2.*UTF-8"),
        ("Text.".encode("utf-16"), "notes.txt", "UTF-8"),
        ("Text.".encode("utf-16-le"), "notes.txt", "UTF-8"),
        ("Text.", "notes.ODT", "Export it"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path, content, name)
