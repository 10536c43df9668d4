"""Runs the code blocks of the three guides as written, but on tiny models and the sample corpus."""

import csv
import io
import json
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import uvicorn
from driving import messages, texts, write
from logs import run_jobs_here, small_cmu_dog, tiny_flags, tiny_joint_flags
from markdown_it import MarkdownIt
from parlai.scripts.display_data import DisplayData
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.interactive import Interactive
from parlai.scripts.train_model import TrainModel
from parlai.utils import logging

import kgdg_agents
from kgdg_agents import cli
from kgdg_agents.cli import reproduce
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file
from kgdg_agents.research import estimates

ROOT = Path(__file__).parent.parent
MARKDOWN = MarkdownIt().enable("table")
CONDDL, DCDIAL = "zoo:kgdg/conddl_docs/model", "zoo:kgdg/dcdial_chat/model"
ON_BART = "zoo:kgdg/conddl_wow/model"
PUFFINS = "Puffins nest on the cliffs below the tower."
# Tiny cross-encoders have random weights, so their decision to decline would be random too.
NEVER_DECLINE = {"evidence_threshold": -1}


def blocks(page, language):
    tokens = MARKDOWN.parse((ROOT / "docs" / page).read_text(encoding="utf-8"))
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def as_flags(options):
    return [word for k, v in options.items() for word in ("--" + k.replace("_", "-"), str(v))]


def parlai(words):
    scripts = {"train_model": TrainModel, "eval_model": EvalModel}
    scripts |= {"display_data": DisplayData, "interactive": Interactive}
    scripts[words[0]].main(*words[1:])


class Shell:
    """As much of a shell as the guides use, in this process."""

    def __init__(self, models, cross_encoders, monkeypatch):
        self.models, self._monkeypatch = models, monkeypatch
        self.chat_options = cross_encoders | NEVER_DECLINE
        # Flags that go last in a command, by the command's second word, or that and its third.
        chat = as_flags(self.chat_options)
        self.added = {"interactive": chat, "serve": [*chat, "--port", "0"]}

    def follow(self, page):
        """What each command printed, by its line."""
        lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
        return [(line, self.run(line)) for line in lines]

    def run(self, line):
        line = re.sub(r"\$\((.*?)\)", lambda inner: self.run(inner[1]).strip(), line)
        line, _, target = line.partition(" > ")
        swaps = self.models | {"kgdg:wow": "kgdg:sample"}
        program, *words = (str(swaps.get(word, word)) for word in shlex.split(line, comments=True))
        words += self.added.get(" ".join(words[:2])) or self.added.get(words[0], [])
        self._monkeypatch.setattr("sys.stdin", io.StringIO(f"{PUFFINS}\n[EXIT]\n"))
        programs = {"parlai": parlai, "kgdg": cli.main, "cp": self._copy, "export": list}
        with redirect_stdout(io.StringIO()) as printed:
            programs[program](words)
        if target:
            write(Path(target), printed.getvalue())
        return printed.getvalue()

    @staticmethod
    def _copy(paths):
        source, target = map(Path, paths)
        write(target, source.read_bytes())


@pytest.fixture
def shell(trained_for_keywords, cross_encoders, tmp_path, monkeypatch):
    (tmp_path / "tasks").symlink_to(ROOT / "tasks")
    monkeypatch.chdir(tmp_path)
    level = logging.logger.level
    # Like the zoo's models, their stand-in has no record of the sample corpus.
    model = shutil.copytree(trained_for_keywords.parent, tmp_path / "zoo") / "model"
    write_model_file(model, "conddl", read_model_file(model, "conddl") | {"data": None})
    yield Shell(dict.fromkeys([CONDDL, ON_BART], model), cross_encoders, monkeypatch)
    logging.logger.setLevel(level)  # A chat quiets ParlAI's log.


def printed_by(transcript, start):
    return [printed for line, printed in transcript if line.startswith(start)]


def scores(folder, column):
    with Path(folder, "tables.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["column"] == column]
    return {row["system"]: float(row["value"]) for row in rows if row["table"] == rows[0]["table"]}


def test_the_chat_guides_commands(shell, trained_dcdial, monkeypatch):
    apps = []

    def stop_at_once(server, sockets):
        apps.append(server.config.app)
        sockets[0].close()

    monkeypatch.setattr(uvicorn.Server, "run", stop_at_once)
    shell.models[DCDIAL] = trained_dcdial
    transcript = shell.follow("chat.md")

    about_a_file, in_a_persona = printed_by(transcript, "parlai interactive")
    assert PUFFINS in about_a_file and "lighthouse.txt:6" in about_a_file
    assert "[Dcdial]" in in_a_persona
    (served,) = printed_by(transcript, "kgdg serve")
    assert "Open http://127.0.0.1:" in served and len(apps) == 1


def test_the_chat_guides_python(shell, monkeypatch, capsys):
    load = kgdg_agents.load

    def load_tiny(name, **flags):
        return load(shell.models[name], **flags | shell.chat_options)

    monkeypatch.setattr(kgdg_agents, "load", load_tiny)
    names = {}
    exec("".join(blocks("chat.md", "python")), names)
    assert "Tea costs two pounds." in names["reply"].evidence[0].text
    assert names["pinned"].evidence[0].piece == names["chat"].knowledge[2]
    assert "lighthouse.txt:2" in capsys.readouterr().out
    exec(blocks("api.md", "python")[0], names)
    assert "thirty-eight metres" in names["reply"].evidence[0].text


def test_the_training_guide(shell):
    shell.added["train_model"] = ["-tstep", "2", "-vme", "4", "--label-truncate", "12"]
    transcript = shell.follow("train.md")

    assert "Harwick" in printed_by(transcript, "parlai display_data")[0]
    assert json.loads(Path("chats/model.trainstats").read_text())["train_steps"] == 2
    f1 = scores("comparison", "F1")
    assert f1["Quote"] > f1["Model"]
    assert "Quote" in Path("comparison/report.html").read_text(encoding="utf-8")
    assert PUFFINS in printed_by(transcript, "parlai interactive")[0]


def test_the_training_guides_dialogue(tmp_path):
    data = write(tmp_path / "train.jsonl", "".join(blocks("train.md", "json")))
    (message,) = messages("kgdg:file", "--kgdg-data", data.parent)
    assert message["text"] == "How much is it?"
    assert texts(message["gold"]) == ["A return is £4."]


def test_the_reproduction_guide(shell, backbones, gpt2, monkeypatch):
    monkeypatch.setattr(reproduce, "run_jobs", run_jobs_here)
    monkeypatch.setattr(estimates, "run_jobs", run_jobs_here)
    monkeypatch.setenv("PARLAI_DATAPATH", str(small_cmu_dog(Path.cwd() / "data")))
    shrunk = as_flags(tiny_flags("conddl", backbones))
    joint = [*tiny_joint_flags(backbones, gpt2), "--only", "plain-bart", "--size", "cpu"]
    shell.added |= {"reproduce conddl": shrunk, "reproduce cmu_dog": joint, "train_model": shrunk}
    transcript = shell.follow("reproduce.md")

    assert "| Plain BART | clean test |" in printed_by(transcript, "kgdg reproduce cmu_dog")[1]
    assert scores("check", "F1").keys() >= {"bart", "KAT-TSLF (quoted)"}
    plan = printed_by(transcript, "kgdg reproduce conddl")[0].partition("\n\n")[0]
    page = (ROOT / "docs/reproduce.md").read_text(encoding="utf-8")
    experiments = {name for row in plan.splitlines()[2:] for name in row.split()[0].split("+")}
    assert len(experiments) > 3 and all(f"`{name}`" in page for name in experiments)
    assert scores("kgdg-runs/report", "F1").keys() >= {"ConDDL", "Plain BART", "Mine"}
    assert Path("study/sheet.xlsx").is_file()
    jobs = Path("jobs.txt").read_text().splitlines()
    assert any("parlai train_model" in job and "--seed 3" in job for job in jobs)
    assert json.loads(Path("runs/small/model.opt").read_text())["lora_rank"] == 16


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    titles = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for block in MARKDOWN.parse(page.read_text(encoding="utf-8")):
        for token in block.children or ():
            if target := token.attrGet("href") or token.attrGet("src"):
                yield urlsplit(unquote(target))


def test_every_relative_link_resolves():
    folders = ("benchmarks", "docs", "examples", "kgdg_agents", "projects", "tasks", "zoo")
    pages = [*ROOT.glob("*.md"), *(p for name in folders for p in (ROOT / name).rglob("*.md"))]
    relative = [(page, link) for page in pages for link in links(page) if not link.scheme]
    broken = []
    for page, link in relative:
        target = page.parent / link.path if link.path else page
        if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link.geturl()}")
    assert relative and not broken
