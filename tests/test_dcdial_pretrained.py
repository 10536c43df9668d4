"""DcDial's encoder on top of a pretrained sentence encoder, and the gate's labels."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from tiny import ANSWERS, EXAMPLES, FACTS, POOL

from kgdg_agents.dialogue import Context, Example, Turn
from kgdg_agents.models.dcdial import storage, training
from kgdg_agents.models.decoding import greedy

FALSE = [[*FACTS, ANSWERS[index - 1]] for index in range(len(EXAMPLES))]
MIXED = [*EXAMPLES, Example(Context(), ""), Example(Context((Turn("Hi"),), POOL[:1]), "Hi.")]


def search(decoding, _):
    return greedy(decoding, 8)


@pytest.fixture
def build(build_dcdial):
    return lambda **changes: build_dcdial(encoder_start="pretrained", **changes)


def test_untrained_it_ranks_replies_by_their_cosine_with_the_last_utterance(gpt2):
    model = storage.build(storage.Architecture(**gpt2), storage.Settings()).model.eval()
    odds = model.encoder.classify(model.summarise(EXAMPLES[1:2]), [FACTS])[0, :, 1]
    cosines = model.sentences(FACTS) @ model.sentences([EXAMPLES[1].context.turns[-1].text])[0]
    torch.testing.assert_close((odds - odds[0]) / 10, cosines - cosines[0])


@torch.no_grad()
def test_the_classifier_pools_a_replys_cosines_by_the_kind_of_line(build):
    model, context = build(), EXAMPLES[0].context
    encoder, reply = model.encoder, model.sentences([FACTS[0]])[0]
    kinds = {age: [turn.text] for age, turn in enumerate(reversed(context.turns))} | {6: FACTS}
    expected = 0
    for kind, texts in kinds.items():
        for cosine in (model.sentences(texts) @ reply).tolist():
            for weight, centre in zip(
                encoder.kernel_weights[kind], (0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.95), strict=True
            ):
                expected += weight * math.exp(-50 * (cosine - centre) ** 2) / len(texts) ** 0.5
    last = model.sentences([context.turns[-1].text])[0]
    expected = 40 * (expected + encoder.bias) + 10 * reply @ (last + encoder.expectation @ last)
    found = encoder.classify(model.summarise(EXAMPLES[:1]), [FACTS[:1]])[0, 0, 1]
    assert found.item() == pytest.approx(expected.item() - 2 * math.log(5), abs=1e-3)


def test_y_t_recalls_only_words_that_the_decoder_cannot_see(build):
    context = Context((Turn("The zebra is here."), Turn("It is a kettle, I think.")), POOL)

    def recalled(**budgets):
        model = build(recall_truncate=200, **budgets)
        return set(model.tokenizer.decode(model.summarise([Example(context)])[0].recalled).split())

    assert "zebra" not in recalled() and "vinegar" not in recalled()
    assert "zebra" in recalled(text_truncate=14) and "kettle" not in recalled(text_truncate=14)
    assert {"vinegar", "speckled"} <= recalled(knowledge_truncate=2)
    (summary,) = build(knowledge_truncate=2, recall_truncate=5).summarise([Example(context)])
    assert 0 < len(summary.recalled) <= 5


def test_batched_and_single_replies_agree_and_ignore_the_answers(build):
    model = build(text_truncate=10, knowledge_truncate=20)
    for example, reply in zip(MIXED, model.reply(MIXED, search), strict=True):
        (single,) = model.reply([Example(example.context)], search)
        assert single.text == reply.text and single.gate == pytest.approx(reply.gate, abs=1e-4)


def test_stage_1_reaches_all_of_the_encoder_and_nothing_else(build):
    model = build().train()
    ranking = training.rank_replies(model, EXAMPLES, FALSE)
    (ranking.loss.mean() + ranking.gate_loss.mean()).backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None) == name.startswith("encoder."), name


def test_the_tag_is_peoples_mark_where_there_is_one(build):
    quoting = replace(EXAMPLES[0], reference=FACTS[0])
    marks = [replace(quoting, gold=gold) for gold in (None, (), POOL[:1])]
    assert list(map(build().tag, marks)) == [True, False, True]
    assert list(map(build(learn_marks=False).tag, marks)) == [True, True, True]


def test_the_threshold_decides_which_gates_open(build_dcdial):
    gates = [reply.gate for reply in build_dcdial().reply(EXAMPLES, search)]
    threshold = sum(sorted(gates)[1:3]) / 2
    replies = build_dcdial(gate_threshold=threshold).reply(EXAMPLES, search)
    assert [bool(reply.evidence) for reply in replies] == [gate > threshold for gate in gates]


def test_it_is_the_default_unless_a_size_is_given(gpt2, trained_dcdial, tmp_path):
    flags = tiny.dcdial_flags(gpt2, tmp_path / "model")
    start = flags.index("--encoder-width")
    tiny.TrainModel.main(*flags[:start], *flags[start + 6 :])
    assert storage.saved_architecture(tmp_path / "model").encoder_start == "pretrained"
    assert tiny.weights(tmp_path / "model", "encoder.")["encoder.kernel_weights"].any()
    assert tiny.updates(tmp_path / "model") == 3
    assert storage.saved_architecture(trained_dcdial).encoder_start == "scratch"
