"""`kgdg reproduce cmu_dog`, on a made-up corpus with tiny backbones."""

import csv
import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from kgdg_zoo.pack import pack
from logs import run_jobs_here, small_cmu_dog, tiny_joint_flags
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.agents.host.world_logs import compact, logged_turns
from kgdg_agents.cli import main, reproduce
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import read_model_file
from kgdg_agents.research import estimates
from kgdg_agents.research.experiments import load_project
from kgdg_agents.research.jobs import read_step
from kgdg_agents.research.plan import Request, plan_jobs

SYSTEMS = ["ConDDL", "ConDDL as published", "Plain BART", "DcDial", "Plain GPT-2"]
FIXED = "Floor: one fixed sentence"


@pytest.fixture(scope="module")
def datapath(tmp_path_factory):
    return str(small_cmu_dog(tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="module")
def run(datapath, backbones, gpt2):
    def _run(out, *flags):
        shrunk = [*tiny_joint_flags(backbones, gpt2), "-dp", datapath, "--size", "cpu"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(reproduce, "run_jobs", run_jobs_here)
            patch.setattr(estimates, "run_jobs", run_jobs_here)
            main(["reproduce", "cmu_dog", *shrunk, "--out", str(out), *map(str, flags)])
        return out

    return _run


@pytest.fixture(scope="module")
def runs(run, tmp_path_factory):
    out = run(tmp_path_factory.mktemp("runs"), "--score", "none")
    assert len(list(out.glob("*/seed-1/model"))) == 5 and not list(out.rglob("*.jsonl"))
    return run(out)


@pytest.fixture
def floor(datapath, tmp_path):
    def _floor(name, *flags, task="kgdg:cmu_dog"):
        flags = ("-m", "kgdg_agents/floor", "--floor", "quote", "--meteor", "false", *flags)
        log = tmp_path / f"{name}.jsonl"
        data = ("-t", task, "-dt", "test", "-dp", datapath, "--world-logs", str(log))
        return log, EvalModel.main(*flags, *data)

    return _floor


def rows(folder, table):
    found = {}
    with (folder / "tables.csv").open(encoding="utf-8-sig", newline="") as file:
        for cell in (cell for cell in csv.DictReader(file) if cell["table"] == table):
            row = found.setdefault(cell["row"], {"System": cell["system"]})
            row[cell["column"]] = cell["value"]
    return list(found.values())


def scores(folder, table="Scores: test"):
    return {row["System"]: row for row in rows(folder, table)}


def report(out, *logs):
    main(["report", *map(str, logs), "--no-meteor", "--out", str(out)])
    return out


@pytest.mark.parametrize("size", ["cpu", "gpu"])
def test_all_five_get_the_same_turns_updates_and_decoding(size):
    jobs = plan_jobs(Request(load_project("cmu_dog"), size, "cmu_dog", Path("out")))
    assert [job[0].label for job in jobs] == SYSTEMS
    names = ["task", "cmu_dog_split", "cmu_dog_pool", "seed", "batchsize", "max_train_steps"]
    names += ["turns_per_group", "lr_scheduler", "inference", "beam_block_ngram", "label_truncate"]
    (shared,) = {tuple(job[0].options[name] for name in names) for job in jobs}
    shared = dict(zip(names, shared, strict=True))
    assert shared["cmu_dog_split"] == "clean"
    assert int(shared["batchsize"]) * int(shared["max_train_steps"]) >= 69962 / 4
    assert {"lora_rank" in job[0].options for job in jobs} == {size == "cpu"}
    assert not any("eval_dialogues" in job[1].options for job in jobs)


@pytest.mark.parametrize(("size", "share"), [("cpu", 0.25), ("gpu", 1.0)])
def test_as_published_has_the_papers_modules(size, share):
    jobs = plan_jobs(Request(load_project("cmu_dog"), size, "cmu_dog", Path("out")))
    options = jobs[SYSTEMS.index("ConDDL as published")][0].options
    assert (options["reselection"], options["plan_input"]) == ("vector", "embeddings")
    assert (float(options["backward_share"]), float(options["plan_share"])) == (share, 1.0)


def test_the_gpus_presets_train_without_adapters(run, tmp_path):
    flags = ("--size", "gpu", "--no-cuda", "--only", "as-published", "--only", "plain-gpt2")
    run(tmp_path, *flags, "--score", "none")
    saved = [json.loads(path.read_text()) for path in tmp_path.glob("*/seed-1/model.opt")]
    assert [opt["lora_rank"] for opt in saved] == [0, 0]


def test_each_row_names_its_split_and_pool(runs):
    table = scores(runs / "report")
    for label in [*SYSTEMS, FIXED]:
        assert (table[label]["Split"], table[label]["Pool"]) == ("clean test", "section")
    assert all({"F1", "Perplexity", "Mean perplexity"} <= table[label].keys() for label in SYSTEMS)
    theirs = table["KAT-TSLF (quoted)"]
    assert (theirs["Split"], theirs["Mean perplexity"]) == ("papers test", "21.7")
    assert "Perplexity" not in theirs and "Mean perplexity" not in table["DcDial (quoted)"]
    assert "BLEU-4" not in table["DcDial (quoted)"]
    assert sum(label.endswith("(quoted)") for label in table) == 8 + 9


def amount(row):
    return [float(row[column]) for column in ("Turns trained", "Updates", "Epochs")]


def test_each_of_our_rows_says_how_much_it_trained(runs):
    # The corpus has 40 training turns.
    table = scores(runs / "report")
    assert [amount(table[label]) for label in SYSTEMS] == [pytest.approx([6, 3, 6 / 40])] * 5
    assert "Updates" not in table[FIXED]


def test_the_amount_adds_up_over_runs_and_survives_packing(run, runs, datapath, tmp_path):
    start = ("--init-model", runs / "plain-bart/seed-1/model", "--train-fraction", "1/2")
    run(tmp_path, "--only", "plain-bart", "--score", "none", *start)
    pack(tmp_path / "plain-bart/seed-1/model", tmp_path / "zoo")
    old = Path(__file__).parent / "fixtures/format-2/model"
    flags = ["-t", "kgdg:cmu_dog", "-dt", "test", "-dp", datapath, "-bs", "32", "--meteor", "false"]
    log = str(tmp_path / "packed.jsonl")
    EvalModel.main("-mf", str(tmp_path / "zoo/model"), *flags, "--world-logs", log)
    assert amount(scores(report(tmp_path, log))["packed"]) == pytest.approx([12, 6, 12 / 40])
    unknown = DataRecord.read(old)
    unknown.add_training(turns=2, updates=1)
    assert unknown.amount == {}


def test_each_model_is_tested_against_its_own_backbone_and_the_fixed_sentence(runs):
    pairs = {(row["System"], row["Against"]) for row in rows(runs / "report", "Paired tests: test")}
    assert pairs == {
        *((label, FIXED) for label in SYSTEMS),
        *((label, "Plain BART") for label in SYSTEMS[:2]),
        ("DcDial", "Plain GPT-2"),
    }


def test_one_evaluation_of_a_model_gives_its_row(runs, datapath, tmp_path):
    log = str(tmp_path / "mine.jsonl")
    flags = ["-t", "kgdg:cmu_dog", "-dt", "test", "-dp", datapath, "-bs", "32", "--meteor", "false"]
    EvalModel.main("-mf", str(runs / "dcdial/seed-1/model"), *flags, "--world-logs", log)
    mine, ours = scores(report(tmp_path, log))["mine"], scores(runs / "report")["DcDial"]
    shared = (mine.keys() & ours.keys()) - {"System"}
    assert len(shared) > 8 and all(mine[column] == ours[column] for column in shared)


def test_the_subset_scores_as_the_papers_split_does(floor, tmp_path):
    (whole, _), (_, expected) = floor("whole"), floor("papers", "--cmu-dog-split", "papers")
    out = report(tmp_path / "out", whole)
    row = scores(out, "Scores: test, papers subset")["whole"]
    assert row["Split"] == "papers turns of clean test"
    for title, key in [("F1", "f1"), ("BLEU-1", "corpus_bleu_1"), ("Dist-1", "dist_1")]:
        assert float(row[title]) == pytest.approx(100 * expected[key].value())
        assert row[title] != scores(out)["whole"][title]


def test_a_run_is_scored_against_its_own_pool(floor, tmp_path):
    section, _ = floor("section")
    document, expected = floor("document", task="kgdg:cmu_dog:cmu_dog_pool=document")
    table = scores(report(tmp_path / "out", section, document))
    assert [table[name]["Pool"] for name in ("section", "document")] == ["section", "document"]
    assert float(table["document"]["F1"]) == pytest.approx(100 * expected["f1"].value())
    assert table["document"]["F1"] != table["section"]["F1"]


def test_a_row_has_the_split_that_its_teacher_used_and_not_its_models(floor, tmp_path):
    log, _ = floor("old")
    (tmp_path / "model.opt").write_text(json.dumps({"cmu_dog_split": "papers"}))
    recorded = json.loads(log.with_suffix(".metadata").read_text())
    recorded["opt"]["model_file"] = str(tmp_path / "model")
    log.with_suffix(".metadata").write_text(json.dumps(recorded))
    assert scores(report(tmp_path / "out", log))["old"]["Split"] == "clean test"


@pytest.mark.parametrize("pool", ["section", "document"])
def test_a_compact_log_reads_as_the_whole_one(floor, pool):
    log, _ = floor("log", "--cmu-dog-pool", pool)
    episodes = [json.loads(line) for line in log.read_text().splitlines()]
    first = episodes[0]["dialog"][0][0]
    for message, _ in episodes[0]["dialog"]:
        message |= {name: first[name] for name in ("knowledge", "gold_passage")}
    del episodes[0]["dialog"][-1][0]["gold_passage"]
    log.write_text("\n".join(map(json.dumps, episodes)))
    written = [message for episode in episodes for message, _ in episode["dialog"]]
    expected = [([p["text"] for p in m["knowledge"]], m.get("gold_passage")) for m in written]
    for _ in range(2):
        compact(log)
        read = [turn.answer for turn in logged_turns(log)]
        assert [([p.text for p in a.pool], a.gold_text) for a in read] == expected
    assert "knowledge" not in json.loads(log.read_text().splitlines()[0])["dialog"][1][0]


def test_the_validation_set_can_be_scored_in_the_same_folder(run, runs, tmp_path):
    out = shutil.copytree(runs, tmp_path / "copy")
    run(out, "--score", "valid", "--only", "plain-gpt2", "--eval-dialogues", "3")
    table = scores(out / "report", "Scores: validation")
    assert table["Plain GPT-2"]["Split"] == "sample of clean valid"
    tests = rows(out / "report", "Paired tests: validation")
    assert {row["Against"] for row in tests} == {FIXED}
    assert not any("quoted" in label for label in table)
    assert scores(out / "report") == scores(runs / "report")


@pytest.mark.parametrize("name", ["plain-bart", "dcdial"])
def test_a_longer_run_goes_on_from_a_copy(run, runs, tmp_path, on_update, name):
    before = {path: path.read_bytes() for path in (runs / name).rglob("*") if path.is_file()}
    updates = []
    on_update(lambda agent, *_: updates.append(agent.updates))
    flags = ("--only", name, "--score", "none", "-tstep", 5, "--continue-from", runs)
    for _ in range(2):
        run(tmp_path, *flags)
    assert updates == [3, 4]
    assert all(path.read_bytes() == content for path, content in before.items())
    kind = "dcdial" if name == "dcdial" else "conddl"
    old, new = (
        read_model_file(f / name / "seed-1/model.checkpoint", kind) for f in (runs, tmp_path)
    )
    assert not all(map(torch.equal, old["weights"].values(), new["weights"].values()))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tstep 2", "it had a larger budget"),
        ("-tstep 5 --lora-rank 2", "only -tstep and -eps may change.*--lora-rank 2"),
        ("--seeds 2", "holds none of these runs"),
    ],
)
def test_going_on_is_refused_where_it_would_be_another_run(run, runs, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, "--continue-from", runs, *flags.split())
    assert not list(tmp_path.rglob("model*"))


def test_a_schedule_that_has_reached_zero_cannot_go_on(run, tmp_path):
    flags = ("--only", "plain-gpt2", "--score", "none", "--lr-scheduler", "linear")
    short = run(tmp_path / "short", *flags)
    with pytest.raises(InputError, match="linear schedule"):
        run(tmp_path / "long", *flags, "-tstep", 5, "--continue-from", short)


def test_one_system_cannot_get_other_flags_than_those_beside_it(run, runs, tmp_path):
    out = shutil.copytree(runs, tmp_path / "copy", ignore=shutil.ignore_patterns("dcdial"))
    with pytest.raises(InputError, match="then: --max-train-steps 3; now: --max-train-steps 9"):
        run(out, "--only", "dcdial", "-tstep", 9)


def plan(capsys):
    lines = capsys.readouterr().out.partition("Experiment ")[2].partition("\n\n")[0].splitlines()
    return {words[1]: words[2:5] for words in map(str.split, lines[1:])}


def test_a_plan_scales_one_trial_to_the_budget(run, tmp_path, capsys, on_update):
    updates = []
    on_update(lambda agent, *_: updates.append(agent.updates))
    flags = ("--only", "conddl", "plain-bart", "--plan", "-tstep")
    run(tmp_path, *flags, 100_000)
    first = plan(capsys)
    run(tmp_path, *flags, 1_000_000, "-eps", 10_000)
    second = plan(capsys)["conddl/seed-1"]
    assert len(updates) == 6 and not list(tmp_path.rglob("model*"))
    assert first["conddl/seed-1"] == first["plain-bart/seed-1"]
    # The corpus has 40 training turns, and a batch has 2.
    assert (first["conddl/seed-1"][0], second[0]) == ("100,000", "200,000")
    assert 0 < float(second[1]) == pytest.approx(2 * float(first["conddl/seed-1"][1]), abs=0.02)


def test_a_plan_rests_on_finished_work_where_there_is_some(run, runs, tmp_path, capsys, on_update):
    out = shutil.copytree(runs, tmp_path / "copy")
    replace(read_step(out / "conddl/seed-1/train.step.json"), seconds=7200).save()
    on_update(lambda *_: pytest.fail("It made a trial."))
    run(out, "--only", "conddl", "--seeds", 1, 2, "--plan")
    assert plan(capsys)["conddl/seed-2"][:2] == ["3", "2.00"]


def test_a_plan_for_a_missing_gpu_makes_no_trial(datapath, tmp_path, capsys):
    flags = ["--size", "gpu", "--no-cuda", "-dp", datapath, "--out", str(tmp_path / "out")]
    main(["reproduce", "cmu_dog", "--plan", *flags])
    assert plan(capsys)["dcdial/seed-1"] == ["26,236", "-", "-"]
    assert not (tmp_path / "out").exists()


@pytest.fixture
def packed(runs, datapath, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLAI_DATAPATH", datapath)
    main(["pack", str(runs), str(tmp_path / "packed")])
    return tmp_path / "packed"


def test_packed_runs_give_the_same_tables(runs, packed, tmp_path):
    out = report(tmp_path / "out", packed)
    for table in ("Scores: test", "Scores: test, papers subset", "Paired tests: test"):
        before, after = rows(runs / "report", table), rows(out, table)
        assert len(before) == len(after) > 5
        for old, new in zip(before, after, strict=True):
            assert old.keys() == new.keys()
            for column in (column for column in old if old[column] != new[column]):
                assert float(new[column]) == pytest.approx(float(old[column]), rel=1e-3, abs=0.1)


def test_packed_runs_hold_no_model_no_corpus_and_no_path_of_their_own(runs, packed):
    files = [path for path in packed.rglob("*") if path.is_file()]
    assert {f.name for f in files} == {
        "test.json",
        "test.jsonl",
        "test.step.json",
        "train.step.json",
    }
    text = "".join(path.read_text() for path in files)
    turn = next(logged_turns(runs / "conddl/seed-1/test.jsonl"))
    private = [str(runs), turn.answer.references[0], *(piece.text for piece in turn.answer.pool)]
    assert not [each for each in private if each in text]


def test_a_system_of_your_own_joins_packed_runs(packed, floor, tmp_path):
    log, expected = floor("mine")
    table = scores(report(tmp_path / "out", packed, log))
    assert float(table["mine"]["F1"]) == pytest.approx(100 * expected["f1"].value())
    assert set(SYSTEMS) < table.keys()


def test_replies_of_your_own_are_tested_against_every_model(packed, tmp_path):
    mine = shutil.copy(packed / "dcdial/seed-1/test.jsonl", tmp_path / "mine.jsonl")
    tests = rows(report(tmp_path / "out", packed, mine), "Paired tests: test")
    assert {row["Against"] for row in tests if row["System"] == "mine"} == {*SYSTEMS, FIXED}


def test_a_packed_run_of_format_1_still_opens(datapath, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLAI_DATAPATH", datapath)
    folder = Path(__file__).parent / "fixtures/format-3/packed"
    lines = (folder / "dcdial/seed-1/test.jsonl").read_text().splitlines()
    totals, tokens, _ = zip(*(json.loads(line)["reference_loss"] for line in lines), strict=True)
    row = scores(report(tmp_path, folder))["DcDial"]
    assert float(row["Perplexity"]) == pytest.approx(math.exp(sum(totals) / sum(tokens)))
    assert amount(row) == pytest.approx([6, 3, 6 / 40])


def test_packing_overwrites_no_other_run(runs, packed, tmp_path):
    before = (runs / "conddl/seed-1/test.jsonl").read_text()
    for source in (runs, packed):
        with pytest.raises(InputError, match="holds the work of a run"):
            main(["pack", str(source), str(runs)])
    assert (runs / "conddl/seed-1/test.jsonl").read_text() == before
    record = packed / "dcdial/seed-1/train.step.json"
    record.write_text(record.read_text().replace('"clean"', '"papers"'))
    with pytest.raises(InputError, match="holds a run of other flags"):
        main(["pack", str(runs), str(packed)])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("test.jsonl", lambda text: text.split("\n", 1)[1], "1 examples, such as both/2"),
        ("test.jsonl", lambda text: text.replace("false]", "0]"), "line 1, reference_loss"),
        ("test.json", lambda text: text.replace("kgdg:cmu_dog", "os:Teacher"), "-t os:Teacher"),
        ("test.json", lambda text: text.replace("kgdg:cmu_dog", "kgdg:file"), "-t kgdg:file"),
        ("test.json", lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
    ],
)
def test_a_damaged_packed_run_is_refused(packed, tmp_path, name, change, message):
    path = packed / "conddl/seed-1" / name
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        report(tmp_path / "out", packed)
