"""Installs the last commit in each documented way, and uses it: `make check-install`.

Each install gets a new environment outside the checkout. It needs python3.11, python3.13, git, make
and a package index. Name some installs to check only those.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# ParlAI publishes no source archive that builds, so its wheel is turned back into a checkout.
PARLAI_SETUP = """
from setuptools import find_packages, setup
setup(name="parlai", version="1.7.2", packages=find_packages(),
      entry_points={"console_scripts": ["parlai=parlai.__main__:main"]})
"""
MAKE_BACKBONES = "import tiny; tiny.save_bart('bart'); tiny.save_causal('gpt2'); tiny.save_sentence_encoder('encoder')"  # noqa: E501
AGENTS = {
    "conddl": "--backbone bart --plan-length 12 --plan-vocabulary 300",
    "dcdial": "--backbone gpt2 --encoder-width 16 --encoder-heads 2 --stage1-max-train-steps 2",
}
PROMPT, FOLLOWED_UP = "Enter Your Message: ", "metres"
STREAMED_CHAT = """
import sys
sys.path.insert(0, "client")
import openai
chat, messages = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="any").chat, []
for text in ("When was the lighthouse built?", "How tall is it?"):
    messages.append({"role": "user", "content": text})
    chunks = chat.completions.create(model="any", messages=messages, stream=True)
    reply = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    messages.append({"role": "assistant", "content": reply})
    print(reply)
"""


class Place:
    """A folder with a clone, and the environment that is made in it."""

    def __init__(self, folder):
        self.folder, self.clone, self.bin = folder, folder / "clone", folder / "env" / "bin"
        self.run("git", "clone", "--quiet", CHECKOUT, self.clone)

    @property
    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        own = {"PARLAI_DATAPATH": self.folder / "data", "KGDG_CACHE": self.folder / "cache"}
        return inherited | own

    def run(self, *command, typed=""):
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.environment,
            input=typed,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode:
            sys.exit(f"{result.stdout[-4000:]}\nFailed: {' '.join(result.args)}")
        return result.stdout

    def tool(self, name, *arguments, typed=""):
        return self.run(self.bin / name, *arguments, typed=typed)

    def venv(self, python):
        self.run(python, "-m", "venv", self.bin.parent)

    def wheel(self):
        self.tool("pip", "wheel", "--no-deps", "--wheel-dir", "dist", self.clone)
        return next((self.folder / "dist").glob("*.whl"))

    def version(self, package):
        code = f"import importlib.metadata as m; print(m.version({package!r}))"
        return self.tool("python", "-c", code).strip()


def wheel(place):
    place.venv("python3.11")
    place.tool("pip", "install", place.wheel())
    assert place.version("transformers").startswith("4.35")


def git_url(place):
    place.venv("python3.11")
    place.tool("pip", "install", f"git+{place.clone.as_uri()}")
    assert place.version("transformers").startswith("4.35")


def make_311(place, python="python3.11"):
    place.run("make", "-C", place.clone, "install", f"PYTHON={python}", f"VENV={place.bin.parent}")
    assert place.version("transformers").startswith("5.")


def make_313(place):
    make_311(place, "python3.13")


def pip_313(place):
    place.venv("python3.13")
    place.tool("pip", "install", place.clone)
    place.tool("pip", "install", "--no-deps", "parlai==1.7.2")
    assert place.version("transformers").startswith("5.")


def parlai_in_development(place):
    place.venv("python3.11")
    place.tool("pip", "download", "--no-deps", "--only-binary", ":all:", "parlai==1.7.2")
    source = place.folder / "ParlAI"
    with zipfile.ZipFile(next(place.folder.glob("parlai-*.whl"))) as archive:
        archive.extractall(source, [n for n in archive.namelist() if ".dist-info" not in n])
    (source / "setup.py").write_text(PARLAI_SETUP)
    place.tool("pip", "install", "--requirement", place.clone / "requirements-dev.txt")
    place.tool("pip", "install", "--no-deps", "--editable", source)
    place.tool("pip", "install", "--no-deps", place.wheel())
    assert parlai_folder(place) == source / "parlai"


def parlai_folder(place):
    return Path(place.tool("python", "-c", "import parlai; print(parlai.__file__)").strip()).parent


def fingerprint(folder):
    files = sorted(p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in files)).digest()


def use(place):
    shutil.copy(place.clone / "tests" / "tiny.py", place.folder)
    place.tool("python", "-c", MAKE_BACKBONES)
    (place.folder / "notes.txt").write_text("Tea costs two pounds.\n")
    for name, flags in AGENTS.items():
        presets = place.tool("kgdg", "preset", name, "wow", "small").strip()
        model = ["-mf", f"{name}/model"]
        short = "-tstep 4 -vstep 2 --warmup-updates 1 --label-truncate 12 -t kgdg:sample"
        flags = [*flags.split(), *short.split(), "--selector-backbone", "encoder"]
        place.tool("parlai", "train_model", "-o", presets, *model, *flags)
        log = ["--world-logs", f"{name}.jsonl"]
        assert "knowledge_f1" in place.tool(
            "parlai", "eval_model", *model, "-t", "kgdg:sample", *log
        )
        notes = ["--knowledge-path", "notes.txt"]
        chat = place.tool("parlai", "interactive", *model, *notes, typed="Tea costs two pounds?\n")
        assert f"[{name.title()}]:" in chat, chat
    place.tool("kgdg", "report", "conddl.jsonl", "dcdial.jsonl", "--out", "report")
    assert "Against conddl" in (place.folder / "report" / "report.html").read_text()


def use_as_the_readme_says(place):
    """With the real models, which are downloaded if need be."""
    readme = (place.clone / "README.md").read_text(encoding="utf-8").splitlines()
    command = next(line for line in readme if line.startswith("parlai interactive")).split()
    command[-1] = place.clone / command[-1]
    asked, *shown = readme[next(n for n, line in enumerate(readme) if PROMPT in line) :]
    answered = shown[shown.index("```") - 1]
    said = place.tool(*command, typed=f"{asked.removeprefix(PROMPT)}\n")
    assert answered in said, said
    place.tool("pip", "install", "--target", "client", "openai")
    serve = [place.bin / "kgdg", "serve", *command[2:], "--port", "0"]
    with subprocess.Popen(
        serve, cwd=place.folder, env=place.environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            found = (re.search(r"http://[\w.:]+", line) for line in server.stdout)
            replies = place.tool("python", "-c", STREAMED_CHAT, next(filter(None, found))[0])
        finally:
            server.kill()
    print(replies)
    assert FOLLOWED_UP in replies, replies


def check(install):
    with tempfile.TemporaryDirectory(prefix="kgdg-install-") as folder:
        place, began = Place(Path(folder).resolve()), time.monotonic()
        install(place)
        stack = ", ".join(f"{name} {place.version(name)}" for name in ("torch", "transformers"))
        before = fingerprint(parlai_folder(place))
        use(place)
        if install in (wheel, git_url):
            use_as_the_readme_says(place)
        place.tool("pip", "uninstall", "--yes", "kgdg-agents")
        said = place.tool("parlai", "eval_model", "-m", "repeat_label", "-t", "integration_tests")
        assert "accuracy" in said and "kgdg_agents" not in said, said
        assert fingerprint(parlai_folder(place)) == before, "ParlAI's folder has changed"
        print(
            f"{install.__name__}: passed in {time.monotonic() - began:.0f} s ({stack})", flush=True
        )


if __name__ == "__main__":
    ways = (wheel, git_url, make_311, make_313, pip_313, parlai_in_development)
    installs = {way.__name__: way for way in ways}
    if unknown := set(sys.argv[1:]) - installs.keys():
        sys.exit(f"There is no install {min(unknown)}. Give any of: {' '.join(installs)}")
    for name in sys.argv[1:] or installs:
        check(installs[name])
