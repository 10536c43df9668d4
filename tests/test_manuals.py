"""Manuals in plain text: man pages, AsciiDoc, and a program's help."""

import random

import pytest

from kgdg_agents.chat.bm25 import BM25
from kgdg_agents.files.formats import outlined_pieces, split_string
from kgdg_agents.files.readers.plain import plain_blocks
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

MAN_PAGE = """\
NAME
       kettle - boil water.

OPTIONS
       -k     Keep  the  water  warm  until the lid is opened or the hour has
              passed.

       -q     Do not whistle.

       -t
       --temperature degrees
              Stop heating there.

SETTINGS
       SCALE  Is set in hard water areas, where the element needs more atten\u2010
              tion than usual.

       spout [(on|off)]
              Pour while heating.

       The file may have comments:
       # Mine
       They are skipped.
"""


def split_document(text, is_markdown=False):
    return split_string(text) if is_markdown else outlined_pieces(plain_blocks(text))


def pieces_of(text):
    return [(p.title, p.text) for _, p in split_document(text)]


def test_each_entry_of_a_man_page_is_a_piece_under_its_section():
    assert pieces_of(MAN_PAGE)[1:6] == [
        ("OPTIONS", "-k: Keep the water warm until the lid is opened or the hour has passed."),
        ("OPTIONS", "-q: Do not whistle."),
        ("OPTIONS", "-t, --temperature degrees: Stop heating there."),
        (
            "SETTINGS",
            "SCALE: Is set in hard water areas, where the element needs more attention than usual.",
        ),
        ("SETTINGS", "spout [(on|off)]: Pour while heating."),
    ]


def test_a_pasted_man_page_reads_as_its_file_does():
    assert [(p.title, p.text) for p in read_given(MAN_PAGE, Notes())] == pieces_of(MAN_PAGE)


def test_a_comment_that_is_set_in_is_no_heading():
    assert pieces_of(MAN_PAGE)[-1][0] == "SETTINGS"


@pytest.mark.parametrize(
    "entry", ["\t-q\t\tDo not whistle.\n\t-k\t\tKeep warm.", "-q::\n  Do not whistle.\n\nEnd."]
)
def test_tabs_and_asciidoc_give_the_same_entry(entry):
    assert pieces_of(entry)[0] == ("", "-q: Do not whistle.")


@pytest.mark.parametrize(
    "text",
    [
        "If the lid is open and you give\n-k, it will not heat.  Close the lid.",
        "The kettle keeps warm if you give\n-k  and  then  walk  away from it.",
        "Note:  The lid gets hot, so hold it by\n       the knob.",
        "a)  The lid gets hot, so hold it by\n    the knob.",
    ],
)
def test_prose_is_not_taken_for_an_entry(text):
    assert " ".join(piece for _, piece in pieces_of(text)).split() == text.split()


@pytest.mark.parametrize("seed", range(20))
def test_broken_words_are_joined_wherever_the_lines_end(seed):
    rng, words = random.Random(seed), ["heating", "element", "whistles", "whenever", "ready"]
    sentence = "The " + " ".join(rng.choices(words, k=rng.randint(5, 30))) + " today."
    lines, rest = [], sentence
    while len(rest) > 42:
        line, rest = rest[:40], rest[40:]
        lines.append(line + "\u2010" * (line[-1] + rest[0]).isalpha())
        rest = rest.lstrip()
    lines.append(rest)
    assert pieces_of("\n".join(lines)) == [("", sentence)]


@pytest.mark.parametrize(
    ("entry", "gap"),
    [
        ("-{n} --cup-{n}   fill cup {n}\n             to the brim", "\n"),
        ("cup{n}:\n  full: true", "\n"),
        ("-{n} or --cup{n} - fill it", "\n"),
        ("# Cup {n}\ncup{n} = 1", "\n\n"),
    ],
)
def test_a_long_listing_is_cut_into_its_entries(entry, gap):
    entries = [entry.format(n=n) for n in range(20)]
    assert [text for _, text in pieces_of(f"```\n{gap.join(entries)}\n```")] == entries


def test_a_short_flag_keeps_its_case():
    index = BM25(["-r: Remove it.", "-R: Replace it.", "An e-R mark."])
    assert index.scores("What does -R do?").argmax() == 1 != index.scores("And -r?").argmax()


@pytest.mark.parametrize("is_markdown", [False, True])
def test_phrases_that_are_set_in_stay_with_the_line_over_them(is_markdown):
    text = "Do not\n    run\n    use the lift in a fire\n    eat in the hall"
    (piece,) = (piece for _, piece in split_document(text, is_markdown))
    assert piece.text == "Do not: run, use the lift in a fire, eat in the hall"
