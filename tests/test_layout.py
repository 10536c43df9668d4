"""How each piece stood in its document: its kind, its gap and its question."""

import json

import pytest
from driving import write

from kgdg_agents.dialogue import Layout, Piece
from kgdg_agents.files.sources import read_given, read_path
from kgdg_agents.files.text import Notes

SCRIPT = "# Say it.  Twice?\nif ready:\n\n    run( 1 )\n}"
LONG_ANSWER = "It takes a while, and you will need a ladder for it. " * 6


def read(folder, name, content):
    return read_path(write(folder / name, content), Notes())


def laid_out(pieces):
    return [(p.layout.gap, p.layout.kind, p.text) for p in pieces]


def indented(text):
    return "\n".join(f"    {line}".rstrip() for line in text.split("\n"))


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_gaps_tell_sentences_items_and_blocks_apart(tmp_path, name):
    text = (
        "# Tea\nBoil it. Wait.\n\nDo so:\n\n- Pour it. Stir.\n\n- Sip it.\n\nDone.\n# Milk\nCold."
    )
    assert laid_out(read(tmp_path, name, text)) == [
        ("", "text", "Boil it."),
        (" ", "text", "Wait."),
        ("\n\n", "text", "Do so:"),
        ("\n", "item", "Pour it."),
        (" ", "item", "Stir."),
        ("\n", "item", "Sip it."),
        ("\n\n", "text", "Done."),
        ("", "text", "Cold."),
    ]


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_a_wrapped_paragraph_goes_on_where_a_line_ends_with_its_sentence(tmp_path, name):
    text = "The ferry leaves the harbour at nine.\nPassengers board ten minutes before\nthat."
    assert [p.layout.gap for p in read(tmp_path, name, text)] == ["", " "]
    assert [p.layout.gap for p in read(tmp_path, name, "I sail.\nI swim.")] == ["", "\n"]


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("a.md", f"Run this:\n\n```py\n{SCRIPT}\n```"),
        ("a.md", f"Run this:\n\n{indented(SCRIPT)}"),
        ("a.txt", f"Run this:\n```\n{SCRIPT}\n```"),
        ("a.txt", f"Run this:\n\n{indented(SCRIPT)}"),
        ("a.txt", f"Run this::\n\n{indented(SCRIPT)}"),
        ("a.rst", f"Run this:\n\n.. code-block:: py\n    :linenos:\n\n{indented(SCRIPT)}"),
    ],
)
def test_code_is_one_piece_exactly_as_written(tmp_path, name, typed):
    pieces = read(tmp_path, name, f"{typed}\n\nIt is done.")
    expected = [("", "text", "Run this:"), ("\n", "code", SCRIPT), ("\n\n", "text", "It is done.")]
    assert laid_out(pieces) == expected
    assert laid_out(read_given(list(pieces), Notes())) == expected


def test_a_prompt_makes_code_and_indented_prose_does_not(tmp_path):
    text = (
        "Build it.\n\n$ make  all\n\nThe law says:\n\n    No one may copy it. Anyone may read it."
    )
    assert [p.layout.kind for p in read(tmp_path, "a.txt", text)] == ["text", "code", *["text"] * 3]
    assert [p.text for p in read_given("\n    It is hot.\n    i surf\n", Notes())] == [
        "It is hot.",
        "i surf",
    ]


def test_long_code_is_cut_at_blank_lines_and_loses_nothing():
    code = "\n\n".join(f"def f{n}():\n    return {n}" for n in range(30))
    pieces = read_given(f"```\n{code}\n```", Notes())
    assert "\n\n".join(piece.text for piece in pieces) == code
    assert 3 <= len(pieces) <= 5


def test_inline_code_keeps_its_characters_and_ends_no_sentence():
    pieces = read_given("Type `git add . && echo 'A.  B?'` Then rest. Use `*x*`.", Notes())
    assert [p.text for p in pieces] == ["Type git add . && echo 'A.  B?' Then rest.", "Use *x*."]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.md", "1. [Fitting](#fit)\n2. [Care and cleaning](#care)"),
        ("a.txt", "Fitting . . . . . . 2\nCleaning ........ 14"),
        ("a.txt", "Contents:\n\n1. Fitting\n2. Can I wash it?"),
        ("a.txt", "In this guide\nFitting\nCan I wash it?"),
    ],
)
def test_a_table_of_contents_is_marked(tmp_path, name, contents):
    pieces = read(tmp_path, name, f"{contents}\n\n# Fitting\nClip it on.\n# Can I wash it?\nNo.")
    assert [p.layout.kind for p in pieces[-4:]] == ["contents", "contents", "text", "text"]


def test_a_list_that_says_something_is_no_table_of_contents():
    pieces = read_given("We sell:\n- Pots\n- Pans\n# Pots\nDeep.\n# Pans\nFlat.", Notes())
    assert laid_out(pieces)[0] == ("", "text", "We sell: Pots, Pans")


def test_a_long_answer_keeps_its_first_paragraph_with_the_question():
    text = f"# Roof\n## How do I fix it?\nWith tar. Go slowly.\n\n{LONG_ANSWER}\n## Is it dry?\n"
    first, second, *_, last = read_given(text + "```\ndry --check\n```", Notes())
    assert (first.text, first.title) == ("How do I fix it? With tar. Go slowly.", "Roof")
    assert first.layout == Layout(question="How do I fix it?")
    assert (second.title, second.layout) == ("Roof > How do I fix it?", Layout(gap="\n\n"))
    assert (last.text, last.title, last.layout) == (
        "dry --check",
        "Roof > Is it dry?",
        Layout("code"),
    )


@pytest.mark.parametrize(
    "knowledge",
    [
        ["Is it hot? It boils."],
        [Piece("Is it hot?  It boils.")],
        [{"Is it hot?": "It boils."}],
        [{"customerQuestion": "Is it hot", "our_answer": "It boils."}],
        [{"They ask": "Is it hot?", "We say": "It boils."}],
        "Q: Is it hot?\nA: It boils.",
        "| They ask | We say |\n|-|-|\n| Is it hot? | It boils. |",
        "Is it hot?\n: It boils.",
    ],
)
def test_a_faq_knows_its_question(knowledge):
    (piece,) = read_given(knowledge, Notes())
    assert (piece.text, piece.layout.question) == ("Is it hot? It boils.", "Is it hot?")


def test_an_option_stays_with_its_definition(tmp_path):
    text = "-f, --force\n    Overwrite files. Never ask.\n-q\n    Say nothing."
    assert laid_out(read(tmp_path, "a.txt", text)) == [
        ("", "item", "-f, --force: Overwrite files. Never ask."),
        ("\n", "item", "-q: Say nothing."),
    ]


@pytest.mark.parametrize(
    ("name", "content", "gap"),
    [
        ("a.csv", "Boat,Day,Fare\nSwan,Friday,£4\nSwan,Monday,£5", ""),
        ("a.md", "Boat|Day|Fare\n-|-|-\nSwan|Friday|£4\nSwan|Monday|£5", "\n"),
        (
            "a.json",
            json.dumps(
                [
                    {"Boat": "Swan", "Day": d, "Fare": f}
                    for d, f in [("Friday", "£4"), ("Monday", "£5")]
                ]
            ),
            "",
        ),
    ],
)
def test_a_row_is_one_piece_with_its_column_names(tmp_path, name, content, gap):
    assert laid_out(read(tmp_path, name, content)) == [
        ("", "row", "Boat: Swan; Day: Friday; Fare: £4"),
        (gap, "row", "Boat: Swan; Day: Monday; Fare: £5"),
    ]


def test_layout_survives_records_and_folders(tmp_path):
    document = "Run:\n```\na  b\n```"
    write(tmp_path / "one.md", document)
    write(tmp_path / "two.json", json.dumps([{"title": "T", "text": document}]))
    assert (
        laid_out(read_path(tmp_path, Notes())) == [("", "text", "Run:"), ("\n", "code", "a  b")] * 2
    )
