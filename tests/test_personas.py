"""The teachers for talk in a persona, and the guard against saying a thing twice."""

import csv

import pytest
import torch
from corpus_files import read
from driving import messages, texts, write
from kgdg_tasks.corpora import personachat
from kgdg_tasks.episodes import Episode, Utterance
from kgdg_tasks.persona_facts import dialogues
from kgdg_tasks.persona_facts.facts import Fact, Pattern

from kgdg_agents.chat.index import Index
from kgdg_agents.chat.persona import are_persona_tasks
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.decoding import greedy
from kgdg_agents.models.repeats import Unrepeated
from kgdg_agents.words import content_stems


def test_only_a_model_of_personas_takes_text_for_one_and_only_plain_text(tmp_path):
    def persona(knowledge, tasks="kgdg:personachat,convai2:self"):
        return Index(read_given(knowledge, Notes()), None, None, are_persona_tasks(tasks)).persona

    facts = "He lives in Dubai. We have two dogs."
    assert persona(facts) == persona(["I surf.", "Tea is hot."]) == [0, 1]
    assert persona(["I surf."], "kgdg:personachat,kgdg:wow") == persona(f"# Al\n\n{facts}") == []
    assert persona(write(tmp_path / "a.txt", facts)) == []
    assert persona(["Tea is hot.", Piece("Likes tea.", source="--persona")]) == [1]


def test_personachat_in_ordinary_case(tmp_path):
    history = ["hi , i'm al . is it 5.30 ?"]
    dialogue = {
        "personality": ["i like tea ."],
        "utterances": [{"history": history, "candidates": ["no", "it is ! i think so"]}],
    }
    write(tmp_path / "p.json", [{"train": [dialogue], "valid": [dialogue]}])
    flags = ["--personachat-file", tmp_path / "p.json", "--personachat-case", "ordinary"]
    (message,) = messages("kgdg:personachat", *flags)
    assert message["text"] == "Hi, I'm al. Is it 5.30?"
    assert texts(message["knowledge"]) == ["I like tea."]
    assert list(message["label_candidates"]) == ["No.", "It is! I think so."]
    assert message["labels"][0] in message["label_candidates"]


def test_synthetic_dialogues_leave_out_blanks_and_the_personas_that_are_scored(
    tmp_path, monkeypatch
):
    scored = (Piece("i row ."), Piece("i sing ."), Piece("i knit ."))
    episodes = [Episode("a", [Utterance("hi", True, scored)])]
    monkeypatch.setattr(personachat, "read", lambda *_: episodes)
    said = "User 1: Hi!\nUser 2: I am [name].\n\nUser 1: Do you row?\nUser 2: Yes, I do."
    for fold in ("train", "valid", "test"):
        with (tmp_path / f"Synthetic-Persona-Chat_{fold}.csv").open("w", newline="") as file:
            header = ["user 1 personas", "user 2 personas", "Best Generated Conversation"]
            csv.writer(file).writerows([header, ["I row.\nI sing.", f"I row.\nI {fold}.", said]])
    (message,) = read("synthetic_persona_chat", tmp_path, "train")
    assert message["labels"] == ("Yes, I do.",)
    assert texts(message["knowledge"]) == ["I row.", "I train."]
    assert len(read("synthetic_persona_chat", tmp_path, "valid")) == 3


@pytest.mark.parametrize(
    ("pattern", "changes", "statement", "question"),
    [
        (("can", "{}"), {"is_denied": True}, "I cannot x", "Can you x?"),
        (("be", "{}"), {"relative": "wife"}, "my wife is x", "Is your wife x?"),
        (("do", "have {}"), {"relative": "son"}, "my son has x", "Does your son have x?"),
        (("did", "grow|grew up in {}"), {}, "I grew up in x", "Did you grow up in x?"),
        (("have", "{}"), {"is_denied": True}, "I have never x", "Have you x?"),
        (("lack", "have any {}"), {}, "I do not have any x", "Do you have any x?"),
        (("hate", "like {}"), {}, "I hate x", "Do you like x?"),
        (("its", "name is {}"), {"relative": "dad"}, "my dad's name is x", "Is your dad's name x?"),
    ],
)
def test_the_grammar_of_facts(pattern, changes, statement, question):
    fact = Fact(Pattern(*pattern, fillers=""), "x", **changes)
    assert (fact.statement(), fact.polar_question()) == (statement, question)


def test_no_made_up_reply_reverses_its_fact_or_takes_a_relatives():
    replies = [turn for episode in dialogues.read("valid") for turn in episode.turns if turn.by_bot]
    assert len({reply.text for reply in replies}) > 250
    for reply in replies:
        (fact,) = reply.gold
        statement = reply.text.removeprefix("No, ")
        denies = [{"not", "never"} & set(content_stems(t)) != set() for t in (fact.text, statement)]
        assert denies[0] == denies[1] and "{" not in reply.text
        words = set(reply.text.lower().split())
        assert not fact.text.startswith("My") or words & {"my", "she", "he"}


class Prefers:
    """Would always write 1 2 3 4 and end, and otherwise prefers low tokens."""

    sources, end = [(), ()], 0

    def __init__(self):
        self.length, self.rows = 0, 2

    def logits(self):
        logits = -torch.arange(9.0).repeat(self.rows, 1)
        logits[:, 0] = -9
        logits[:, self.length + 1 if self.length < 4 else 0] = 1
        return logits

    def advance(self, parents, tokens):
        self.length, self.rows = self.length + 1, len(parents)


@pytest.mark.parametrize(
    ("document", "expected"), [((), [1, 2, 1, 4]), ((7, 1, 2, 3, 4), [1, 2, 3, 4, 1])]
)
def test_only_the_documents_words_are_said_again_and_never_a_whole_reply(document, expected):
    decoding = Unrepeated(Prefers(), [[], [(1, 2, 3, 4)]], [(), document], 3)
    assert greedy(decoding, 9) == [[1, 2, 3, 4], expected]


def test_dcdial_does_not_give_its_last_reply_again(build_dcdial):
    said = "The ferry is red."
    example = Example(Context((Turn("Hi"), Turn(said, by_bot=True), Turn("What?"))))
    for size in (0, 2):
        model = build_dcdial(repeat_block_ngram=size)
        first, second = model.tokenizer.encode(said)[:2]

        def search(decoding, _, size=size, first=first, second=second):
            decoding.advance(torch.tensor([0]), torch.tensor([first]))
            assert decoding.logits()[0, second].isinf() == bool(size)
            return [[first]]

        assert model.reply([example], search)[0].text
