"""Scores of rankings, candidates and declining."""

import json
import random

import pytest
from driving import write
from parlai.scripts.eval_model import EvalModel
from sklearn.metrics import label_ranking_average_precision_score, precision_score, recall_score
from test_scoring import QUOTE, SAMPLE, evaluate

from kgdg_agents.dialogue import STOCK_FALLBACK
from kgdg_agents.errors import InputError

POOL = [f"Fact {n}." for n in range(12)]


def log_of(folder, pairs):
    asked = {"text": "Hi", "eval_labels": ["Hello."], "knowledge": POOL}
    dialogs = [{"dialog": [[asked | turn, {"text": "So."} | reply]]} for turn, reply in pairs]
    return write(folder / "log.jsonl", dialogs)


def test_recall_counts_every_right_sentence_and_mrr_the_first(tmp_path, score):
    in_order = {"ranking": list(range(12))}
    golds = [[POOL[1], POOL[4], POOL[5], POOL[11]], [POOL[0]], ["Not in the pool."], []]
    found = score(log_of(tmp_path, [({"gold": gold}, in_order) for gold in golds]))
    recalls = [found[f"knowledge_recall@{depth}"] for depth in (1, 5, 10)]
    assert recalls == pytest.approx([1 / 3, (2 / 4 + 1) / 3, (3 / 4 + 1) / 3])
    assert found["knowledge_mrr"] == pytest.approx((1 / 2 + 1) / 3)


def test_mrr_and_declining_agree_with_scikit_learn(tmp_path, score):
    rng = random.Random(0)
    rankings = [rng.sample(range(12), 12) for _ in range(40)]
    lacks, declines = ([rng.random() < 0.4 for _ in rankings] for _ in range(2))
    ways = [
        {"declined": True},
        {"origin": "fallback"},
        {"text": f"Sorry! {STOCK_FALLBACK.upper()}"},
        {"text": "I cannot find that in what I\u2019ve read"},
    ]
    pairs = [
        (
            {"gold": POOL[:1], "answerable": not lack},
            {"ranking": r} | (rng.choice(ways) if d else {}),
        )
        for r, lack, d in zip(rankings, lacks, declines, strict=True)
    ]
    found = score(log_of(tmp_path, [*pairs, ({}, {"declined": True})]))
    merits = [[-ranking.index(index) for index in range(12)] for ranking in rankings]
    mrr = label_ranking_average_precision_score([[1] + [0] * 11] * 40, merits)
    assert found["knowledge_mrr"] == pytest.approx(mrr)
    assert found["decline_precision"] == pytest.approx(precision_score(lacks, declines))
    assert found["decline_recall"] == pytest.approx(recall_score(lacks, declines))


@pytest.mark.parametrize("field", [{"ranking": [12]}, {"ranking": "0"}, {"declined": "no"}])
def test_a_field_of_the_wrong_kind_is_named(tmp_path, score, field):
    with pytest.raises(InputError, match=rf"log\.jsonl, line 1: `{next(iter(field))}` is"):
        score(log_of(tmp_path, [({}, field)]))


def test_a_label_that_is_no_reply_is_compared_with_nothing(tmp_path, score):
    turn = {"gold": POOL[:1], "placeholder_label": True}
    found = score(log_of(tmp_path, [(turn, {"ranking": [0]})]))
    assert found["knowledge_mrr"] == 1 and not found.keys() & {"f1", "corpus_bleu_1", "rouge_l_f"}


def test_hits_at_1_is_parlais(tmp_path, score):
    log = tmp_path / "log.jsonl"
    flags = ("-m", "random_candidate", "-t", "integration_tests:candidate", "--world-logs", log)
    report = EvalModel.main(*map(str, flags))
    assert 0 < score(log)["hits@1"] == report["hits@1"].value() < 1


def test_the_quoting_floor_ranks_its_pool(tmp_path, score):
    report = evaluate(*QUOTE, *SAMPLE, "--world-logs", log := tmp_path / "log.jsonl")
    assert report["knowledge_recall@1"] < report["knowledge_mrr"] < report["knowledge_recall@10"]
    assert score(log)["knowledge_mrr"] == pytest.approx(report["knowledge_mrr"])


def test_curly_quotes_score_as_straight_ones(tmp_path, score):
    straight = "She said \"we aren't 'open' on Sundays\", didn't she?"
    curly = "She said \u201cwe aren\u2019t \u2018open\u2019 on Sundays\u201d, didn\u2019t she?"
    plain, typed = write(tmp_path / "a.txt", straight), write(tmp_path / "b.txt", curly)
    assert score(typed, plain) == score(plain, typed) == score(plain, plain)

    data = write(tmp_path / "d" / "valid.jsonl", json.dumps({"turns": ["Open?", curly]})).parent
    flags = ("-t", "kgdg:file", "--kgdg-data", data, "-m", "fixed_response")
    assert evaluate(*flags, "--fixed-response", straight)["f1"] == 1
