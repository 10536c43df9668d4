"""A subclass in the user's own module, and models from the hub."""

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

from kgdg_agents import InputError, load

MINE = "mine:MineAgent"
MODULE = """
from pathlib import Path
from kgdg_agents.agents.conddl import ConddlAgent

class MineAgent(ConddlAgent):
    @classmethod
    def add_cmdline_args(cls, parser, partial_opt=None):
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument("--my-weight", type=float, default=0.5)
        parser.add_argument("--temperature", type=float, default=1.0)
        parser.add_argument("--lexicon", type=Path)
        return parser
"""
EVALUATE = ("eval_model", "-t", "kgdg:sample", "-ne", "1", "--meteor", "false")


@pytest.fixture(scope="module")
def _folder(backbones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    write(folder / "mine.py", MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        tiny.train(backbones, folder / "model", "-m", MINE, "--my-weight", "0.1")
    return folder


@pytest.fixture
def model(_folder, monkeypatch):
    monkeypatch.syspath_prepend(_folder)
    sys.modules.pop("mine", None)
    return _folder / "model"


def test_a_file_alone_imports_no_class(model, parlai):
    for run in (lambda: load(model), lambda: parlai(*EVALUATE, "-mf", model)):
        with pytest.raises(InputError, match=f"names '{MINE}'.* add -m MODULE:CLASS"):
            run()
    assert "mine" not in sys.modules


def test_a_named_class_loads_with_its_saved_flags(model, parlai):
    agent = load(model, model=MINE)._agent
    assert (type(agent).__name__, agent.opt["my_weight"]) == ("MineAgent", 0.1)
    assert type(load(model, model=type(agent))._agent) is type(agent)
    del sys.modules["mine"]
    assert "ppl" in parlai(*EVALUATE, "-mf", model, "-m", MINE)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Agent", "PYTHONPATH"),
        ("./mine.py:MineAgent", "MODULE:CLASS"),
        ("subprocess:Popen", "Name a subclass"),
    ],
)
def test_a_wrong_class_is_refused(model, name, message):
    with pytest.raises(InputError, match=message):
        load(model, model=name)


@pytest.mark.parametrize(
    ("flags", "used"),
    [
        (["-m", MINE, "--my-weight", "0.9"], "--my-weight 0.1"),
        (["-m", MINE, "--my-weight=0.9"], "--my-weight 0.1"),
        (["-m", MINE, "--train-fraction", "0.5"], "--train-fraction 1"),
        (["-m", MINE, "--temperature", "0.9"], "--temperature 1.0"),
        ([], f"--model '?{MINE}"),
    ],
)
def test_a_run_does_not_resume_under_other_flags_of_its_own(backbones, model, flags, used):
    with pytest.raises(InputError, match=f"which used {used}"):
        tiny.train(backbones, model, *flags)


def test_a_flag_that_cannot_be_saved_is_refused_before_training(backbones, model, tmp_path):
    with pytest.raises(InputError, match="--lexicon cannot be saved"):
        tiny.train(backbones, tmp_path / "model", "-m", MINE, "--lexicon", "words.txt")


@pytest.fixture
def hub(trained):
    """Has `me/mine` at the revision `v1`, and `me/other`, which is no model of ours."""
    ours = {f"model{end}": Path(f"{trained}{end}").read_bytes() for end in ("", ".opt", ".dict")}
    repositories, commit = {"mine": ours, "other": ours | {"model": b"A pickle."}}, "1" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            parts = self.path.partition("?")[0].split("/")
            files = repositories.get(parts[parts.index("me") + 1], {})
            if "tree" in parts:
                listed = [{"type": "file", "path": n, "size": len(c)} for n, c in files.items()]
                content = json.dumps([each | {"oid": commit} for each in listed]).encode()
            elif "api" in parts:
                listed = [{"rfilename": name} for name in files]
                content = json.dumps({"id": "me/mine", "sha": commit, "siblings": listed}).encode()
            else:
                content = files.get(parts[-1], b"")
            self.send_response(200 if files and {"v1", commit} & set(parts) else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


FROM_THE_HUB = """
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.train_model import TrainModel
from kgdg_agents import InputError, load
flags = {"task": "kgdg:sample", "model_file": "hf:me/mine@v1", "meteor": False}
print("ppl", EvalModel.main(num_examples=2, **flags)["ppl"].value())
print("kind", load("hf:me/mine@v1", precision="fp32").kind)
wrong = [lambda name=name: load(name) for name in ("hf:me/mine@v2", "hf:me/other@v1")]
for run in [*wrong, lambda: TrainModel.main(**flags)]:
    try:
        run()
    except InputError as error:
        print(error)
"""


def test_a_model_comes_from_the_hub_by_name_and_revision(hub, trained, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, "-c", FROM_THE_HUB]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    local = tiny.evaluate(trained, "-ne", "2", "--meteor", "false")["ppl"].value()
    assert float(result.stdout.split("\nppl ")[1].split()[0]) == pytest.approx(local, rel=1e-4)
    for said in ("kind conddl", "Cannot get hf:me/mine@v2", "holds no kgdg-agents", "overwrite"):
        assert said in result.stdout
