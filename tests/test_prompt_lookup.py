"""Scoring a reply ahead along its source saves passes, and changes no score."""

import pytest
import torch
from tiny import EXAMPLES

from kgdg_agents.models.conddl.rounding import look_up
from kgdg_agents.models.runtime import int8

SOURCE = (1, 2, 3, 9, 5, 2, 3, 4, *range(20, 40))


@pytest.mark.parametrize(
    ("reply", "guess"),
    [
        ([7], ()),
        ([7, 3], (9, 5, 2)),
        ([2, 3], (9, 5, 2, 3, 4, 20, 21)),
        ([8, 5, 2, 3], (4, *range(20, 30))),
        ([38, 39], ()),
    ],
)
def test_a_lookup_follows_the_longest_match(reply, guess):
    assert look_up(reply, SOURCE) == guess


def scores_along_the_source(model, looks_up):
    """It copies, jumps and copies again, and then forks as a beam search does."""
    model.generator.prompt_lookup, scores, passes = looks_up, [], []
    stack = model.generator.rounder.stack
    stack.extend = lambda *given: passes.append(1) or type(stack).extend(stack, *given)

    def follow(decoding, _):
        source = decoding.sources[0]
        copied = [[token] for token in (*source[2:12], 7, *source[4:9])]
        for tokens in (*copied, [source[9], 8], [5, 6]):
            decoding.advance(torch.zeros(len(tokens), dtype=torch.long), torch.tensor(tokens))
            scores.append(decoding.logits())
        return [[]]

    model.reply(EXAMPLES[:1], follow)
    return torch.cat(scores), len(passes)


@pytest.mark.parametrize("in_int8", [False, True])
def test_lookup_saves_passes_and_changes_no_score(build, t5, in_int8):
    model = build(**t5, reads_passages=True, always_plan=False, knowledge_mode="gold")
    if in_int8:
        int8.load("models").quantize(model)
    guessed, few = scores_along_the_source(model, True)
    plain, many = scores_along_the_source(model, False)
    # int8 kernels round one row and several differently, by up to 0.06 with the processor.
    # The scores of a neighbouring position differ by more than 1 on average.
    torch.testing.assert_close(guessed, plain, atol=0.2 if in_int8 else 1e-4, rtol=0)
    assert few < many - 8
