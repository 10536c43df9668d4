"""Scores through `eval_model`, `train_model` and `kgdg score`, and the floors."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pytest
from driving import messages, write
from parlai.core.metrics import F1Metric, dict_report
from parlai.scripts.eval_model import EvalModel
from tiny import train

from kgdg_agents.agents.floor import floor_reply
from kgdg_agents.dialogue import Context, Turn
from kgdg_agents.errors import InputError

KEYS = {
    *("f1", "dist_1", "dist_2", "entropy_4", "avg_len", "rouge_1_f", "rouge_2_f", "rouge_l_f"),
    *("corpus_bleu_1", "corpus_bleu_2", "corpus_bleu_3", "corpus_bleu_4"),
    *("empty_rate", "stutter_rate", "loop_rate"),
}
KNOWLEDGE_KEYS = {"knowledge_f1", "copy_rate", "grounding"}
QUOTE = ("-m", "kgdg_agents/floor", "--floor", "quote")
SAMPLE = ("-t", "kgdg:sample", "-dt", "train:evalmode")


def evaluate(*flags):
    return dict_report(EvalModel.main("--meteor", "false", *map(str, flags)))


def assert_agree(report, scored, keys):
    keys = {*keys, "exs"}
    assert {k: report[k] for k in keys} == pytest.approx({k: scored[k] for k in keys}, rel=1e-9)


def test_the_published_systems_replies_get_their_known_scores(samples, score):
    found = score(samples / "lmedr_replies.txt", samples / "lmedr_references.txt")
    known = {"f1": 0.21986, "dist_1": 0.0237, "dist_2": 0.1311, "entropy_4": 9.2, "avg_len": 11.14}
    known |= {f"corpus_bleu_{n}": v for n, v in enumerate([0.2577, 0.14, 0.0851, 0.0555], 1)}
    assert {key: found[key] for key in known} == pytest.approx(known, rel=0.002)


@pytest.mark.parametrize("batch", [1, 5, 64])
def test_eval_model_agrees_with_kgdg_score_at_any_batch_size(tmp_path, score, batch):
    vectors = ("--word-vectors", write(tmp_path / "v.txt", "the 1 0\nis 1 2\na -3 1\n"))
    log = tmp_path / "log.jsonl"
    report = evaluate(*QUOTE, *SAMPLE, "-bs", batch, "--world-logs", log, *vectors)
    keys = KEYS | {"emb_average", "emb_extrema", "emb_greedy"}
    everything = keys | KNOWLEDGE_KEYS | {"knowledge_acc"}
    assert report["exs"] == 87 and 0.5 < report["knowledge_acc"] < 1
    assert_agree(report, score(log, *vectors), everything)
    assert_agree(report, evaluate(*QUOTE, *SAMPLE, *vectors), everything)

    pairs = [pair for line in log.read_text().splitlines() for pair in json.loads(line)["dialog"]]
    replies = write(tmp_path / "replies.txt", "\n".join(reply["text"] for _, reply in pairs))
    references = write(tmp_path / "refs.txt", "\n".join(m["eval_labels"][0] for m, _ in pairs))
    assert_agree(report, score(replies, references, *vectors), keys)


@pytest.mark.parametrize("hidden", ["false", "true"])
def test_the_teacher_scores_parlais_own_agents_as_ours_score_themselves(hidden):
    flags = (*SAMPLE, "-bs", 3, "--hide-labels", hidden)
    stock = evaluate("-m", "fixed_response", "--fixed-response", "It takes an hour.", *flags)
    ours = evaluate("-m", "kgdg_agents/floor", "--floor-reply", "It takes an hour.", *flags)
    assert stock == ours and stock.keys() >= KEYS | KNOWLEDGE_KEYS
    assert stock["dist_1"] == 5 / (5 * 87) and "knowledge_acc" not in stock


def test_several_tasks_are_pooled_as_their_logs_are(tmp_path, score):
    own = write(tmp_path / "own" / "valid.jsonl", [{"knowledge": "Tea.", "turns": ["Hi", "Tea"]}])
    flags = ("-t", "kgdg:sample,kgdg:file", "--kgdg-data", own.parent, "--aggregate-micro", "true")
    report = evaluate(*QUOTE, *flags, "--world-logs", tmp_path / "log.jsonl")
    assert (report["exs"], report["kgdg:file/f1"]) == (9, 1)
    assert_agree(report, score(*tmp_path.glob("log_*.jsonl")), KEYS | KNOWLEDGE_KEYS)


@pytest.mark.parametrize("model", ["trained", "trained_dcdial"])
def test_our_models_are_scored_once(request, model, tmp_path, score):
    log = tmp_path / "log.jsonl"
    flags = ("-t", "kgdg:sample", "-bs", 2, "--world-logs", log)
    report = evaluate("-mf", request.getfixturevalue(model), *flags)
    assert_agree(report, score(log), KEYS | KNOWLEDGE_KEYS | {"knowledge_acc"})


def test_a_log_is_scored_though_it_lacks_the_agents_own_document(trained, tmp_path, score):
    log, notes = tmp_path / "log.jsonl", write(tmp_path / "notes.txt", "Tea is hot.")
    flags = ("-t", "kgdg:sample", "--knowledge-path", notes, "--world-logs", log)
    assert_agree(evaluate("-mf", trained, *flags), score(log), KEYS | {"knowledge_acc"})


@pytest.mark.parametrize("task", ["wizard_of_wikipedia", "cmu_dog", "personachat"])
def test_our_agents_bring_their_metrics_to_stock_tasks(corpora, trained, task, tmp_path, score):
    log = tmp_path / "log.jsonl"
    report = evaluate("-mf", trained, "-t", task, "-ne", 6, "-bs", 2, "--world-logs", log)
    marked = report.keys() & {"knowledge_acc", "knowledge_f1"}
    assert len(marked) == {"wizard_of_wikipedia": 2, "cmu_dog": 1, "personachat": 0}[task]
    assert_agree(report, score(log), KEYS | {"copy_rate", "grounding"} | marked)


def test_floors_on_the_convai2_validation_set(corpora):
    turns = messages("kgdg:personachat", datatype="test")
    for floor, known in [("fixed", 0.188), ("echo", 0.139)]:
        said = (floor_reply(floor, Context((Turn(turn["text"]),)))["text"] for turn in turns)
        scores = (F1Metric.compute(s, t["eval_labels"]) for s, t in zip(said, turns, strict=True))
        assert mean(map(float, scores)) == pytest.approx(known, abs=0.001)


def test_the_echo_floor_repeats_the_partner(tmp_path):
    evaluate(*QUOTE, "--floor", "echo", *SAMPLE, "--world-logs", log := tmp_path / "log.jsonl")
    asked, reply = json.loads(log.read_text().splitlines()[0])["dialog"][-1]
    assert reply["text"] == asked["text"]


@pytest.mark.parametrize(("metric", "best"), [("entropy_4", max), ("loop_rate", min)])
def test_a_validation_metric_has_its_direction_and_never_solves_the_task(
    backbones, tmp_path, metric, best
):
    flags = ("-vmt", metric, "-vstep", "1", "-tstep", "4", "--meteor", "false")
    train(backbones, tmp_path / "model", *flags)
    stats = json.loads((tmp_path / "model.checkpoint.trainstats").read_text())
    values = [report[metric] for report in stats["valid_reports"]]
    assert len(values) == 4 and stats["best_valid"] == best(values)
    saved = json.loads((tmp_path / "model.opt").read_text())
    assert (saved["validation_metric_mode"] or "max") == best.__name__


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-vmt emb_greedy", "needs --word-vectors"),
        ("-vmt meteor --meteor false", "needs --meteor true and WordNet"),
        ("--word-vectors nowhere.txt", "Cannot read --word-vectors nowhere.txt"),
    ],
)
def test_a_metric_that_cannot_be_had_is_refused_before_training(
    backbones, tmp_path, flags, message
):
    with pytest.raises(InputError, match=message):
        train(backbones, tmp_path / "model", *flags.split())


def test_text_files_as_people_save_them(tmp_path, score):
    clean = score(write(tmp_path / "a", "Tea is hot\n\n"), write(tmp_path / "b", "Tea\nMilk\n"))
    assert (clean["exs"], clean["empty_rate"], clean["f1"]) == (2, 0.5, 0.25)
    replies = write(tmp_path / "c", "\ufeff Tea is hot \r\n\r\n\r\n\r\n")
    assert score(replies, write(tmp_path / "d", "Tea\r\nMilk")) == clean


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "x\ny\n", "b.txt": "x\n"}, r"a.txt has 2 lines, and .*b.txt has 1"),
        ({"a.txt": "x\n", "b.txt": "x\ny\n"}, r"a.txt has 1 lines"),
        ({"a.txt": "x\ny\n", "b.txt": "\ny\n"}, "b.txt, line 1: the reference is blank"),
        ({"a.txt": "", "b.txt": ""}, "b.txt is empty"),
        ({"a.txt": "x"}, "Give two text files"),
        ({"a.csv": "x", "b.csv": "x"}, "not plain text"),
        ({"a.jsonl": [{}], "b.txt": "x"}, "holds its own references"),
        ({"a.jsonl": [{"text": "x"}]}, "a.jsonl, line 1: this is no world log"),
        ({"a.jsonl": [{"dialog": [[{"text": "x"}, {"text": "y"}]]}]}, "no `eval_labels`"),
        ({"a.jsonl": [{"dialog": [[{"eval_labels": ["x"]}, {}]]}]}, "no `text`"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, score, files, message):
    with pytest.raises(InputError, match=message):
        score(*(write(tmp_path / name, content) for name, content in files.items()))


def test_the_command_says_once_what_is_missing_and_leaves_it_out(tmp_path):
    lines = write(tmp_path / "a.txt", "Tea is hot.\nMilk is not.\n")
    command = [Path(sys.executable).with_name("kgdg"), "score", lines, lines]
    bare = os.environ | {"NLTK_DATA": str(tmp_path), "HOME": str(tmp_path)}
    result = subprocess.run(command, env=bare, capture_output=True, text=True, check=True)
    shown = dict(line.split() for line in result.stdout.splitlines())
    assert shown.keys() == KEYS | {"exs", "signature"} and shown["corpus_bleu_4"] == "1.0000"
    assert "|meteor:none|vectors:none|" in shown["signature"]
    assert (
        result.stderr.count("nltk.downloader wordnet") == result.stderr.count("glove.6B.zip") == 1
    )
