"""The reply path with its real judges and a scripted writer, on model-written documents."""

import pytest

from kgdg_agents.answering import checking
from kgdg_agents.answering.brief import Brief, Check
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.path import answer
from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Evidence, Piece, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture

JUDGES = Judges()
CAMPSITE = """
# Heron Campsite

## Contents

- [Rules](#rules)
- [Joining the wifi](#joining-the-wifi)

## Rules

Dogs are not allowed on the beach. The gate is locked at 11 pm.

Guests may not:

- Light fires.
- Fly drones.

## The Willow cabin

The Willow cabin stands by the lake. It sleeps four people. It costs £80 a night.

## The Alder cabin

The Alder cabin stands in the wood. It sleeps six people. It costs £115 a night. It has a sauna.

## Joining the wifi

On Linux, run:

```sh
nmcli  device wifi connect "Heron_5G"
```

## Boats

| Boat | Seats | Hourly hire |
|---|---|---|
| Kayak | 1 | £9 |
| Canoe | 3 | £14 |
"""
FAQ = [
    {"question": "Do you charge for parking?", "answer": "No, the car park is open to all guests."},
    {"question": "When is breakfast served?", "answer": "From seven to ten, in the barn."},
]
BAKER = ["I am a baker.", "I have two dogs.", "My favourite colour is green."]


@pytest.fixture(scope="module")
def talk():
    backbone = load_backbone(Architecture.selector_backbone, "", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()

    def _talk(knowledge, *messages, written="Bananas are yellow.", **options):
        def write(context):
            return written, [Evidence(piece, 0.5) for piece in context.pool[:1]]

        document, turns, answers = Document(read_given(knowledge, Notes()), encoder), [], []
        for message in messages:
            turns.append(Turn(message))
            context = Context(tuple(turns), document.pieces)
            answers.append(given := answer(document, context, Options(**options), JUDGES, write))
            turns.append(Turn(given.text, by_bot=True, cited=next(iter(given.evidence), None)))
        return answers if len(answers) > 1 else answers[0]

    return _talk


def test_follow_ups_stay_with_their_subject_until_another_is_named(talk):
    script = {
        "How many people does the Willow cabin sleep?": "four",
        "Thanks! And how much is it?": "£80",
        "What about the Alder?": "£115",
        "Great, thank you.": "welcome",
        "How many does it sleep?": "six",
    }
    for given, expected in zip(talk(CAMPSITE, *script), script.values(), strict=True):
        assert expected in given.text


def test_a_question_is_not_answered_from_a_sister_section(talk):
    assert "sauna" in talk(CAMPSITE, "Does the Alder have a sauna?").text
    assert "sauna" not in talk(CAMPSITE, "Does the Willow have a sauna?").text


def test_a_short_question_on_a_new_matter_does_not_get_the_last_answer(talk):
    _, *later = talk(
        CAMPSITE, "Are dogs allowed on the beach?", "Is there a shop?", "Do you have lockers?"
    )
    assert [given.origin for given in later] == ["fallback", "fallback"]


def test_an_ellipsis_moves_to_what_it_names(talk):
    text = "Install it with:\n\n- Mint, Debian: apt install tea\n- Fedora: dnf install tea"
    first, second = talk(text, "How do I install it on Fedora?", "And on Mint?")
    assert "dnf" in first.evidence[0].piece.text and "apt" in second.evidence[0].piece.text


def test_a_flag_is_told_from_a_longer_one(talk):
    flags = "--dry-run-level: The default is 3.\n\n--dry-run: The default is off."
    assert "off" in talk(flags, "What is the default for --dry-run?").evidence[0].piece.text


def test_the_reader_marks_whole_words():
    spans = JUDGES.spans("When did it open?", ["It is red.", "It opened in 1869 as a mill."])
    assert spans[1].text == "1869" and spans[1].margin > spans[0].margin


def test_an_open_question_is_declined_with_the_nearest_passages(talk):
    given = talk(CAMPSITE, question := "Who owns the campsite?")
    assert (given.text, given.origin, given.evidence) == (STOCK_FALLBACK, "fallback", ())
    assert len(given.nearest) == 3
    assert talk(CAMPSITE, question, strict=False, fallback_reply="Ask Jo.").text == "Ask Jo."


def test_a_threshold_replaces_the_learned_decision(talk):
    assert talk(CAMPSITE, "Who rules Peru?", evidence_threshold=-1).evidence
    (cited,) = talk(CAMPSITE, question := "When is the gate locked?").evidence
    assert cited.confidence > 0.9
    for margin, origin in [(-0.01, "quote"), (0.01, "fallback")]:
        assert talk(CAMPSITE, question, evidence_threshold=cited.score + margin).origin == origin


@pytest.mark.parametrize(
    ("question", "shown"),
    [
        ("How do I join the wifi?", 'On Linux, run:\nnmcli  device wifi connect "Heron_5G"'),
        ("Can I fly a drone?", "Guests may not:\n- Fly drones."),
        ("How much is it to hire a canoe?", "Hourly hire: £14"),
    ],
)
def test_commands_lists_and_rows_are_quoted_with_what_completes_them(talk, question, shown):
    given = talk(CAMPSITE, question)
    assert given.origin == "quote" and shown in given.text == given.evidence[0].text


@pytest.mark.parametrize(
    ("written", "origin"),
    [
        ("Dogs aren't allowed on the beach.", "model"),
        ("No, dogs are not allowed on the beach.", "model"),
        ("Dogs are allowed on the beach.", "quote"),
        ("Yes, dogs are not allowed on the beach.", "quote"),
        ("Dogs are not allowed on the beach. I have a poodle.", "quote"),
        ("", "quote"),
    ],
)
def test_a_reply_that_fails_its_check_gives_way_to_the_evidence(talk, written, origin):
    question = "Can I take my dog on the beach?"
    given = talk(CAMPSITE, question, written=written)
    quote = "Dogs are not allowed on the beach."
    assert (given.origin, given.text) == (origin, written if origin == "model" else quote)
    assert talk(CAMPSITE, question, written=written, strict=False).text == written


@pytest.mark.parametrize(
    ("evidence", "question", "right", "wrong"),
    [
        ("We do not post to Spain.", "Do you post to Spain?", "No.", "Yes."),
        ("The pool is heated.", "Is the pool heated?", "Yes", "No"),
        ("It opened in 1869 and closed in 1950.", "When did it open?", "1869", "1950"),
        ("It opens at 9 pm.", "", "It opens at 9 pm.", "It opens at 9 am."),
        ("The dose is .5 mg.", "", "The dose is .5 mg.", "The dose is 5 mg."),
        ("Ada paid £1,200 in Oslo.", "", "Ada paid £1,200.", "Ada paid $1,200."),
        ("The city has old baths.", "", "It has old baths.", "The city is a city with old baths."),
        (
            "Maps are sold at the inn.",
            "",
            "Maps are sold at the inn.",
            "Maps are sold at the inn and",
        ),
        ("It was founded by Anna.", "", "Anna founded it.", "Bill founded it."),
    ],
)
def test_a_claim_is_checked_together_with_its_question(evidence, question, right, wrong):
    cited = [Evidence(Piece(evidence), 1.0)]
    assert checking.is_supported(right, question, cited, JUDGES)
    assert not checking.is_supported(wrong, question, cited, JUDGES)


def test_a_reply_may_not_drop_the_answer_or_a_condition():
    text = "Entry is free under 12, and costs £6 otherwise."
    assert checking.is_complete("It costs £6.", text, span="£6")
    assert not checking.is_complete("Entry is free.", text, span="free")
    assert not checking.is_complete("Entry is free under 12.", text, span="£6")
    assert not checking.is_complete("Bring a towel.", "Bring a towel and a padlock.", span="")


def test_a_faq_gives_its_answer_and_its_no_only_to_its_own_question(talk):
    assert talk(FAQ, "What time is breakfast?").text == FAQ[1]["answer"]
    assert talk(FAQ, "Is there a charge for parking?").text == FAQ[0]["answer"]
    assert talk(FAQ, "Is parking free?").text == "The car park is open to all guests."


@pytest.mark.parametrize("message", ["Hey, good morning!", "ok thanks a million", "Bye now", ""])
def test_a_courtesy_is_returned_without_evidence_or_refusal(talk, message):
    given = talk(CAMPSITE, message, strict=True)
    assert (given.origin, given.evidence) == ("model", ()) and "Bananas" not in given.text


def test_a_request_for_more_goes_on_from_the_last_evidence(talk):
    asked, *more = talk(CAMPSITE, "Is the Alder cabin in a wood?", "Tell me more.", "Do go on")
    assert len({given.text for given in (asked, *more)}) == 3
    assert {given.evidence[0].title for given in more} == {asked.evidence[0].title}


def test_a_persona_converses_and_is_only_kept_from_contradiction(talk):
    assert talk(BAKER, "Who rules Peru?", written="No idea!").text == "No idea!"
    assert talk(BAKER, "Who rules Peru?", strict=True).origin == "fallback"
    chatty, false = "I have two dogs, and they love the park.", "I don't have any dogs."
    assert talk(BAKER, "Do you have any pets?", written=chatty).text == chatty
    assert talk(BAKER, "Do you have any pets?", written=false).text == BAKER[1]


@pytest.mark.parametrize(
    ("text", "origin"), [("I don't have any dogs.", "quote"), ("No, I have dogs.", "model")]
)
def test_a_reply_that_cites_nothing_may_not_reverse_the_fact_asked_about(text, origin):
    fact = Evidence(Piece("I have two dogs."), 1.0)
    brief = Brief(Context(), {fact.piece: fact}, check=Check.NO_CONTRADICTION, question="Any cats?")
    given = brief.finish(text, (), JUDGES)
    assert (given.origin, given.evidence) == (origin, (fact,) if origin == "quote" else ())


@pytest.mark.parametrize(
    ("fact", "reply", "is_wrong"),
    [
        ("My wife is a vet.", "Yes, I'm a vet.", True),
        ("My wife is a vet.", "I wish! She is a vet.", False),
        ("My favourite colour is green.", "I like green.", False),
    ],
)
def test_a_persona_does_not_take_over_a_relatives_fact(fact, reply, is_wrong):
    assert checking.contradicts(reply, [Evidence(Piece(fact), 1.0)], JUDGES) == is_wrong


@pytest.mark.parametrize(
    ("steering", "text", "origin"),
    [
        ({"sketch": "It costs ___"}, "It costs £80 a night, which I think is fair.", "model"),
        ({"sketch": "It costs ___"}, "It costs £80 a night, plus £5 for towels.", "quote"),
        ({"sketch": "It costs ___"}, "It costs £80 a night to stay in Ontario.", "quote"),
        ({"keywords": ("Ontario",)}, "It costs £80 a night to stay in Ontario.", "model"),
    ],
)
def test_a_steered_reply_may_not_add_a_number_or_a_name(steering, text, origin):
    cited = [Evidence(Piece("It costs £80 a night.", "The Willow cabin"), 1.0)]
    brief = Brief(Context(**steering), check=Check.NO_CONTRADICTION, question="How much is it?")
    assert brief.finish(text, cited, JUDGES).origin == origin


def test_a_yes_may_not_go_on_to_deny():
    cited, question = [Evidence(Piece("Dogs are not allowed inside."), 1.0)], "Are dogs allowed?"
    assert not checking.is_supported("Yes, dogs are not allowed inside.", question, cited, JUDGES)
    assert checking.is_supported("Dogs are not allowed inside.", question, cited, JUDGES)
