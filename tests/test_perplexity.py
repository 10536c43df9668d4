"""Both perplexities, through `eval_model`, `kgdg score` and `kgdg report`."""

import csv
import json
import math
from statistics import fmean

import pytest
import tiny
from driving import write
from logs import references, world_log
from parlai.core.metrics import dict_report
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.cli import main
from kgdg_agents.errors import InputError

REPLIES = ["Yes.", "It takes an hour.", "The ferry leaves at nine, and so on. " * 12]


@pytest.fixture
def evaluate(tmp_path):
    dialogues = [{"knowledge": "Tea is hot.", "turns": ["Well?", reply]} for reply in REPLIES]
    data = write(tmp_path / "data" / "valid.jsonl", dialogues).parent

    def _evaluate(model, cut):
        log = tmp_path / f"{cut}.jsonl"
        flags = ["-mf", model, "-t", "kgdg:file", "--kgdg-data", data, "--label-truncate", cut]
        flags += ["--truncate", 32, "--knowledge-truncate", 32, "-bs", 2, "--meteor", "false"]
        return dict_report(EvalModel.main(*map(str, [*flags, "--world-logs", log]))), log

    return _evaluate


def scores(folder, *logs):
    main(["report", *map(str, logs), "--no-meteor", "--out", str(folder)])
    with (folder / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for cell in csv.DictReader(file) if cell["table"].startswith("Scores")]
    return {(c["system"], c["column"]): c["value"] for c in cells if "erplexity" in c["column"]}


@pytest.mark.parametrize("model", ["trained", "trained_dcdial"])
def test_the_mean_is_of_each_replys_perplexity_cut_at_64(request, model, evaluate, score, tmp_path):
    report, log = evaluate(request.getfixturevalue(model), 64)
    turns = [json.loads(line)["dialog"][0][1]["metrics"] for line in log.read_text().splitlines()]
    assert min(t["llen"] for t in turns) < 64 < max(t["llen"] for t in turns)
    tokens = [min(turn["llen"], 64) for turn in turns]
    pooled = math.exp(sum(t["loss"] * n for t, n in zip(turns, tokens, strict=True)) / sum(tokens))
    expected = pytest.approx([pooled, fmean(math.exp(turn["loss"]) for turn in turns)], rel=1e-5)
    table = scores(tmp_path / "out", log)
    assert [float(table["64", title]) for title in ("Perplexity", "Mean perplexity")] == expected
    assert [[found["ppl"], found["mean_ppl"]] for found in (report, score(log))] == [expected] * 2
    assert report["ppl"] != pytest.approx(report["mean_ppl"], rel=0.01)


@pytest.mark.parametrize("cut", [40, 80])
def test_another_cut_has_no_mean_and_a_column_of_its_own(trained, cut, evaluate, score, tmp_path):
    (report, log), (_, usual) = evaluate(trained, cut), evaluate(trained, 64)
    assert "ppl" in report and "mean_ppl" not in report
    assert "ppl" in (scored := score(log)) and "mean_ppl" not in scored
    assert "--label-truncate 64" in score.notes
    assert scores(tmp_path / "out", log, usual).keys() == {
        (str(cut), f"Perplexity, cut at {cut}"),
        ("64", "Perplexity, cut at 64"),
        ("64", "Mean perplexity"),
    }


def test_logs_of_which_only_one_has_losses_get_no_perplexity(tmp_path, score):
    metrics = {"ppl": 1, "loss": 2.0, "llen": 7}
    scored = world_log(tmp_path / "a.jsonl", references(), metrics=metrics)
    assert score(scored)["ppl"] == pytest.approx(math.exp(2))
    assert "ppl" not in score(scored, world_log(tmp_path / "b.jsonl", references()))


def test_the_mean_is_minimised_as_a_validation_metric(backbones, tmp_path):
    flags = ("-vmt", "mean_ppl", "-tstep", "2", "--skip-generation", "true")
    with pytest.raises(InputError, match="needs --label-truncate 64"):
        tiny.train(backbones, tmp_path / "model", *flags, "--label-truncate", "12")
    tiny.train(backbones, tmp_path / "model", *flags, "--label-truncate", "64")
    assert json.loads((tmp_path / "model.opt").read_text())["validation_metric_mode"] == "min"
