"""The reply path for a model that reads passages: real judges, and model-written documents."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from test_answering import CAMPSITE, FAQ, JUDGES

from kgdg_agents import load
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.path import prepare
from kgdg_agents.answering.reading import Reading
from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Evidence, Example, Piece, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.decoding import greedy

SHOP = """
Delivery is free over £60. You can return a tent if it is unused. The shop takes card payments.
Run the checker with --dry-run to change nothing. The sale covers all goods except boots.

Members may not:

- Lend their card.
- Smoke indoors.
"""
SURE, UNSURE = -12.0, 12.0


@pytest.fixture(scope="module")
def brief_for():
    backbone = load_backbone(Architecture.selector_backbone, "", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()

    def _brief_for(knowledge, question, earlier=(), sketch="", **options):
        document = Document(read_given(knowledge, Notes()), encoder)
        context = Context((*earlier, Turn(question)), document.pieces, sketch=sketch)
        return prepare(document, context, Options(**options), JUDGES, reads_passages=True)

    return _brief_for


def finished(brief, text, doubt=SURE):
    return brief.finish(text, [Evidence(piece, 1.0) for piece in brief.context.pool], JUDGES, doubt)


def test_the_model_reads_the_history_and_the_prose_around_the_answer(brief_for):
    earlier = (Turn("Is the Alder cabin in a wood?"), Turn("Yes.", by_bot=True))
    brief = brief_for(CAMPSITE, "How many people does the Alder cabin sleep?", earlier)
    (read,) = brief.context.pool
    assert "six" in read.text and "£115" in read.text and "four" not in read.text
    assert brief.context.turns[:2] == earlier


def test_its_doubt_turns_the_decision_both_ways(brief_for):
    given = finished(brief_for(CAMPSITE, "When is the gate locked?"), "At 11 pm.", 2 * UNSURE)
    assert (given.text, given.evidence) == (STOCK_FALLBACK, ()) and given.nearest
    brief, text = brief_for(SHOP, "Do you sell stoves?"), "The shop takes card payments."
    assert [finished(brief, text, doubt).origin for doubt in (None, SURE)] == ["fallback", "quote"]


def test_a_threshold_leaves_its_doubt_out(brief_for):
    brief = brief_for(CAMPSITE, "When is the gate locked?", evidence_threshold=-1)
    assert finished(brief, "The gate is locked at 11 pm.", UNSURE).origin == "model"


@pytest.mark.parametrize(
    ("question", "wrong", "quote"),
    [
        ("Is delivery free?", "Yes, delivery is free.", "Delivery is free over £60."),
        ("Is delivery free?", "Delivery is free over £50.", "Delivery is free over £60."),
        (
            "Can I return a tent?",
            "You can return a tent.",
            "You can return a tent if it is unused.",
        ),
        ("Can I pay by card?", "No, the shop does not take card payments.", "The shop takes card"),
        ("How do I run the checker?", "Run the checker with -dry-run to change nothing.", "--dry"),
        ("How do I run the checker?", "Run the checker to change nothing.", "--dry"),
        ("Can I lend my card?", "Lend their card.", "Members may not:\n- Lend their card."),
        ("Do you take card payments?", "Yes.", "The shop takes card payments."),
    ],
)
def test_a_reply_that_says_more_than_its_source_gives_way_to_it(brief_for, question, wrong, quote):
    given = finished(brief_for(SHOP, question), wrong)
    assert given.origin == "quote" and quote in given.text
    assert finished(brief_for(SHOP, question, strict=False), wrong).text == wrong


def test_a_true_reply_on_another_matter_gives_way_to_the_searchs_pick(brief_for):
    brief = brief_for(SHOP, "When can I return a tent?")
    assert "card payments" in brief.context.pool[0].text
    given = finished(replace(brief, span=""), "The shop takes card payments.")
    assert (given.origin, given.text) == ("quote", "You can return a tent if it is unused.")


def test_a_yes_stands_only_where_the_reason_bears_on_the_question(brief_for):
    reply, reason = "Yes, the shop takes card payments.", "The shop takes card payments."
    assert finished(brief_for(SHOP, "Can I pay by card?"), reply).text == reply
    brief = brief_for(SHOP, "Does the shop take cheques?", evidence_threshold=-1)
    assert finished(brief, reply).text == reason
    denial = finished(
        brief_for(CAMPSITE, "Are dogs allowed on the beach?"),
        "Yes, dogs are not allowed on the beach.",
    )
    assert denial.text == "Dogs are not allowed on the beach."
    reason = "The sale covers all goods except boots."
    assert finished(brief_for(SHOP, "Does the sale cover boots?"), f"Yes. {reason}").text == reason


@pytest.mark.parametrize(
    ("knowledge", "question", "sketch"),
    [
        (CAMPSITE, "How do I join the wifi?", ""),
        (CAMPSITE, "How much is it to hire a canoe?", ""),
        (FAQ, "Is parking free?", ""),
        ("<p>tidy</p><p>Removes the built files.</p>", "What removes the built files?", ""),
        (CAMPSITE, "When is the gate locked?", "The gate ___"),
    ],
)
def test_commands_rows_faqs_terms_and_sketches_are_not_retold(
    brief_for, knowledge, question, sketch
):
    brief = brief_for(knowledge, question, sketch=sketch)
    assert brief.origins and not isinstance(brief, Reading)


def test_more_starts_with_what_was_read_and_not_said(brief_for):
    question = "Where does the Alder cabin stand?"
    given = finished(brief_for(CAMPSITE, question), "The Alder cabin stands in the wood.")
    assert "six" in given.evidence[0].text
    earlier = (Turn(question), Turn(given.text, True, cited=given.evidence[0]))
    assert (
        brief_for(CAMPSITE, "Tell me more.", earlier).context.pool[0].text
        == "It sleeps six people."
    )


def test_doubt_is_the_odds_of_a_refusal_which_is_then_never_written(build):
    model, search = build(reads_passages=True, always_plan=False), lambda d, _: greedy(d, 1)
    refusal = model.tokenizer.encode(STOCK_FALLBACK)
    logits = model.generator.words.logits
    model.generator.words.logits = lambda states: logits(states).index_add(
        -1, torch.tensor(refusal[:3]), torch.tensor([12.0, 9, 9]).expand(*states.shape[:-1], 3)
    )
    contexts = [Context((Turn("Why?"),), tiny.POOL[:1], needs_knowledge=n) for n in (True, False)]
    bound, free = model.reply([*map(Example, contexts)], search)
    assert (
        (free.text, free.doubt) == (model.tokenizer.decode(refusal[:1]), None) != (bound.text, None)
    )

    chance = 1.0

    def follow(decoding, _):
        nonlocal chance
        for token in refusal[:3]:
            chance *= decoding._scores.softmax(-1)[0, token].item()
            decoding.advance(torch.tensor([0]), torch.tensor([token]))
        return [[]]

    (reply,) = model.reply([Example(contexts[0])], follow)
    assert reply.doubt == pytest.approx(math.log(chance / (1 - chance)), abs=1e-3)
    assert bound.doubt == pytest.approx(reply.doubt, abs=1e-3)


def test_without_always_plan_only_a_steered_reply_has_a_plan(build):
    model, search = build(always_plan=False, plan_confidence=0.0), lambda d, _: greedy(d, 6)
    plain, steered = (
        Example(Context((Turn("Why?"),), tiny.POOL[:1], keywords=words)) for words in ((), ("tea",))
    )
    (alone,) = model.reply([plain], search, traces=True)
    beside, planned = model.reply([plain, steered], search, traces=True)
    assert (alone.plan, alone.sketch) == (beside.plan, beside.sketch) == ((), None)
    assert alone.text == beside.text and planned.plan and "tea" in planned.sketch


def test_a_chat_takes_the_path_that_its_model_was_saved_for(backbones, tmp_path):
    tiny.train(backbones, tmp_path / "model", "--reads-passages", "true")
    for flags, reads in [({}, True), ({"reads_passages": False}, False)]:
        chat = load(tmp_path / "model", **flags).chat([Piece("The gate is locked at 11 pm.")])
        brief = chat._observe("When is the gate locked?", None, (), None, None)["brief"]
        assert isinstance(brief, Reading) == reads


def test_tuning_without_passages_takes_the_models_say_away(backbones, tmp_path):
    tiny.train(backbones, tmp_path / "first", "--reads-passages", "true")
    tiny.train(backbones, tmp_path / "second", "--init-model", str(tmp_path / "first"))
    assert not load(tmp_path / "second")._agent.reads_passages


@pytest.mark.parametrize(("name", "origin"), [("Quill", "model"), ("Quillon", "quote")])
def test_a_name_must_be_exact(brief_for, name, origin):
    brief = brief_for("The mill was built by Martha Quill, who was a widow.", "Who built the mill?")
    assert finished(brief, f"The mill was built by Martha {name}.").origin == origin


@pytest.mark.parametrize(("state", "origin"), [("unused", "model"), ("not unused", "quote")])
def test_a_condition_may_go_unsaid_only_if_the_question_grants_it(brief_for, state, origin):
    brief = brief_for(SHOP, f"Can I return a tent if it is {state}?")
    assert finished(brief, "Yes, you can return a tent.").origin == origin


def test_a_question_about_an_option_gets_its_entry_word_for_word(brief_for):
    manual = (
        "NAME\n    pack - pack files.\n\nOPTIONS\n    What -z does can fail on a tape.\n\n"
        "    --lzo Filter the files through lzop.\n\n    -z    Filter the files through gzip.\n"
    )
    given = brief_for(manual, "What does -z do?").settled
    assert (given.text, given.origin) == ("-z: Filter the files through gzip.", "quote")


def test_a_long_definition_keeps_its_name(brief_for):
    manual = f"NAME\n    RESCAN\n        Reload the settings.\n\n        {'It is slow. ' * 3}"
    assert "RESCAN: Reload" in brief_for(manual, "How do I reload the settings?").settled.text
