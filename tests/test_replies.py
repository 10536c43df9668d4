"""What a trained model may and may not respond to, through the ParlAI agent."""

import random
from itertools import pairwise

import pytest
import torch
from tiny import ANSWERS, EXAMPLES, FACTS, QUESTIONS, load, replies, train

from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.models.conddl import training
from kgdg_agents.models.decoding import greedy

MESSAGES = [
    {
        "text": question,
        "knowledge": "\n".join(f"Things __knowledge__ {fact}" for fact in FACTS),
        "title": "Things",
        "checked_sentence": fact,
        "eval_labels": [answer],
    }
    for question, fact, answer in zip(QUESTIONS, FACTS, ANSWERS, strict=True)
]
SEARCHES = {
    "greedy": [],
    "beam": ["--inference", "beam", "--beam-size", "3"],
    "nucleus": ["--inference", "nucleus"],
    "topk": ["--inference", "topk", "--beam-size", "2"],
    "delayedbeam": ["--inference", "delayedbeam", "--beam-size", "2", "--beam-delay", "3"],
}


def said(agent, messages):
    return [(r["text"], [e["text"] for e in r["evidence"]]) for r in replies(agent, messages)]


def changed(**fields):
    return [{**message, **fields} for message in MESSAGES]


@pytest.fixture(scope="module")
def agent(trained):
    return load(trained)


@pytest.mark.parametrize("iterations", ["0", "1", "2"])
def test_gold_fields_and_labels_change_no_reply(trained, iterations):
    agent = load(trained, "--dual-iterations", iterations)

    def with_scores(messages):  # A leak moves a score long before it flips a selection.
        return [(reply["text"], reply["evidence"]) for reply in replies(agent, messages)]

    expected = with_scores(MESSAGES)
    assert len({text for text, _ in expected}) > 1
    for messages in (
        [{key: message[key] for key in ("text", "knowledge")} for message in MESSAGES],
        changed(checked_sentence=FACTS[1], title="Else", eval_labels=["No."]),
        changed(checked_sentence="no_passages_used"),
        changed(gold=[FACTS[3]]),
    ):
        assert with_scores(messages) == expected


def test_the_gold_sentence_does_not_change_perplexity(agent):
    def perplexities(messages):
        return [reply["metrics"]["ppl"].value() for reply in replies(agent, messages)]

    assert perplexities(changed(checked_sentence=FACTS[1])) == perplexities(MESSAGES)


def test_gold_mode_does_use_the_gold(trained):
    agent = load(trained, "--knowledge-mode", "gold")
    assert [evidence for _, evidence in said(agent, changed(gold=[FACTS[3]]))] == [[FACTS[3]]] * 4
    unlabelled = changed(checked_sentence=None, eval_labels=["Five or six speckled eggs."])
    assert [evidence for _, evidence in said(agent, unlabelled)] == [[FACTS[2]]] * 4


def test_none_mode_ignores_the_pool(trained):
    agent = load(trained, "--knowledge-mode", "none")
    assert said(agent, MESSAGES) == said(agent, changed(knowledge=[]))
    assert not any(evidence for _, evidence in said(agent, MESSAGES))


def test_shuffling_the_pool_changes_no_selection(agent):
    expected = said(agent, changed(knowledge=FACTS))
    assert any(evidence for _, evidence in expected)
    for seed in range(3):
        assert said(agent, changed(knowledge=random.Random(seed).sample(FACTS, 4))) == expected


@pytest.mark.parametrize("flags", SEARCHES.values(), ids=SEARCHES)
def test_batch_size_changes_no_reply(trained, flags):
    agent = load(trained, "--seed", "5", *flags)
    messages = [*MESSAGES, {"text": "Hello there!"}]
    alone = [said(agent, [message])[0] for message in messages]
    assert said(agent, messages) == alone
    assert said(agent, messages[::-1]) == alone[::-1]


def test_the_seed_changes_sampled_replies(trained):
    first, second = (load(trained, "--inference", "nucleus", "--seed", seed) for seed in "12")
    assert said(first, MESSAGES) != said(second, MESSAGES)


def test_changing_the_knowledge_changes_the_reply(build):
    """The question is always the same, so only the knowledge can tell the answers apart."""
    examples = [
        Example(Context((Turn("Tell me."),), (Piece(fact),)), answer, (Piece(fact),))
        for fact, answer in zip(FACTS, ANSWERS, strict=True)
    ]
    model, rng = build(dropout=0.0, label_truncate=24).train(), torch.Generator()
    optimizer = torch.optim.Adam(training.parameter_groups(model, 5e-3, 5e-2))
    for _ in range(120):
        optimizer.zero_grad()
        losses = training.training_step(model, examples, 0, rng).losses
        training.objective(losses, model.settings).backward()
        optimizer.step()
    unlabelled = [Example(example.context) for example in examples]
    written = model.eval().reply(unlabelled, lambda decoding, _: greedy(decoding, 24))
    assert [reply.text for reply in written] == ANSWERS


def test_a_reselection_by_vector_gives_the_reply_for_the_new_evidence(backbones, tmp_path):
    trained = tmp_path / "model"
    train(backbones, trained, "--reselection", "vector")
    agent = load(trained)
    with torch.no_grad():  # Makes the generated knowledge decide, so that selections do change.
        agent.model.selector.generated_update.copy_(
            50 * torch.randn(48, 48, generator=torch.Generator())
        )
        agent.model.selector.stage_weights[1, -2] = -9
    looped = replies(agent, MESSAGES)
    assert any(reply["metrics"]["reselected"].value() for reply in looped)
    pinned = [
        {**message, "gold": [reply["evidence"][0]["text"]]}
        for message, reply in zip(MESSAGES, looped, strict=True)
    ]
    direct = replies(load(trained, "--knowledge-mode", "gold"), pinned)
    for one, other in zip(looped, direct, strict=True):
        assert one["text"] == other["text"]
        assert one["metrics"]["ppl"].value() == pytest.approx(other["metrics"]["ppl"].value(), 1e-4)


def test_skipping_generation_keeps_perplexity_and_evidence(agent, trained):
    skipped = replies(load(trained, "--skip-generation", "true"), MESSAGES)
    for without, whole in zip(skipped, replies(agent, MESSAGES), strict=True):
        assert "text" not in without
        assert without["evidence"] == whole["evidence"]
        assert without["metrics"]["ppl"] == whole["metrics"]["ppl"]


def token_rows(agent, search=None):
    rows = []

    def recording(decoding, generators):
        rows[:] = (search or agent.search)(decoding, generators)
        return rows

    agent.model.eval().reply(EXAMPLES, recording)
    return rows


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_minimum_length_and_ngram_blocking(trained, search):
    flags = ["--beam-min-length", "40", "--label-truncate", "50", "--beam-block-ngram", "2"]
    for row in token_rows(load(trained, *flags, *SEARCHES[search])):
        assert len(row) >= 40
        assert len(set(pairwise(row))) == len(row) - 1


def test_the_block_list_bans_a_word(agent, trained, tmp_path):
    word = agent.model.tokenizer.decode(token_rows(agent)[0][:1])
    (tmp_path / "banned.txt").write_text(word)
    blocked = load(trained, "--beam-block-list-filename", str(tmp_path / "banned.txt"))
    assert all(token_rows(agent)[0][0] not in row for row in token_rows(blocked))


def test_several_sentences_of_evidence_come_best_first(trained):
    evidence = replies(load(trained, "--num-evidence", "3"), MESSAGES)[3]["evidence"]
    scores = [item["score"] for item in evidence]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True) and sum(scores) <= 1


def test_the_report_counts_what_was_cut_or_empty(agent):
    long = "The dough must rest. " * 500
    cut, empty = replies(
        agent, [{"text": long, "knowledge": [long], "eval_labels": [long]}, {"text": "Hi"}]
    )
    names = ("ctrunc", "ktrunc", "ltrunc", "empty_pool")
    assert [cut["metrics"][name].value() for name in names] == [1, 1, 1, 0]
    assert [empty["metrics"][name].value() for name in names] == [0, 0, 0, 1]
    assert empty["evidence"] == [] and empty["text"]


def test_the_backward_agent_finds_the_knowledge_behind_a_reply(trained):
    backward = load(trained, "-m", "kgdg_agents/conddl_backward")
    by_label = [{"text": "Tell me.", "knowledge": FACTS, "eval_labels": [f[2:]]} for f in FACTS]
    by_text = [{"text": fact[2:], "knowledge": FACTS} for fact in FACTS]
    assert [reply["text"] for reply in replies(backward, by_label)] == FACTS
    assert [reply["text"] for reply in replies(backward, by_text)] == FACTS
    (without_pool,) = replies(backward, [{"text": ANSWERS[0]}])
    assert without_pool["text"] == without_pool["generated_knowledge"] != ""
