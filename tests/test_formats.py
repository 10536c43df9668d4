"""Files that earlier code wrote. Never write a fixture again: add one for a new format."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from tiny import FACTS, SAMPLE, evaluate, load, replies

from kgdg_agents import InputError
from kgdg_agents.agents.prompted.agent import Journal
from kgdg_agents.research.swaps import swap_table

FIXTURES = Path(__file__).parent / "fixtures"
MESSAGE = {"text": FACTS[3], "knowledge": FACTS, "eval_labels": ["Yes."]}


@pytest.fixture
def copies(tmp_path):
    """Reading may write beside a file."""
    return shutil.copytree(FIXTURES / "format-2", tmp_path / "copies")


@pytest.mark.parametrize(
    ("folder", "flags", "expected"),
    [
        ("format-1", ["--diffusion-steps", "1"], (0.9998, 5.1593)),
        ("format-2", [], (1.0, 5.1105)),
        ("format-3", [], (1.0, 4.7056)),
    ],
)
def test_a_conddl_file_still_behaves_as_when_it_was_written(folder, flags, expected):
    (reply,) = replies(load(FIXTURES / folder / "model", *flags), [MESSAGE])
    (evidence,) = reply["evidence"]
    assert evidence["text"] == FACTS[3]
    figures = evidence["score"], reply["metrics"]["loss"].value()
    assert figures == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("format-1", (0.6612, 5.4478)),
        ("format-2", (0.7782, 5.2973)),
        ("format-3", (0.7657, 5.7451)),
    ],
)
def test_a_dcdial_file_still_behaves_as_when_it_was_written(folder, expected):
    (reply,) = replies(load(FIXTURES / folder / "dcdial"), [MESSAGE])
    assert (reply["gate"], reply["metrics"]["loss"].value()) == pytest.approx(expected, abs=1e-3)


def test_a_file_still_knows_the_dialogues_that_it_trained_on(tmp_path):
    for fold in ("train", "valid", "test"):
        shutil.copy(SAMPLE / "train.jsonl", tmp_path / f"{fold}.jsonl")
    (tmp_path / "train.jsonl").write_bytes((SAMPLE / "test.jsonl").read_bytes())
    with pytest.raises(InputError, match="This model is trained on"):
        evaluate(FIXTURES / "format-3" / "model", "-t", "kgdg:file", "--kgdg-data", str(tmp_path))


def test_saved_replies_are_found_again(copies):
    request = ["settings", [{"role": "user", "content": "Hello."}]]
    found = Journal(copies / "prompted.replies").find(request)
    assert found == {"text": "Good day.", "seconds": 1.5}


def test_a_record_of_swaps_still_makes_its_table(copies):
    step = SimpleNamespace(file=lambda suffix: copies / f"swaps{suffix}", label="Tiny", seed=1)
    (rows,) = swap_table([step]).groups
    assert {row[1] for row in rows} == {"plan", "backward", "selector"}
