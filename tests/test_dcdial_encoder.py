from collections import Counter
from dataclasses import replace

import pytest
import torch
from tiny import ANSWERS, EXAMPLES, FACTS

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.dialogue import Context, Example
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial import training
from kgdg_agents.models.dcdial.config import Architecture
from kgdg_agents.models.dcdial.encoder import (
    Attention,
    Layer,
    NextUtteranceClassifier,
    SemanticEncoder,
    Tokens,
    WhitenedWords,
)
from kgdg_agents.models.dcdial.training import FalseReplies

FALSE = [[*FACTS, ANSWERS[index - 1]] for index in range(len(EXAMPLES))]


def test_attention_is_equation_3():
    torch.manual_seed(0)
    attention = Attention(width=8, heads=2)
    asking, attended = torch.randn(3, 8), torch.randn(5, 8)
    q, k, v = attention.query(asking), attention.key(attended), attention.value(attended)
    heads = [(q[:, h] @ k[:, h].T / 2).softmax(-1) @ v[:, h] for h in (slice(4), slice(4, 8))]
    found = attention(*(Tokens(x, torch.ones(1, len(x)).bool()) for x in (asking, attended)))
    assert torch.allclose(found, attention.output(torch.cat(heads, dim=1)), atol=1e-6)


def test_the_encoder_from_scratch_has_the_papers_size():
    encoder = SemanticEncoder(None, 768, None, Architecture(), 0.1)
    matrices = [p for p in encoder.parameters() if p.shape == (768, 768)]
    # Two self-attention modules, two that also cross-attend, and the classifier's one layer.
    assert len(matrices) == 2 * 3 * 6 + 2 * 3 * 10 + 6
    assert {m.heads for m in encoder.modules() if isinstance(m, Attention)} == {12}


def test_words_are_whitened(build_dcdial):
    language = build_dcdial().decoder.language
    words = WhitenedWords(language)(torch.arange(language.vocabulary_size))
    assert torch.allclose(words.mean(0), torch.zeros(32), atol=1e-4)
    assert torch.allclose(words.T.cov(), torch.eye(32), atol=1e-3)


def test_y_t_follows_the_last_utterance_and_ignores_its_batch(build_dcdial):
    model = build_dcdial()
    examples = [*EXAMPLES, Example(Context())]
    for example, summary in zip(examples, model.summarise(examples), strict=True):
        last = example.context.turns[-1].text if example.context.turns else ""
        assert summary.states.shape == (1 + len(model.tokenizer.encode(last)), 16)
        assert torch.allclose(summary.states, model.summarise([example])[0].states, atol=1e-5)


def test_y_t_reads_the_turns_so_far_and_the_documents_that_came_with_them(build_dcdial):
    model = build_dcdial()

    def summary(first="Hello.", old=FACTS[0], new=FACTS[1]):
        conversation = Conversation((), -1)
        conversation.update_history({"text": first, "knowledge": [old]})
        conversation.update_history({"text": "Eggs?", "knowledge": [new]})
        return model.summarise([Example(conversation.context())])[0].states

    for change in ({"first": "Goodbye."}, {"old": FACTS[2]}, {"new": FACTS[2]}):
        assert not torch.allclose(summary(), summary(**change), atol=1e-3)


def test_the_untrained_classifier_favours_a_reply_that_shares_words():
    torch.manual_seed(0)
    classifier = NextUtteranceClassifier(Layer(96, 3, 1, 0.0), 96)
    summaries, unrelated = torch.randn(2, 64, 12, 96)
    sharing = torch.cat([summaries[:, :6], unrelated[:, 6:]], dim=1)
    apart, alike = (classifier(summaries, r).softmax(-1)[:, 1] for r in (unrelated, sharing))
    assert apart.mean().item() == pytest.approx(1 / 6, abs=0.05)
    assert (alike > apart).float().mean() > 0.9


def test_the_loss_is_equation_9_over_replies_judged_one_by_one(build_dcdial):
    model = build_dcdial()
    ranking = training.rank_replies(model, EXAMPLES, FALSE)
    for row, example in enumerate(EXAMPLES):
        summary = model.summarise([example])
        true, *false = (
            model.encoder.classify(summary, [[reply]]).softmax(-1)[0, 0, 1]
            for reply in [example.reference, *FALSE[row]]
        )
        expected = -true.log() - sum((1 - p).log() for p in false)
        assert ranking.loss.total[row].item() == pytest.approx(expected.item(), rel=1e-4)
        assert ranking.true_first[row] == bool(true > max(false))
    assert ranking.loss.count.tolist() == [6] * 4


def test_an_encoder_that_cannot_tell_replies_apart_scores_nothing(build_dcdial):
    model = build_dcdial()
    model.encoder.classifier.true_or_false.weight.data.zero_()
    assert not any(training.rank_replies(model, EXAMPLES, FALSE).true_first)


def test_equation_9_reaches_all_of_the_encoder_and_nothing_else(build_dcdial):
    model = build_dcdial().train()
    training.rank_replies(model, EXAMPLES, FALSE).loss.mean().backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None) == name.startswith("encoder."), name


def test_an_empty_reply_can_be_ranked(build_dcdial):
    examples = [replace(EXAMPLES[0], reference="")]
    assert training.rank_replies(build_dcdial(), examples, FALSE[:1]).loss.mean().isfinite()


def test_false_replies_are_others_from_the_same_corpus_at_their_own_frequency():
    replies = FalseReplies([["film"] * 2 + ["cast"], ["hi"] * 3 + ["yes", "no"]])
    generator = torch.Generator().manual_seed(0)
    draws = [replies.draw("no", generator) for _ in range(200)]
    counts = Counter(reply for draw in draws for reply in draw)
    assert {len(draw) for draw in draws} == {5} and counts.keys() == {"hi", "yes"}
    assert counts["hi"] / 1000 == pytest.approx(0.75, abs=0.05)


def test_a_corpus_with_one_reply_is_refused():
    with pytest.raises(InputError, match="two different replies"):
        FalseReplies([["yes", "yes"]])
