import math
from itertools import pairwise

import pytest
import torch
from tiny import EXAMPLES
from torch.nn import functional as F

from kgdg_agents.models.conddl import diffusion
from kgdg_agents.models.conddl.denoiser import LengthHead
from kgdg_agents.models.conddl.generator import Direction


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_codes_have_unit_length_and_no_favoured_direction():
    stretched = torch.randn(20_000, 8, generator=seeded()) * torch.logspace(-1, 1, 8) + 5
    codes = diffusion.Codebook(stretched).codes(stretched)
    torch.testing.assert_close(codes.norm(dim=1), torch.ones(len(codes)))
    torch.testing.assert_close(8 * codes.T @ codes / len(codes), torch.eye(8), atol=0.03, rtol=0)


@pytest.mark.parametrize("levels", [[0, 2.0], [0, 0.5, 1.7, 2.0]])
def test_noising_has_the_marginal_of_equation_1(levels):
    """Against the paper's own chain, run step by step on codes of unit variance."""
    rng, width, draws = seeded(), 4, 100_000
    code = F.normalize(torch.tensor([1.0, -2.0, 0.5, 0.0]), dim=0).expand(draws, 1, width)
    ratio = levels[-1] ** 2 / width
    alpha_bar = ratio / (1 + ratio)
    beta = 1 - alpha_bar ** (1 / 10)
    paper = code * math.sqrt(width)
    for _ in range(10):
        paper = math.sqrt(1 - beta) * paper + math.sqrt(beta) * torch.randn(
            code.shape, generator=rng
        )

    z = torch.zeros_like(code)
    for low, high in pairwise(levels):
        noise = torch.randn(code.shape, generator=rng)
        z = diffusion.add_signal(z, code, torch.tensor([low]), torch.tensor([high]), noise)
    ours = z * math.sqrt(1 - alpha_bar) / levels[-1]

    torch.testing.assert_close(ours.mean(0), paper.mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(ours.std(0), paper.std(0), atol=0.02, rtol=0)


def test_with_an_exact_denoiser_the_sampler_draws_from_the_data():
    """The data are two sentences. Mixing their words would be the mark of a broken sampler."""
    codes, sentences = torch.eye(4), torch.tensor([[0, 1], [2, 3]])
    log_prior = torch.tensor([0.75, 0.25]).log()

    def denoise(z, levels):
        posterior = (log_prior + torch.einsum("bpd,spd->bs", z, codes[sentences])).softmax(1)
        words = torch.einsum("bs,spv->bpv", posterior, F.one_hot(sentences).float())
        return diffusion.Estimate(words.log(), z)

    draws = 1000
    levels = torch.full((draws,), diffusion.MAX_LEVEL)
    tokens = diffusion.sample(denoise, codes, 2, levels, 24, 1.0, [seeded()] * draws).logits.argmax(
        -1
    )
    shares = [(tokens == sentence).all(1).float().mean().item() for sentence in sentences]
    assert sum(shares) == pytest.approx(1)
    assert shares[0] == pytest.approx(0.75, abs=0.05)


def test_drawing_follows_the_probabilities_and_never_gives_an_impossible_word():
    logits = torch.tensor([0.0, 0.2, 0.0, 0.8, 0.0]).log().expand(1000, -1)
    tokens = diffusion.draw(logits, torch.arange(1000) / 1000)
    assert torch.bincount(tokens, minlength=5).tolist() == pytest.approx([0, 200, 0, 800, 0], abs=1)
    assert set(tokens.tolist()) == {1, 3}


def test_a_plan_vocabulary_gives_each_row_only_its_own_rare_words(build):
    ids = torch.tensor([[0, 400, 2], [0, 500, 2]])
    vocabulary = build().generator.denoiser.vocabulary(ids, torch.ones_like(ids, dtype=torch.bool))
    indices = vocabulary.index(torch.tensor([[7, 400, 500, 600]] * 2), unknown=3)
    assert vocabulary.ids[indices].tolist() == [[7, 400, 3, 3], [7, 3, 500, 3]]


def test_the_words_share_what_the_length_head_leaves_them():
    head, rng = LengthHead(positions=5, width=4), seeded()
    head.by_state.data = torch.randn(4, generator=rng)
    logits, states = torch.randn(2, 5, 7, generator=rng), torch.randn(2, 5, 4, generator=rng)
    probabilities = head(logits, states, pad=1).exp()
    padding = (F.layer_norm(states, (4,)) @ head.by_state + head.by_position).sigmoid()
    words = [0, 2, 3, 4, 5, 6]
    torch.testing.assert_close(probabilities[..., 1], padding)
    torch.testing.assert_close(
        probabilities[..., words], logits[..., words].softmax(-1) * (1 - padding[..., None])
    )


@torch.no_grad()
def test_the_denoiser_sees_later_positions(build):
    model = build()
    source = model.layout.forward(EXAMPLES[0].context, EXAMPLES[0].gold)
    encoded, denoiser = (
        model.generator.encode([source], Direction.FORWARD),
        model.generator.denoiser,
    )
    vocabulary = denoiser.vocabulary(encoded.ids, encoded.mask)
    conditions = (
        denoiser.stack.cross_attention_cache(encoded.states, encoded.mask),
        vocabulary,
        encoded.task,
    )
    z = torch.zeros(1, 12, 32)
    before = denoiser(z, torch.ones(1), *conditions).logits[0, 0]
    z[0, -1] = 36 * vocabulary.codes[50]
    assert not torch.allclose(before, denoiser(z, torch.ones(1), *conditions).logits[0, 0])


@torch.no_grad()
@pytest.mark.parametrize("plan_input", ["sketch", "embeddings"])
def test_rounding_reads_the_plan(build, plan_input):
    model = build(plan_input=plan_input, plan_confidence=0.0)
    source = model.layout.forward(EXAMPLES[0].context, EXAMPLES[0].gold)
    encoded = model.generator.encode([source], Direction.FORWARD)
    plans = [model.generator.plan(encoded, [seeded(seed)], steps=4) for seed in (0, 0, 1)]
    same, again, other = (model.generator.likelihood(encoded, p, [[9, 8, 2]]).total for p in plans)
    assert same == again != other
