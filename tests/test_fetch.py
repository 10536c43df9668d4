import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import tiny
from driving import write

from kgdg_agents.agents import fetching
from kgdg_agents.agents.prompted.agent import DEFAULT_MODEL
from kgdg_agents.chat.cross_encoders import ROLES, CrossEncoders
from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.learned import Learned
from kgdg_agents.models.backbones.pretrained import revision_for
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.dcdial import config as dcdial
from kgdg_agents.models.storage.model_file import read_model_file

KGDG = str(Path(sys.executable).with_name("kgdg"))
# Trains, evaluates, chats, serves and scores, and notes every try to reach another machine.
WITHOUT_A_NETWORK = """
import sys
tries = []
def block(event, details):
    if event in ("socket.connect", "socket.getaddrinfo"):
        tries.append(details)
        raise OSError("no network")
sys.addaudithook(block)
from parlai.scripts.train_model import TrainModel
import kgdg_agents
TrainModel.main("-o", sys.argv[1], "-mf", "model")
cross_encoders = {name: f"tiny/{name}" for name in ("reranker", "reader", "checker")}
kgdg_agents.load("model", **cross_encoders).chat(["Tea is hot."]).reply("Tea?")
import uvicorn
from fastapi.testclient import TestClient
from kgdg_agents.cli import main
def visit(server, *_, **__):
    with TestClient(server.config.app, base_url="http://127.0.0.1") as client:
        asked = {"messages": [{"role": "user", "content": "Tea?"}], "knowledge": ["Tea is hot."]}
        client.post("/v1/chat/completions", json=asked).raise_for_status()
    print("served")
uvicorn.Server.run = visit
main(["serve", "-mf", "model", "--port", "0", *(f"--{k}={v}" for k, v in cross_encoders.items())])
open("said.txt", "w").write("Tea is hot.")
main(["score", "said.txt", "said.txt", "--evidence", "said.txt", "--no-meteor", "--metrics", "supported", "--supported-model", "tiny/checker"])
assert not tries, tries
"""  # noqa: E501


@pytest.fixture
def hub(backbones, cross_encoders):
    """Serves the tiny models as the Hugging Face hub would. Its first large download breaks off."""
    folders, broken = backbones | cross_encoders, []

    class Files(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = Path(folders.get(self.path.split("/")[2], "none"), Path(self.path).name)
            content = path.read_bytes() if "/resolve/" in self.path and path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("X-Error-Code", "" if content else "EntryNotFound")
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            if self.path.endswith(".safetensors") and not broken:
                broken.append(self.path)
                content = content[: len(content) // 2]
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_after_a_fetch_nothing_touches_the_network(hub, cross_encoders, tmp_path):
    options = {"model": "kgdg_agents/conddl", "task": "kgdg:sample", "meteor": False}
    options |= {"backbone": "tiny/backbone", "selector_backbone": "tiny/selector_backbone"}
    options |= {"lora_rank": 2, "max_train_steps": 1, "plan_length": 8, "plan_vocabulary": 300}
    options |= {"label_truncate": 8, "validation_max_exs": 2, "batchsize": 2}
    preset = write(tmp_path / "preset.opt", json.dumps(options))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "hf"), "NO_PROXY": "127.0.0.1"}
    fetch = [KGDG, "fetch", *tiny.as_flags({name: f"tiny/{name}" for name in cross_encoders}), "-o"]

    def run(*command):
        return subprocess.run(
            [*command, preset], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    if (first := run(*fetch)).returncode:  # Newer clients try again by themselves.
        assert "Cannot load --backbone" in first.stderr and "Traceback" not in first.stderr
        assert run(*fetch).returncode == 0
    # The branch moves on, as another program's download would show it.
    moved = "open('hf/hub/models--tiny--backbone/refs/main', 'w').write('2' * 40)\ncross_encoders ="
    result = run(sys.executable, "-c", WITHOUT_A_NETWORK.replace("cross_encoders =", moved))
    assert result.returncode == 0 and "served" in result.stdout, result.stderr[-2000:]
    recorded = read_model_file(tmp_path / "model", "conddl", "revisions")["revisions"]
    assert recorded == dict.fromkeys(["tiny/backbone", "tiny/selector_backbone"], "1" * 40)


def test_every_default_model_is_pinned():
    defaults = [*vars(Architecture()).values(), *vars(dcdial.Architecture()).values()]
    defaults += [getattr(CrossEncoders, name) for name in ROLES]
    defaults += [Learned.supported_model, Learned.bertscore_model, DEFAULT_MODEL]
    names = {value for value in defaults if "/" in str(value)}
    assert len(names) == 10 and all(len(revision_for(name)) == 40 for name in names)


def test_a_model_file_says_which_backbones_it_needs(
    trained, trained_for_keywords, backbones, cross_encoders, capsys
):
    main(["fetch", "-mf", str(trained), *tiny.as_flags(cross_encoders)])
    own, *others = capsys.readouterr().out.splitlines()
    assert own.endswith("holds its own backbones")
    assert others == [f"{name} is ready" for name in cross_encoders.values()]
    main(["fetch", "-mf", str(trained_for_keywords), *tiny.as_flags(cross_encoders)])
    names = (backbones | cross_encoders).values()
    assert capsys.readouterr().out.splitlines() == [f"{name} is ready" for name in names]


def test_a_training_commands_flags_fetch_its_corpus_and_wordnet(gpt2, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(fetching, "has_wordnet", lambda: False)
    monkeypatch.setattr(fetching.nltk, "download", lambda names, *_, **__: asked.extend(names))
    main(
        [
            "fetch",
            *tiny.dcdial_flags(gpt2, "no/model/yet"),
            "-et",
            "integration_tests",
            "--meteor=1",
        ]
    )
    said = capsys.readouterr().out
    assert f"{gpt2['backbone']} is ready" in said and "wordnet" in asked
    assert "kgdg:sample is ready" in said and "integration_tests is ready" in said


def test_a_fetch_ignores_the_run_that_training_would_resume(gpt2, tmp_path, capsys):
    write(tmp_path / "model.opt", json.dumps({"task": "kgdg:sample", "train_fraction": 0.5}))
    main(["fetch", *tiny.dcdial_flags(gpt2, tmp_path / "model"), "--meteor", "false"])
    assert "kgdg:sample is ready" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [("", "nothing to fetch"), ("-mf missing", "not a model file"), ("-o missing", "missing")],
)
def test_a_fetch_of_nothing_says_so(flags, message):
    with pytest.raises(InputError, match=message):
        main(["fetch", *flags.split()])
