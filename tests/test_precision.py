"""int8 and bf16 against fp32, on tiny models."""

import os
import subprocess
import sys

import pytest
import tiny
import torch
from tiny import EXAMPLES, FACTS, POOL, QUESTIONS, load, replies

from kgdg_agents.agents.flags import speed
from kgdg_agents.agents.flags.speed import (
    choose_precision,
    fit_precision,
    reduce_encoders,
    reduce_weights,
)
from kgdg_agents.dialogue import Context, Example, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.lora import LowRankLinear, quantize_frozen, weights_of
from kgdg_agents.models.conddl import training
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.runtime import frozen_int8, int8
from kgdg_agents.models.runtime.int8.store import GraphStore, keeping_graphs
from kgdg_agents.models.runtime.precision import autocast

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="needs onnx and onnxruntime")
needs_vnni = pytest.mark.skipif(not frozen_int8.is_supported(), reason="needs VNNI")
REDUCED = [pytest.param("int8", marks=needs_int8), "bf16"]
MIXED = [*EXAMPLES, Example(Context((Turn("Hi"),), POOL[:1]), "Hi.")]
MESSAGES = [{"text": text, "knowledge": FACTS, "eval_labels": ["Yes."]} for text in QUESTIONS]
CPU = torch.device("cpu")


def forced_scores(model, examples, precision="fp32"):
    """Log-probabilities along set tokens, with rows that are repeated, swapped and dropped."""
    found = []

    def search(decoding, _):
        rows = list(range(len(examples)))
        # More steps than the cache has spare room for.
        turned = [len(rows), *rows][::-1]
        moves = [rows, [*rows, 0], turned, [*rows[1:], len(rows)], *[[0]] * 36]
        for step, parents in enumerate(moves):
            decoding.advance(torch.tensor(parents), 30 + step + torch.arange(len(parents)))
            found.append(decoding.logits()[:, 4:300].log_softmax(-1))
        return [[] for _ in rows]

    with autocast(precision == "bf16", CPU):
        losses = [reply.loss.total for reply in model.reply(examples, search)]
    return torch.cat(found), torch.cat(losses)


def divergence(expected, found):
    return (expected.exp() * (expected - found)).sum(-1)


@pytest.fixture(params=["conddl", "plain", "t5", "gpt2", "llama"])
def make(request, build, build_dcdial):
    def _make(**changes):
        if request.param == "conddl":  # One step draws no tokens, which a rounding could flip.
            return build(diffusion_steps=1, dual_iterations=0, **changes)
        if request.param == "plain":
            return build(diffusion=False, dual_learning=False, **changes)
        backbone = request.getfixturevalue(request.param)["backbone"]
        if request.param == "t5":
            return build(backbone=backbone, diffusion_steps=1, dual_iterations=0, **changes)
        return build_dcdial(backbone=backbone, use_knowledge="always", **changes)

    return _make


@pytest.mark.parametrize("precision", REDUCED)
@pytest.mark.parametrize("rank", [0, 2])
def test_scores_stay_close_to_fp32(make, precision, rank):
    model = make(lora_rank=rank)
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, LowRankLinear):
            module.up.data.normal_(std=0.2)
    batches = [MIXED, MIXED[1:2]]
    expected = [forced_scores(model, batch) for batch in batches]
    reduce_weights(model, precision)
    for batch, (exact, exact_loss) in zip(batches, expected, strict=True):
        scores, loss = forced_scores(model, batch, precision)
        # Far closer than the scores of one step are to those of the next.
        assert (
            0 < divergence(exact, scores).mean() < 0.05 * divergence(exact[1:], exact[:-1]).mean()
        )
        assert divergence(exact, scores).max() < 0.1
        assert loss.tolist() == pytest.approx(exact_loss.tolist(), rel=0.03)


@pytest.mark.parametrize("precision", REDUCED)
def test_t5_stays_close_where_its_states_are_too_large_for_fp16(build, t5, precision):
    model, loudest = build(**t5, diffusion=False, dual_learning=False), []
    # The norms undo all of this.
    model.generator.words.scale *= 1e4
    for name, weight in model.named_parameters():
        factors = {"output": 1e4, "gated": 1e6, "contract": 1e-2}
        weight.data *= factors.get(name.split(".")[-2], 1)
    last_norm = model.generator.encoder.norm
    last_norm.register_forward_pre_hook(lambda _, given: loudest.append(given[0].abs().max()))
    exact, exact_loss = forced_scores(model, MIXED)
    assert max(loudest) > torch.finfo(torch.float16).max
    reduce_weights(model, precision)
    scores, loss = forced_scores(model, MIXED, precision)
    assert divergence(exact, scores).mean() < 0.05 * divergence(exact[1:], exact[:-1]).mean()
    assert loss.tolist() == pytest.approx(exact_loss.tolist(), rel=0.05)


@pytest.mark.parametrize("precision", REDUCED)
@pytest.mark.parametrize("model", ["trained", "trained_dcdial"])
def test_an_agent_replies_by_beam_search_and_refuses_to_save(request, model, precision, tmp_path):
    model_file = request.getfixturevalue(model)
    flags = ["--inference", "beam", "--beam-size", "2"]
    agent, threads = load(model_file, "--precision", precision, *flags), torch.get_num_threads()
    exact = replies(load(model_file, *flags), MESSAGES)
    for found, expected in zip(replies(agent, MESSAGES), exact, strict=True):
        perplexity = expected["metrics"]["ppl"].value()
        assert found["text"] and found["metrics"]["ppl"].value() != perplexity
        assert found["metrics"]["ppl"].value() == pytest.approx(perplexity, rel=0.25)
    assert torch.get_num_threads() == threads
    with pytest.raises(InputError, match="--precision fp32"):
        agent.save(str(tmp_path / "model"))


@needs_int8
def test_a_model_that_int8_cannot_run_chats_in_fp32(build, build_dcdial, tmp_path):
    other = tiny.save_causal(tmp_path / "other", "gpt_neox")
    tanh = tiny.save_causal(tmp_path / "tanh", activation_function="tanh")
    narrow = tiny.save_causal(tmp_path / "narrow", num_attention_heads=8)
    for model, cause in [
        (build(rounding="parallel"), "--rounding parallel"),
        (build_dcdial(backbone=other), "other than GPT-2"),
        (build_dcdial(backbone=tanh), "activation"),
        (build_dcdial(backbone=narrow), "width 4"),
    ]:
        assert fit_precision("int8", "auto", model) == "fp32"
        with pytest.raises(InputError, match=cause):
            fit_precision("int8", "int8", model)


@needs_int8
def test_an_int8_source_is_encoded_alike_in_any_batch(build):
    model = build()
    reduce_weights(model, "int8")
    sources = [model.layout.forward(example.context, POOL[:1]) for example in MIXED]
    assert len({len(source.ids) for source in sources}) > 1
    with torch.no_grad():
        together = model.generator.encode(sources, Direction.FORWARD)
        for source, states, mask in zip(sources, together.states, together.mask, strict=True):
            alone = model.generator.encode([source], Direction.FORWARD)
            assert torch.equal(states[mask], alone.states[0])


@needs_int8
def test_an_int8_chat_gets_the_same_from_a_kept_document(build_dcdial):
    model = build_dcdial()
    reduce_weights(model, "int8")
    first, _ = forced_scores(model, MIXED[:1])
    for other in MIXED[1:]:
        assert not torch.equal(forced_scores(model, [other])[0], first)
    assert torch.equal(forced_scores(model, MIXED[:1])[0], first)


@needs_int8
@pytest.mark.parametrize("trains", [False, True])
def test_int8_encoders_stay_close_and_do_not_depend_on_the_batch(build, cross_encoders, trains):
    model = build(selector_reranker=cross_encoders["reranker"])
    encoder, reranker = model.selector.encoder, model.selector.cues.reranker
    exact, fits, name = encoder(FACTS), reranker(QUESTIONS[0], FACTS), encoder.fingerprint()
    weights = set(model.state_dict())
    reduce_encoders(model, "bf16", trains)
    with autocast(True, CPU):
        found, found_fits = encoder(FACTS), reranker(QUESTIONS[0], FACTS)
    assert 0 < (found - exact).norm(dim=1).max() < 0.1 * torch.pdist(exact).min()
    assert 0 < (found_fits - fits).std() < 0.2 * fits.std()
    assert torch.equal(encoder.encode_uncached(FACTS[1:2]), found[1:2])
    assert encoder.fingerprint() != name and (set(model.state_dict()) == weights) == trains


@needs_int8
def test_an_encoder_that_is_being_trained_stays_exact(build):
    model = build(train_selector_backbone=True).train()
    reduce_encoders(model, "bf16", trains=True)
    assert model.selector.encoder(FACTS).requires_grad


@needs_int8
def test_saved_graphs_give_the_same_scores_without_reading_the_weights(make, tmp_path, monkeypatch):
    weights, store = int8.load("graph"), GraphStore(tmp_path, 10**8)
    read, joined_weights = [], weights.joined_weights
    monkeypatch.setattr(weights, "joined_weights", lambda *a: read.append(a) or joined_weights(*a))

    def scores(change=0.0):
        model = make(lora_rank=2)
        adapters = [module for module in model.modules() if isinstance(module, LowRankLinear)]
        adapters[0].up.data[1, 1] += change
        read.clear()
        with keeping_graphs(store):
            reduce_weights(model, "int8")
        return forced_scores(model, MIXED[:1])[0]

    first, all_read = scores(), len(read)
    assert all_read and torch.equal(scores(), first) and not read
    for path in (tmp_path / "graphs-1").iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert torch.equal(scores(), first) and len(read) == all_read
    assert not torch.equal(scores(change=5.0), first)


def test_the_graph_store_keeps_to_its_size_and_needs_no_disk(tmp_path):
    store = GraphStore(tmp_path, 350)
    for age, key in enumerate("abc"):
        store.get(key, lambda: bytes(100))
        os.utime(tmp_path / "graphs-1" / key, (age, age))
    assert store.get("a", pytest.fail) == bytes(100)
    store.get("d", lambda: bytes(100))
    assert sorted(path.name for path in (tmp_path / "graphs-1").iterdir()) == ["a", "c", "d"]
    with pytest.warns(match="KGDG_CACHE"):
        assert GraphStore(tmp_path / "graphs-1" / "a", 350).get("e", lambda: b"new") == b"new"


@needs_int8
def test_an_int8_agent_refuses_to_learn(trained):
    with pytest.raises(InputError, match="train:evalmode"):
        replies(load(trained, "--precision", "int8"), [{"text": "Hi", "labels": ["Yo"]}])


@needs_int8
def test_onnx_runtime_is_told_not_to_report_its_use(trained):
    script = (
        "import os, sys; from parlai.core.agents import create_agent_from_model_file as load\n"
        "import kgdg_agents.agents.conddl; assert 'onnxruntime' not in sys.modules\n"
        f"load({str(trained)!r}, dict(precision='int8', no_cuda=True))\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(
    ("gpu", "chats", "trains", "expected"),
    [
        (False, True, False, "int8"),
        (False, False, False, "fp32"),
        (False, False, True, "fp32"),
        (True, True, False, "bf16"),
        (True, False, False, "fp32"),
        (True, False, True, "bf16"),
    ],
)
def test_what_auto_means(monkeypatch, gpu, chats, trains, expected):
    monkeypatch.setattr(
        speed, "choose_device", lambda opt: "cuda" if gpu and not opt["no_cuda"] else "cpu"
    )
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(int8, "is_available", lambda: True)
    opt = {"precision": "auto", "cuda_graphs": False, "no_cuda": False, "interactive_mode": chats}
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert choose_precision(opt, trains) == expected
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert choose_precision(opt, trains) == ("bf16" if trains else expected)


def test_without_onnx_runtime_a_chat_is_exact_and_int8_says_what_to_install(monkeypatch):
    monkeypatch.setattr(int8, "is_available", lambda: False)
    opt = {"precision": "auto", "cuda_graphs": False, "no_cuda": True, "interactive_mode": True}
    assert choose_precision(opt, False) == "fp32"
    with pytest.raises(InputError, match="pip install onnx onnxruntime"):
        choose_precision(opt | {"precision": "int8"}, False)


@needs_vnni
def test_a_frozen_layer_in_int8_gives_nearly_the_exact_output_and_gradients():
    torch.manual_seed(0)
    layer = LowRankLinear(torch.nn.Linear(96, 64).requires_grad_(False), rank=2)
    torch.nn.init.normal_(layer.up, std=0.1)
    # Tokens of very different sizes, and one of zeros, each need a scale of their own.
    inputs = torch.randn(2, 3, 96) * torch.tensor([1000.0, 1.0, 0.0])[:, None]
    pull = torch.randn(2, 3, 64) * torch.tensor([1e-3, 1.0, 1.0])[:, None]
    exact = inputs.clone().requires_grad_()
    expected = exact @ (layer.weight + layer.up @ layer.down).T + layer.bias
    wanted = torch.autograd.grad(expected, [exact, layer.up, layer.down], pull)

    quantize_frozen(layer)
    layer.weight.data.fill_(torch.nan)  # The copy alone must be read.
    with autocast(True, CPU):
        found = layer(inputs.requires_grad_()).float()
    gradients = torch.autograd.grad(found, [inputs, layer.up, layer.down], pull)
    pairs = zip((found, *gradients), (expected, *wanted), strict=True)
    for ours, theirs in pairs:
        assert ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).median() < 0.03
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.03


@needs_vnni
@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_frozen_int8_trains_in_bf16_alone_and_saves_exact_weights(
    backbones, tmp_path, monkeypatch, precision
):
    calls, product = [], frozen_int8.FrozenInt8.__call__
    monkeypatch.setattr(
        frozen_int8.FrozenInt8, "__call__", lambda *given: calls.append(1) or product(*given)
    )
    flags = ["--precision", precision, "--lora-rank", "2", "--frozen-int8", "true"]
    tiny.train(backbones, tmp_path / "model", *flags)
    assert bool(calls) == (precision == "bf16")
    calls.clear()
    assert replies(load(tmp_path / "model"), MESSAGES) and not calls


def test_int8_cannot_train(backbones, tmp_path):
    with pytest.raises(InputError, match="for replies only"):
        tiny.train(backbones, tmp_path / "model", "--precision", "int8")


def test_bf16_gives_every_weight_nearly_the_gradient_of_fp32(build):
    def gradients(enabled):
        model = build(dropout=0.0, teacher_forcing_updates=0, pseudo_share=1.0).train()
        with autocast(enabled, CPU):
            step = training.training_step(model, EXAMPLES, 0, torch.Generator().manual_seed(0))
        training.objective(step.losses, model.settings).backward()
        return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}

    exact, found = gradients(False), gradients(True)
    assert exact.keys() == found.keys()
    flat = [torch.cat([g.flatten() for g in each.values()]) for each in (exact, found)]
    assert 0.9 < torch.cosine_similarity(*flat, dim=0) < 1


@pytest.mark.parametrize("model", ["conddl", "dcdial"])
def test_a_model_trained_in_bf16_is_saved_and_evaluated_in_fp32(backbones, gpt2, model, tmp_path):
    train, given = (tiny.train, backbones) if model == "conddl" else (tiny.train_dcdial, gpt2)
    train(given, tmp_path / "model", "--precision", "bf16")
    agent = load(tmp_path / "model")
    assert agent.opt["precision"] == "fp32"
    assert all(p.dtype == torch.float32 and p.isfinite().all() for p in agent.model.parameters())


def test_an_adapter_under_autocast_follows_its_updates_and_is_exact_outside_it():
    torch.manual_seed(0)
    layer, inputs = LowRankLinear(torch.nn.Linear(8, 4), 2), torch.randn(3, 8)
    for _ in range(2):
        torch.nn.init.normal_(layer.up, std=0.5)
        expected = torch.nn.functional.linear(inputs, *weights_of(layer))
        with autocast(True, CPU):
            torch.testing.assert_close(layer(inputs).float(), expected, atol=0.1, rtol=0.05)
        torch.testing.assert_close(layer(inputs), expected)
