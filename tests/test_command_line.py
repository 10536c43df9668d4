"""The stock `parlai` command, run from outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from driving import texts
from tiny import FACTS, as_flags, evaluate, train, training_flags, updates

PARLAI = str(Path(sys.executable).with_name("parlai"))


def run(folder, *command, typed="", **environment):
    command = [str(part) for part in command]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    return subprocess.run(
        command, cwd=folder, input=typed, env=environment, capture_output=True, text=True
    )


def output(folder, *command, **options):
    result = run(folder, *command, **options)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


def test_train_evaluate_and_chat(backbones, cross_encoders, parlai, tmp_path):
    flags = [*training_flags(backbones, None), "-lstep", "1", "-vstep", "2"]
    log = output(tmp_path, PARLAI, "train_model", *flags)
    model = tmp_path / "kgdg-runs" / "conddl-kgdg-sample" / "model"
    assert f"Model file: {model}" in log and "new best f1" in log
    assert "scores are of a fixed random sample: 4 of 8 turns" in log
    for loss in ("reply", "plan", "select", "backward", "contrast", "pseudo"):
        assert f"{loss}_loss" in log
    assert Path(f"{model}.checkpoint").exists()

    flags = ["-t", "kgdg:sample", "-dt", "test", "-rf", "report.json", "--world-logs", "log.jsonl"]
    parlai("eval_model", "-mf", model, *flags)
    report = json.loads((tmp_path / "report.json").read_text())["report"]
    assert report.keys() >= {"f1", "ppl", "knowledge_acc", "knowledge_f1", "copy_rate"}
    question, reply = json.loads((tmp_path / "log.jsonl").read_text().split("\n")[0])["dialog"][0]
    assert reply["evidence"][0]["text"] in texts(question["knowledge"])

    (tmp_path / "notes.txt").write_text("\n".join(FACTS))
    typed = f"{FACTS[1]}\n\n[DONE]\n{FACTS[2]}\nWhat is --zap?\n"
    flags = ["-mf", model, "--knowledge-path", "notes.txt", "--evidence-threshold", "0.5"]
    chat = output(tmp_path, PARLAI, "interactive", *flags, *as_flags(cross_encoders), typed=typed)
    assert FACTS[1] in chat.split("[evidence]: ")[1].split("(score ")[0]
    assert chat.index("notes.txt:2") < chat.index("CHAT DONE") < chat.rindex("notes.txt:3")
    assert len(chat.splitlines()) < 30
    declined = chat.rpartition("[nearest]: ")[0].rpartition("Enter Your Message:")[2]
    assert "can't find" in chat and "[evidence]" not in declined


def test_a_failed_download_gives_one_message(tmp_path):
    flags = ["-m", "kgdg_agents/conddl", "-t", "kgdg:sample"]
    offline = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    result = run(tmp_path, PARLAI, "train_model", *flags, **offline)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Warning:" not in result.stderr
    assert "Error: Cannot load --backbone facebook/bart-base" in result.stderr
    assert "connection" in result.stderr


def test_self_chat(trained, parlai, tmp_path):
    flags = ["-t", "kgdg:sample", "--selfchat-max-turns", "2", "--outfile", tmp_path / "chat"]
    parlai("self_chat", "-mf", trained, *flags)
    last_turn = json.loads((tmp_path / "chat.jsonl").read_text())["dialog"][-1]
    assert all(message["text"] for message in last_turn)


def test_discovery_is_light_and_loads_each_module_once(tmp_path):
    script = """
import sys
assert not {"torch", "parlai"} & set(sys.modules)
import kgdg_agents.models.conddl.storage, kgdg_agents.models.conddl.training
import kgdg_agents.models.dcdial.storage, kgdg_agents.models.dcdial.training
import kgdg_agents.metrics.scorer, kgdg_agents.cli.score, kgdg_agents.agents.host.world_logs
assert "parlai" not in sys.modules
import parlai.agents.kgdg_agents.conddl as found, kgdg_agents.agents.conddl as ours
import parlai.tasks.kgdg.agents as found_tasks, kgdg_tasks.agents as our_tasks
print(found is ours, found_tasks is our_tasks, ours.__spec__.name)
"""
    assert output(tmp_path, sys.executable, "-c", script) == "True True kgdg_agents.agents.conddl\n"


def test_the_backward_agent_is_scored_on_knowledge(trained):
    report = evaluate(trained, "-m", "kgdg_agents/conddl_backward", "-bs", "2")
    assert report["knowledge_acc"] > 0.5 and report["knowledge_f1"] > 0.5
    assert "generated_knowledge_f1" in report


@pytest.mark.parametrize("task", ["wizard_of_wikipedia", "cmu_dog", "personachat", "convai2"])
def test_stock_tasks_train_as_they_are(small_corpora, backbones, tmp_path, task):
    valid, test = train(backbones, tmp_path / "model", "-t", task)
    assert valid["exs"] == test["exs"] == 4
    assert (
        valid["empty_pool"] == 0 and valid["no_evidence"] < 1 and updates(tmp_path / "model") == 3
    )
    flags = ["-t", task, "-ne", "2", "-rf", str(tmp_path / "report.json")]
    assert evaluate(tmp_path / "model", *flags)["exs"] == 2
    assert ("knowledge_acc" in valid) == (task == "wizard_of_wikipedia")
