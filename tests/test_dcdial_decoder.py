import math
from dataclasses import replace
from functools import partial

import pytest
import tiny
import torch
import transformers
from tiny import EXAMPLES, FACTS, POOL

from kgdg_agents.dialogue import Context, Example, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial import training
from kgdg_agents.models.dcdial.inputs import Segment
from kgdg_agents.models.decoding import greedy

MIXED = [*EXAMPLES, Example(Context(), "Hello."), Example(Context((Turn("Hi"),), POOL[:1]), "Hi.")]


def search(decoding, generators, length=8):
    return greedy(decoding, length)


def forward(model, examples, tag):
    prompts = [model.layout.prompt(example.context) for example in examples]
    targets = [model.layout.reply_target(example.reference) for example in examples]
    tags = torch.full((len(examples),), tag)
    return model.decoder(prompts, model.summarise(examples), tags, targets)[:2]


@pytest.fixture(params=["gpt2", "llama"])
def either(request, build_dcdial):
    return partial(build_dcdial, backbone=request.getfixturevalue(request.param)["backbone"])


# Each scales its embeddings, scales or caps its logits, or has a window that the inputs overflow.
SCALED = {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
OTHER_FAMILIES = {
    "granitemoehybrid": SCALED
    | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 48}
    | {"position_embedding_type": "rope"},
    "qwen3": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0, "sliding_window": 8},
    "gemma3_text": {"head_dim": 16, "sliding_window": 8},
}


@pytest.fixture(scope="module", params=["gpt2", "llama", *OTHER_FAMILIES])
def any_family(request, build_dcdial, tmp_path_factory):
    if (family := request.param) not in OTHER_FAMILIES:
        return partial(build_dcdial, backbone=request.getfixturevalue(family)["backbone"])
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip("needs the current stack")
    folder = tiny.save_causal(tmp_path_factory.mktemp(family), family, **OTHER_FAMILIES[family])
    return partial(build_dcdial, backbone=folder)


@pytest.mark.parametrize("order", ["paper", "shared"])
def test_the_loss_is_that_of_the_backbones_own_code_on_each_input_order(any_family, order):
    model, example = any_family(input_layout=order), EXAMPLES[1]
    decoder, layout = model.decoder, model.layout
    reference = transformers.AutoModelForCausalLM.from_pretrained(model.architecture.backbone)

    def embedded(ids, segment):
        return reference.get_input_embeddings()(torch.tensor(ids)) + decoder.token_types[segment]

    prompt, target = layout.prompt(example.context), layout.reply_target(example.reference)
    summary = decoder.from_summary(model.summarise([example])[0].states)
    summary = [summary + decoder.token_types[Segment.SUMMARY]]
    history = [embedded(span.ids, span.segment) for span in prompt.history]
    embeddings = torch.cat(
        [
            embedded(prompt.document.ids, Segment.KNOWLEDGE),
            *(summary + history if order == "paper" else history + summary),
            embedded([layout.line_break], Segment.GATE),
            embedded([layout.line_break, *target], Segment.REPLY_WITH_KNOWLEDGE),
        ]
    )
    labels = torch.tensor([[-100] * (len(embeddings) - len(target)) + list(target)])
    expected = reference.eval()(inputs_embeds=embeddings[None], labels=labels).loss
    _, loss = forward(model, MIXED, tag=1)
    assert (loss.total / loss.count)[1].item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_gate_cannot_see_the_reply_or_its_tag(either):
    model = either()
    gates, _ = forward(model, EXAMPLES, tag=0)
    others = [replace(e, reference=fact) for e, fact in zip(EXAMPLES, FACTS, strict=True)]
    assert torch.allclose(gates, forward(model, others, tag=1)[0], atol=1e-5)
    assert not torch.allclose(gates[0], gates[1], atol=1e-2)
    at_inference = [reply.gate for reply in model.reply(others, search, write=False)]
    assert at_inference == pytest.approx(gates.softmax(-1)[:, 1].tolist(), abs=1e-4)


def test_a_reply_does_not_depend_on_its_reference(build_dcdial):
    unanswered = build_dcdial().reply([Example(example.context) for example in EXAMPLES], search)
    answered = build_dcdial().reply(EXAMPLES, search)
    assert [replace(reply, loss=None, ranking=None) for reply in answered] == unanswered


def test_y_t_affects_the_gate_and_the_reply(either):
    model = either()
    before = model.reply(EXAMPLES, search)
    model.encoder.knowledge_attention.norm.weight.data *= -1
    after = model.reply(EXAMPLES, search)
    assert all(abs(a.gate - b.gate) > 1e-4 for a, b in zip(before, after, strict=True))
    assert [reply.text for reply in before] != [reply.text for reply in after]


@pytest.mark.parametrize(
    "ablation", [{}, {"semantic_encoder": False, "knowledge_classifier": False}]
)
def test_batched_and_single_decoding_agree(either, ablation):
    model = either(**ablation)
    batched = model.reply(MIXED, search)
    assert len({reply.text for reply in batched}) > 2
    for example, reply in zip(MIXED, batched, strict=True):
        (single,) = model.reply([example], search)
        assert single.text == reply.text
        assert single.gate == pytest.approx(reply.gate, abs=1e-4)
        assert single.loss.total.item() == pytest.approx(reply.loss.total.item(), rel=1e-4)


def test_cached_decoding_follows_reordered_rows_as_an_uncached_pass_does(any_family):
    model = any_family()
    prompts = [model.layout.prompt(example.context) for example in EXAMPLES]
    summaries, tags = model.summarise(EXAMPLES), torch.tensor([0, 1, 1, 0])
    decoding = model.decoder.start(prompts, model.decoder.read(prompts, summaries)[1], tags)
    parents, tokens = [3, 1, 1], [40, 50, 60]
    first = decoding.logits().log_softmax(-1)[parents, tokens]
    decoding.advance(torch.tensor(parents), torch.tensor(tokens))
    second = decoding.logits().log_softmax(-1)[:, 70]
    _, loss, _ = model.decoder(
        [prompts[row] for row in parents],
        [summaries[row] for row in parents],
        tags[parents],
        [(token, 70) for token in tokens],
    )
    assert torch.allclose(-(first + second), loss.total, atol=1e-3)


def test_perplexity_sums_over_the_tag_unless_it_is_set(build_dcdial):
    replies = {
        mode: build_dcdial(use_knowledge=mode).reply(EXAMPLES, search)
        for mode in ("auto", "always", "never")
    }
    without, with_ = (forward(build_dcdial(), EXAMPLES, tag)[1].total.tolist() for tag in (0, 1))
    for row, (auto, always, never) in enumerate(zip(*replies.values(), strict=True)):
        assert always.loss.total.item() == pytest.approx(with_[row], rel=1e-4)
        assert never.loss.total.item() == pytest.approx(without[row], rel=1e-4)
        mixed = auto.gate * math.exp(-with_[row]) + (1 - auto.gate) * math.exp(-without[row])
        assert auto.loss.total.item() == pytest.approx(-math.log(mixed), rel=1e-4)
        assert auto.gate == always.gate == never.gate


@pytest.mark.parametrize(("bias", "mode"), [(30.0, "always"), (-30.0, "never")])
def test_the_gate_sets_the_tag(build_dcdial, bias, mode):
    model = build_dcdial()
    model.decoder.gate.bias.data[1] = bias
    found, forced = (m.reply(EXAMPLES, search) for m in (model, build_dcdial(use_knowledge=mode)))
    assert [(r.text, r.evidence) for r in found] == [(r.text, r.evidence) for r in forced]
    assert all(bool(reply.evidence) == (mode == "always") for reply in found)


def test_the_document_stays_in_the_input_when_knowledge_is_off(build_dcdial):
    model, context = build_dcdial(use_knowledge="never"), EXAMPLES[0].context
    examples = [Example(replace(context, pool=pool), "Yes.") for pool in (POOL[:1], POOL[1:2])]
    first, second = model.reply(examples, search)
    assert abs(first.loss.total - second.loss.total) > 1e-2


def test_the_gate_is_shut_without_a_document(build_dcdial):
    model = build_dcdial()
    model.decoder.gate.bias.data[1] = 30.0
    (reply,) = model.reply([Example(Context((Turn("Hi"),)))], search)
    assert reply.gate == 0 and reply.evidence == ()


def test_evidence_is_the_sentence_closest_to_the_reply(build_dcdial):
    model = build_dcdial(use_knowledge="always", num_evidence=2)
    (reply,) = model.reply(EXAMPLES[:1], lambda *_: [list(model.tokenizer.encode(FACTS[2]))])
    best, second = reply.evidence
    assert best.piece == POOL[2] and best.score == pytest.approx(1, abs=1e-4) != second.score


def test_the_objective_is_equation_10_for_each_reply_token(build_dcdial):
    model = build_dcdial(gate_weight=3.0, learn_marks=False)
    examples = [replace(EXAMPLES[0], reference=FACTS[0]), replace(EXAMPLES[1], reference="Okay.")]
    total, tokens = 0, 0
    for example, tag in zip(examples, (1, 0), strict=True):
        gate_logits, loss = forward(model, [example], tag)
        total += loss.total - 3 * gate_logits.log_softmax(-1)[0, tag]
        tokens += loss.count
    found = training.objective(training.decoder_step(model, examples).losses, model.settings)
    assert found.item() == pytest.approx((total / tokens).item(), rel=1e-4)


def test_a_frozen_encoder_gives_the_same_y_t_in_training(build_dcdial):
    model = build_dcdial(dropout=0.5)
    expected = model.summarise(EXAMPLES)[0].states
    assert not torch.equal(model.train().summarise(EXAMPLES)[0].states, expected)
    model.encoder.requires_grad_(False)
    assert torch.equal(model.train().summarise(EXAMPLES)[0].states, expected)


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("gpt2", {"eos_token_id": None}, "names no end token"),
        ("openai-gpt", {}, "keeps no key-value cache"),
    ],
)
def test_a_refused_backbone_is_told_why(build_dcdial, tmp_path, family, changes, reason):
    with pytest.raises(InputError, match=f"{reason}[^,]*\\. Name another"):
        build_dcdial(backbone=tiny.save_causal(tmp_path, family, **changes))
