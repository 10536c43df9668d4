import pytest
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.messages import read_gold, read_message
from kgdg_agents.dialogue import Context, Piece, Turn
from kgdg_agents.errors import InputError


def after(*messages, document=()):
    conversation = Conversation(document, size=-1)
    for message in messages:
        conversation.update_history(message)
        conversation.add_reply("Ok.")
    return conversation.context()


def test_a_persona_is_knowledge_for_the_whole_episode_and_never_history():
    first = {"text": "your persona: i surf.\npartner's persona: i ski.\n__SILENCE__"}
    bot = Turn("Ok.", by_bot=True)
    assert after(first, {"text": "hi"}) == Context((bot, Turn("hi"), bot), (Piece("i surf."),))


def test_a_new_episode_keeps_the_document_alone():
    conversation = Conversation((Piece("Mine."),), size=-1)
    conversation.update_history({"text": "Hi", "knowledge": ["Theirs."], "chosen_topic": "Tea"})
    assert conversation.context().pool == (Piece("Theirs."), Piece("Mine."))
    conversation.reset()
    assert conversation.context() == Context(pool=(Piece("Mine."),))


@pytest.mark.parametrize("separator", [" __knowledge__ ", " "])
@pytest.mark.parametrize("title", ["Tea", "Green tea"])
def test_wizard_of_wikipedia_with_and_without_its_separator(separator, title):
    message = {
        "text": "Tea\nI like it.",
        "chosen_topic": "Tea",
        "knowledge": f"Tea{separator}Tea is a drink.\n{title}{separator}It is hot.\n",
        "title": title,
        "checked_sentence": "It is hot.",
    }
    context = after(message)
    assert (context.topic, context.turns[0]) == ("Tea", Turn("I like it."))
    assert context.pool[0] == Piece("Tea is a drink.", "Tea")
    assert read_gold(message, context.pool) == context.pool[1:]
    assert read_gold({**message, "checked_sentence": "no_passages_used"}, context.pool) == ()


def test_saying_the_topic_later_is_an_utterance():
    messages = [{"text": "Tea", "chosen_topic": "Tea"}] * 2
    assert [turn.text for turn in after(*messages).turns] == ["Ok.", "Tea", "Ok."]


def test_a_cmu_dog_section_becomes_sentences_and_is_no_gold():
    raw = {"cast": ["Ann as Bo", "Cy as Di"], "introduction": "Dr. No is a film. It is old."}
    message = {"text": "s", "available_knowledge_text": "s", "available_knowledge_raw": raw}
    reading = read_message(message, opens_episode=True)
    texts = ["cast: Ann as Bo", "cast: Cy as Di", "Dr. No is a film.", "It is old."]
    assert ([piece.text for piece in reading.pool], reading.said) == (texts, ())
    assert read_gold({**message, "checked_sentence": "s"}, reading.pool) is None


@pytest.mark.parametrize("knowledge", [7, [7], [{"title": "No text"}]])
def test_knowledge_of_the_wrong_shape_is_refused(knowledge):
    with pytest.raises(InputError, match="`knowledge`"):
        read_message({"text": "Hi", "knowledge": knowledge}, opens_episode=True)


@pytest.mark.parametrize("task", ["wizard_of_wikipedia", "cmu_dog", "personachat", "convai2"])
def test_real_dialogues_keep_knowledge_and_history_apart(corpora, task):
    opt = ParlaiParser(True, False).parse_args(["-t", task, "-dt", "valid"])
    (teacher,) = create_task_agent_from_taskname(opt)
    conversation = Conversation((), size=-1)
    for _ in range(300):
        message = teacher.act()
        conversation.update_history(message)
        context, history = conversation.context(), conversation.get_history_str()
        assert len(context.pool) >= 2
        assert "your persona:" not in history and "__SILENCE__" not in history
        assert (message.get("available_knowledge_text") or "\0") not in history
        gold = read_gold(message, context.pool)
        if task == "wizard_of_wikipedia":
            assert set(gold) <= set(context.pool)
            assert bool(gold) == (message["checked_sentence"] != "no_passages_used")
        else:
            assert gold is None
        if message["episode_done"]:
            conversation.reset()
