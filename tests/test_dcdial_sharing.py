"""What turns have in common is read once, and that changes no result."""

from itertools import pairwise
from pathlib import Path

import pytest
import torch
from tiny import FACTS, POOL, QUESTIONS

from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.models.backbones.causal import LanguageModel
from kgdg_agents.models.dcdial import storage, training
from kgdg_agents.models.decoding import greedy
from kgdg_agents.models.runtime.precision import autocast

SAID = [text for pair in zip(QUESTIONS, FACTS, strict=False) for text in pair]
PLAIN = {"semantic_encoder": False, "knowledge_classifier": False}
VARIANTS = [{}, {"input_layout": "paper"}, {"encoder_start": "pretrained"}, PLAIN]


def turn_of(count, pool=POOL, side=1, said=SAID):
    turns = tuple(Turn(text, i % 2 == side, pool) for i, text in enumerate(said[:count]))
    return Example(Context(turns, pool), said[count])


# A longer turn before a shorter one, a repeat, the other side, and documents that start alike.
BATCH = [
    *(turn_of(count) for count in (5, 1, 3, 3)),
    turn_of(2, side=0),
    turn_of(3, POOL[:2]),
    turn_of(0, ()),
]


def search(decoding, _):
    return greedy(decoding, 6, min_length=6)


@pytest.fixture(params=["gpt2", "llama"])
def either(request, build_dcdial):
    backbone = request.getfixturevalue(request.param)["backbone"]
    return lambda **changes: build_dcdial(backbone=backbone, dropout=0.0, **changes)


def tokens_read(model):
    counts, first_layer = [], model.decoder.language.body.h[0].ln_1
    first_layer.register_forward_hook(lambda _, __, output: counts.append(len(output)))
    return counts


@pytest.mark.parametrize("variant", [*VARIANTS, {"lora_rank": 2}])
def test_the_loss_and_gradients_are_those_of_unshared_rows(either, variant):
    def learn(forward):
        model = either(**variant).train()
        language = model.decoder.language
        language.forward = lambda *given: forward(language, *given)
        losses = training.decoder_step(model, BATCH).losses
        training.objective(losses, model.settings).backward()
        gradients = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
        return gradients | {name: loss.total for name, loss in losses.items()}

    expected = learn(LanguageModel.forward)  # transformers' own pass.
    shared = learn(lambda language, *given: type(language).forward(language, *given))
    as_on_a_gpu = learn(lambda language, *given: type(language).forward(language, *given[:2]))
    assert expected["decoder.token_types"].any()
    for found in (shared, as_on_a_gpu):
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def test_training_reads_a_document_and_a_history_once(build_dcdial):
    model = build_dcdial(**PLAIN)
    counts, turns = tokens_read(model), [turn_of(count) for count in (1, 5, 3)]
    training.decoder_step(model, turns)
    replies = sum(len(model.layout.reply_target(turn.reference)) for turn in turns)
    assert counts == [len(model.layout.prompt(turns[1].context).ids) + replies]


@pytest.mark.parametrize("variant", VARIANTS)
def test_batches_that_follow_one_another_get_the_replies_of_a_fresh_model(either, variant):
    used, fresh = (either(text_truncate=60, **variant) for _ in range(2))
    steps = [[turn_of(n), turn_of(n + 1, side=0), turn_of(n, POOL[n // 2 :])] for n in (1, 3, 5)]
    for batch in (*steps, BATCH, BATCH[:1], BATCH):
        for example, found in zip(batch, used.reply(batch, search), strict=True):
            (expected,) = fresh.train().eval().reply([example], search)
            assert found.text == expected.text
            assert found.loss.total.item() == pytest.approx(expected.loss.total.item(), rel=1e-4)


def test_the_next_batch_reads_only_what_was_said_since(build_dcdial):
    model, pools = build_dcdial(**PLAIN), [(Piece(f"Room {n}."),) for n in range(6)]
    first, second = ([Example(turn_of(n, pool).context) for pool in pools] for n in (1, 3))
    model.reply(first, search, write=False)
    counts = tokens_read(model)
    model.reply(second, search, write=False)
    assert counts == [sum(1 + len(model.tokenizer.encode(text)) for text in SAID[1:3])] * 6


def test_the_window_keeps_its_start_for_several_turns(build_dcdial):
    said = [f"It is {number}." for number in range(90)]
    contexts = [turn_of(count, said=said).context for count in range(30, 89)]

    def windows(layout):
        model = build_dcdial(text_truncate=100, input_layout=layout)
        return [model.layout.history_ids(context)[0] for context in contexts]

    def jumps(windows):
        return sum(later[: len(earlier)] != earlier for earlier, later in pairwise(windows))

    shared, paper = windows("shared"), windows("paper")
    assert jumps(paper) == len(contexts) - 1 > 4 * jumps(shared) > 0
    for own, whole in zip(shared, paper, strict=True):
        assert 50 <= len(own) <= 100 and own[-45:] == whole[-45:]


def test_a_document_that_is_a_little_long_is_cut_only_on_request(build_dcdial):
    def read(sentences, **changes):
        pool = tuple(Piece(f"Ferry {number} leaves at noon.") for number in range(sentences))
        prompt = build_dcdial(**changes).layout.prompt(Context((Turn("Hi"),), pool))
        return len(prompt.document.ids) - 1, prompt.knowledge_cut

    length, cut = read(30)
    assert length > 300 and not cut
    for length, cut in (
        read(300),
        read(30, knowledge_truncate=256),
        read(30, input_layout="paper"),
        read(30, text_truncate=600),  # The backbone has no positions left for it.
    ):
        assert 200 < length <= 256 and cut


def test_losses_in_bf16_survive_logits_that_lie_far_from_zero(build_dcdial):
    language = build_dcdial().decoder.language
    language.network.get_output_embeddings().weight.data[:, 0] = -1
    states, ids = torch.randn(200, language.width), torch.arange(200)
    states[:, 0] = 200
    with autocast(True, language.device):
        found = language.token_losses(states, ids)
    torch.testing.assert_close(found, language.token_losses(states, ids), atol=0.1, rtol=0)


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_a_stored_model_keeps_the_papers_layout(folder):
    path = Path(__file__).with_name("fixtures") / folder / "dcdial"
    assert storage.saved_architecture(path).input_layout == "paper"
