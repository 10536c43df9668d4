"""Talk in a persona: its checks on scripted drafts, its teachers, and the guard on repeats."""

import csv

import pytest
import torch
from corpus_files import read
from driving import messages, texts, write
from kgdg_tasks.corpora import personachat
from kgdg_tasks.episodes import Episode, Utterance
from kgdg_tasks.persona_facts import dialogues
from kgdg_tasks.persona_facts.facts import Fact, Pattern

from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.persona import are_persona_tasks, read_persona
from kgdg_agents.chat.pipeline import Options, Request, Writer, Written, answer
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.decoding import Unrepeated, greedy
from kgdg_agents.words import content_stems

NURSE = read_persona("I am a nurse. I live in Leeds. My wife is a vet. I have two dogs.")
JOB, TOWN, WIFE, DOGS = (piece.text for piece in NURSE)
MODELS = CrossEncoders()


def talk(message, *drafts, documents=(), pinned=(), sketch="", **options):
    """The answer, and what the writer read. It repeats its last draft."""
    index, read = Index((*documents, *NURSE), default_encoder()), []
    turns = (Turn("I teach maths and I have two cats."), Turn("Nice!", True), Turn(message))

    def write(examples):
        read.append(examples[0].context)
        return [Written(drafts[min(len(read), len(drafts)) - 1])]

    context = Context(turns, index.pieces, sketch=sketch)
    request = Request(Example(context), index, Options(**options), pinned)
    return answer([request], Writer(write), MODELS)[0], read


@pytest.mark.parametrize(
    ("message", "draft", "text", "fault"),
    [
        ("Who rules Peru?", "No idea!", "No idea!", None),
        ("Any pets?", "I have two dogs, and they love the park.", None, None),
        ("Do you have dogs?", "Yes, I have two dogs.", None, None),
        ("Do you have any pets?", "No, I have two dogs.", DOGS, None),
        ("Are you a vet?", "Yes, my wife is a vet.", WIFE, None),
        ("Do you have any pets?", "I don't have any dogs.", DOGS, "contradict"),
        ("Do you have any pets?", "I have two dogs and I teach maths.", DOGS, "took over"),
        ("Are you a vet?", "Yes, I'm a vet.", WIFE, "persona"),
        ("Where do you live?", "That is a secret.", TOWN, "left out"),
        ("What do you do?", "I am a pilot.", JOB, "contradict"),
        ("I love tennis.", "How nice! I do too.", "How nice!", "agreed"),
        ("Okay.", "I am a maths teacher.", "I see. Tell me more.", "took over"),
    ],
)
def test_what_the_bot_says_of_itself_is_checked(message, draft, text, fault):
    given, _ = talk(message, draft)
    assert given.text == (text or draft)
    assert [fault in note for note in given.notes] == [True] * bool(fault)
    assert talk(message, draft, strict=False)[0].text == draft


def test_the_second_try_reads_the_question_and_its_fact_alone():
    given, read = talk("I live in Hull. Where do you live?", "I live in Hull.", "I'm from Leeds.")
    assert (given.text, given.origin) == ("I'm from Leeds.", "model")
    assert [item.text for item in given.evidence] == [TOWN]
    assert [len(context.turns) for context in read] == [3, 1]
    assert (read[1].turns, read[1].pool) == ((Turn("Where do you live?"),), NURSE[1:2])


def test_only_a_fact_in_its_own_words_is_verified():
    drafts = [TOWN, f"{TOWN} It rains a lot."]
    assert [talk("Where do you live?", each)[0].verified for each in drafts] == [True, False]


def test_a_pinned_fact_is_checked_against_the_whole_persona():
    given, _ = talk("What do you do?", "I live in Leeds and I'm a bartender.", pinned=[1])
    assert (given.text, given.origin, given.pinned) == (TOWN, "quote", True)


def test_a_gap_in_a_sketch_is_filled_only_from_the_persona():
    true, invented = "I adore living in Leeds.", "I adore living in Leeds by a canal."
    given, _ = talk("Where do you live?", invented, true, sketch="I adore living ___")
    assert given.text == true and "made something up" in given.notes[0]


def test_a_persona_answers_beside_documents_but_makes_up_nothing_for_them():
    shop = read_given("# Shop\n\nThe shop opens at nine. Tea costs two pounds.", Notes())
    assert "nine" in talk("When does the shop open?", "Hmm.", documents=shop)[0].text
    assert talk("What is your job?", "I'm a nurse.", documents=shop)[0].text == "I'm a nurse."
    assert talk("Is there a car park?", "It is behind.", documents=shop)[0].origin == "fallback"
    declined, _ = talk("Who owns the shop?", "Mr Bell.", documents=shop)
    assert declined.origin == "fallback" and any(item.piece in shop for item in declined.nearest)
    assert talk("What a day!", "It sure is.", documents=shop)[0].text == "It sure is."
    for told in ({"strict": True}, {"fallback_reply": "Pass."}):
        assert talk("Who rules Peru?", "No idea!", **told)[0].origin == "fallback"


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
    monkeypatch.setattr(personachat, "_read_lines", lambda *_: episodes)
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
