import json
import os
from functools import reduce

import pytest
from driving import write
from tiny import FACTS

from kgdg_agents.chat.query import bounded
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.knowledge import read_knowledge_file
from kgdg_agents.files.sources import read_given, read_path
from kgdg_agents.files.text import Notes

LONG_LINE = "word " * (limits.LONGEST_LINE // 5) + "."
ODD_MESSAGES = [
    "",
    " \t\n ",
    "🐈‍⬛🎉",
    "猫は何を食べますか？",  # noqa: RUF001
    "ماذا تأكل القطط؟",
    "</s> <s> <pad> <mask> <|endoftext|> [CLS]",
    "__SILENCE__",
    "your persona: I am a cat.",
    "a\0b\x1b[2J",
    "Eggs? " * 20_000,
    "x" * 100_000,
]


def nested(depth):
    return reduce(lambda inner, _: {"part": inner}, range(depth), "The tea is hot.")


@pytest.mark.parametrize("read", [read_path, read_knowledge_file])
@pytest.mark.parametrize("name", ["big.txt", "big.json", "big.csv"])
def test_a_file_that_is_too_large_is_refused_unread(tmp_path, read, name):
    os.truncate(write(tmp_path / name, ""), limits.MOST_KNOWLEDGE_BYTES + 1)
    with pytest.raises(InputError, match=f"{name}: the knowledge is over the limit of 50 MB"):
        read(tmp_path / name, Notes())


def test_a_folders_files_count_together(tmp_path):
    for name in ("a.txt", "b.md"):
        os.truncate(write(tmp_path / name, ""), limits.MOST_KNOWLEDGE_BYTES // 2 + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_path(tmp_path, Notes())


def test_too_many_pieces_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_PIECES", len(FACTS) - 1)
    for knowledge in (FACTS, "\n".join(FACTS), write(tmp_path / "a.txt", "\n".join(FACTS))):
        with pytest.raises(InputError, match="over 3 pieces"):
            read_given(knowledge, Notes())
    assert len(read_given(FACTS[1:], Notes())) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "It is. So it is. " * 51),
        ("a.md", "- tea\n" * 101),
        ("a.csv", "name,price\n" + "tea,2\n" * 101),
        ("a.json", json.dumps({"drinks": ["It is tea."] * 101})),
    ],
)
def test_too_many_pieces_are_refused_before_one_is_made(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MOST_PIECES", 100)
    monkeypatch.setattr(Piece, "__init__", lambda *_, **__: pytest.fail("A piece was made."))
    with pytest.raises(InputError, match=r"over 100 (pieces|lines)"):
        read_path(write(tmp_path / name, content), Notes())


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.txt", f"One.\nTwo.\n{LONG_LINE}", "line 3"),
        ("a.jsonl", json.dumps({"text": LONG_LINE}), "line 1, text"),
    ],
    ids=["text", "json"],
)
def test_a_line_that_is_too_long_is_named(tmp_path, name, content, place):
    with pytest.raises(InputError, match=f"{name}, {place}: a line has over 1,000,000 characters"):
        read_path(write(tmp_path / name, content), Notes())


def test_a_long_paragraph_is_split_as_its_sentences_are(tmp_path):
    sentences = [f'Dr. Lee said "room No. {n} is{" very" * (n % 7)} warm."' for n in range(3000)]
    pieces = read_path(write(tmp_path / "a.txt", " ".join(sentences)), Notes())
    assert [piece.text for piece in pieces] == sentences


def test_nesting_is_read_up_to_its_limit(tmp_path):
    depth, loop = limits.DEEPEST_NESTING, []
    (piece,) = read_path(write(tmp_path / "a.json", json.dumps(nested(depth))), Notes())
    assert piece.text == "The tea is hot."
    loop += [loop, loop]
    for knowledge in (
        write(tmp_path / "b.json", json.dumps(nested(depth + 1))),
        write(tmp_path / "c.json", "[" * 100_000),
        [nested(5000)],
        loop,
    ):
        with pytest.raises(InputError, match="nested too deeply: over 50 levels"):
            read_given(knowledge, Notes())


@pytest.mark.parametrize("bot", ["conddl_bot", "dcdial_bot"])
@pytest.mark.parametrize("message", ODD_MESSAGES, ids=lambda message: ascii(message[:12]))
def test_any_message_is_plain_text(request, bot, message):
    chat = request.getfixturevalue(bot).chat(FACTS)
    assert isinstance(chat.reply(message).text, str)
    tokenizer = chat._agent.model.tokenizer
    said = [turn.text for turn in chat._turns if not turn.by_bot]
    assert said == [" ".join(bounded(message).split())] * bool(message.strip())
    assert [piece.text for piece in chat.knowledge] == FACTS
    assert all(map(tokenizer.spell, tokenizer.encode(message[:50])))  # No token is a special one.
    assert isinstance(chat.reply("And eggs?").text, str)
