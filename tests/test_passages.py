"""Which pieces are shown together, and finding them again from their text."""

import math
from random import Random

import pytest

from kgdg_agents.chat.bm25 import BM25
from kgdg_agents.chat.browse import find_pinned
from kgdg_agents.chat.passages import PASSAGE_WORDS, completed, length, split
from kgdg_agents.dialogue import quoted
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

BLOCKS = ["# Part {}", "Fact {} holds. So does it.", "Pack {}:", "- item {}", "Why {}?", "Label {}"]
BLOCKS += ["```\nrun  {}\n  again\n```", "| A | B |\n|---|---|\n| {} | x |"]


def shown(text, choose):
    pieces = read_given(text, Notes())
    return quoted([pieces[index] for index in choose(pieces)])


def test_a_lead_in_brings_its_list_and_an_item_its_lead_in():
    text = "It is cold.\n\nPack these:\n\n- A hat.\n- A map.\n\nThen leave."
    assert shown(text, lambda p: completed(p, 1)) == "Pack these:\n- A hat.\n- A map."
    assert shown(text, lambda p: completed(p, 3)) == "Pack these:\n- A map."
    assert shown(text.replace(".\n", "\n"), lambda p: completed(p, 1)) == "Pack these: A hat, A map"


def test_an_item_is_shown_from_its_start_and_a_labelled_one_alone():
    text = "There are two:\n\n- Red is hot. It is rare.\n- Blue is cold. It is common."
    expected = "There are two:\n- Blue is cold. It is common."
    assert shown(text, lambda p: completed(p, 4)) == expected
    text = "Install it:\n\n- Fedora: dnf install tea\n- Debian: apt install tea"
    assert shown(text, lambda p: completed(p, 2)) == "Install it:\n- Debian: apt install tea"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Go on:\n\n3) Lift it. Wait.\n4) Drop it."),
        ("a.md", "Go on:\n\n3. Lift it. Wait.\n1. Drop it."),
        ("a.rst", "Go on:\n\n1. Lift it. Wait.\n2. Drop it."),
        ("a.html", "<p>Go on:</p><ol start=3><li>Lift it. Wait.<li><p>Drop it.</ol>"),
    ],
)
def test_steps_keep_the_numbers_that_a_reader_sees(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    pieces, first = read_given(tmp_path / name, Notes()), 1 if name == "a.rst" else 3
    assert quoted(pieces) == f"Go on:\n{first}. Lift it. Wait.\n{first + 1}. Drop it."
    assert find_pinned(quoted(pieces[1:]), pieces) == [1, 2, 3]


def test_passages_keep_to_a_heading_and_a_long_paragraph_is_cut_evenly():
    sentence = "Word " + "and word " * 9 + "end. "
    text = f"# A\n\nOne is here.\n\nTwo is here.\n\n# B\n\n{sentence * 8}"
    assert split(read_given(text, Notes())) == [range(2), range(2, 6), range(6, 10)]


def test_bm25_follows_its_formula():
    texts, query = ["tea tea milk", "milk sugar lemon honey mint", "tea"], ["tea", "mint", "rum"]

    def idf(term):
        holders = max(1, sum(term in text.split() for text in texts))
        return math.log(1 + (3 - holders + 0.5) / (holders + 0.5))

    def score(words):
        norm = 1.2 * (0.25 + 0.75 * len(words) / 3)
        return sum(idf(term) * words.count(term) / (words.count(term) + norm) for term in query)

    expected = [score(text.split()) for text in texts]
    assert BM25(texts).scores(" ".join(query)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_any_passage_keeps_its_order_and_can_be_pinned_by_its_text(seed):
    random = Random(seed)
    blocks = [random.choice(BLOCKS).format(number) for number in range(12)]
    pieces = read_given("\n\n".join(["Start here.", *blocks]), Notes())
    passages = split(pieces)
    searched = [at for at, piece in enumerate(pieces) if piece.layout.kind != "contents"]
    assert [at for passage in passages for at in passage] == searched
    assert all(length(pieces, passage) <= PASSAGE_WORDS for passage in passages)
    for chosen in [*passages, *(completed(pieces, at) for at in searched)]:
        text, title = quoted([pieces[at] for at in chosen]), pieces[chosen[0]].title
        found = sorted(find_pinned({"text": text, "title": title}, pieces))
        assert quoted([pieces[at] for at in found]) == text
