"""The zoo's own weights, with default flags. The first run downloads their backbones."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from kgdg_agents import load
from kgdg_agents.chat.verify import denies

BAKERY = """
# Orchard Bakery

We do not deliver to Scotland. The bakery was opened in 1987 by two sisters.

## Rye loaf

The rye loaf weighs 800 grams. It costs £3.60.

## Seeded loaf

The seeded loaf weighs 600 grams. It costs £2.90.
"""


@pytest.fixture(scope="module", params=["conddl_docs", "conddl_wow"])
def bot(request):
    return load(f"zoo:kgdg/{request.param}/model")


def test_a_denial_is_not_reversed(bot):
    reply = bot.chat(BAKERY).reply("Do you deliver to Scotland?")
    assert reply.evidence[0].piece.text == "We do not deliver to Scotland."
    assert "not" in reply.text or "n't" in reply.text


def test_questions_and_follow_ups_get_their_answers(bot):
    chat = bot.chat(BAKERY)
    assert "1987" in chat.reply("When did the bakery open?").text
    assert "600" in chat.reply("How heavy is the seeded loaf?").text
    assert "2.90" in chat.reply("How much does it cost?").text
    thanks = chat.reply("Thank you!")
    assert (thanks.origin, thanks.evidence) == ("stock", ())
    chat.reply("How heavy is the rye loaf?")
    assert "3.60" in chat.reply("How much does it cost?").text


def test_an_ellipsis_repeats_the_question(bot):
    chat = bot.chat(BAKERY)
    chat.reply("How much does the rye loaf cost?")
    assert "2.90" in chat.reply("What about the seeded loaf?").text


@pytest.mark.parametrize(("size", "price"), [("small", "£8"), ("medium", "£11"), ("large", "£15")])
def test_each_row_of_a_table_answers_for_itself(bot, size, price):
    table = "| Cake | Price |\n|---|---|\n| Small | £8 |\n| Medium | £11 |\n| Large | £15 |"
    assert price in bot.chat(table).reply(f"How much is a {size} cake?").text


def test_a_question_that_the_document_leaves_open_is_declined(bot):
    reply = bot.chat(BAKERY).reply("Do you make wedding cakes?")
    assert (reply.origin, reply.evidence) == ("fallback", ()) and reply.nearest


def test_the_demos_conversation_script(bot, tmp_path, monkeypatch, capsys):
    (tmp_path / "notes.txt").write_text("Tea costs two pounds.\n\nThe shop opens at nine.\n")
    (tmp_path / "asked.txt").write_text("When does the shop open?\n\nWho won the World Cup?\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ask.py", "the model", "notes.txt", "asked.txt"])
    monkeypatch.setattr("kgdg_agents.load", {"the model": bot}.get)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ask.py"), run_name="__main__")
    _, answered, declined = capsys.readouterr().out.split("You: ")
    assert "nine" in answered and "notes.txt:3" in answered and "Tea" not in answered
    assert "nearest: notes.txt:" in declined


def test_a_sketch_is_followed_and_filled_from_the_document(bot):
    sketch = "Two sisters ___ in ___"
    reply = bot.chat(BAKERY).reply("When did the bakery open?", sketch=sketch)
    assert re.fullmatch(r"Two sisters .+ in 1987\b.*", reply.text) and reply.verified
    assert set(re.findall(r"\w+", reply.sketch)) <= {"___", *re.findall(r"\w+", reply.text)}


def test_a_gap_that_the_document_cannot_fill_gets_a_quotation_and_a_note(bot):
    reply = bot.chat(BAKERY).reply("When did the bakery open?", sketch="Its oven came from ___")
    assert reply.origin == "quote" and "oven" in reply.dropped and len(reply.notes) == 2


@pytest.mark.parametrize("sketch", ["The rye loaf is ___ long.", "___ baked the first rye loaf."])
def test_a_gap_is_not_filled_with_a_fact_about_something_else(bot, sketch):
    assert bot.chat(BAKERY).reply("How heavy is the rye loaf?", sketch=sketch).origin == "quote"


def test_a_keyword_reaches_the_reply_beside_the_fact(bot):
    reply = bot.chat(BAKERY).reply("How much does the rye loaf cost?", keywords=["only"])
    assert "only" in reply.text.lower() and "3.60" in reply.text and not reply.dropped


@pytest.fixture(scope="module")
def chat_model():
    return load("zoo:kgdg/dcdial_chat/model")


def test_the_chat_model_takes_over_nothing_from_its_partner(chat_model):
    facts = "I am a nurse. I live in Leeds. I have a brother. He lives in Dubai. We have two dogs."
    chat = chat_model.chat(facts)
    said = ["I teach maths and I have two cats.", "What do you do?", "Do you have any pets?"]
    _, job, pets = replies = [chat.reply(text) for text in said]
    assert "nurse" in job.text and "dog" in pets.text
    assert not any(re.search(r"\bI\b[^.!?]*(maths|cat)", reply.text) for reply in replies)
    siblings = chat.reply("Do you have any brothers or sisters?").text
    assert "brother" in siblings and not denies(siblings)
    pinned = chat.reply("What do you do?", pin="I live in Leeds.").text
    assert "Leeds" in pinned and not re.search(r" an? (?!nurse)", pinned)
    assert chat.reply("Lovely weather today!").origin != "fallback"


def test_the_chat_model_keeps_to_its_persona_and_does_not_repeat_itself(chat_model):
    persona = ["I cannot swim.", "My wife is a vet.", "I work as a plumber."]
    chat = chat_model.chat(persona, strict=False)
    asked = ["Can you swim?", "What does your wife do?", "What is your job?", "Nice!", "Nice!"]
    swim, wife, job, *_ = replies = [chat.reply(text).text for text in asked]
    assert denies(swim) and "plumber" in job
    assert re.search(r"\b(she|wife)\b.* vet", wife, re.IGNORECASE)
    assert len(set(replies)) == len(replies) and all(text[0].isupper() for text in replies)


def test_the_document_model_copies_a_name_that_its_passage_has_twice():
    fact = "In 1880 Buenos Aires was removed from Buenos Aires Province."
    reply = load("zoo:kgdg/conddl_docs/model").chat([fact]).reply("What happened in 1880?")
    assert reply.origin == "model" and "from Buenos Aires Province" in reply.text
