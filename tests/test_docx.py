import io
import zipfile

import docx
import pytest
from PIL import Image

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600)


def saved(document):
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def zipped(body, footnotes=""):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "word/document.xml", f"<w:document {WORD}><w:body>{body}</w:body></w:document>"
        )
        archive.writestr("word/footnotes.xml", f"<w:footnotes {WORD}>{footnotes}</w:footnotes>")
    return content.getvalue()


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def read(folder, content):
    (folder / "a.docx").write_bytes(content)
    return read_path(folder / "a.docx", Notes())


def scan():
    picture, document = io.BytesIO(), docx.Document()
    Image.new("L", (20, 20)).save(picture, "PNG")
    document.add_picture(picture)
    return saved(document)


def test_a_document_gives_its_parts_under_their_headings(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "For staff only."
    document.add_heading("Ferry", 0)
    document.styles.add_style("toc 1", docx.enum.style.WD_STYLE_TYPE.PARAGRAPH)
    document.add_paragraph("Fares\t1", "toc 1")
    document.add_heading("Fares", 1)
    table = document.add_table(0, 2)
    for row in [("Boat", "Fare"), ("Swan", "£4")]:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.add_heading("On board", 1)
    document.add_paragraph("Stay seated.", "List Bullet")
    document.add_heading("Is it rough?", 2)
    document.add_paragraph("Rarely.")
    pieces = read(tmp_path, saved(document))
    assert [(p.layout.kind, p.text, p.title, p.source.partition("a.docx")[2]) for p in pieces] == [
        ("contents", "Fares 1", "Ferry", ", Ferry"),
        ("row", "Boat: Swan; Fare: £4", "Ferry > Fares", ", Fares"),
        ("item", "Stay seated.", "Ferry > On board", ", On board"),
        ("text", "Is it rough? Rarely.", "Ferry > On board", ", On board"),
    ]
    assert pieces[-1].layout.question == "Is it rough?"


def test_lines_in_a_typewriter_font_are_code_as_written(tmp_path):
    code, document = "if late:\n\twait( 1 )\n\n    sail <now>", docx.Document()
    document.add_paragraph("Run this:")
    for line in code.split("\n"):
        paragraph = document.add_paragraph()
        if line:
            paragraph.add_run(line).font.name = "Consolas"
    document.add_paragraph()
    document.add_paragraph("It is done.")
    pieces = read(tmp_path, saved(document))
    assert [p.text for p in pieces] == ["Run this:", code, "It is done."]
    assert pieces[1].layout.kind == "code"


def test_tracked_changes_count_and_a_footnote_stays_in_place(tmp_path):
    body = (
        f"<w:p>{run('It costs ')}<w:del><w:r><w:delText>£9</w:delText></w:r></w:del>"
        f'<w:ins>{run("£4")}</w:ins><w:r><w:footnoteReference w:id="1"/></w:r>{run(".")}</w:p>'
    )
    note = f'<w:footnote w:id="1"><w:p>{run("each way")}</w:p></w:footnote>'
    assert [p.text for p in read(tmp_path, zipped(body, note))] == ["It costs £4 (each way)."]


def test_hidden_text_is_left_out(tmp_path):
    document = docx.Document()
    paragraph = document.add_paragraph("It costs ")
    for text, is_hidden in [("£9", True), ("£4.", False)]:
        paragraph.add_run(text).font.hidden = is_hidden
    assert [p.text for p in read(tmp_path, saved(document))] == ["It costs £4."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (scan(), "is scanned"),
        (COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "is encrypted"),
        (COMPOUND_FILE, "older format"),
        (zipped("<w:p/>")[:-30], "is damaged"),
        (zipped("<w:p>"), "is damaged"),
        (b"Only text.", "is no .docx file"),
        (saved(docx.Document()), "has no sentences"),
    ],
    ids=range(7),
)
def test_a_document_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"a.docx.*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("filler", "count", "cause"),
    [
        (" ", limits.MOST_KNOWLEDGE_BYTES, "limit of 50 MB"),
        ("<w:p/>", limits.MOST_TAGS, "000 tags"),
    ],
)
def test_a_small_archive_cannot_unpack_past_the_limit(tmp_path, filler, count, cause):
    content = zipped(filler * count)
    assert len(content) < 100_000
    with pytest.raises(InputError, match=rf"a\.docx: .*{cause}"):
        read(tmp_path, content)


def test_clauses_have_the_numbers_that_word_shows(tmp_path):
    levels = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
    levels += [("upperRoman", "%4."), ("bullet", "o")]
    numbering = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{form}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for n, (form, label) in enumerate(levels)
    )
    document = docx.Document()
    scheme, restart = '<w:abstractNumId w:val="70"/>', '<w:startOverride w:val="7"/>'
    for part in (
        f'<w:abstractNum {WORD} w:abstractNumId="70">{numbering}</w:abstractNum>',
        f'<w:num {WORD} w:numId="70">{scheme}</w:num>',
        f'<w:num {WORD} w:numId="71">{scheme}<w:lvlOverride w:ilvl="0">{restart}</w:lvlOverride>'
        "</w:num>",
    ):
        document.part.numbering_part.element.append(docx.oxml.parse_xml(part))
    document.styles["Heading 1"].element.pPr.get_or_add_numPr().get_or_add_numId().val = 70
    for heading in ("Boats", "Fares"):
        document.add_heading(heading)
        clauses = [(70, 1), (70, 1), (70, 2), (70, 2), (70, 3), (70, 4)]
        for name, level in clauses + [(71, 0), (71, 0)] * (heading == "Fares"):
            number = document.add_paragraph("It is agreed.")._p.get_or_add_pPr().get_or_add_numPr()
            number.get_or_add_ilvl().val, number.get_or_add_numId().val = level, name
    pieces = [piece for piece in read(tmp_path, saved(document)) if piece.title == "2) Fares"]
    labels = [piece.text.removesuffix("It is agreed.").strip() for piece in pieces]
    assert labels == ["2.1", "2.2", "(a)", "(b)", "I)", "", "7)", "8)"]


def test_a_folder_passes_over_words_lock_file_and_names_a_scan(tmp_path):
    (tmp_path / "scan.docx").write_bytes(scan())
    with pytest.raises(InputError, match=r"scan\.docx: the document is scanned"):
        read_path(tmp_path, Notes())
    (tmp_path / "a.docx").write_bytes(zipped(f"<w:p>{run('It sails.')}</w:p>"))
    (tmp_path / "~$a.docx").write_bytes(b"owner")
    notes = Notes()
    assert [piece.text for piece in read_path(tmp_path, notes)] == ["It sails."]
    assert ["scan.docx: the document is scanned" in note for note in notes] == [True]
