"""The preset that runs the paper's own method, and what no system may see in an evaluation."""

from dataclasses import replace

import pytest
import torch
from parlai.scripts.train_model import TrainModel
from tiny import EXAMPLES, POOL, evaluate, load, training_flags

from kgdg_agents.agents.conddl.agent import ConddlAgent
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.decoding import greedy

SYSTEMS = {
    "ConDDL": {},
    "as published": {"reselection": "vector", "plan_input": "embeddings", "selector_cues": False},
    "plain BART": {"diffusion": False, "dual_learning": False},
}


def search(decoding, _):
    return greedy(decoding, 8)


def test_the_preset_trains_and_replies_with_the_papers_parts(backbones, tmp_path, monkeypatch):
    counts, record = {}, ConddlAgent.record_losses

    def noting(agent, losses):
        counts.update({name: loss.count for name, loss in losses.items()})
        record(agent, losses)

    monkeypatch.setattr(ConddlAgent, "record_losses", noting)
    file = tmp_path / "model"
    presets = "conddl/wow,conddl/small,conddl/as_published"
    TrainModel.main("-o", presets, *training_flags(backbones, file))
    for name in ("plan", "reply", "backward_plan", "backward", "reselect", "pseudo"):
        assert counts[f"{name}_loss"].all()
    assert counts["contrast_loss"].any()

    model = load(file).model
    assert model.selector.generated_update.any() and model.selector.cues is None
    directions = []
    model.generator.denoiser.register_forward_pre_hook(
        lambda _, __, named: directions.append(named["task"]), with_kwargs=True
    )
    citing = [replace(e, context=replace(e.context, needs_knowledge=True)) for e in EXAMPLES]
    before = model.reply(citing, search)
    backward = model.generator.direction_embedding[Direction.BACKWARD]
    assert any(torch.equal(task, backward) for task in directions)
    model.selector.generated_update.data *= 1e4  # W_k of Eq. 8
    assert [r.pieces for r in model.reply(citing, search)] != [r.pieces for r in before]
    assert {"ppl", "reselected"} <= evaluate(file, "-ne", "4").keys()


@pytest.mark.parametrize("writes", [True, False])
@pytest.mark.parametrize("changes", SYSTEMS.values(), ids=SYSTEMS)
def test_the_reference_never_chooses_the_evidence(build, changes, writes):
    """Without gold, training takes the sentence closest to the reference. Scoring must not."""
    model = build(**changes)
    model.selector.prior_weights.data[-1] = 1  # A flat prior, so that a hint would decide.
    context = replace(EXAMPLES[0].context, needs_knowledge=True)
    quoting = [replace(EXAMPLES[0], context=context, reference=p.text, gold=None) for p in POOL]
    (blind,) = model.reply([replace(quoting[0], reference=None)], search, writes)
    for example in quoting:
        (reply,) = model.reply([example], search, writes)
        assert (reply.evidence, reply.text) == (blind.evidence, blind.text)
        given = model.score(context, blind.pieces, [example.reference])
        torch.testing.assert_close(reply.loss.total, given.total)
