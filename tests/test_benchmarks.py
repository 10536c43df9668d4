import multiprocessing
import runpy
import sys
from pathlib import Path

import pytest
from parlai.utils import logging


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_the_benchmarks_run_and_print_their_tables(backbones, gpt2, monkeypatch, capsys):
    """On tiny backbones, so the times mean nothing."""
    flags = [
        *("--bart", backbones["backbone"], "--gpt2", gpt2["backbone"]),
        *("--sentence-encoder", backbones["selector_backbone"]),
        *("--conddl-task", "kgdg:sample", "--dcdial-task", "kgdg:sample"),
        *("--turns", "2", "--updates", "1", "--no-ctranslate2", "--untrained"),
        *("--only", "dcdial-replies", "conddl-training", "dcdial-evaluation"),
        *("--batches", "1", "--release", str(Path(__file__).resolve().parents[1])),
    ]
    # A fork has all its imports. It spoils only the figures for memory.
    fork = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: fork)
    monkeypatch.setattr(logging.logger.streamHandler, "level", 0)  # They mute it for good.
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.setattr(sys, "argv", ["benchmarks", *flags])
    runpy.run_module("benchmarks", run_name="__main__")
    output = capsys.readouterr().out
    assert "2 replies of 24 tokens" in output and "1 updates of 8 turns" in output
    assert "A new DcDial: " in output and "| The release | " in output
    for row in ("DcDial", "transformers `generate`", "ConDDL, with pseudo replies"):
        assert f"| {row} | " in output
