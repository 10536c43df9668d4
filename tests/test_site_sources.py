"""What documentation sites are written in, and formats that wrap others."""

import json
from email.message import EmailMessage

import pytest
from driving import write

from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

FACT = "The ferry sails at nine."


def read(folder, name, content, notes=None):
    pieces = read_path(write(folder / name, content), notes or Notes())
    return [f"{piece.title}|{piece.text}".lstrip("|") for piece in pieces]


@pytest.mark.parametrize(
    "matter",
    [
        "---\ntitle: Swan\nweight: 3\ndate: 2024-05-01\nleaves: 9:30\ndecks:\n- upper\n- no\n---",
        '+++\ntitle = "Swan"\ndraft = true\nleaves = "9:30"\ndecks = ["upper", "no"]\n+++',
    ],
)
@pytest.mark.parametrize("heading", ["", "# Swan"])
def test_front_matter_gives_the_title_and_facts_but_no_settings(tmp_path, matter, heading):
    assert read(tmp_path, "a.md", f"{matter}\n{heading}\n## Times\n{FACT}") == [
        "Swan|leaves: 9:30",
        "Swan|decks: upper, no",
        f"Swan > Times|{FACT}",
    ]
    assert read_path(tmp_path / "a.md", Notes())[-1].source.endswith(
        f":{matter.count(chr(10)) + 4}"
    )


def test_a_title_stands_over_the_top_headings(tmp_path):
    text = f"---\ntitle: Swan\n---\n# Times\n{FACT}\n# Fares\nIt is free."
    assert read(tmp_path, "a.md", text) == [f"Swan > Times|{FACT}", "Swan > Fares|It is free."]


def test_front_matter_that_is_no_valid_yaml_keeps_its_title(tmp_path):
    text = f"---\ntitle: Swan: the ferry\nlayout: page\n---\n{FACT}"
    assert read(tmp_path, "a.md", text) == [f"Swan: the ferry|{FACT}"]


def test_text_between_two_rules_is_no_front_matter(tmp_path):
    assert read(tmp_path, "a.md", f"---\n{FACT}\n\n---\nIt is free.") == [FACT, "It is free."]


@pytest.mark.parametrize(
    ("name", "around", "tab"),
    [
        (
            "a.md",
            "{{< tabs >}}\nTABS\n{{< /tabs >}}",
            '{{% tab name="NAME" %}}\nTEXT\n{{% /tab %}}',
        ),
        ("a.md", "TABS", '{% tab title="NAME" %}\nTEXT\n{% endtab %}'),
        ("a.md", "TABS", '=== "NAME"\n\n    TEXT\n'),
        (
            "a.mdx",
            "import {\n  Tab } from 'ui'\nexport const a = 1\n\n"
            "<Tabs\n  of={{a: 1 > 0}}>\nTABS\n</Tabs>",
            '    <Tab value="x" label="NAME">\n      TEXT\n    </Tab>',
        ),
        ("a.rst", ".. tabs::\n\nTABS", "   .. tab:: NAME\n      :sync: x\n\n      TEXT\n"),
    ],
)
def test_a_tabs_text_keeps_its_label(tmp_path, name, around, tab):
    tabs = [tab.replace("NAME", n).replace("TEXT", f"It is **{t}**.") for n, t in ("A4", "B6")]
    text = around.replace("TABS", "\n".join(tabs)) + f"\n\n{FACT}"
    assert read(tmp_path, name, text) == ["A: It is 4.", "B: It is 6.", FACT]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", 'The [ferry]({{< ref "a.md" >}}) {{< b >}}sails{{< /b >}} at nine.'),
        ("a.md", f"{{% comment %}}\nIt sails at ten.\n{{% endcomment %}}\n{FACT}"),
        ("a.md", f"{{% comment %}}It sails at ten.{{% endcomment %}} {FACT}"),
        ("a.md", f"{{{{ page.banner }}}}\n:::tip\n{FACT}\n:::"),
        ("a.md", f"> [!NOTE]\n> {FACT}"),
        ("a.md.txt", "The *ferry* sails at [nine](times.md)."),
        ("a.mdx", f"export const times = {{\n  a: 1,\n\n  b: 2,\n}}\n\n{FACT}"),
        ("a.md", f"!!! note\n    {FACT}"),
        ("a.mdx", "{/* At ten.\n\nOr so. */}\nThe <B on={1}>ferry</B> sails {/* late */}at nine."),
        ("a.rst", f".. It sails at ten.\n\n.. _times:\n\n.. warning:: {FACT}"),
        ("a.rst", f":orphan:\n\n.. toctree::\n\n   boats\n\n.. note::\n   :name: a\n\n   {FACT}"),
        ("a.rst.txt", "The :class:`~sea.ferry` :ref:`sails <a>` at |t|.\n\n.. |t| replace:: nine"),
    ],
)
def test_markup_and_comments_are_no_text(tmp_path, name, text):
    assert read(tmp_path, name, text) == [FACT]


@pytest.mark.parametrize(
    ("name", "around"),
    [
        ("a.md", "```\nCODE\n```"),
        ("a.md", "{{< highlight go >}}\nCODE\n{{< /highlight >}}"),
        ("a.mdx", "<Box>\n```\nCODE\n```\n</Box>"),
        ("a.rst", ".. code-block:: go\n   :linenos:\n\n   CODE"),
    ],
)
def test_code_keeps_what_looks_like_markup(tmp_path, name, around):
    for code in ("{{< tab >}}", "<Tab> {/* a */}", ".. note:: a"):
        assert read(tmp_path, name, around.replace("CODE", code)) == [code]
    assert read(tmp_path, "b.mdx", "Type `<Tab>` or `{% a %}`.") == ["Type <Tab> or {% a %}."]


def test_a_value_that_the_site_fills_in_leaves_a_mark(tmp_path):
    text = 'A {{< term text="seat" >}} costs {{< param fare >}}, or <Fare /> if you\nimport a car.'
    assert read(tmp_path, "a.mdx", text) == ["A seat costs […], or […] if you import a car."]
    assert read(tmp_path, "a.mdx", "It costs {props.fare}.") == ["It costs […]."]


def test_a_field_that_only_has_a_settings_name_is_a_fact(tmp_path):
    text = f"---\nweight: 40 tonnes\nlayout: two decks\n---\n{FACT}"
    assert read(tmp_path, "a.md", text) == ["weight: 40 tonnes", "layout: two decks", FACT]


def test_a_bold_line_in_a_quotation_heads_only_that(tmp_path):
    text = f"# Times\n> **Warning**\n>\n> It is wet.\n\n{FACT}"
    assert read(tmp_path, "a.md", text) == ["Times > Warning|It is wet.", f"Times|{FACT}"]


def test_restructured_text_keeps_its_outline_tables_definitions_and_lines(tmp_path):
    text = (
        f"=====\nFerry\n=====\n\nTimes\n-----\n\n{FACT}\n\n"
        "====  ====\nBoat  Fare\n====  ====\nSwan  £4\n====  ====\n\n"
        ".. class:: Boat(*names, **flags)\n\n   It floats.\n\n.. versionadded:: 2.1\n"
    )
    assert read(tmp_path, "a.rst", text) == [
        f"Ferry > Times|{FACT}",
        "Ferry > Times|Boat: Swan; Fare: £4",
        "Ferry > Times|Boat(*names, **flags): It floats.",
        "Ferry > Times|Added in version 2.1",
    ]
    assert read_path(tmp_path / "a.rst", Notes())[0].source.endswith("a.rst:8")


def test_restructured_text_reaches_no_other_file(tmp_path):
    other, notes = write(tmp_path / "other.txt", "Private."), Notes()
    text = f"{FACT}\n\n.. include:: {other}\n\n* .. include:: {other}\n\n"
    text += f".. csv-table::\n   :file: {other}\n"
    assert read(tmp_path, "a.rst", text, notes) == [FACT]
    assert any("line 3" in note and "another file is not read" in note for note in notes)


@pytest.mark.parametrize("transfer", ["quoted-printable", "base64"])
@pytest.mark.parametrize(("kind", "body"), [("plain", "{}"), ("html", "<p>{}</p>")])
def test_an_email_is_decoded_and_its_attachment_is_named(tmp_path, transfer, kind, body):
    message, notes, text = EmailMessage(), Notes(), f"The café takes £4{' and so on' * 9}."
    message["Subject"], message["From"] = "Zoë's fare", "office@example.org"
    message.set_content(body.format(text), kind, "iso-8859-1", transfer)
    message.add_attachment(b"%PDF", "application", "pdf", filename="times.pdf")
    assert read(tmp_path, "a.eml", bytes(message), notes) == [
        "Zoë's fare|From: office@example.org",
        f"Zoë's fare|{text}",
    ]
    assert ["times.pdf: an attachment is not read" in note for note in notes] == [True]
    assert read(tmp_path, "a.mhtml", bytes(message).replace(b"\n", b" \r\n")) == [text]


def test_an_emails_text_goes_on_after_a_picture_and_its_quotations_are_whole(tmp_path):
    message = EmailMessage()
    message.set_content("> We heard that the ferry sails from the old pier,\n> at ten.")
    message.add_attachment(b"", "image", "png", filename="pier.png", disposition="inline")
    message.add_attachment(FACT, disposition="inline")
    assert read(tmp_path, "a.eml", bytes(message)) == [
        "> We heard that the ferry sails from the old pier, at ten.",
        FACT,
    ]


def test_a_notebook_gives_its_text_code_and_printed_output(tmp_path):
    outputs = [
        {"text": ["wait\r", "9\r\n"]},
        {"data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Times\n", FACT]},
        {"cell_type": "code", "source": "print(hour)", "outputs": outputs},
    ]
    pieces = read_path(write(tmp_path / "a.ipynb", json.dumps({"cells": cells})), Notes())
    assert [(p.title, p.text, p.source.partition("a.ipynb, ")[2]) for p in pieces] == [
        ("Times", FACT, "cell 1"),
        ("Times", "print(hour)", "cell 2"),
        ("Times", "9", "cell 2"),
    ]
