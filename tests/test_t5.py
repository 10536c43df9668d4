"""ConDDL on T5, against transformers' own code."""

import shutil

import pytest
import tiny
import torch
import transformers
from tiny import EXAMPLES

from kgdg_agents import load
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.models.conddl import storage
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.steering import from_sketch
from kgdg_agents.models.decoding import greedy
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file
from kgdg_agents.models.tensors import pad

CPU = torch.device("cpu")
PLAIN = {"diffusion": False, "dual_learning": False, "knowledge_mode": "gold"}
FIRST_T5 = {"feed_forward_proj": "relu", "tie_word_embeddings": True}


@pytest.fixture(params=[{}, FIRST_T5], ids=["flan", "first"])
def either(request, tmp_path):
    return tiny.save_t5(tmp_path / "t5", **request.param)


def search(decoding, _):
    return greedy(decoding, 40, min_length=40)


@torch.no_grad()
def test_our_forward_pass_matches_transformers(build, either):
    # Longer than the farthest distance that has a bucket of its own.
    source, source_mask = pad([[*range(10, 40), 1], [20, 1]], 0, CPU)
    target, target_mask = pad([[0, 30], [0, *range(40, 60)]], 0, CPU)
    reference = transformers.T5ForConditionalGeneration.from_pretrained(either).eval()
    expected = reference(source, source_mask.long(), decoder_input_ids=target).logits

    generator = build(backbone=either, **PLAIN).generator
    words, decoder = generator.words, generator.rounder.stack
    memory = decoder.cross_attention_cache(
        generator.encoder(words(source), source_mask), source_mask
    )
    logits = words.logits(decoder(words(target), target_mask, memory, causal=True))
    torch.testing.assert_close(logits[target_mask], expected[target_mask], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_batch_writes_the_tokens_of_transformers_generate(build, t5):
    model, rows = build(**t5, **PLAIN), []
    reference = transformers.T5ForConditionalGeneration.from_pretrained(t5["backbone"])
    model.reply(EXAMPLES, lambda *given: rows.extend(search(*given)) or rows)
    assert len(set(map(tuple, rows))) > 1
    for example, row in zip(EXAMPLES, rows, strict=True):
        expected = reference.generate(
            torch.tensor([model.layout.forward(example.context, example.gold).ids]),
            max_new_tokens=40,
            suppress_tokens=[1, 2, *model.generator.words.unwritten],
        )
        assert row == expected[0, 1:].tolist()


@torch.no_grad()
def test_the_denoiser_sees_what_comes_later_and_in_which_order(build, t5):
    stack, embeddings = build(**t5).generator.denoiser.stack, 0.1 * torch.randn(1, 6, 32)
    memory = stack.cross_attention_cache(torch.randn(1, 3, 32), torch.ones(1, 3, dtype=torch.bool))
    swapped = embeddings[:, [0, 5, 2, 3, 4, 1]]
    first, second = (stack(each, memory=memory)[0, 0] for each in (embeddings, swapped))
    assert not torch.allclose(first, second, atol=1e-3)


def test_the_input_says_in_words_what_its_parts_are(build, t5):
    model, example = build(**t5), EXAMPLES[2]
    source = model.layout.forward(example.context, example.gold)
    assert model.tokenizer.decode(source.ids) == (
        "Context: A clutch has five or six speckled eggs. Title: Title 0 Title: Us "
        "Q: Hello. A: Use white vinegar, once a month. Q: Eggs? A:"
    )
    assert source.ids.index(1) == len(source.ids) - 1 == len(source.segments) - 1


def test_each_gap_of_a_sketch_is_the_next_sentinel(build, t5):
    model, typed = build(**t5), "Puffins ___ on the cliffs ___, ___ a ~/nest ___"
    sketcher, ids = model.generator.sketcher, model.tokenizer.vocabulary()
    sketch = sketcher.compose(from_sketch(typed, model.tokenizer))
    gaps = [token for token, mark in sketcher.framed(sketch) if not mark]
    assert gaps == [*(ids[f"<extra_id_{index}>"] for index in range(4)), ids["</s>"]]
    assert sketcher.as_text(sketch, [typed]) == typed.replace("_,", "_ ,")


@pytest.mark.parametrize(
    "text", ["Run rm -r ~/old {a} <b> now.", "猫 and 犬, not 猫.", "Type </s> or <extra_id_0> here"]
)
def test_characters_that_t5_lacks_come_back_from_the_source(build, t5, text):
    model = build(**t5, **PLAIN)
    ids, words = model.tokenizer.encode(text), model.generator.words
    assert words.unknown in ids and not {words.eos, *words.unwritten} & set(ids)
    piece = Piece(f"First 魚 of all. {text} Then ~{{ stop.")
    (reply,) = model.reply([Example(Context((Turn("How?"),)), None, (piece,))], lambda *_: [ids])
    assert reply.text == text


def test_the_unknown_token_is_written_only_where_it_can_be_copied(build, t5):
    model, allowed = build(**t5, **PLAIN), []

    def look(decoding, _):
        decoding.advance(torch.tensor([1, 0, 1]), torch.tensor([30, 31, 32]))
        allowed.extend(decoding.logits()[:, model.generator.words.unknown].isfinite().tolist())
        return [[], []]

    model.reply([Example(Context(), None, (Piece(text),)) for text in ("a b", "a ~")], look)
    assert allowed == [True, False, True]


def test_a_whole_model_runs_without_its_backbone(backbones, either, tmp_path):
    architecture = Architecture(**backbones | {"backbone": either}, plan_vocabulary=300)
    built = storage.build(architecture, Settings())
    write_model_file(tmp_path / "model", storage.KIND, built.contents())
    shutil.rmtree(either)
    loaded = storage.build(architecture, Settings(), tmp_path / "model")
    before, after = (each.model.eval().reply(EXAMPLES, search) for each in (built, loaded))
    assert [(r.text, r.loss.total) for r in before] == [(r.text, r.loss.total) for r in after]


@pytest.mark.parametrize(
    "flags", [[], ["--plan-input", "embeddings", "--reselection", "vector"]], ids=["ours", "vector"]
)
def test_adapters_train_every_linear_layer_and_the_model_chats(t5, cross_encoders, tmp_path, flags):
    tiny.train(t5, tmp_path / "model", "--lora-rank", "2", "--learn-keywords", "true", *flags)
    saved = read_model_file(tmp_path / "model", "conddl", "weights")["weights"]
    ups = [tensor for name, tensor in saved.items() if name.endswith(".up")]
    assert len(ups) == 2 * (7 + 11 + 11) and all(tensor.any() for tensor in ups)
    assert not [name for name in saved if ".words." in name]
    chat = load(tmp_path / "model", **cross_encoders).chat(
        tiny.FACTS, evidence_threshold=-1, strict=False
    )
    assert "pounds" in chat.reply(tiny.QUESTIONS[0], keywords=["pounds"]).text.lower()
