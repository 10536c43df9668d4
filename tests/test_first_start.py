"""What a command does on a machine with a card, or without ParlAI. The cards are stand-ins."""

import json
import os
import shutil
import sys

import pytest
import torch
import transformers
from driving import write
from parlai.utils import logging

import kgdg_agents
from kgdg_agents.agents.flags.device import choose_device
from kgdg_agents.cli import main
from kgdg_agents.models.backbones.pretrained import Role, load_backbone, rebuild_backbone

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]
on_version_5 = pytest.mark.skipif(transformers.__version__ < "5", reason="it has no hub kernels")


@pytest.fixture
def said(monkeypatch):
    lines = []
    for level in ("report", "warning"):
        monkeypatch.setattr(logging, level, lines.append)
    return lines


def test_a_command_names_its_device(parlai, trained):
    flags = ("-mf", trained, "-t", "kgdg:sample", "-ne", 1, "--meteor", "false", "--no-cuda")
    assert parlai("eval_model", *flags).count("Device: CPU, as --no-cuda asks") == 1


@pytest.mark.parametrize(
    ("cuda", "visible", "cause"),
    [
        ("13.0", "0", "CUDA 13.0 does not start on driver 535.54"),
        ("13.0", "", "CUDA_VISIBLE_DEVICES= hides it"),
        (None, "0", "built without CUDA"),
    ],
)
def test_a_card_that_torch_cannot_see_is_explained(
    said, tmp_path, monkeypatch, cuda, visible, cause
):
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'Tesla T4, 535.54'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert choose_device({"no_cuda": False}) == "cpu"
    assert "Tesla T4 is not used" in said[0] and cause in said[0]


@pytest.mark.parametrize(
    ("capability", "device"),
    [((7, 0), "cpu"), ((7, 5), "cuda"), ((8, 9), "cuda"), ((13, 0), "cuda")],
)
def test_a_card_is_used_only_if_torch_has_code_for_it(said, monkeypatch, capability, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    opt = {"no_cuda": False, "gpu": 1}
    assert choose_device(opt) == device and opt["no_cuda"] == (device == "cpu")
    assert ("GPU 1, Card" if device == "cuda" else "has no code for it") in said[0]


@on_version_5
def test_training_mode_asks_the_hub_for_no_kernels(llama, monkeypatch):
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", lambda *a, **_: asked.append(a))
    network = load_backbone(llama["backbone"], "--backbone", Role.LANGUAGE_MODEL).network.train()
    assert not asked and not network.use_kernels


@on_version_5
def test_a_configuration_cannot_name_code_for_its_attention(llama, tmp_path, monkeypatch):
    asked, named = [], {"attn_implementation": "someone/attention"}
    monkeypatch.setattr(
        transformers.modeling_utils, "lazy_import_flash_attention", lambda *a, **_: asked.append(a)
    )
    config = shutil.copytree(llama["backbone"], tmp_path / "theirs") / "config.json"
    write(config, json.dumps(json.loads(config.read_text()) | named))
    saved = load_backbone(str(config.parent), "--backbone", Role.LANGUAGE_MODEL).saved_config()
    saved["config"] |= named
    rebuild_backbone("theirs", saved, Role.LANGUAGE_MODEL, "mean")
    assert not asked


def test_without_parlai_the_error_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "parlai", None)
    with pytest.raises(ModuleNotFoundError, match="pip install --no-deps parlai"):
        kgdg_agents.load("model")
    with pytest.raises(SystemExit, match="pip install --no-deps parlai"):
        main(["--help"])
