"""`--one-passage`: any corpus as one passage and one short reply for each turn."""

from dataclasses import dataclass

import pytest
import tiny
from corpus_files import boolq_lines, read, save, summary
from driving import write
from kgdg_tasks.corpora.questions import exchange
from kgdg_tasks.episodes import Episode, Utterance
from kgdg_tasks.one_passage import replies, searching
from kgdg_tasks.one_passage.turns import passage_turns

from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.dialogue import STOCK_FALLBACK, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.training import has_plans

POOL = tuple(
    Piece(text, "Ferry")
    for text in ("The ferry was built in 1931.", "It carries ninety people.", "Dogs are barred.")
)


@dataclass
class Finds:
    """A search that finds the first piece with a word, or else the last piece."""

    word: str

    def find(self, pool, said, is_wide):
        index = next((p for p, piece in enumerate(pool) if self.word in piece.text), len(pool) - 1)
        return index, [index]


def taught(question, answers, evidence, word):
    """The pairs of a passage and a reply that many draws of one turn give."""
    turns = exchange(question, POOL, answers, evidence)
    drawn = passage_turns([Episode(str(number), turns) for number in range(60)])
    last = (turn.episode(Finds(word)).turns[-1] for turn in drawn)
    return {(reply.pool[0].text, reply.text) for reply in last}


def test_a_phrase_becomes_its_sentence_and_a_near_miss_is_declined():
    assert taught("When was it built?", ["1931"], POOL[:1], "built") == {
        (POOL[0].text, "The ferry was built in 1931."),
        (POOL[2].text, STOCK_FALLBACK),
    }
    assert taught("When was it built?", ["1931"], POOL[:1], "ninety") == {
        (POOL[1].text, STOCK_FALLBACK)
    }


def test_a_written_reply_is_never_taught_from_a_passage_that_lacks_it():
    reply = "The ferry carries ninety people. It was a gift from the queen. Anything else?"
    assert taught("How many fit?", [reply], POOL[1:2], "Dogs") == {
        (f"{POOL[0].text} {POOL[1].text}", "The ferry carries ninety people."),
        (POOL[2].text, STOCK_FALLBACK),
    }
    assert not taught("How many fit?", ["My aunt once sailed to Peru."], POOL[1:2], "Dogs")


def test_a_bare_no_gets_its_reason():
    ((passage, reply),) = taught("Are dogs allowed?", ["no"], (), "Dogs")
    assert reply == "No. Dogs are barred." and POOL[2].text in passage


def test_an_unanswerable_question_still_gets_a_passage():
    assert taught("Who rows it?", [], (), "ninety") == {(POOL[1].text, STOCK_FALLBACK)}


def test_the_history_has_whole_replies_and_only_questions_are_asked():
    turns = [
        *exchange("When was it built?", POOL, ["1931"], POOL[:1]),
        *exchange("For how many?", POOL, ["ninety"], POOL[1:2]),
        Utterance("No.", False, POOL),
        Utterance("Dogs are barred.", True, POOL, POOL[2:]),
    ]
    _, second = passage_turns([Episode("a", turns)])
    assert second.said == ("When was it built?", "The ferry was built in 1931.", "For how many?")


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("However, it opened (at last (sic)) in 1931 [2] .", "It opened in 1931."),
        ("It opened in 1931, but only in summer.", "It opened in 1931, but only in summer."),
        ("It opened in 1931, which " + "so " * 20 + "pleased all.", "It opened in 1931."),
        ("It was planned in 1931, which " + "so " * 30 + "opened.", "1931."),
        ("Work took " + "long " * 20 + "years; it opened in 1931.", "It opened in 1931."),
        ("It opened long ago (in 1931).", "It opened long ago (in 1931)."),
    ],
)
def test_a_sentence_is_cut_only_where_the_answer_and_the_question_stay(sentence, expected):
    assert replies.around_phrase("1931", "When was it opened?", sentence) == expected


def test_dstc9_leaves_yes_and_no_to_the_reply(tmp_path):
    faqs = [
        ("Is there wifi?", "No, there is none"),
        ("When is tea?", "At four."),
        ("Is it?", "Ay."),
    ]
    docs = {str(n): {"title": title, "body": body} for n, (title, body) in enumerate(faqs)}
    places = {str(number): {"name": "Swan", "docs": docs} for number in range(3)}
    save(tmp_path / "knowledge.json", {"hotel": places})
    assert [*map(summary, read("dstc9", tmp_path))] == [
        ("Is there wifi?", ["No, there is none"], ["There is none."], True),
        ("When is tea?", ["At four."], ["At four."], True),
    ]


def test_t5_trains_on_passages_from_the_real_search(t5, cross_encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(
        searching, "CrossEncoders", lambda **given: CrossEncoders(**given | cross_encoders)
    )
    write(tmp_path / "dev.jsonl", boolq_lines(range(20), each=2))
    flags = ["-t", "kgdg:boolq", "--corpus-path", str(tmp_path), "--one-passage", "true"]
    valid, _ = tiny.train(t5, tmp_path / "model", *flags, "--plan-share", "0.5")
    assert valid["exs"] == 4 and tiny.updates(tmp_path / "model") == 3
    agent = tiny.load(tmp_path / "model")
    assert agent.opt["reads_passages"] and agent.beam_block_ngram == -1


def test_a_corpus_with_no_answers_in_it_is_refused(t5, tmp_path):
    write(tmp_path / "d.jsonl", [{"turns": [f"Hello {n}.", "Hi there, you."]} for n in range(9)])
    flags = ["-t", "kgdg:file", "--kgdg-data", str(tmp_path / "d.jsonl"), "--one-passage", "true"]
    with pytest.raises(InputError, match="Leave out --one-passage"):
        tiny.train(t5, tmp_path / "model", *flags)


@pytest.mark.parametrize(("share", "expected"), [(1, [*range(8)]), (0.25, [0, 4]), (0.01, [0])])
def test_updates_with_plans_are_evenly_spaced(share, expected):
    assert [n for n in range(8) if has_plans(Settings(plan_share=share), n)] == expected
