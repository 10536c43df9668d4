"""What is kept from turn to turn changes no result, and is not computed again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from parlai.core.agents import create_agent_from_model_file
from tiny import EXAMPLES, FACTS, POOL, QUESTIONS, load, replies

from kgdg_agents.agents.flags.speed import replay_steps
from kgdg_agents.agents.host.generating import tree_search
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.models.backbones import cuda_graphs as replay
from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.conddl import training
from kgdg_agents.models.decoding import greedy
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.threads import all_cores, lending_cores

OTHER_POOL = tuple(Piece(f"{fact} Or so they say.") for fact in FACTS)
CHAT = [
    Example(Context(tuple(Turn(text, pool=pool) for text in QUESTIONS[:count]), pool), "Yes.")
    for count, pool in [(1, POOL), (2, POOL), (1, OTHER_POOL), (3, POOL), (2, OTHER_POOL)]
]


def search(decoding, _):
    return greedy(decoding, 40, min_length=40)


@pytest.fixture(params=["conddl", "t5", "gpt2", "llama", "cut"])
def make(request, build, build_dcdial):
    if request.param == "t5":
        return lambda: build(**request.getfixturevalue("t5"))
    if request.param == "conddl":
        return build
    if request.param == "cut":
        return lambda: build_dcdial(knowledge_truncate=40, history_knowledge_truncate=40)
    return lambda: build_dcdial(backbone=request.getfixturevalue(request.param)["backbone"])


def assert_same(found, expected):
    assert [reply.text for reply in found] == [reply.text for reply in expected]
    for one, other in zip(found, expected, strict=True):
        assert one.loss.total.item() == pytest.approx(other.loss.total.item(), rel=1e-4)
        assert [e.piece for e in one.evidence] == [e.piece for e in other.evidence]


def test_a_running_chat_gets_the_replies_of_a_fresh_model(make):
    model = make()
    assert_same([model.reply([turn], search)[0] for turn in CHAT], make().reply(CHAT, search))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_replayed_steps_write_the_same_tokens(make, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    model = make().to(device)
    expected = [model.reply([turn], search)[0] for turn in CHAT]
    recorded, step = [], replay._GraphedStep
    monkeypatch.setattr(replay, "_GraphedStep", lambda *given: recorded.append(1) or step(*given))
    replay_steps(model)
    assert_same([model.reply([turn], search)[0] for turn in CHAT], expected)
    assert len(CHAT) <= len(recorded) <= 2 * len(CHAT)


def test_training_drops_what_was_kept(make):
    used, fresh = make(), make()
    used.reply(CHAT[:1], search)
    for model in (used, fresh):
        model.train()
        torch.manual_seed(0)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data += 0.05 * torch.randn_like(weight)
        model.eval()
    assert_same(used.reply(CHAT[:1], search), fresh.reply(CHAT[:1], search))


def test_dcdial_reads_a_document_once(build_dcdial):
    model, read = build_dcdial(input_layout="paper"), []
    first_layer = model.decoder.language.body.h[0].ln_1
    for layer in (first_layer, model.encoder.document_attention.norm):
        layer.register_forward_hook(lambda _, inputs, output: read.append(len(output)))
    unscored = Example(CHAT[0].context)
    model.reply([unscored], search, write=False)
    documents, whole = read
    prefix = len(model.layout.prompt(unscored.context).document.ids)
    assert prefix == documents + 1
    model.reply([unscored], search, write=False)
    assert read[2:] == [whole - prefix]


def test_conddl_writes_once_when_the_dual_loop_keeps_its_selection(build):
    searches = []
    (reply,) = build().reply(CHAT[:1], lambda *given: searches.append(1) or search(*given))
    assert not reply.reselected and len(searches) == 1


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_our_blocks_write_the_tokens_of_transformers_generate(request, build_dcdial, family):
    name = request.getfixturevalue(family)["backbone"]
    language = build_dcdial(backbone=name).decoder.language
    assert isinstance(language, BlockModel)
    ids = torch.tensor([[2, 40, 41, 42, 43]])
    reference = transformers.AutoModelForCausalLM.from_pretrained(name)
    expected = reference.generate(ids, max_new_tokens=50, do_sample=False, eos_token_id=9999)
    written, past = ids[0].tolist(), None
    for _ in range(50):
        states, past = language.extend(language.embed(ids), None, past, tail=1)
        ids = language.logits(states).argmax(-1)
        written.append(ids.item())
    assert written == expected[0].tolist()


@torch.no_grad()
def test_plain_conddl_writes_the_tokens_of_transformers_generate(build, backbones):
    model = build(diffusion=False, dual_learning=False, knowledge_mode="gold")
    reference = transformers.BartForConditionalGeneration.from_pretrained(backbones["backbone"])
    words, rows = model.generator.words, []
    model.reply(EXAMPLES, lambda *given: rows.extend(search(*given)) or rows)
    for example, row in zip(EXAMPLES, rows, strict=True):
        expected = reference.generate(
            torch.tensor([model.layout.forward(example.context, example.gold).ids]),
            decoder_input_ids=torch.tensor([words.start]),
            max_new_tokens=40,
            suppress_tokens=[words.bos, words.pad, words.eos, words.unknown, words.mask],
            forced_eos_token_id=None,
        )
        assert row == expected[0, 2:].tolist()


@pytest.mark.parametrize(("least", "ngram"), [(1, -1), (1, 3), (9, 1), (12, 2), (40, 3)])
def test_our_greedy_search_writes_the_tokens_of_parlais(trained, least, ngram):
    agent = load(trained, "--beam-min-length", str(least), "--beam-block-ngram", str(ngram))

    def parlais(decoding, generators):
        return tree_search(decoding, generators, agent._new_search, agent.label_truncate, 1.0)

    ours, theirs = (agent.model.eval().reply(EXAMPLES, each) for each in (agent.search, parlais))
    assert [reply.text for reply in ours] == [reply.text for reply in theirs]


def test_noise_draws_share_one_pass_of_the_encoder_and_steady_the_loss(build):
    def losses(draws):
        model, passes = build(noise_draws=draws, dual_learning=False), []
        encode = model.generator.encode
        model.generator.encode = lambda *inputs: passes.append(1) or encode(*inputs)
        rng = torch.Generator().manual_seed(0)
        with torch.no_grad():
            steps = [training.training_step(model, EXAMPLES, 0, rng) for _ in range(16)]
        assert len(passes) == len(steps)
        return torch.stack([step.losses["plan_loss"].mean() for step in steps])

    one, many = losses(1), losses(8)
    assert many.std() < 0.7 * one.std()
    assert many.mean().item() == pytest.approx(one.mean().item(), rel=0.2)


def test_recent_keeps_the_last_used():
    recent, made = LruCache(2), []
    for key in "abacab":
        assert recent.by_value(key, lambda key=key: made.append(key) or key) == key
    assert made == list("abcb")


def test_lent_cores_come_back_after_an_error():
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyError), lending_cores():
            with all_cores():
                assert torch.get_num_threads() == 2
            assert torch.get_num_threads() == 1
            raise KeyError
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_model_saved_before_a_flag_existed_gets_its_default(trained, tmp_path):
    shutil.copy(trained, tmp_path / "model")
    flags = json.loads(Path(f"{trained}.opt").read_text())
    del flags["noise_draws"], flags["precision"]
    (tmp_path / "model.opt").write_text(json.dumps(flags))
    agent = create_agent_from_model_file(str(tmp_path / "model"))
    assert replies(agent, [{"text": "Hi"}])[0]["text"] and agent.model.settings.noise_draws == 1
