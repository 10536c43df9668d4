"""Drafts, ranked by the selector's prior and by the likelihood in both directions."""

from dataclasses import replace

import pytest
import torch
from tiny import EXAMPLES, POOL, load

from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.decoding import greedy

CITING = [replace(e, context=replace(e.context, needs_knowledge=True)) for e in EXAMPLES]


def search(decoding, _):
    return greedy(decoding, 8)


def mean_likelihood(model, source, direction, target):
    encoded = model.generator.encode([source], direction)
    return -model.generator.likelihood(encoded, None, [target]).mean()


@torch.no_grad()
@pytest.mark.parametrize("ratio", [0.5, 0.75])
def test_the_reply_is_the_draft_with_the_best_sum_of_the_three(build, ratio):
    model = build(num_drafts=3, draft_ratio=ratio, forward_factor=7.0, backward_factor=20.0)
    model.selector.prior_weights.data[-1] = 1  # A flat prior, so that most pieces contend.
    given, layout, changed = build(knowledge_mode="gold"), model.layout, []
    for example, reply in zip(CITING, model.reply(CITING, search), strict=True):
        context, pool = example.context, model.selector.read(example.context)
        best = pool.rank(model.selector.prior(pool).softmax(0), 3)
        best = [item for item in best if item.score >= best[0].score * ratio]
        texts, scores = [], []
        for item in best:
            text = given.reply([replace(example, gold=(item.piece,))], search)[0].text
            forward = layout.forward(context, [item.piece]), Direction.FORWARD
            backward = layout.backward(context, text), Direction.BACKWARD
            score = 7 * mean_likelihood(model, *forward, layout.reply_target(text))
            score += 20 * mean_likelihood(model, *backward, layout.knowledge_target(item.piece))
            texts.append(text)
            scores.append(score + torch.tensor(item.score).log())
        probabilities = torch.stack(scores).softmax(0) * sum(item.score for item in best)
        winner = int(probabilities.argmax())
        assert (reply.text, reply.pieces) == (texts[winner], [best[winner].piece])
        assert reply.evidence[0].score == pytest.approx(probabilities[winner].item(), abs=1e-3)
        assert reply.reselected == (winner > 0)
        assert (reply.draft and reply.draft.text) == (texts[0] if len(best) > 1 else None)
        assert reply.ranking[0] == best[winner].piece
        changed.append(reply.reselected)
    assert any(changed)


@pytest.mark.parametrize("changes", [{}, {"num_evidence": 2}, {"num_samples": 3}])
def test_with_no_weight_on_the_likelihoods_the_loop_changes_nothing(build, changes):
    looped = build(forward_factor=0.0, backward_factor=0.0, **changes).reply(CITING, search)
    direct = build(dual_iterations=0, **changes).reply(CITING, search)
    assert [(r.text, r.pieces) for r in looped] == [(r.text, r.pieces) for r in direct]


def test_a_model_saved_before_the_ratio_had_a_flag_keeps_its_drafts(request):
    old = request.path.with_name("fixtures") / "format-2" / "model"
    assert load(old).model.settings.draft_ratio == 0.5
    assert load(old, "--draft-ratio", "0.75").model.settings.draft_ratio == 0.75


def test_pools_of_any_size_share_a_batch(build):
    model = build(backward_factor=20.0)
    model.selector.prior_weights.data[-1] = 0  # A flat prior, so that every piece contends.
    sizes = zip(CITING, (0, 1, 2, 4), strict=True)
    examples = [replace(e, context=replace(e.context, pool=POOL[:size])) for e, size in sizes]
    together = model.reply(examples, search)
    assert [reply.draft is not None for reply in together] == [False, False, True, True]
    for example, reply in zip(examples, together, strict=True):
        (alone,) = model.reply([example], search)
        assert (alone.text, alone.pieces) == (reply.text, reply.pieces)
