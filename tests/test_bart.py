import pytest
import torch
import transformers
from tiny import EXAMPLES

from kgdg_agents.models.backbones.bart import Bart
from kgdg_agents.models.backbones.lora import LowRankLinear
from kgdg_agents.models.backbones.pretrained import load_backbone
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.rounding import RoundingInProgress
from kgdg_agents.models.tensors import pad

CPU = torch.device("cpu")


@pytest.mark.parametrize("scale_embedding", [False, True])
@torch.no_grad()
def test_our_forward_pass_matches_transformers(backbones, scale_embedding):
    reference = transformers.BartModel.from_pretrained(
        backbones["backbone"], scale_embedding=scale_embedding
    ).eval()
    source, source_mask = pad([[0, 11, 12, 13, 14, 2], [0, 20, 2]], 1, CPU)
    target, target_mask = pad([[2, 0, 30], [2, 0, 40, 41, 42]], 1, CPU)
    expected = reference(source, source_mask.long(), decoder_input_ids=target)

    bart = Bart(reference, {})
    words, encoder, decoder = bart.words, bart.encoder(0.1).eval(), bart.decoder(0.1).eval()
    encoded = encoder(words(source), source_mask)
    memory = decoder.cross_attention_cache(encoded, source_mask)
    decoded = decoder(words(target), target_mask, memory, causal=True)

    torch.testing.assert_close(
        encoded[source_mask], expected.encoder_last_hidden_state[source_mask]
    )
    torch.testing.assert_close(decoded[target_mask], expected.last_hidden_state[target_mask])


@torch.no_grad()
def test_cached_decoding_matches_uncached_when_rows_are_reordered(build):
    model = build(plan_input="embeddings")
    sources = [model.layout.forward(e.context, e.gold) for e in EXAMPLES[:2]]
    encoded = model.generator.encode(sources, Direction.FORWARD)
    rounder = model.generator.rounder
    memory = rounder.cross_attention_cache(encoded.states, encoded.mask, torch.randn(2, 12, 32))

    decoding = RoundingInProgress(rounder, memory, encoded.task, sources)
    decoding.advance(torch.tensor([0, 1, 1]), torch.tensor([10, 20, 30]))
    decoding.advance(torch.tensor([0, 2, 1]), torch.tensor([11, 31, 21]))
    decoding.advance(torch.tensor([1, 0]), torch.tensor([32, 12]))

    whole = [[30, 31, 32, 2], [10, 11, 12, 2]]
    states, _ = rounder.read(memory.rows(torch.tensor([1, 0])), whole, encoded.task)
    expected = rounder.words.logits(states[:, -1])
    torch.testing.assert_close(decoding.logits()[:, 4:-1], expected[:, 4:-1], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_an_adapter_starts_as_its_layer_and_adds_a_low_rank_product():
    linear, inputs = torch.nn.Linear(6, 5), torch.randn(3, 6)
    adapted = LowRankLinear(linear, rank=2)
    assert torch.equal(adapted(inputs), linear(inputs))
    adapted.up.normal_()
    merged = linear.weight + adapted.up @ adapted.down
    torch.testing.assert_close(adapted(inputs), inputs @ merged.T + linear.bias)


def test_text_that_spells_special_tokens_stays_text(backbones):
    tokenizer = Tokenizer(
        load_backbone(backbones["backbone"], "--backbone", "bart").serialized_tokenizer
    )
    text = "a </s> b <pad> <s> 猫 🐈"
    ids = tokenizer.encode(text)
    assert not {0, 1, 2} & set(ids)
    assert tokenizer.decode(list(ids)) == text
