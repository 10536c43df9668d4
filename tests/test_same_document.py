"""One document gives the same pieces in every format that marks its structure."""

import html
import io

import docx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

SENTENCES = [
    "Dr. Ames opened the café in 1990.",
    "A cup costs $2.50 if 3 < 4 & you ask.",
    'The sign says "Always open!"',
    "Boats leave the U.S. pier at 7:30 sharp.",
    "It doesn\u2019t rain on Zoë\u2019s island.",
]
TITLES = ["Prices", "Opening hours", "Cafés & boats", "Step 2"]
HEADER, ROWS = ("Boat", "Deck", "Fare"), [("Swan", "upper", "4"), ("Little gull", "lower", "12")]

some_sentences = st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=3, unique=True)
blocks = st.one_of(
    st.tuples(st.sampled_from(["paragraph", "list"]), some_sentences),
    st.tuples(st.just("table"), st.permutations(ROWS)),
)
sections = st.dictionaries(
    st.sampled_from(TITLES), st.lists(blocks, min_size=1, max_size=3), min_size=1
)


def as_markdown(document):
    def block(kind, parts):
        if kind == "table":
            return "\n".join(f"| {' | '.join(row)} |" for row in (HEADER, ["---"] * 3, *parts))
        return "\n".join(f"- {part}" if kind == "list" else part for part in parts)

    written = [[f"# {title}", *(block(*each) for each in own)] for title, own in document.items()]
    return "\n\n".join(map("\n\n".join, written)).encode()


def as_html(document):
    def tags(name, texts):
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    def block(kind, parts):
        if kind == "table":
            rows = "".join(f"<tr>{tags('td', row)}</tr>" for row in parts)
            return f"<table><tr>{tags('th', HEADER)}</tr>{rows}</table>"
        return f"<ul>{tags('li', parts)}</ul>" if kind == "list" else tags("p", ["\n".join(parts)])

    body = (tags("h1", [t]) + "".join(block(*each) for each in own) for t, own in document.items())
    return f"<!doctype html><meta charset=utf-8><body>{''.join(body)}</body>".encode()


def as_word(document):
    word, content = docx.Document(), io.BytesIO()
    for title, own in document.items():
        word.add_heading(title)
        for kind, parts in own:
            if kind == "table":
                table = word.add_table(0, len(HEADER))
                for row in (HEADER, *parts):
                    for cell, text in zip(table.add_row().cells, row, strict=True):
                        cell.text = text
            elif kind == "list":
                for part in parts:
                    word.add_paragraph(part, "List Bullet")
            else:
                # Word cuts a paragraph into runs wherever it was edited, even within a word.
                text, paragraph = " ".join(parts), word.add_paragraph()
                for start in range(0, len(text), 7):
                    paragraph.add_run(text[start : start + 7]).italic = start % 2 == 0
    word.save(content)
    return content.getvalue()


def expected(document):
    for title, own in document.items():
        for kind, parts in own:
            for part in parts:
                is_row = kind == "table"
                yield title, "Boat: {}; Deck: {}; Fare: {}".format(*part) if is_row else part


@pytest.mark.parametrize(
    ("name", "save"), [("a.md", as_markdown), ("a.html", as_html), ("a.docx", as_word)]
)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(document=sections)
def test_each_part_is_one_piece_under_its_heading(tmp_path_factory, name, save, document):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(save(document))
    found = [(piece.title, piece.text) for piece in read_path(path, Notes())]
    assert found == list(expected(document))
