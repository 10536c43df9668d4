"""ConDDL as the writer of a chat about documents."""

import tiny
import torch

from kgdg_agents import load
from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Example, Turn
from kgdg_agents.models.decoding import greedy


def test_a_model_that_learned_to_decline_may_not_once_the_search_has_decided(build):
    model, search = build(reads_passages=True, always_plan=False), lambda d, _: greedy(d, 1)
    refusal = model.tokenizer.encode(STOCK_FALLBACK)
    logits = model.generator.words.logits
    model.generator.words.logits = lambda states: logits(states).index_add(
        -1, torch.tensor(refusal[:3]), torch.tensor([12.0, 9, 9]).expand(*states.shape[:-1], 3)
    )
    contexts = [Context((Turn("Why?"),), tiny.POOL[:1], needs_knowledge=n) for n in (True, False)]
    bound, free = model.reply([*map(Example, contexts)], search)
    assert free.text == model.tokenizer.decode(refusal[:1]) != bound.text


def test_without_always_plan_a_steered_reply_is_written_from_its_words_alone(build):
    model, search = build(always_plan=False, plan_confidence=0.0), lambda d, _: greedy(d, 6)
    plain, steered = (
        Example(Context((Turn("Why?"),), tiny.POOL[:1], keywords=words)) for words in ((), ("tea",))
    )
    (alone,) = model.reply([plain], search, traces=True)
    beside, worded = model.reply([plain, steered], search, traces=True)
    assert (alone.plan, alone.sketch) == (beside.plan, beside.sketch) == ((), None)
    assert alone.text == beside.text and not worded.plan
    assert worded.sketch.lower().strip("_ ") == "tea" and "tea" in worded.text.lower()


def test_only_training_on_passages_makes_a_model_read_them(backbones, tmp_path):
    tiny.train(backbones, tmp_path / "first", "--reads-passages", "true")
    tiny.train(backbones, tmp_path / "second", "--init-model", str(tmp_path / "first"))
    reads = [load(tmp_path / name)._agent.opt["reads_passages"] for name in ("first", "second")]
    assert reads == [True, False]
