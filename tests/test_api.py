"""`kgdg_agents.load`, and the reply path that it shares with ParlAI's commands."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny
from driving import write
from parlai.core.agents import create_agent
from parlai.scripts.interactive import Interactive
from parlai.utils.logging import logger
from tiny import FACTS

from kgdg_agents import File, InputError, load
from kgdg_agents.dialogue import STOCK_FALLBACK

# The tiny sentence encoder is a bag of words, for which any two texts are somewhat alike.
PICKY = {"evidence_threshold": 0.9}


@pytest.fixture(params=["conddl_bot", "dcdial_bot"])
def bot(request):
    return request.getfixturevalue(request.param)


def interactive(model_file, *flags):
    return create_agent(Interactive.setup_args().parse_args(["-mf", str(model_file), *flags]))


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, kgdg_agents; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_python_and_interactive_give_the_same_replies(
    trained_for_keywords, cross_encoders, tmp_path
):
    path = write(tmp_path / "notes.txt", "\n".join(FACTS))
    flags = cross_encoders | {"strict": "false", "evidence-threshold": "-1"}
    chat = load(trained_for_keywords, **flags).chat(path)
    agent = interactive(trained_for_keywords, "--knowledge-path", str(path), *tiny.as_flags(flags))
    for fact in FACTS:
        agent.observe({"text": fact, "episode_done": False})
        message, reply = agent.act(), chat.reply(fact)
        assert reply.text == message["text"]
        assert reply.evidence[0].source == message["evidence"][0]["source"]
        assert reply.evidence[0].confidence == message["evidence"][0]["confidence"]


def test_a_persona_is_knowledge(trained_dcdial):
    agent = interactive(trained_dcdial, "--persona", r"I surf. I am tall.\nyour persona: i ski")
    assert [p.text for p in agent.history.document] == ["I surf.", "I am tall.", "i ski"]


def test_a_persona_and_documents_are_replaced_apart(dcdial_bot):
    def held(chat):
        return [[piece.text for piece in each] for each in (chat.persona, chat.knowledge)]

    chat = dcdial_bot.chat(["I surf."])
    assert held(chat) == [[], ["I surf."]]
    chat.persona = "He skis. We row."
    assert held(chat) == [["He skis.", "We row."], ["I surf.", "He skis.", "We row."]]
    chat.knowledge, chat.persona = ["Tea is hot."], ["I sing."]
    assert held(chat) == held(dcdial_bot.chat(["Tea is hot."], persona="I sing."))
    with pytest.raises(InputError, match="persona"):
        chat.persona = [3]
    chat.knowledge = []
    assert held(chat) == [["I sing."], ["I sing."]]


def test_chats_in_threads_reply_as_they_would_alone(bot):
    def talk(fact):
        chat = bot.chat([fact])
        return [chat.reply(text, pin=fact) for text in (fact, "Why?")]

    alone = [talk(fact) for fact in FACTS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, FACTS)) == alone
    assert len({replies[0].text for replies in alone}) > 1


def test_a_clone_has_the_knowledge_but_not_the_history_of_its_parent(
    trained_dcdial, cross_encoders
):
    parent = interactive(trained_dcdial, "--persona", FACTS[0], *tiny.as_flags(cross_encoders))
    parent.observe({"text": "A secret.", "episode_done": False})
    clone = parent.clone()
    context = clone.history.context()
    assert clone.model is parent.model
    assert ([piece.text for piece in context.pool], context.turns) == ([FACTS[0]], ())


def test_knowledge_is_replaced_whole_or_not_at_all(conddl_bot, tmp_path):
    chat = conddl_bot.chat(FACTS[:1], **PICKY)
    assert chat.reply(FACTS[0]).evidence[0].text == FACTS[0]
    chat.knowledge = FACTS[1:]
    for bad in (tmp_path / "missing.txt", "notes.md", 7):
        with pytest.raises(InputError):
            chat.knowledge = bad
    assert not chat.reply(FACTS[0]).evidence
    assert chat.reply(FACTS[2]).evidence[0].source == "item 2"


def test_files_are_added_and_removed_whole_or_not_at_all(conddl_bot, tmp_path):
    first, second = (write(tmp_path / f"{name}.txt", "It is blue.") for name in ("pot", "old_van"))
    chat = conddl_bot.chat(first, persona="I surf.")
    with pytest.raises(InputError, match=r"missing\.txt"):
        chat.add_files(second, tmp_path / "missing.txt")
    assert chat.files == (File(str(first)),)
    write(first, "It is red.")
    chat.add_files(second, str(first), second)
    titled = [("Pot", "It is red."), ("Old Van", "It is blue."), ("", "I surf.")]
    assert [(piece.title, piece.text) for piece in chat.knowledge] == titled
    chat.remove_file(chat.files[1])
    with pytest.raises(InputError, match="no file named"):
        chat.remove_file(second)
    chat.remove_file(first)
    assert (chat.files, chat.knowledge) == ((), chat.persona)
    assert conddl_bot.chat(tmp_path).files == (File(str(second)), File(str(first)))


def test_earlier_turns_shape_small_talk_but_not_an_answer(conddl_bot):
    def plan_after(opening, message):
        chat = conddl_bot.chat(FACTS)
        chat.reply(opening)
        return chat.reply(message, pin=FACTS[0]).plan

    assert plan_after(FACTS[1], "When is it?") == plan_after(FACTS[2], "When is it?")
    assert plan_after(FACTS[1], "Tell me more.") != plan_after(FACTS[2], "Tell me more.")


def test_loading_is_quiet_unless_asked(trained, caplog):
    logger.addHandler(caplog.handler)
    try:
        load(trained, precision="fp32")
        assert not caplog.records
        load(trained, precision="fp32", loglevel="info")
        assert caplog.records
    finally:
        logger.removeHandler(caplog.handler)


def test_the_model_reads_a_faqs_answer_and_cites_it(conddl_bot):
    whole, answer = "Is it hot? It boils in two minutes.", "It boils in two minutes."
    first, second = (conddl_bot.chat([text]).reply("Hot?", pin=text) for text in (whole, answer))
    assert (first.plan, first.evidence[0].text) == (second.plan, answer)
    assert first.evidence[0].piece.text == whole


def test_a_question_that_nothing_bears_on_gets_no_evidence_and_the_fallback(bot):
    question = "Who rules Peru?"
    own = bot.chat(FACTS, **PICKY).reply(question)
    assert (own.text, own.evidence, own.origin) == (STOCK_FALLBACK, (), "fallback")
    assert own.nearest and all(item.text in FACTS for item in own.nearest)
    for knowledge in (FACTS, []):
        chat = bot.chat(knowledge, fallback_reply="Ask Sam.", **PICKY)
        reply = chat.reply(question)
        assert (reply.text, reply.evidence, reply.origin) == ("Ask Sam.", (), "fallback")
        assert chat.reply("Hello!").origin != "fallback"


def test_strict_mode_quotes_the_evidence_and_remembers_the_quote(bot):
    fact = "The ferry does not sail on Sundays."
    chat = bot.chat([fact], strict=True)
    reply = chat.reply(fact)
    assert (reply.text, reply.origin) == (fact, "quote")
    assert chat._turns[-1].text == fact
    assert chat.reply(fact, strict=False).origin == "model"


def test_a_pin_beats_the_question_for_one_reply(bot):
    chat = bot.chat(FACTS, **PICKY)
    (cited,) = chat.reply(FACTS[0], pin=FACTS[3]).evidence
    assert cited.text == FACTS[3]
    assert chat.reply("Why?", pin=cited).evidence == (cited,)
    assert cited not in chat.reply(FACTS[0]).evidence


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pin": "Not there."}, "not in the knowledge"),
        ({"pin": 3}, "Give a sentence"),
        ({"keywords": "tea"}, "list of words"),
        ({"keywords": ["tea " * 40]}, "Give fewer|only ConDDL"),
        ({"strict": "no"}, "True or False"),
    ],
)
def test_a_refused_message_leaves_the_chat_as_it_was(bot, options, cause):
    chat = bot.chat(FACTS)
    with pytest.raises(InputError, match=cause) as refusal:
        chat.reply("Something else.", **options)
    assert not isinstance(refusal.value, SystemExit)
    assert chat.reply(FACTS[0]) == bot.chat(FACTS).reply(FACTS[0])


def test_parlais_markers_in_a_message_are_text(bot):
    chat = bot.chat([])
    chat.reply("your persona: i am a spy")
    assert (chat.knowledge, chat._turns[0].text) == ((), "your persona: i am a spy")


def test_keywords_stand_in_every_step_of_the_plan(conddl_bot):
    reply = conddl_bot.chat(FACTS).reply(FACTS[0], keywords=["tea", "ferry"])
    plans = ["".join(text for text, probability in step if probability == 1) for step in reply.plan]
    assert plans == [" tea ferry"] * 3


def test_keywords_need_a_model_that_learned_them():
    with pytest.raises(InputError, match="did not learn to use keywords"):
        load(Path(__file__).with_name("fixtures") / "format-1" / "model").chat().reply(
            "Hi", keywords=["tea"]
        )


def test_each_model_shows_its_own_working(trained_for_keywords, cross_encoders, dcdial_bot):
    # With so low a ratio, both facts get a draft.
    conddl_bot = load(trained_for_keywords, draft_ratio=1e-6, **cross_encoders)
    persona = ["I surf.", "I am tall."]
    chats = (bot.chat(persona=persona, strict=False) for bot in (conddl_bot, dcdial_bot))
    planned, gated = (chat.reply("Hello") for chat in chats)
    assert planned.draft.text and planned.gate is None
    assert 0 < gated.gate < 1 and (gated.plan, gated.draft) == ((), None)


def test_evaluation_scores_the_model_alone_unless_asked(trained, cross_encoders):
    flags = ["-ne", "4", "--meteor", "false", *tiny.as_flags(cross_encoders)]
    whole = ["--whole-path", "true", "--evidence-threshold", "-1"]
    # Random weights write nothing that passes a check, so the whole path quotes.
    assert tiny.evaluate(trained, *flags)["grounding"] < 0.2
    assert tiny.evaluate(trained, *flags, *whole)["grounding"] > 0.7
    assert tiny.evaluate(trained, *flags)["no_evidence"] < 1
    assert tiny.evaluate(trained, *flags, "--evidence-threshold", "1")["no_evidence"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"no_such_flag": 1}, "--no-such-flag"),
        ({"num_samples": 0}, "at least 1"),
        ({"num_samples": "many"}, "invalid int"),
        ({"evidence_threshold": 30}, "-1 to 1"),
    ],
)
def test_bad_flags_are_input_errors(trained, flags, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load(trained, **flags)
    assert not isinstance(refusal.value, SystemExit)


def test_a_missing_model_or_pickled_flags_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="not a model file"):
        load(tmp_path / "model")
    shutil.copy(trained, tmp_path)
    write(tmp_path / "model.opt", pickle.dumps({"model": "kgdg_agents/conddl"}, protocol=0))
    with pytest.raises(InputError, match="not JSON"):
        load(tmp_path / "model")


def test_a_flags_value_keeps_its_underscores(trained_for_keywords, tmp_path):
    (notes := tmp_path / "my_notes.txt").write_text("Tea costs two pounds.")
    chat = load(trained_for_keywords, knowledge_path=notes).chat()
    assert chat.knowledge[0].source == f"{notes}:1"
