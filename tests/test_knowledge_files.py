"""A chat's knowledge in each format. Plain text is in test_documents.py."""

import csv
import io
import json

import pytest
from driving import write
from hypothesis import given, settings
from hypothesis import strategies as st

from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_given, read_path
from kgdg_agents.files.text import Notes

FAQ = [
    ("Kettle", "Is it loud?", "No. It hums, like a fridge."),
    ("Kettle", "What does it cost?", 'It costs £20; "cheap", they say.'),
    ("Toaster", "What does it cost?", "It costs £35."),
]
EXPECTED = [(f"{question} {answer}", title) for title, question, answer in FAQ]
RECORDS = [dict(zip(["product", "question", "answer"], row, strict=True)) for row in FAQ]


def read(folder, name, content):
    pieces = read_path(write(folder / name, content), Notes())
    return [(p.text, p.title, int(p.source.partition(f"{name}:")[2] or 0)) for p in pieces]


def written_faq(heading, entry):
    lines, last = [], None
    for title, question, answer in FAQ:
        lines += [heading.format(title)] * (title != last) + [entry.format(question, answer)]
        last = title
    return "\n\n".join(lines)


def table(delimiter, header):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *FAQ])
    return text.getvalue()


LAYOUTS = [
    ("faq.md", written_faq("## {}", "### {}\n{}")),
    ("faq.md", written_faq("# {}", "**{}**\n{}")),
    ("faq.MD", written_faq("{}\n=======", "**Q:** {}  \n**A:** {}")),
    ("faq.txt", written_faq("{}", "Q: {}\nA: {}")),
    ("faq.txt", written_faq("# {}", "{}\n\n{}")),
    ("faq.txt", written_faq("# {}", "{} {}")),
    ("faq.json", json.dumps(RECORDS)),
    ("faq.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
    ("faq.csv", table(",", ["product", "question", "answer"])),
    ("faq.csv", table(";", ["Title", " QUESTION", "Answer"])),
    ("faq.csv", "```csv\n" + table(",", ["product", "question", "answer"]) + "```"),
    ("faq.tsv", table("\t", ["name", "q", "a"])),
]


@pytest.mark.parametrize(("name", "content"), LAYOUTS, ids=range(len(LAYOUTS)))
@settings(derandomize=True, deadline=None, max_examples=12)
@given(newline=st.sampled_from(["\n", "\r\n"]), mark=st.sampled_from(["", "\ufeff", "\n"]))
def test_a_faq_is_the_same_in_any_layout(tmp_path_factory, name, content, newline, mark):
    content = mark + content.replace("\n", newline)
    found = read(tmp_path_factory.getbasetemp(), name, content)
    assert [(text, title) for text, title, _ in found] == EXPECTED
    for (*_, line), (_, question, _) in zip(found, FAQ, strict=True):
        assert question in content.split("\n")[line - 1]


def test_markdown_loses_its_markup_and_keeps_its_lines(tmp_path):
    text = (
        "---\ntitle: Shop\n---\n# Shop\n## Tea\nIt is *very* [hot](http://a.b), and\n"
        "`wet`. <b>Really</b> so.\n\nYou need:\n\n- a pot\n- two cups\n\n"
        "## Prices\n| Drink | Price |\n|--|--|\n| Tea | £2 |\n"
    )
    assert read(tmp_path, "notes.md", text) == [
        ("It is very hot, and wet.", "Shop > Tea", 6),
        ("<b>Really</b> so.", "Shop > Tea", 7),
        ("You need: a pot, two cups", "Shop > Tea", 9),
        ("Drink: Tea; Price: £2", "Shop > Prices", 17),
    ]


def test_a_ragged_line_that_is_plainly_unfinished_goes_on(tmp_path):
    text = "He ran fast. His wife,\nMarta, is a dentist who works in the old town of\nPorto."
    assert read(tmp_path, "a.txt", text)[1][0].startswith("His wife, Marta, is a dentist")


def test_a_table_without_sentences_gives_a_piece_for_each_row(tmp_path):
    assert read(tmp_path, "a.csv", "name,price,in_stock\nKettle,£20,yes\nToaster,£35,\n") == [
        ("price: £20; in stock: yes", "Kettle", 2),
        ("price: £35", "Toaster", 3),
    ]


def test_a_folder_is_titled_by_its_files_and_says_what_it_left_out(tmp_path):
    write(tmp_path / "new_york.txt", "It is large.")
    write(tmp_path / "more" / "b.md", "# Oslo\nIt is cold.")
    write(tmp_path / "map.pdf", b"%PDF")
    write(tmp_path / ".git" / "notes.txt", "Hidden.")
    notes = Notes()
    pieces = read_path(tmp_path, notes)
    assert {(p.text, p.title) for p in pieces} == {
        ("It is large.", "New York"),
        ("It is cold.", "Oslo"),
    }
    assert ["map.pdf: the PDF is damaged" in note for note in notes] == [True]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "Fine."}\n{"text": oops}', "a.jsonl, line 2"),
        ("a.csv", "question,answer\nWhy?,So.\nWhen?,\n", "line 3.*no `answer`"),
        ("a.json", "[]", "is empty"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


def test_python_values_say_where_each_piece_stood():
    listed = read_given(["One. Two.", {"text": "Three.", "title": "T", "source": "db"}], Notes())
    assert [(p.text, p.title, p.source) for p in listed] == [
        ("One. Two.", "", "item 1"),
        ("Three.", "T", "db"),
    ]
    assert [p.source for p in read_given("One.\n\nTwo.", Notes())] == ["line 1", "line 3"]


QUESTION = "I lost my card. What do I do?"
AS_PEOPLE_TYPE = [
    (
        "a.md",
        "## Which colours?\n\nBlack and white\n\n## Next\nHi.",
        ["Which colours? Black and white", "Next|Hi."],
    ),
    ("a.md", "# Pot\n**Keep dry**\n## Care\nWipe it.", ["Pot|Keep dry", "Pot > Care|Wipe it."]),
    ("a.md", "## Is it safe?\n**Yes**\nIt has a fuse.", ["Is it safe? Yes It has a fuse."]),
    (
        "a.md",
        "## What is K2?\nA pot.\n### Price\n£5.",
        ["What is K2? A pot.", "What is K2? > Price|£5."],
    ),
    ("a.md", "- K3\n  - Price: £45\n- It is red.", ["K3: Price: £45", "It is red."]),
    ("a.md", "- Hold it for\n5 seconds", ["Hold it for 5 seconds"]),
    ("a.md", "1867. Born in Warsaw.", ["1867: Born in Warsaw."]),
    ("a.txt", "K2\nPrice: £30\n\nK3\nPrice: £45", ["K2|Price: £30", "K3|Price: £45"]),
    (
        "a.txt",
        "Oslo:\nIt is cold.\n\nPorto:\nIt is warm.",
        ["Oslo|It is cold.", "Porto|It is warm."],
    ),
    (
        "a.txt",
        "Oslo\n\nPrices\nHigh.\n\nPorto\n\nWet.\n\nPrices\nLow.",
        ["Oslo > Prices|High.", "Porto|Wet.", "Porto > Prices|Low."],
    ),
    (
        "a.txt",
        "We left No. 10 in Mar. 1990. No. It is 6 ft. tall.",
        ["We left No. 10 in Mar. 1990.", "No.", "It is 6 ft. tall."],
    ),
    (
        "a.txt",
        "The number of the staff was fewer than\n12. Most were young.",
        ["The number of the staff was fewer than 12.", "Most were young."],
    ),
    ("a.txt", f"Q: {QUESTION}\n\nA: Ask us.", [f"{QUESTION} Ask us."]),
    ("a.txt", "Q. Why?\nA. It is so.", ["Why? It is so."]),
    ("a.txt", "Why?\n----\nIt is so.", ["Why? It is so."]),
    ("a.csv", "Questions,Response\nWhy?,So.", ["Why? So."]),
    ("a.csv", "Name,Title\nBob,Manager", ["Bob|Title: Manager"]),
    ("a.csv", ",Price\nKettle,30", ["Kettle|Price: 30"]),
    ("a.csv", "name,load\n,(kg)\nK2,30\nK3,45", ["K2|load (kg): 30", "K3|load (kg): 45"]),
    ("a.csv", "name,price\n,20\nK2,30", ["price: 20", "K2|price: 30"]),
    (
        "a.csv",
        "Shop,,Prices,\nname,size,net,tax\nK2,big,30,6",
        ["Shop, Prices > K2|size: big; net: 30; tax: 6"],
    ),
    ("a.txt", "\x1b[1;32mIt boils.\x1b[0m It hums.\x1b]0;shell\a", ["It boils.", "It hums."]),
    ("a.txt", "N\bNA\bAM\bME\bE\n\nIt cuts _\bt_\be_\bx_\bt.", ["NAME|It cuts text."]),
    ("a.json", '{"id": "K2", "price": 30, "new": true}', ["K2|price: 30", "K2|new: yes"]),
    ("a.json", '{"faqs": [{"q": "Hot?", "a": "Very."}]}', ["Hot? Very."]),
    ("a.json", '[{"question": "Hot?", "answer": true}]', ["Hot? yes"]),
]


@pytest.mark.parametrize(("name", "content", "expected"), AS_PEOPLE_TYPE)
def test_loose_layouts_lose_no_text_and_get_their_titles(tmp_path, name, content, expected):
    found = read(tmp_path, name, content)
    assert [f"{title}|{text}".lstrip("|") for text, title, _ in found] == expected


def test_a_field_of_a_files_one_object_is_cited_by_its_keys(tmp_path):
    shop = {"K2": {"watts": 2000, "litres": 2}, "faqs": RECORDS[:2]}
    pieces = read_path(write(tmp_path / "a.json", json.dumps(shop, indent=1)), Notes())
    assert [piece.source.partition("a.json, ")[2] for piece in pieces] == [
        *("K2, watts", "K2, litres", "faqs, item 1", "faqs, item 2")
    ]


def test_files_with_one_name_or_heading_are_told_apart_by_their_paths(tmp_path):
    for name in ("oslo/info.md", "porto/info.md"):
        write(tmp_path / name, "# Guide\nIt is open.")
    titles = [piece.title for piece in read_path(tmp_path, Notes())]
    assert titles == ["Oslo > Info > Guide", "Porto > Info > Guide"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.csv",
            "Summer sailings,,\n,,\nItem,Deck,Fare\nSeat,upper,£6\nSeat,lower,£4",
            [
                "Summer sailings > Seat|Deck: upper; Fare: £6",
                "Summer sailings > Seat|Deck: lower; Fare: £4",
            ],
        ),
        ("a.csv", "Pier,2019,2020\nEast,71,84", ["East|Pier: East; 2019: 71; 2020: 84"]),
        (
            "a.csv",
            "Swan,ten seats\nGull,six seats\nTern,two seats",
            ["Swan: ten seats", "Gull: six seats", "Tern: two seats"],
        ),
        ("a.csv", "What they ask,What we say\nIs it rough?,Rarely.", ["Is it rough? Rarely."]),
        ("a.md", "A seat is ~~£9~~ £6. It is 40*45*5 cm.", ["A seat is £6.", "It is 40*45*5 cm."]),
        (
            "a.md",
            "## No boats in winter\n## Fares\nIt is £6.",
            ["No boats in winter", "Fares|It is £6."],
        ),
    ],
)
def test_sheets_and_markup_keep_their_facts(tmp_path, name, content, expected):
    found = read(tmp_path, name, content)
    assert [f"{title}|{text}".lstrip("|") for text, title, _ in found] == expected


def test_a_first_row_that_may_be_data_is_named(tmp_path):
    notes = Notes()
    read_path(write(tmp_path / "a.csv", "Swan,white\nRook,black"), notes)
    assert ["'Swan, white' is taken as the names" in note for note in notes] == [True]
