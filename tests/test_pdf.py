import io
import sys
import zlib
from textwrap import wrap

import pypdf
import pytest
from fpdf import FPDF
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

FACT = "The ferry sails at nine."
SENTENCES = [f"Boat number {n} leaves the {'old ' * (n % 4)}pier before noon." for n in range(60)]
TABLE = [
    ("Boat", "Notes", "Fare"),
    ("Swan", "Takes bicycles and prams, but only on the lower deck and never in a storm", "£4"),
    ("Black-headed gull", "", "£12"),
]
ROWS = [f"Boat: Swan; Notes: {TABLE[1][1]}; Fare: £4", "Boat: Black-headed gull; Fare: £12"]


class Document(FPDF):
    def __init__(self, size="A5"):
        super().__init__(format=size)
        self.set_margins(15, 25)
        self.set_auto_page_break(True, 25)
        self.add_page()

    def say(self, text, size=11, style="", font="Times", **options):
        self.set_font(font, style, size)
        self.multi_cell(0, size * 0.45, text, new_x="LMARGIN", new_y="NEXT", **options)
        self.ln(3)
        return self

    def put(self, x, y, text, size=11):
        self.set_font("Times", "", size)
        self.text(x, y, text)
        return self

    def scan(self):
        self.image(Image.new("L", (20, 20)), 0, 0, self.w, self.h)
        return self

    @property
    def content(self):
        return bytes(self.output())


def read(folder, content, notes=None):
    (folder / "a.pdf").write_bytes(getattr(content, "content", content))
    return read_path(folder / "a.pdf", notes or Notes())


def texts(folder, content):
    return [piece.text for piece in read(folder, content)]


def encrypted(password, algorithm):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(Document().say(FACT).content))
    writer.encrypt(password, "owner", algorithm=algorithm)
    content = io.BytesIO()
    writer.write(content)
    return content.getvalue()


def with_first_page_broken(document):
    content = document.content
    start = content.index(b"stream\n") + 12
    return content[:start] + bytes(20) + content[start + 20 :]


def drawing(*streams):
    """A page that draws the first stream. The others are the forms /X1, /X2 and so on."""
    forms = " ".join(f"/X{n} {n + 4} 0 R" for n in range(1, len(streams)))
    font = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Count 1 /Kids [3 0 R] >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R "
        + f"/Resources << {font} /XObject << {forms} >> >> >>".encode(),
        *(
            b"<< /Subtype /Form /BBox [0 0 9 9] /Filter /FlateDecode /Length %d >>\nstream\n%s"
            b"\nendstream" % (len(packed), packed)
            for packed in map(zlib.compress, streams)
        ),
    ]
    content, index = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    end = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, len(content))
    return content + b"xref\n0 %d\n" % size + index + end


@settings(derandomize=True, deadline=None, max_examples=10)
@given(
    size=st.integers(9, 14),
    font=st.sampled_from(["Times", "Helvetica", "Courier"]),
    align=st.sampled_from(["L", "J"]),
)
def test_however_it_is_set_the_sentences_are_the_same(tmp_path_factory, size, font, align):
    document = Document("A5").say(" ".join(SENTENCES), size, font=font, align=align)
    assert texts(tmp_path_factory.getbasetemp(), document) == SENTENCES


def test_a_piece_knows_its_heading_and_page(tmp_path):
    document = Document().say("Chapter 1", 16).say("Ferries", 20).say("Times", 14).say(FACT)
    document.say(" ".join(SENTENCES[:3])).add_page()
    document.say("Fares", 14).say("Is it free?", style="B").say("No, it never is.")
    first, *_, last = read(tmp_path, document)
    assert (first.text, first.title) == (FACT, "Chapter 1 Ferries > Times")
    assert (last.text, last.layout.question) == ("Is it free? No, it never is.", "Is it free?")
    assert [p.source.partition("a.pdf")[2] for p in (first, last)] == [", page 1", ", page 2"]


@pytest.mark.parametrize(
    "header",
    [
        "Island Ferries",
        "Page {n} of 3",
        "{n}",
        "About {name} {n}",
        "PART 1. ISLAND FERRIES: {NAME}",
    ],
)
@pytest.mark.parametrize("y", [12, 200])
def test_running_headers_and_footers_are_left_out(tmp_path, header, y):
    document = Document()
    for n, name in enumerate(["boats", "piers", "fares"], 1):
        document.put(15, y, header.format(n=n, name=name, NAME=name.upper())).say(SENTENCES[n])
        document.add_page()
    assert texts(tmp_path, document) == SENTENCES[1:4]


def test_facts_at_the_foot_of_each_page_are_kept(tmp_path):
    document, prices = Document(), ["Price in pounds: 30", "Price in pounds: 45"]
    for sentence, price in zip(SENTENCES, prices, strict=False):
        document.say(sentence).put(15, 200, price).add_page()
    assert texts(tmp_path, document)[1::2] == prices


@pytest.mark.parametrize("borders", ["ALL", "NONE", "HORIZONTAL_LINES", "INTERNAL", "MINIMAL"])
@pytest.mark.parametrize("place", ["TOP", "MIDDLE"])
def test_a_row_is_one_piece_with_its_column_names(tmp_path, borders, place):
    document = Document().say(FACT)
    options = {"borders_layout": borders, "v_align": place, "line_height": 5, "padding": 2}
    with document.table(TABLE, col_widths=(2, 3, 1), text_align="LEFT", **options):
        pass
    document.ln(3)
    pieces = read(tmp_path, document.say("Pay on board."))
    assert [p.text for p in pieces] == [FACT, *ROWS, "Pay on board."]
    assert [p.layout.kind for p in pieces] == ["text", "row", "row", "text"]


@pytest.mark.parametrize("borders", ["ALL", "NONE"])
@pytest.mark.parametrize("repeats", [0, 1])
def test_a_table_keeps_its_column_names_on_the_next_page(tmp_path, borders, repeats):
    document = Document().say(FACT)
    rows = [("Boat", "Fare"), *((f"Swan {n}", f"£{n}") for n in range(30))]
    with document.table(rows, borders_layout=borders, repeat_headings=repeats, text_align="LEFT"):
        pass
    assert document.page > 1
    assert texts(tmp_path, document)[1:] == [f"Boat: Swan {n}; Fare: £{n}" for n in range(30)]


def test_code_keeps_its_lines_and_spaces(tmp_path):
    code = "if late:\n    wait(1)   # A pause.\n\nsail --now"
    document = Document().say("Run this on the bridge:").say(code, font="Courier", align="L")
    lead, piece = read(tmp_path, document)
    assert (lead.layout.kind, piece.layout.kind, piece.text) == ("text", "code", code)


def test_a_line_of_signs_stays_in_its_code_whatever_their_fonts(tmp_path):
    document = Document().say("Write this:").say("<!-- sail", font="Courier", align="L")
    document.set_y(document.get_y() - 3)
    for font, signs in [("Courier", "--"), ("Times", ">")]:
        document.set_font(font)
        document.write(text=signs)
    assert read(tmp_path, document)[-1].text.split() == ["<!--", "sail", "-->"]


def test_a_compressed_file_says_so(tmp_path):
    (path := tmp_path / "manual.pdf.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(InputError, match="is compressed"):
        read_path(path, Notes())


def test_a_font_with_letters_of_one_width_is_code_whatever_its_name(tmp_path):
    content = Document().say(FACT).say("sail  --wide to port", font="Courier", align="L").content
    widths = b"/BaseFont /Plain /FirstChar 32 /Widths [%s]" % (b"600 " * 95)
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(content.replace(b"/BaseFont /Courier", widths)))
    writer.write(renamed := io.BytesIO())
    piece = read(tmp_path, renamed.getvalue())[-1]
    assert (piece.layout.kind, piece.text) == ("code", "sail  --wide to port")


def test_a_covers_author_heads_nothing(tmp_path):
    document = Document().say("Ferries", 24).say("The harbour office", 18)
    for heading, sentence in zip(["Times", "Fares"], SENTENCES, strict=False):
        document.add_page()
        document.say(heading, 14).say(sentence)
    titles = [piece.title for piece in read(tmp_path, document)]
    assert titles == ["Ferries", "Ferries > Times", "Ferries > Fares"]


def test_a_table_of_contents_is_marked(tmp_path):
    entries = f"Times {'.' * 30} 2\nA long entry. It has no room for dots 2\nFares {'.' * 30} 3"
    pieces = read(tmp_path, Document().say(entries, align="L").say("Times", 16).say(FACT))
    assert [p.text for p in pieces if p.layout.kind != "contents"] == [FACT]


def test_two_columns_are_read_one_after_the_other(tmp_path):
    document = Document()
    document.set_font("Times", "", 11)
    with document.text_columns(ncols=2, balance=True, line_height=1.2) as columns:
        columns.write(" ".join(SENTENCES[:12]))
    assert texts(tmp_path, document) == SENTENCES[:12]


def test_a_footnotes_mark_hides_no_full_stop(tmp_path):
    document = Document().put(15, 100, "It is late.").put(30.5, 98.5, "1", 7)
    document.put(33, 100, "The crew will wait.").put(15, 170, "1 By an hour.", 8)
    assert texts(tmp_path, document) == ["It is late.", "The crew will wait.", "1 By an hour."]


def test_a_listing_in_small_print_keeps_its_order_over_a_page_break(tmp_path):
    code = [f"{n:04} sail --pier {n}" for n in range(20)]
    document = Document().say(" ".join(SENTENCES[:40]))
    document.set_y(150)
    pieces = read(tmp_path, document.say("\n".join(code), 8, font="Courier", align="L"))
    assert document.page == 2
    assert "\n".join(p.text for p in pieces if p.layout.kind == "code") == "\n".join(code)


def test_a_label_in_the_margin_stays_out_of_the_sentence_beside_it(tmp_path):
    start, end = "The first ferry of the day leaves from the end of the old stone pier", "at nine."
    document = Document().put(122, 50, "[Rule]").put(15, 50, start).put(15, 54.5, end)
    assert texts(tmp_path, document) == ["[Rule]", f"{start} {end}"]


def test_a_subscript_under_a_superscript_stays_in_its_row(tmp_path):
    document = Document().put(15, 45, "Sign").put(50, 45, "Metres")
    document.put(15, 50, "h").put(17, 48.5, "a", 7).put(17.2, 51, "b", 7).put(50, 50, "4")
    first, second = texts(tmp_path, document.put(15, 55, "d").put(50, 55, "6"))
    assert (first.endswith("b; Metres: 4"), second) == (True, "Sign: d; Metres: 6")


def test_a_bitmap_font_with_no_map_is_read_as_ascii(tmp_path):
    font = (
        b"/G << /Type /Font /Subtype /Type3 /FontBBox [0 0 500 700] /FirstChar 36 /Widths [500] "
        b"/FontMatrix [.001 0 0 .001 0 0] /CharProcs << /a36 5 0 R >> "
        b"/Encoding << /Differences [36 /a36] >> >> /F <<"
    )
    page = b"BT /F 9 Tf 99 99 Td (A seat costs ) Tj /G 9 Tf ($) Tj /F 9 Tf (4.) Tj ET"
    content = drawing(page, b"500 0 0 0 500 700 d1 0 0 500 700 re f").replace(b"/F <<", font)
    assert texts(tmp_path, content) == ["A seat costs $4."]


def test_words_and_addresses_that_a_line_broke_are_whole(tmp_path):
    text = (
        "A well-known boat takes every single one of the waiting passen-\n"
        "gers across the water, and on to a small but nevertheless well-\n"
        "known pier, of which there are some pictures at https://\n"
        "example.org/piers today."
    )
    assert texts(tmp_path, Document().say(text, align="L")) == [
        "A well-known boat takes every single one of the waiting passengers across the water, and "
        "on to a small but nevertheless well-known pier, of which there are some pictures at "
        "https://example.org/piers today."
    ]


def test_a_watermark_and_struck_text_are_left_out(tmp_path):
    document = Document().say("It costs ~~£19~~ £12 --today--.", markdown=True)
    with document.rotation(45, 40, 150):
        document.put(40, 150, "DRAFT", 60)
    assert texts(tmp_path, document) == ["It costs £12 today."]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-256"])
def test_encryption_stops_it_only_if_it_takes_a_password(tmp_path, algorithm):
    assert texts(tmp_path, encrypted("", algorithm)) == [FACT]
    with pytest.raises(InputError, match=r"a\.pdf: the PDF is encrypted"):
        read(tmp_path, encrypted("secret", algorithm))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (Document().scan().content, "is scanned.*OCR"),
        (Document().scan().put(15, 200, "Scanned by the office").content, "is scanned"),
        (Document().say(FACT).content[:-200], "is damaged"),
        (with_first_page_broken(Document().say(FACT)), "is damaged"),
        (b"<html>Not found</html>", "is damaged"),
        (b"", "is damaged"),
        (drawing(b"BT /F 9 Tf 99 99 Td <01020304> Tj ET"), "letters cannot be read"),
        (Document().content, "has no sentences"),
    ],
    ids=range(8),
)
def test_a_pdf_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"a.pdf.* {cause}"):
        read(tmp_path, content)


def test_a_scanned_or_damaged_page_among_others_is_named(tmp_path):
    document, notes = Document().say("It is lost."), Notes()
    document.add_page()
    document.say(FACT).add_page()
    pieces = read(tmp_path, with_first_page_broken(document.scan()), notes)
    assert [piece.text for piece in pieces] == [FACT]
    damaged, scanned = notes
    assert "a.pdf, page 1: a part of the PDF is damaged" in damaged
    assert "a.pdf, page 3: the page is scanned" in scanned


@pytest.mark.parametrize("matrix", [b"0 1 -1 0", b"0 -1 1 0", b"-1 0 0 -1"])
def test_a_page_that_is_printed_sideways_is_read(tmp_path, matrix):
    text = b"(The ferry sails from the old pier at nine and) Tj 0 -11 Td (is back by ten.) Tj"
    assert texts(tmp_path, drawing(b"BT /F 9 Tf %s 300 300 Tm %s ET" % (matrix, text))) == [
        "The ferry sails from the old pier at nine and is back by ten."
    ]


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("drop", [0, 1.5])
def test_columns_that_are_drawn_a_line_of_each_in_turn_are_read_down(tmp_path, count, drop):
    document, lines = Document("A4").put(15, 30, "Boats", 18), wrap(" ".join(SENTENCES[:16]), 32)
    length = -(-len(lines) // count)
    for index in sorted(range(len(lines)), key=lambda index: index % length):
        column, row = divmod(index, length)
        document.put(15 + 62 * column, 40 + 5 * row + drop * column, lines[index])
    assert [(p.title, p.text) for p in read(tmp_path, document)] == [
        ("Boats", sentence) for sentence in SENTENCES[:16]
    ]


@pytest.mark.parametrize(
    ("start", "end", "whole"),
    [
        ("40", "60", "40-60"),
        ("B", "12", "B-12"),
        ("sea", "side", "seaside"),
        ("half", "empty", "half-empty"),
        ("Hafen", "meister", "Hafenmeister"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line_stays_if_it_is_the_words_own(tmp_path, start, end, whole):
    lead = "The crew of the morning ferry wrote down the word"
    document = Document().say(f"{lead} {start}-\n{end} in the log.", align="L")
    assert texts(tmp_path, document) == [f"{lead} {whole} in the log."]


def test_a_ruled_cell_that_spans_rows_stands_in_each(tmp_path):
    document = Document().say(FACT)
    with document.table(text_align="LEFT") as table:
        table.row(["Boat", "Day", "Fare"])
        table.row([{"text": "Swan", "rowspan": 2}, "Friday", "£4"])
        table.row(["Monday", "£5"])
    assert texts(tmp_path, document)[-1] == "Boat: Swan; Day: Monday; Fare: £5"


def test_a_crowded_page_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CHARACTERS_OF_A_PAGE", 5000)
    with pytest.raises(InputError, match="page 1 has over 5,000 characters"):
        read(tmp_path, drawing(b"BT /F 9 Tf (%s) Tj ET" % (b"ab" * 2501)))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_a_small_pdf_that_draws_itself_without_end_is_refused(tmp_path):
    forms = [b"/X%d Do " % n * 100 for n in range(1, 6)]
    with pytest.raises(InputError, match="too much memory or time"):
        read(tmp_path, drawing(*forms, b"0 0 m 9 9 l S"))
