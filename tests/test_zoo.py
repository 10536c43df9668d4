"""The zoo's files, and how they reach ParlAI. No backbone is downloaded."""

import json
import shlex

import pytest
import tiny
from kgdg_zoo import pack, shipped

from kgdg_agents import InputError, load
from kgdg_agents.models.storage.model_file import read_model_file

NAME = "zoo:kgdg/conddl_wow/model"


@pytest.mark.parametrize("name", sorted(p.parent.name for p in shipped.FOLDER.glob("*/model")))
def test_a_shipped_model_is_whole_small_and_portable(name, tmp_path):
    shipped.install(name, tmp_path)
    folder = tmp_path / "models" / "kgdg" / name
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 25_000_000
    assert read_model_file(folder / "model", name.split("_")[0])["architecture"]["lora_rank"]
    flags = json.loads((folder / "model.opt").read_text())
    assert not [value for value in flags.values() if str(value).startswith("/")]


@pytest.fixture
def tiny_zoo(trained_for_keywords, tmp_path, monkeypatch):
    pack.pack(trained_for_keywords, tmp_path / "zoo" / "conddl_wow")
    monkeypatch.setattr(shipped, "FOLDER", tmp_path / "zoo")
    monkeypatch.setenv("PARLAI_DATAPATH", str(tmp_path / "data"))
    return tmp_path / "zoo" / "conddl_wow" / "model"


def test_a_zoo_path_works_wherever_a_model_file_does(tiny_zoo, trained_for_keywords, tmp_path):
    flags = ["-ne", "4", "--meteor", "false"]
    packed, whole = (tiny.evaluate(model, *flags)["ppl"] for model in (NAME, trained_for_keywords))
    assert packed.value() == pytest.approx(whole.value(), rel=1e-2)
    assert load(NAME).chat().reply("Hello").text
    tuned = shlex.split("-m kgdg_agents/conddl -t kgdg:sample -tstep 1 -vme 2 -bs 4")
    tiny.TrainModel.main(*tuned, "--init-model", NAME, "-mf", str(tmp_path / "tuned"))
    assert load(tmp_path / "tuned").takes_keywords
    with pytest.raises(InputError, match="would overwrite"):
        tiny.TrainModel.main(*tuned, "-mf", NAME)


def test_a_packed_checkpoint_leaves_its_optimiser_behind(backbones, tmp_path):
    flags = ["--lora-rank", "2", "-tstep", "3", "-vstep", "2", "--save-after-valid", "true"]
    tiny.train(backbones, tmp_path / "run", *flags)
    checkpoint = tmp_path / "run.checkpoint"
    assert "optimizer" in read_model_file(checkpoint, "conddl")["training"]
    pack.pack(checkpoint, tmp_path)
    assert "optimizer" not in read_model_file(tmp_path / "model", "conddl")["training"]


def test_a_damaged_copy_is_replaced_and_a_damaged_package_refused(tiny_zoo, tmp_path):
    copy = tmp_path / "models" / "kgdg" / "conddl_wow" / "model"
    shipped.install("conddl_wow", tmp_path)
    copy.write_bytes(b"cut")
    shipped.install("conddl_wow", tmp_path)
    assert copy.read_bytes() == tiny_zoo.read_bytes()
    copy.unlink()
    tiny_zoo.write_bytes(b"cut")
    with pytest.raises(InputError, match="checksum"):
        shipped.install("conddl_wow", tmp_path)


def test_an_unknown_name_is_answered_with_the_known_ones():
    with pytest.raises(InputError, match=NAME):
        load("zoo:kgdg/nothing/model")
