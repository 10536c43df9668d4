import subprocess
import sys
from pathlib import Path


def test_the_benchmarks_run_and_print_their_tables(backbones, gpt2):
    """On tiny backbones, so the times mean nothing."""
    flags = [
        *("--bart", backbones["backbone"], "--gpt2", gpt2["backbone"]),
        *("--sentence-encoder", backbones["selector_backbone"]),
        *("--conddl-task", "kgdg:sample", "--dcdial-task", "kgdg:sample"),
        *("--turns", "2", "--updates", "1", "--no-ctranslate2"),
        *("--only", "dcdial-replies", "conddl-training", "indexing"),
        *("--models", "dcdial", "--sentences", "30"),
    ]
    command, root = [sys.executable, "-m", "benchmarks", *flags], Path(__file__).parents[1]
    output = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    assert "2 replies of 24 tokens" in output and "1 updates of 8 turns" in output
    for row in ("DcDial", "transformers `generate`", "ConDDL, with pseudo replies", "dcdial | 30"):
        assert f"| {row} | " in output
