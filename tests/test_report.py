import csv
import json
import math
import re
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest
import tiny
from driving import write
from logs import garbled, references, run_here, world_log
from markdown_it import MarkdownIt
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.metrics import learned
from kgdg_agents.research.jobs import read_step
from kgdg_agents.research.report_tables import verdict
from kgdg_agents.research.scores import COLUMNS, Difference
from kgdg_agents.research.tables import Estimate

WANTED = references()


@pytest.fixture
def report(tmp_path):
    """Runs the command, and gives the rows of its CSV that match."""

    def _report(*arguments):
        main(["report", *map(str, arguments), "--no-meteor", "--out", str(tmp_path / "out")])
        with (tmp_path / "out" / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = list(csv.DictReader(file))

        def rows(table, system):
            found = {}
            for cell in cells:
                if cell["table"].startswith(table) and cell["system"] == system:
                    found.setdefault((cell["table"], cell["row"]), {})[cell["column"]] = cell[
                        "value"
                    ]
            return list(found.values())

        return rows

    return _report


@pytest.fixture(scope="module")
def conddl_runs(backbones, tmp_path_factory):
    def is_quick(step):
        return not re.search(r"1in16|no-dual-1in|batchsize-4|weight", str(step.folder))

    folder = tmp_path_factory.mktemp("conddl")
    return run_here("conddl", backbones, folder, keeps=is_quick)


@pytest.fixture(scope="module")
def dcdial_runs(gpt2, tmp_path_factory):
    folder = run_here("dcdial", gpt2, tmp_path_factory.mktemp("dcdial"))
    return run_here("dcdial", gpt2, folder, seeds=[2], only=["main"])


def parlai_report(path):
    return json.loads(path.read_text())["report"]


def test_every_figure_is_the_one_that_eval_model_reported(report, conddl_runs):
    keys = [key for key in COLUMNS if not key.startswith(("emb_", "meteor", *learned.KEYS))]
    rows = report(conddl_runs, "--metrics", *keys)
    for label, file in [
        ("ConDDL", "conddl/seed-1/test"),
        ("ConDDL, consensus of 4", "conddl/seed-1/consensus"),
        ("Floor: quote the TF-IDF pick", "floor-quote/test"),
    ]:
        (row,), reported = rows("Scores", label), parlai_report(conddl_runs / f"{file}.json")
        expected = {COLUMNS[k].title: reported[k] * COLUMNS[k].scale for k in keys if k in reported}
        assert len(expected) > 15
        assert {title: float(row[title]) for title in expected} == pytest.approx(expected, abs=1e-6)


def test_conddls_page_has_its_curve_search_and_replies(report, conddl_runs, tmp_path):
    rows = report(conddl_runs)
    assert [row["Training data"] for row in rows("Less training", "Plain BART")] == ["1", "1/64"]
    assert {row["Against"] for row in rows("Variants against", "Without diffusion")} == {"ConDDL"}
    assert {row["Against"] for row in rows("Against", "ConDDL")} == {"Plain BART"}
    trial = parlai_report(conddl_runs / "search-learningrate-0.0006-batchsize-8/seed-1/valid.json")
    (row,) = rows("Search: valid", "'--learningrate 0.0006 --batchsize 8")
    assert float(row["Perplexity"]) == pytest.approx(trial["ppl"])
    assert rows("Settings", "ConDDL, consensus of 4")[0]["Samples a reply"] == "4"
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("<img") == 1 and "Replies side by side" in page
    assert "Data: kgdg:sample --eval-dialogues 60. Split: sample of test" in page
    assert "nltk-lower" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert (tmp_path / "out" / "low-resource-test.pdf").read_bytes().startswith(b"%PDF")


def test_a_moved_folder_shows_its_seeds_and_attention(report, dcdial_runs, tmp_path, capsys):
    moved = shutil.copytree(dcdial_runs, tmp_path / "moved")
    (moved / "no-encoder/seed-1/test.json").unlink()
    rows = report(moved)
    assert "no-encoder/seed-1/test: not finished" in capsys.readouterr().err
    assert not rows("Scores", "Without the encoder")
    ppl = [parlai_report(moved / f"dcdial/seed-{seed}/test.json")["ppl"] for seed in (1, 2)]
    spread = [float(row["Perplexity"]) for row in rows("Spread", "DcDial")]
    assert spread == pytest.approx([*ppl, stdev(ppl)])
    mean = float(rows("Scores", "DcDial")[0]["Perplexity"])
    assert mean == pytest.approx(math.exp(fmean(map(math.log, ppl))))
    # The baseline has seed 1 alone, so seed 2 stays out of their difference.
    (test,) = [row for row in rows("Against", "DcDial") if row["Metric"] == "Perplexity"]
    plain = parlai_report(moved / "plain-gpt2/seed-1/test.json")["ppl"]
    assert float(test["Difference"]) == pytest.approx(ppl[0] - plain)
    shares = [json.loads(path.read_text()) for path in moved.glob("one-stage/*/attention.json")]
    shown = float(rows("Attention", "Without two stages")[0]["Attention on Y_T"])
    assert shown == pytest.approx(100 * fmean(each["attention_share"] for each in shares))
    assert (tmp_path / "out" / "attention.pdf").exists()
    with pytest.raises(InputError, match="not two seeds of one command"):
        report(dcdial_runs, moved)
    assert report(dcdial_runs, f"Again={moved}")("Scores", "Again: DcDial")


def test_a_folder_of_format_1_still_opens(report, tmp_path):
    runs = shutil.copytree(Path(__file__).parent / "fixtures/format-1/runs", tmp_path / "runs")
    EvalModel.main(*read_step(runs / "floor-echo" / "test.step.json").arguments()[2:])
    assert float(report(runs)("Scores: test", "Floor: echo the partner")[0]["F1"]) > 0


def test_a_folder_of_format_2_still_opens_and_resumes(report, tmp_path, capsys):
    runs = shutil.copytree(Path(__file__).parent / "fixtures/format-2/runs", tmp_path / "runs")
    assert "as_before" in (runs / "floor-quote/test.jsonl").read_text()
    # These need each turn's pool, which most messages of the log leave out.
    keys, then = (
        ["f1", "knowledge_acc", "knowledge_mrr"],
        parlai_report(runs / "floor-quote/test.json"),
    )
    (row,) = report(runs, "--metrics", *keys)("Scores: test", "Floor: quote the TF-IDF pick")
    assert [float(row[COLUMNS[k].title]) for k in keys] == pytest.approx(
        [100 * then[k] for k in keys]
    )
    main(["reproduce", "dcdial", "-t", "kgdg:sample", "--only", "floor-quote", "--out", str(runs)])
    said = capsys.readouterr().out
    assert "test (done)" in said and "started" not in said


def test_a_stock_agent_joins_a_folders_table(report, dcdial_runs, tmp_path):
    log = tmp_path / "parrot.jsonl"
    EvalModel.main(
        "-m", "repeat_label", "-t", "kgdg:sample", "-dt", "test", "--world-logs", str(log)
    )
    assert float(report(dcdial_runs, log)("Scores", "parrot")[0]["F1"]) == 100


def test_logs_of_a_stock_task_pair_up_whatever_their_batches(report, tmp_path):
    for name, agent, size in [("label", "repeat_label", "1"), ("query", "repeat_query", "3")]:
        task = ["-t", "integration_tests:multiturn", "-dt", "valid", "-bs", size]
        EvalModel.main("-m", agent, *task, "--world-logs", str(tmp_path / f"{name}.jsonl"))
    rows = report(tmp_path / "query.jsonl", tmp_path / "label.jsonl")
    assert rows("Against query", "label")[0]["Verdict"] == "better, at one seed"


@pytest.mark.parametrize("flag", ["prepend_gold_knowledge", "only_checked_knowledge"])
def test_a_stock_teachers_gold_is_named_too(report, tmp_path, flag):
    log = world_log(tmp_path / "a.jsonl", WANTED)
    (tmp_path / "a.metadata").write_text(json.dumps({"opt": {flag: True}}))
    assert report(log)("Scores", "a (given the gold knowledge)")


def test_gold_knowledge_is_named_in_its_row(report, trained, tmp_path):
    tiny.evaluate(trained, "--knowledge-mode", "gold", "--world-logs", str(tmp_path / "a.jsonl"))
    rows = report(tmp_path / "a.jsonl")
    assert rows("Settings", "a (given the gold knowledge)")[0]["Knowledge"] == "gold"


def test_real_gaps_are_found_and_equal_systems_are_not_told_apart(report, tmp_path):
    shares = {"base": (0.5, 0), "twin": (0.5, 1), "good": (0.1, 2), "bad": (0.9, 3)}
    logs = [world_log(tmp_path / f"{n}.jsonl", garbled(WANTED, *s)) for n, s in shares.items()]
    rows = report(*reversed(logs), "--baseline", "base")
    verdicts = {name: rows("Against base", name)[0]["Verdict"] for name in ("twin", "good", "bad")}
    words = {"good": "better, at one seed", "bad": "worse, at one seed"}
    assert verdicts == {"twin": "within noise", **words}
    perfect = world_log(tmp_path / "perfect.jsonl", WANTED)
    worse = world_log(tmp_path / "worse.jsonl", garbled(WANTED, 0.6))
    for second, expected in [(logs[2], "better"), (worse, "seeds disagree")]:
        seeds = report(logs[0], f"Ours={perfect}", f"Ours={second}")
        assert seeds("Against base", "Ours")[0]["Verdict"] == expected
    assert float(rows("Scores", "Floor: echo the partner")[0]["F1"]) == 0


@pytest.mark.parametrize(
    ("by_seed", "p_value", "expected"),
    [
        ([-1.0, -3.0], 0.01, "better"),
        ([-2.0], 0.01, "better, at one seed"),
        ([1.0, -5.0], 0.01, "seeds disagree"),
        ([-1.0, -3.0], 0.06, "within noise"),
    ],
)
def test_a_verdict_needs_every_seed(by_seed, p_value, expected):
    assert verdict(Difference(Estimate(-2.0), 0.0, by_seed), p_value, True) == expected


def test_perplexities_over_other_tokens_are_not_tested(report, tmp_path):
    logs = [
        world_log(
            tmp_path / f"{name}.jsonl", WANTED, metrics={"ppl": 1, "loss": loss, "llen": size}
        )
        for name, loss, size in [("a", 2.0, 7), ("b", 1.0, 7), ("c", 1.0, 9)]
    ]
    rows = report(*logs)
    assert "Perplexity" in {row["Metric"] for row in rows("Against", "b")}
    assert "Perplexity" not in {row["Metric"] for row in rows("Against", "c")}


def test_replies_by_id_score_as_their_log_does(report, tmp_path):
    replies = garbled(WANTED, 0.4) | {"d0/0": ""}
    lines = [json.dumps({"Reply": text, "ID": name}) for name, text in reversed(replies.items())]
    theirs = write(tmp_path / "theirs.jsonl", "\ufeff" + "\r\n".join(lines) + "\r\n\r\n")
    rows = report(theirs, world_log(tmp_path / "ours.jsonl", replies))
    assert rows("Scores", "theirs") == rows("Scores", "ours") != []


def test_quoted_rows_follow_the_task(report, tmp_path):
    log = world_log(tmp_path / "a.jsonl", WANTED)
    assert not report(log)("Scores", "DcDial (quoted)")
    write(tmp_path / "a.metadata", [{"opt": {"task": "kgdg:cmu_dog", "datatype": "test"}}])
    rows = report(log)
    assert float(rows("Scores: test", "DcDial (quoted)")[0]["F1"]) == 14.6
    assert float(rows("Scores: test", "ConDDL (quoted)")[0]["BLEU-4"]) == 4.5


def test_a_path_without_runs_is_named(report, tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        report(tmp_path / "nowhere")
    with pytest.raises(InputError, match="is not a folder with a finished run"):
        report(tmp_path)


def test_runs_on_other_examples_are_refused(report, tmp_path):
    log, fewer = world_log(tmp_path / "a.jsonl", WANTED), dict(list(WANTED.items())[:-2])
    with pytest.raises(InputError, match=r"b.jsonl lacks 2 that .*a.jsonl has, such as d11/1"):
        report(log, world_log(tmp_path / "b.jsonl", fewer))
    with pytest.raises(InputError, match="d3/1 has one reference"):
        report(log, world_log(tmp_path / "b.jsonl", WANTED, WANTED | {"d3/1": "Another."}))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([{"example_id": "d0/0", "text": "a"}] * 2, "line 2: d0/0 has a reply already"),
        ([{"example_id": "d0/0", "text": "a"}, {"example_id": "d0/1"}], "line 2: this is neither"),
        ([{"example_id": "d0/0", "text": ["a"]}], "line 1, text: .* is not text"),
        ([{"example_id": "d0/0", "text": "a", "evidence": 3}], "line 1, evidence"),
        ([{"example_id": "d0/0", "text": "a"}], "has no references"),
    ],
)
def test_bad_files_of_replies_name_their_place(report, tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        report(write(tmp_path / "theirs.jsonl", lines))


def test_names_and_replies_stay_text_in_every_format(report, tmp_path):
    name, reply = r"@SUM(1) | <b>50%_x</b> & \input{x} $", "<script>alert(1)</script>"
    log = world_log(tmp_path / "a.jsonl", dict.fromkeys(WANTED, reply), evidence=["<img src=x>"])
    assert report(f"{name}={log}")("Scores", f"'{name}")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in page and not re.search("<script|<b>|<img", page)
    rendered = MarkdownIt().enable("table").render((tmp_path / "out" / "tables.md").read_text())
    assert r"<td>@SUM(1) | &lt;b&gt;50%_x&lt;/b&gt; &amp; \input{x} $</td>" in rendered
    latex = (tmp_path / "out" / "tables.tex").read_text()
    assert r"50\%\_x" in latex and r"\& \textbackslash{}input\{x\} \$" in latex
