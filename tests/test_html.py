import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.readers.html import html_blocks
from kgdg_agents.files.sources import read_given, read_path
from kgdg_agents.files.text import Notes

FACT = "The ferry sails at nine."
LINKS = '<a href="/">Start</a> | <a href="/a">Boats</a> | <a href="/b">Jobs</a>'


def page(body, head=""):
    return f"<!DOCTYPE html>\n<html><head>{head}</head>\n<body>{body}</body></html>"


def pieces_of(body):
    return read_given(page(body), Notes())


def texts_of(body):
    return [piece.text for piece in pieces_of(body)]


def read(folder, content, name="a.html"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_path(folder / name, Notes())


@pytest.mark.parametrize(
    "furniture",
    [
        "<script>var boat = 'late';</script>",
        "<style>p { color: red }</style>",
        "<noscript>Turn scripts on.</noscript>",
        "<!-- An old fare. -->",
        "<nav>Go to the shop.</nav>",
        '<div role="navigation">Go to the shop.</div>',
        '<ul class="top-menu"><li><a href="/">Start</a><li><a href="/a">Boats</a></ul>',
        '<div class="navheader">Ferries <a accesskey="n" href="b.html"><img></a></div>',
        "<header>Island Ferries</header>",
        "<footer>All rights reserved.</footer>",
        '<div id="cookie-banner">We track you.</div>',
        "<p hidden>It is cancelled.</p>",
        '<p style="display: none">It is cancelled.</p>',
        "<del>It sails at ten.</del>",
        "<button>Share</button>",
    ],
)
def test_what_surrounds_the_text_is_no_piece(furniture):
    assert texts_of(f"{furniture}<p>{FACT}</p>{furniture}") == [FACT]


@pytest.mark.parametrize(
    "body",
    [
        f'<div class="menu"><p>{FACT}</p></div>',
        f'<div aria-hidden="true"><main>{FACT}</main></div><dialog>Sign up.</dialog>',
        f"<nav>{LINKS}<main>{FACT}</main>",
        f'<div role="tablist"><div role="tabpanel" hidden>{FACT}</div></div>',
        f"<table><tr><td><h2>Times</h2>{FACT}</td><td></td></tr></table>",
        f'<script src="a.js"/><p>{FACT}</p>',
    ],
)
def test_text_in_a_misleading_wrapper_is_kept(body):
    assert texts_of(body) == [FACT]


def test_a_source_names_the_headings_anchor_or_else_the_line(tmp_path):
    body = (
        '<section id="times"><h2>Times <a href="#times">¶</a></h2><p>At nine.</p></section>\n'
        "<h2>Fares</h2>\n<p>It is free.</p>"
    )
    pieces = read(tmp_path, page(body, "<title>Ferry</title>"))
    assert [(p.text, p.title, p.source.removeprefix(str(tmp_path))) for p in pieces] == [
        ("At nine.", "Ferry > Times", "/a.html#times"),
        ("It is free.", "Ferry > Fares", "/a.html:5"),
    ]


def test_a_page_is_known_as_a_string():
    markup = "\ufeff<!-- saved -->\n" + page(f'<h1 id="top">Ferry</h1><p>{FACT}</p>')
    assert [(p.text, p.source) for p in read_given(markup, Notes())] == [(FACT, "#top")]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab <>&*.?\t", max_size=12), min_size=1, max_size=6))
def test_code_is_exactly_as_written(lines):
    code = "\n".join(["  start", *lines, "end"])
    (piece,) = pieces_of(f"<main><pre><code>{html.escape(code)}</code></pre></main>")
    assert (piece.text, piece.layout.kind) == (code, "code")


def test_a_row_has_the_names_of_its_columns_and_its_merged_cells():
    pieces = pieces_of(
        "<table><tr><th rowspan=2>Boat<th colspan=2>Fare<tr><th>day<th>night"
        "<tr><td rowspan=2>Swan<td>£4<td>£6<tr><td colspan=2>£1</table>"
    )
    assert [(p.text, p.layout.kind) for p in pieces] == [
        ("Boat: Swan; Fare day: £4; Fare night: £6", "row"),
        ("Boat: Swan; Fare day: £1; Fare night: £1", "row"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        "<h3>Is it rough?</h3><p>Rarely.</p>",
        "<details><summary>Is it rough?</summary>Rarely.</details>",
        "<dl><dt>Is it rough?<dd>Rarely.</dl>",
        "<p><b>Is it rough?</b><br>Rarely.</p>",
        '<h3><button aria-controls="a">Is it rough?</button></h3><p id="a" hidden>Rarely.</p>',
        '<h3>Is it rough?</h3><div style="display:none">Rarely.</div>',
    ],
)
def test_a_faq_records_its_question(body):
    (piece,) = pieces_of(body)
    assert (piece.text, piece.layout.question) == ("Is it rough? Rarely.", "Is it rough?")


def test_names_beside_descriptions_with_code_are_read_as_a_list_of_terms():
    entries = [
        ("moor", "<p>Ties up. Use it so:<pre>ferry moor -a</pre>"),
        ("sail", "<p>Casts off."),
    ]
    table = "".join(f"<tr><td><p>{name}<td>{text}" for name, text in entries)
    terms = "".join(f"<dt>{name}<dd>{text}" for name, text in entries)
    pieces = pieces_of(f"<table>{table}</table>")
    assert pieces == pieces_of(f"<dl>{terms}</dl>") and pieces[-1].text == "sail: Casts off."
    assert texts_of(f"<table role=presentation><tr><td>Home<td>{FACT}</table>")[-1] == FACT


def test_contents_and_bare_headings_are_not_text():
    pieces = pieces_of(
        '<h1>Ferry</h1><h1>Visit</h1><p>Table of contents</p><ul><li><a href="#t">When</a></ul>'
        f"<h2>Gallery</h2><img><h2>Closed until May</h2><h2 id=t>Times</h2><p>{FACT}</p>"
    )
    assert [p.text for p in pieces if p.layout.kind != "contents"] == ["Closed until May", FACT]
    assert pieces[-1].title == "Ferry > Visit > Times"


def test_a_superscript_does_not_join_its_number():
    body = '<p>It holds 10<sup>3</sup> cars.<sup><a href="#n">[1]</a></sup> It is old.</p>'
    assert texts_of(body) == ["It holds 10³ cars.", "It is old."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    markup = page("<p>The café takes €.</p>", f'<meta charset="{encoding.removesuffix("-sig")}">')
    assert read(tmp_path, markup.encode(encoding))[0].text == "The café takes €."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (page('<div id="app"></div><script src="a.js"></script>'), "until its scripts run"),
        (page("<div>" * 300 + FACT), "nested too deeply"),
        (page("<div>" * 5000 + FACT), "nested too deeply"),
        ("", "no sentences"),
    ],
    ids=range(4),
)
def test_a_page_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"a.html.*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "body",
    [
        f"<table><tr><td colspan=1000 rowspan=999>{FACT}<td>x" + "<tr><td>x" * 900,
        f"<h1>{FACT * 200}</h1>" + "<p>It is." * 900,
    ],
    ids=["merged cells", "a long title"],
)
def test_a_small_page_cannot_expand_past_the_limit(tmp_path, monkeypatch, body):
    monkeypatch.setattr(limits, "MOST_KNOWLEDGE_BYTES", 1_000_000)
    with pytest.raises(InputError, match=r"a\.html: the knowledge expands to over the limit"):
        read(tmp_path, page(body))


def test_too_many_tags_are_refused_as_that(tmp_path):
    with pytest.raises(InputError, match=r"a\.html: the document has over 2,500,000 tags"):
        read(tmp_path, page(FACT + "<br>" * limits.MOST_TAGS))


def test_too_many_paragraphs_are_refused_before_any_is_read(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PIECES", 100)
    assert len(html_blocks("<p>It is.<p> " * 100)) == 100
    with pytest.raises(InputError, match="over 100 pieces"):
        html_blocks("<p>It is." * 101)
