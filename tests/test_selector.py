import random
from dataclasses import replace

import pytest
import torch
import transformers
from tiny import EXAMPLES, FACTS, POOL
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Piece, Turn
from kgdg_agents.models.conddl.as_published import Stage


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def selector(build):
    return build(reselection="vector").selector


def test_sentence_vectors_are_the_backbones_mean_state(selector, backbones):
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbones["selector_backbone"])
    network = transformers.AutoModel.from_pretrained(backbones["selector_backbone"]).eval()
    states = [network(torch.tensor([tokenizer.encode(fact)]))[0][0].mean(0) for fact in FACTS]
    expected = F.normalize(torch.stack(states), dim=1)
    torch.testing.assert_close(selector.encoder(FACTS), expected)
    torch.testing.assert_close(selector.encoder(FACTS[::-1]), expected.flip(0))  # Now cached.


def test_untrained_it_is_cosine_retrieval_by_the_last_utterance(selector):
    for example in EXAMPLES:
        pool = selector.read(example.context)
        question = selector.encoder([example.context.turns[-1].text])[0]
        cosines = selector.encoder([piece.text for piece in pool.pieces]) @ question
        torch.testing.assert_close(selector.prior(pool)[:-1] / 12, cosines, atol=0.01, rtol=0)


def test_equations_8_and_9(selector):
    torch.manual_seed(0)
    selector.context_update.normal_()
    selector.generated_update.normal_()
    context, summary = EXAMPLES[0].context, torch.randn(32)
    pool = selector.read(context)

    h_u = selector.encoder([context.turns[-1].text])[0]
    w_u = torch.eye(48) + selector.context_update
    h_big_k = torch.tanh(
        w_u @ h_u + selector.generated_update @ selector.generated_knowledge(summary)
    )
    expected = F.cosine_similarity(h_big_k[None], pool.sentences)

    logits = selector.posterior(pool, Stage.DRAFT, "A draft.", summary)
    torch.testing.assert_close(logits[:-1] / 12, expected)


def test_a_real_reply_outweighs_the_question(selector):
    pool = selector.read(EXAMPLES[0].context)
    logits = selector.posterior(pool, Stage.REPLY, FACTS[2], torch.zeros(32))
    assert pool.choose(logits, 1)[0].piece == POOL[2]


def test_order_and_repeats_in_the_pool_change_no_score_even_in_a_tie(selector):
    for weights in (selector.prior_weights, *selector.cues.parameters()):
        weights.add_(torch.rand(weights.shape) / 10)
    twins = (Piece(FACTS[0], "Title 0", "b.txt:1"), Piece(FACTS[0], "Title 0", "a.txt:1"))
    context = replace(EXAMPLES[0].context, pool=POOL[1:] + twins)
    rankings = set()
    for seed in range(5):
        shuffled = random.Random(seed).sample(context.pool, len(context.pool))
        pool = selector.read(replace(context, pool=tuple(shuffled)))
        rankings.add(pool.rank(selector.prior(pool).softmax(0), 9))
    (ranking,) = rankings
    assert len(ranking) == 4


def test_the_cues_learn_to_pass_over_what_was_said_already(build):
    selector = build().selector
    said = [(Turn(FACTS[i]), Turn(FACTS[i], True), Turn(FACTS[i])) for i in range(4)]
    pools = [selector.read(Context(said[i], (POOL[i], POOL[i - 1]))) for i in range(4)]
    fresh = [pool.pieces.index(POOL[i - 1]) for i, pool in enumerate(pools)]
    assert not any(selector.prior(p).argmax() == i for p, i in zip(pools, fresh, strict=True))
    optimizer = torch.optim.Adam([selector.cues.output], 0.1)
    with torch.enable_grad():
        for _ in range(20):
            optimizer.zero_grad()
            logits = torch.stack([selector.prior(pool) for pool in pools[:3]])
            F.cross_entropy(logits, torch.tensor(fresh[:3])).backward()
            optimizer.step()
    assert selector.prior(pools[3]).argmax() == fresh[3]


def test_the_reranker_adds_its_own_scores_of_the_last_message(build, cross_encoders):
    selector, context = (
        build(selector_reranker=cross_encoders["reranker"]).selector,
        EXAMPLES[0].context,
    )
    pool = selector.read(context)
    before = selector.prior(pool)
    selector.cues.reranker_weights[0] = 12
    tokenizer = transformers.AutoTokenizer.from_pretrained(cross_encoders["reranker"])
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        cross_encoders["reranker"]
    )
    pairs = [tokenizer.encode(context.turns[-1].text, piece.text) for piece in pool.pieces]
    scores = torch.cat([network.eval()(torch.tensor([pair])).logits[0] for pair in pairs])
    gains = selector.prior(pool) - before
    torch.testing.assert_close(gains, F.pad(scores - scores.mean(), (0, 1)), atol=1e-4, rtol=0)


def test_it_can_choose_no_knowledge(selector):
    pool = selector.read(EXAMPLES[0].context)
    assert pool.choose(torch.tensor([0.1, 0.1, 0.1, 0.1, 0.6]).log(), 1) == ()
    chosen = pool.choose(torch.tensor([0.1, 0.25, 0.15, 0.1, 0.4]).log(), 2)
    assert [item.score for item in chosen] == pytest.approx([0.25, 0.15])
    empty = selector.read(Context((Turn("Hello"),)))
    assert empty.choose(selector.prior(empty), 1) == ()


def test_the_label_is_the_gold_or_else_the_best_match(selector):
    pool = selector.read(EXAMPLES[0].context)
    reply = "Five or six speckled eggs."
    assert pool.pieces[selector.label(pool, (POOL[1],), reply, 0.25)] == POOL[1]
    for gold in (POOL[:3], POOL[2:]):
        assert pool.pieces[selector.label(pool, gold, reply, 0.999)] == POOL[2]
    assert pool.pieces[selector.label(pool, None, reply, 0.25)] == POOL[2]
    assert pool.pieces[selector.label(pool, (Piece("Not in the pool."),), reply, 0.25)] == POOL[2]
    assert selector.label(pool, None, reply, 0.999) == pool.no_knowledge
    assert selector.label(pool, (), reply, 0.25) == pool.no_knowledge
