import random

import pytest
import torch
from tiny import FACTS, POOL

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.dialogue import Context, Piece, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial.inputs import Segment
from kgdg_agents.models.dcdial.labels import KnowledgeLabeller, read_non_informative

FILLER = tuple(Piece(f"Ferry number {number} leaves at noon.") for number in range(60))


def test_a_document_that_fits_is_read_whole_and_in_order(build_dcdial):
    model = build_dcdial()
    prompt = model.layout.prompt(Context((Turn(FACTS[3]),), tuple(map(Piece, FACTS))))
    assert model.tokenizer.decode(list(prompt.document.ids)) == " ".join(FACTS)
    assert prompt.knowledge_cut == 0


@pytest.mark.parametrize("wanted", POOL)
def test_a_long_document_keeps_its_relevant_sentences(build_dcdial, wanted):
    model = build_dcdial(knowledge_truncate=60, history_knowledge_truncate=60)
    pool = (*FILLER, *POOL)
    context = Context((Turn(wanted.text, pool=pool),), pool)
    prompt = model.layout.prompt(context)
    assert wanted in prompt.pieces and prompt.knowledge_cut > 500
    for ids in (prompt.document.ids, model.layout.background(context).documents):
        assert wanted.title in model.tokenizer.decode(list(ids))
        assert wanted.text in model.tokenizer.decode(list(ids))


def test_no_input_passes_its_budget(build_dcdial):
    rng, words = random.Random(0), " ".join(FACTS).split()

    def text(most):
        return " ".join(rng.choices(words, k=rng.randint(1, most)))

    for budget in (2, 3, 9, 40):
        limits = ("knowledge", "history_knowledge", "text")
        model = build_dcdial(**{f"{name}_truncate": budget for name in limits})
        for _ in range(20):
            titles = ["", text(2), text(30)]
            pool = tuple(Piece(text(40), rng.choice(titles)) for _ in range(rng.randint(0, 6)))
            turns = tuple(Turn(text(40), pool=pool) for _ in range(rng.randint(0, 4)))
            context = Context(turns, pool, rng.choice(titles))
            prompt, background = model.layout.prompt(context), model.layout.background(context)
            assert len(prompt.document.ids) <= 1 + budget and bool(prompt.pieces) == bool(pool)
            assert sum(len(span.ids) for span in prompt.history) <= budget
            assert all(0 < len(part) <= budget for part in vars(background).values())


def test_turns_keep_their_speakers_and_the_last_leaves_room_for_others(build_dcdial):
    model = build_dcdial(utterance_truncate=8)
    turns = (Turn("Hello."), Turn("Hi.", by_bot=True), Turn("Yes.", by_bot=True), Turn(FACTS[0]))
    history = model.layout.prompt(Context(turns)).history
    speakers = [Segment.PARTNER, Segment.BOT, Segment.BOT, Segment.PARTNER]
    assert [span.segment for span in history] == speakers
    assert history[-1].ids[1:] == model.tokenizer.encode(FACTS[0])[-7:]


def test_each_turn_remembers_the_knowledge_of_its_time():
    own = (Piece("Mine."),)
    conversation = Conversation(own, -1)
    conversation.update_history({"text": "Hi", "knowledge": ["Old."]})
    conversation.add_reply("Hello")
    conversation.update_history({"text": "And?", "knowledge": ["New."]})
    old, new = (Piece("Old."), *own), (Piece("New."), *own)
    assert [turn.pool for turn in conversation.context().turns] == [old, old, new]


class Angles:
    """A sentence encoder that reads a text as an angle in degrees."""

    def on_host(self, texts):
        radians = torch.tensor([float(text) for text in texts]).deg2rad()
        return torch.stack([radians.cos(), radians.sin()], dim=1)


@pytest.mark.parametrize(
    ("document", "non_informative", "tag"),
    [("10 170", "20 90", True), ("30 170", "90 20", False), ("20", "20", True), ("", "90", False)],
)
def test_the_tag_is_equations_6_to_8(document, non_informative, tag):
    labeller = KnowledgeLabeller(Angles(), non_informative.split())
    assert labeller("0", [Piece(text) for text in document.split()]) is tag


def test_a_list_reads_the_same_however_it_was_saved(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes("\ufeffYes.\r\n\r\n  I   see. \r\nYes.".encode())
    assert read_non_informative(path) == ("I see.", "Yes.")
    path.write_text("Yes.", encoding="utf-16")
    with pytest.raises(InputError, match=r"line 1: the list of non-informative .* not UTF-8"):
        read_non_informative(path)
    path.write_text(" \n")
    with pytest.raises(InputError, match="lists no"):
        read_non_informative(path)
