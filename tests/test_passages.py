"""Which pieces are shown together, and finding them again from their text."""

from random import Random

import pytest

from kgdg_agents.answering.passages import answering, completed, widened, windows
from kgdg_agents.answering.persona import persona_places
from kgdg_agents.answering.pins import find_pinned
from kgdg_agents.answering.query import Query
from kgdg_agents.dialogue import Piece, quoted
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

BLOCKS = ["# Part {}", "Fact {} holds. So does it.", "Pack {}:", "- item {}", "Why {}?", "Label {}"]
BLOCKS += ["```\nrun  {}\n  again\n```", "| A | B |\n|---|---|\n| {} | x |"]


def shown(text, choose):
    pieces = read_given(text, Notes())
    return quoted([pieces[place] for place in choose(pieces)])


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
    ("text", "question"),
    [
        ("Yes. Members swim free.", "Is it free?"),
        ("Join the club. It costs £5.", "How do I join the club?"),
    ],
)
def test_a_bare_yes_or_an_echo_brings_the_next_sentence(text, question):
    assert shown(text, lambda p: answering(p, {0: 1.0}, Query(question))) == text


def test_a_neighbour_joins_if_it_is_likely_and_in_the_same_section():
    text = "# A\n\nOne is here. Two is here.\n\n# B\n\nThree is here."
    assert shown(text, lambda p: widened(p, 1, {1: 0.999, 0: 0.001})) == "Two is here."
    likely = {0: 0.3, 1: 0.4, 2: 0.3}
    assert shown(text, lambda p: widened(p, 1, likely)) == "One is here. Two is here."


@pytest.mark.parametrize("seed", range(30))
def test_any_passage_keeps_its_order_and_can_be_pinned_by_its_text(seed):
    random = Random(seed)
    blocks = [random.choice(BLOCKS).format(number) for number in range(12)]
    pieces = read_given("\n\n".join(["Start here.", *blocks]), Notes())
    for place in range(len(pieces)):
        for window in windows(pieces, place):
            assert window == sorted(set(window))
            text, title = quoted([pieces[p] for p in window]), pieces[window[0]].title
            found = sorted(set(find_pinned({"text": text, "title": title}, pieces)))
            assert quoted([pieces[p] for p in found]) == text


def test_a_persona_is_the_flags_or_a_few_sentences_about_oneself():
    own, other = [Piece("I surf."), Piece("my cat is old")], [Piece("We ship daily, i.e. often.")]
    assert persona_places(own) == [0, 1]
    assert persona_places(own + other * 2) == persona_places([Piece("Can I pay? Yes.")]) == []
    assert persona_places([*other, Piece("Likes tea.", source="--persona")]) == [1]
