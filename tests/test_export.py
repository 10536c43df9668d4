"""`kgdg export`, judged by running its card's code beside our own models."""

import re
import shutil
from dataclasses import replace

import pytest
import tiny
import torch

from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file

PLAIN_BART = "--diffusion false --dual-learning false"
PLAIN_GPT2 = "--semantic-encoder false --knowledge-classifier false"


def noisy_model(path, kind, backbones, flags):
    """Adapters and segment vectors start at zero, where leaving them out would go unseen."""
    train = tiny.train if kind == "conddl" else tiny.train_dcdial
    train(backbones, path, "-tstep", "1", "--skip-generation", "true", *flags.split())
    contents, generator = read_model_file(path, kind), torch.Generator().manual_seed(0)
    for name, weight in contents["weights"].items():
        if name.startswith(("generator.", "decoder.")):
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    write_model_file(path, kind, contents)
    return path


def run_card(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "kgdg" not in code
    names = {"__name__": "card"}
    exec(code, names)
    return names


def spans_of(kind, context, pieces):
    """As the card says to lay them out."""
    turns = [("bot" if turn.by_bot else "partner", turn.text) for turn in context.turns]
    if kind == "dcdial":
        lines = [pieces[0].title, *(piece.text for piece in pieces), context.topic]
        return [*(("knowledge", line) for line in lines), *turns]
    knowledge = [span for p in pieces for span in [("knowledge", p.text), ("title", p.title)]]
    return [*knowledge, ("title", context.topic), *turns]


@pytest.mark.parametrize(
    ("kind", "fixture", "flags", "alone"),
    [
        ("conddl", "backbones", f"{PLAIN_BART} --lora-rank 2", ""),
        ("conddl", "t5", PLAIN_BART, ""),
        ("conddl", "backbones", "", "--diffusion-steps 0 --dual-iterations 0"),
        ("dcdial", "gpt2", f"{PLAIN_GPT2} --lora-rank 2", ""),
        ("dcdial", "llama", "--semantic-encoder false", "--use-knowledge always"),
    ],
)
def test_the_cards_code_writes_our_greedy_tokens(
    request, tmp_path, monkeypatch, capsys, kind, fixture, flags, alone
):
    path = noisy_model(tmp_path / "model", kind, request.getfixturevalue(fixture), flags)
    main(["export", str(path), str(tmp_path / "out")])
    said, card = capsys.readouterr().out, (tmp_path / "out/README.md").read_text()
    for module, is_left_out in [
        ("denoiser", "diffusion-steps" in alone),
        ("gate", "always" in alone),
    ]:
        assert (f"Left out: the {module}" in said) == (f"- The {module}" in card) == is_left_out
    assert len({file.stat().st_mode for file in (tmp_path / "out").iterdir()}) == 1
    assert str(tmp_path.parent) not in card + (tmp_path / "out/config.json").read_text()

    agent, theirs = tiny.load(path, *alone.split()), run_card(tmp_path / "out", monkeypatch)
    agent.stop_training()
    ours, written = [], []

    def search(decoding, generators):
        ours.extend(agent.search(decoding, generators))
        return ours[-1:]

    def generate(generate=theirs["model"].generate, **options):
        output = generate(**options)
        written.append(
            output[0, options.get("decoder_input_ids", torch.empty(0)).numel() :].tolist()
        )
        return output

    monkeypatch.setattr(theirs["model"], "generate", generate)
    for example in tiny.EXAMPLES:
        context = replace(example.context, pool=example.gold)
        (reply,) = agent.model.reply([replace(example, context=context)], search)
        theirs["reply"](spans_of(kind, context, context.pool if kind == "dcdial" else reply.pieces))
    end = theirs["model"].generation_config.eos_token_id
    assert [[token for token in tokens if token != end] for tokens in written] == ours
    assert len(set(map(tuple, ours))) > 1 and min(map(len, ours)) > 3


def test_a_model_whose_backbone_cannot_work_alone_is_refused(trained_dcdial, backbones, tmp_path):
    tiny.train(backbones, tmp_path / "parallel", "-tstep", "1", "--rounding", "parallel")
    for path, reason in [(trained_dcdial, "semantic encoder"), (tmp_path / "parallel", "denoiser")]:
        with pytest.raises(InputError, match=reason):
            main(["export", str(path), str(tmp_path / "out")])
        assert not (tmp_path / "out").exists()


def test_a_backbones_name_stays_text_on_the_card(trained, tmp_path):
    path = shutil.copytree(trained.parent, tmp_path / "copy") / "model"
    contents = read_model_file(path, "conddl")
    contents["architecture"]["backbone"] = "a`\n```python\nprint(1)\n```"
    write_model_file(path, "conddl", contents)
    main(["export", str(path), str(tmp_path / "out")])
    assert (tmp_path / "out/README.md").read_text().count("```") == 2


def test_a_folder_that_would_reply_otherwise_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("kgdg_agents.export._copy_merged", lambda ours, theirs: None)
    with pytest.raises(InputError, match="Nothing was written"):
        main(["export", str(trained), str(tmp_path / "out")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["notes", "notes/README.md"])
def test_no_file_is_overwritten(trained, tmp_path, target):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/README.md").write_text("Mine.")
    with pytest.raises(InputError, match="exists, and is left as it is"):
        main(["export", str(trained), str(tmp_path / target)])
    assert [path.read_text() for path in (tmp_path / "notes").iterdir()] == ["Mine."]
