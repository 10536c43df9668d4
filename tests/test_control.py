"""Consensus among plans, and keywords, inside ConDDL."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from parlai.core.metrics import F1Metric
from tiny import EXAMPLES

from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.writer import consensus
from kgdg_agents.models.decoding import greedy


def search(decoding, generators):
    return greedy(decoding, 8)


def heeding(model):
    """Untrained, rounding all but ignores its plan."""
    generator = torch.Generator().manual_seed(0)
    if not model.architecture.reads_sketches:
        model.generator.rounder.plan_norm.weight.data.fill_(3)
    for name, weight in model.named_parameters():
        if name.endswith(("planted_embedding", "mark_embedding", "waiting_embedding")):
            weight.data = torch.randn(weight.shape, generator=generator)
    return model


@pytest.fixture(params=["sketch", "embeddings"])
def either(request, build):
    return partial(build, plan_input=request.param, plan_confidence=0.0)


def test_the_consensus_is_the_text_that_agrees_most_by_parlais_f1():
    texts = ["dogs bark", "", "the cat sat down", "a cat sat", "cat food", "he sat up"]
    totals = [
        sum(F1Metric.compute(text, [other]).value() for other in texts if other != text)
        for text in texts
    ]
    assert consensus(texts) == totals.index(max(totals)) == 3


def test_samples_start_with_the_single_one_and_ignore_batch_and_reference(either):
    single = heeding(either(dual_iterations=0)).reply(EXAMPLES, search)
    model, written = heeding(either(dual_iterations=0, num_samples=5)), []

    def noting(decoding, generators):
        written.append(search(decoding, generators))
        return written[-1]

    together = model.reply(EXAMPLES, noting, traces=True)
    for row, (example, reply) in enumerate(zip(EXAMPLES, together, strict=True)):
        texts = [model.tokenizer.decode(ids) for ids in written[0][row :: len(EXAMPLES)]]
        assert len(texts) == 5 and texts[0] == single[row].text
        assert reply.text == texts[consensus(texts)]
        assert reply.loss.total.item() == pytest.approx(single[row].loss.total.item(), rel=1e-4)
        (alone,) = model.reply([replace(example, reference=None, gold=None)], search, traces=True)
        assert alone.text == reply.text
        assert [word for word, _ in alone.plan[-1]] == [word for word, _ in reply.plan[-1]]
    assert [reply.text for reply in together] != [reply.text for reply in single]


def with_keywords(example, *keywords):
    return replace(example, context=replace(example.context, keywords=keywords))


def test_keywords_reach_their_own_row_alone(either):
    model = heeding(either(learn_keywords=True, dual_iterations=0))
    examples = [with_keywords(EXAMPLES[0], "ferry"), EXAMPLES[1], with_keywords(EXAMPLES[2], "a")]
    together = model.reply(examples, search)
    for example, reply in zip(examples, together, strict=True):
        (alone,) = model.reply([example], search)
        assert alone.text == reply.text
        assert alone.loss.total.item() == pytest.approx(reply.loss.total.item(), rel=1e-4)
    (plain,) = model.reply(EXAMPLES[:1], search)
    assert plain.loss.total.item() != pytest.approx(together[0].loss.total.item(), rel=1e-3)


@torch.no_grad()
def test_step_by_step_rounding_sees_keywords_as_training_does(either):
    model = heeding(either(learn_keywords=True))
    source = model.layout.forward(with_keywords(EXAMPLES[1], "vinegar").context, [])
    target = model.layout.reply_target(EXAMPLES[1].reference)
    encoded, plan, _ = model.writer._plan([source], Direction.FORWARD, plans=True)
    states, _ = model.generator.read(encoded, plan, [target])
    decoding = model.generator.start_rounding(encoded, plan)
    for token, whole in zip(target, model.generator.words.logits(states[0]), strict=True):
        torch.testing.assert_close(decoding.logits()[0, 4:-1], whole[4:-1], atol=1e-4, rtol=1e-4)
        decoding.advance(torch.tensor([0]), torch.tensor([token]))


def test_an_answer_opens_with_a_word_of_its_evidence_and_then_is_free(build):
    model, seen = build(dual_iterations=0), []

    def noting(decoding, generators):
        seen.append(decoding.logits().isfinite())
        decoding.advance(torch.arange(3), seen[0].int().argmax(1))
        seen.append(decoding.logits().isfinite())
        return [[]] * 3

    context = replace(EXAMPLES[0].context, pool=(Piece("tea is hot"),), needs_knowledge=True)
    contexts = [context, replace(context, needs_knowledge=False), replace(context, pool=())]
    model.reply([Example(each) for each in contexts], noting)
    openers = {model.tokenizer.encode(word)[0] for word in ("Tea", "Is", "Hot")}
    assert set(seen[0][0].nonzero()[:, 0].tolist()) == openers
    assert all(torch.equal(row, seen[1][1]) for row in (*seen[0][1:], seen[1][0]))
