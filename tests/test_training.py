import math
from dataclasses import fields, replace

import pytest
import torch
import transformers
from tiny import EXAMPLES, POOL
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Example, Turn
from kgdg_agents.models.conddl import training
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.generator import Direction, Generator
from kgdg_agents.models.conddl.losses import contrastive_loss, diffusion_loss

FORWARD = {"reply_loss", "plan_loss", "select_loss", "pseudo_loss"}
DUAL = {"backward_loss", "contrast_loss"}
BY_VECTOR = FORWARD | DUAL | {"backward_plan_loss", "reselect_loss"}
PLANS = {"plan_loss", "backward_plan_loss"}
ABLATIONS = {
    "full": ({}, FORWARD | DUAL),
    "no dual learning": ({"dual_learning": False}, FORWARD),
    "no diffusion": ({"diffusion": False}, (FORWARD | DUAL) - PLANS),
    "no contrastive": ({"contrastive": False}, (FORWARD | DUAL) - {"contrast_loss"}),
    "plain BART": ({"diffusion": False, "dual_learning": False}, FORWARD - PLANS),
    "parallel": ({"rounding": "parallel"}, BY_VECTOR - {"reply_loss", "backward_loss"}),
    "vector": ({"reselection": "vector"}, BY_VECTOR),
    "vector alone": ({"reselection": "vector", "diffusion": False}, BY_VECTOR - PLANS),
    "embeddings": ({"plan_input": "embeddings", "learn_keywords": True}, FORWARD | DUAL),
    "adapters": ({"lora_rank": 2}, FORWARD | DUAL),
    "tuned selector": ({"train_selector_backbone": True}, FORWARD | DUAL),
    "adapted selector": ({"train_selector_backbone": True, "lora_rank": 2}, FORWARD | DUAL),
    "no knowledge": (
        {"selects_knowledge": False, "dual_learning": False, "knowledge_mode": "none"},
        FORWARD - {"select_loss", "pseudo_loss"},
    ),
}


def step(model, examples=EXAMPLES, updates=0):
    return training.training_step(model, examples, updates, torch.Generator().manual_seed(updates))


@pytest.mark.parametrize(("changes", "losses"), ABLATIONS.values(), ids=ABLATIONS)
def test_every_trainable_parameter_gets_a_gradient(build, changes, losses):
    model = build(
        backward_share=1.0, teacher_forcing_updates=1, label_truncate=12, **changes
    ).train()
    optimizer = torch.optim.Adam(training.parameter_groups(model, 1e-3, 1e-2))
    for updates in range(2):  # A weight behind one that starts at zero has none in the first step.
        optimizer.zero_grad()
        result = step(model, EXAMPLES * 3, updates)
        training.objective(result.losses, model.settings).backward()
        optimizer.step()

    assert set(result.losses) == losses
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    idle = {name for name, p in trainable.items() if p.grad is None or not p.grad.any()}
    of_equation_7 = {name for name in trainable if "to_knowledge_space" in name}
    assert idle == (set() if model.settings.contrastive else of_equation_7)
    assert all(p.grad.isfinite().all() for name, p in trainable.items() if name not in idle)
    assert sum(len(group["params"]) for group in optimizer.param_groups) == len(trainable)


@torch.no_grad()
def test_equation_4_is_the_cross_entropy_of_the_tokens_behind_equation_1s_noise(build):
    model = build(plan_vocabulary=10**6)
    generator, example = model.generator, EXAMPLES[2]
    source = model.layout.forward(example.context, example.gold)
    encoded, target = generator.encode([source], Direction.FORWARD), [40, 41, 42, 2]
    loss, given = diffusion_loss(generator, encoded, [target], torch.Generator().manual_seed(0))

    rng, clean = torch.Generator().manual_seed(0), torch.tensor([*target, *[1] * 8])
    level = 6 * torch.rand(1, generator=rng)
    z = level**2 * given.vocabulary.codes[clean] + level * torch.randn(1, 12, 32, generator=rng)
    logits = generator.denoiser(z, level, given.memory, given.vocabulary, encoded.task).logits
    assert loss.mean().item() == pytest.approx(F.cross_entropy(logits[0], clean).item(), rel=1e-4)


def test_equation_5_is_barts_own_cross_entropy(build, backbones):
    model = build(diffusion=False, dual_learning=False)
    bart = transformers.BartModel.from_pretrained(backbones["backbone"]).eval()
    loss = step(model).losses["reply_loss"]
    for row, example in enumerate(EXAMPLES):
        source = torch.tensor([model.layout.forward(example.context, example.gold).ids])
        target = [*model.tokenizer.encode(example.reference), 2]
        states = bart(source, decoder_input_ids=torch.tensor([[2, 0, *target[:-1]]]))[0][0, 1:]
        expected = F.cross_entropy(states @ bart.shared.weight.T, torch.tensor(target))
        assert (loss.total / loss.count)[row].item() == pytest.approx(expected.item(), rel=1e-4)


def test_equation_6_is_the_likelihood_of_the_knowledge_given_the_reply(build):
    model = build(diffusion=False, backward_share=1.0, sentence_truncate=40)
    sources = [model.layout.backward(example.context, example.reference) for example in EXAMPLES]
    targets = [[*model.tokenizer.encode(piece.text), 2] for piece in POOL]
    encoded = model.generator.encode(sources, Direction.BACKWARD)
    expected = model.generator.likelihood(encoded, None, targets)
    torch.testing.assert_close(step(model).losses["backward_loss"].total, expected.total)


@torch.no_grad()
@pytest.mark.parametrize(
    ("golds", "negatives"), [((0, 1, 2), [[0, 1, 2]] * 3), ((0, 0, 2), [[0, 2], [1, 2], [0, 1, 2]])]
)
def test_equation_7(build, golds, negatives):
    """The last row has no knowledge, and so is no pair."""
    model, summaries = build(), torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    examples = [replace(EXAMPLES[0], gold=POOL[index : index + 1]) for index in (*golds, 4)]
    anchors = model.selector.encoder([POOL[index].text for index in golds])
    generated = model.selector.to_knowledge_space(summaries)

    def by_hand(i, others):
        terms = {
            j: math.exp(F.cosine_similarity(anchors[i], generated[j], 0) / 0.2) for j in others
        }
        return -math.log(terms[i] / sum(terms.values()))

    loss = contrastive_loss(model.selector, step(model, examples).selections, summaries, 0.2)
    assert loss.total.tolist() == pytest.approx([*map(by_hand, range(3), negatives), 0], abs=1e-5)
    assert loss.count.tolist() == [1, 1, 1, 0]


def test_selection_is_trained_on_the_gold_or_on_using_none_and_not_on_an_empty_pool(build):
    model, context = build(), EXAMPLES[0].context
    examples = [EXAMPLES[0], replace(EXAMPLES[0], gold=()), Example(Context(), "Hello.")]
    pool = model.selector.read(context)
    each = -model.selector.prior(pool).log_softmax(0)
    expected = (each[pool.pieces.index(POOL[0])] + each[-1]) / 2
    torch.testing.assert_close(step(model, examples).losses["select_loss"].mean(), expected)


@pytest.mark.parametrize(("kind", "part"), [("vector", "denoiser"), ("likelihood", "rounder")])
def test_the_contrastive_loss_trains_the_backward_decoder(build, kind, part):
    model = build(backward_share=1.0, reselection=kind)
    step(model).losses["contrast_loss"].mean().backward()
    assert getattr(model.generator, part).stack.layers[0].expand.weight.grad.any()


def test_reselection_learns_without_sight_of_the_gold_knowledge(build):
    model = build(reselection="vector", plan_input="embeddings", backward_share=1.0)
    posterior, seen = model.selector.posterior, []
    model.selector.posterior = lambda *given: seen.append(given[-1]) or posterior(*given)
    first, second = (step(model, [replace(EXAMPLES[0], gold=(piece,))]) for piece in POOL[:2])
    assert torch.equal(*seen)
    assert first.losses["backward_plan_loss"].total != second.losses["backward_plan_loss"].total


def test_drafts_replace_gold_replies_as_training_goes_on(build):
    settings = Settings(teacher_forcing_updates=100, pseudo_share=0.8)
    shares = [training.pseudo_share(settings, updates) for updates in (0, 99, 149, 199, 9999)]
    assert shares == pytest.approx([0, 0, 0.4, 0.8, 0.8])

    model = build(teacher_forcing_updates=100, pseudo_share=1.0, backward_share=1.0)
    early, late = step(model, updates=0), step(model, updates=200)
    assert early.has_pseudo_pair == [False] * 4 and not early.losses["pseudo_loss"].count.any()
    assert late.has_pseudo_pair == [True] * 4 and late.losses["pseudo_loss"].count.all()
    late.losses["pseudo_loss"].mean().backward()
    assert model.generator.rounder.stack.layers[0].expand.weight.grad.any()


def test_a_control_meets_the_same_selected_knowledge_as_the_model(build, monkeypatch):
    seen, encode = [], Generator.encode

    def noting(generator, sources, direction):
        if direction is Direction.FORWARD:
            seen.append([source.ids for source in sources])
        return encode(generator, sources, direction)

    monkeypatch.setattr(Generator, "encode", noting)
    wrong = [replace(example, gold=(POOL[row - 1],)) for row, example in enumerate(EXAMPLES)]
    for changes in ({}, {"diffusion": False, "dual_learning": False}):
        step(build(teacher_forcing_updates=0, pseudo_share=1.0, **changes), wrong)
    assert seen[0] == seen[1] and len(set(seen[0])) > len(EXAMPLES)


def test_a_pseudo_pair_has_the_loss_of_the_selected_knowledge(build):
    """Whether that is the gold, whose row it then shares, or another piece."""
    plain = {"diffusion": False, "dual_learning": False}
    model = build(teacher_forcing_updates=0, pseudo_share=1.0, backward_share=1.0, **plain)
    citing = [replace(e, context=replace(e.context, needs_knowledge=True)) for e in EXAMPLES]
    picks = [selection.picked for selection in step(model, citing).selections]
    right = [replace(e, gold=pick) for e, pick in zip(citing, picks, strict=True)]
    mixed = [right[0], replace(right[1], gold=tuple(set(POOL) - set(picks[1]))[:1]), *right[2:]]
    losses, expected = step(model, mixed).losses, step(model, right).losses["reply_loss"].total
    torch.testing.assert_close(losses["pseudo_loss"].total, expected)
    assert torch.isclose(losses["reply_loss"].total, expected).tolist() == [True, False, True, True]


def test_each_weight_flag_moves_the_objective(build):
    model = build(teacher_forcing_updates=0, pseudo_share=1.0, backward_share=1.0)
    losses = step(model).losses
    weights = [field.name for field in fields(Settings) if field.name.endswith("_weight")]
    whole = training.objective(losses, model.settings)
    assert len(weights) == 6
    for weight in weights:
        assert training.objective(losses, replace(model.settings, **{weight: 0.0})) < whole


@pytest.mark.parametrize("size", [1, 3])
def test_odd_examples_train(build, size):
    odd = [
        Example(Context(), "Hello.", None),
        Example(Context((Turn("Bye."),), POOL), "", ()),
        Example(Context((Turn("word " * 2000),), POOL[:1]), "word " * 2000, None),
    ]
    model = build(teacher_forcing_updates=0, pseudo_share=1.0).train()
    for start in range(0, 3, size):
        objective = training.objective(
            step(model, odd[start : start + size]).losses, model.settings
        )
        objective.backward()
        assert objective.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_replies_that_open_with_a_quote_can_be_left_untaught(build):
    context, gold = Context((Turn("Tell me."),), POOL), POOL[:1]
    replies = [gold[0].text.upper(), f"Wow! {gold[0].text}"]
    examples = [Example(context, reply, gold) for reply in replies]
    every = step(build(dropout=0.0), examples).losses
    some = step(build(dropout=0.0, learn_quoting=False), examples).losses
    for name in ("reply_loss", "plan_loss"):
        assert every[name].count.all() and some[name].count[0] == some[name].total[0] == 0
        assert some[name].mean().item() == pytest.approx(
            every[name].rows(slice(1, 2)).mean().item()
        )
    assert torch.equal(some["select_loss"].total, every["select_loss"].total)
