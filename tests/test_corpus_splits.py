"""How published corpora are found, split and mixed."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest
import recast_corpora
from corpus_files import (
    FOLDS,
    boolq_lines,
    read,
    recorded_warnings,
    summary,
    write_dstc11,
)
from driving import messages, write
from parlai.agents.repeat_label.repeat_label import RepeatLabelAgent
from parlai.core.params import ParlaiParser
from parlai.core.worlds import create_task
from tiny import train, train_dcdial

from kgdg_agents.errors import InputError


def topics(folder, fold):
    return {message["chosen_topic"] for message in read("boolq", folder, fold)}


@pytest.mark.parametrize("count", [3, 40])
def test_one_file_is_split_by_document_and_says_so(tmp_path, monkeypatch, count):
    warned = recorded_warnings(monkeypatch)
    write(tmp_path / "dev.jsonl", boolq_lines(range(count), each=2))
    folds = [topics(tmp_path, fold) for fold in FOLDS]
    assert all(folds) and sum(map(len, folds)) == count == len(set().union(*folds))
    assert f"{len(folds[0])} to train, {len(folds[1])} to valid" in warned[0]


def test_a_document_keeps_its_split_and_its_ids_as_the_file_changes(tmp_path):
    def test_ids(numbers):
        write(tmp_path / "dev.jsonl", boolq_lines(numbers))
        return {message["example_id"] for message in read("boolq", tmp_path, "test")}

    assert test_ids(range(40)) < test_ids(range(90, -1, -1))


def test_a_missing_test_set_comes_from_train_and_leaves_valid_whole(tmp_path):
    write(tmp_path / "train.jsonl", boolq_lines(range(30)))
    write(tmp_path / "dev.jsonl", boolq_lines(range(30, 35)))
    first, valid, test = (topics(tmp_path, fold) for fold in FOLDS)
    assert valid == {f"Lamp {n}" for n in range(30, 35)}
    assert test and first ^ test == {f"Lamp {n}" for n in range(30)}


def test_a_test_file_is_never_trained_on(tmp_path):
    write_dstc11(tmp_path, "test", ["A.", "B.", "C.", "D."])
    with pytest.raises(InputError, match="has no train file of DSTC11"):
        read("dstc11", tmp_path, "train")


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({}, r"no valid file of BoolQ. Get train.jsonl, dev.jsonl from https.* --corpus-path"),
        ({"dev.jsonl": boolq_lines([1, 2])}, "too few articles to split: 2"),
        ({"dev.jsonl": [{"name": "x"}]}, "dev.jsonl.* layout of BoolQ: it lacks 'title'"),
        ({"dev.jsonl": [[1]]}, "not in the layout of BoolQ"),
        ({"dev.jsonl": '{"title": "x"}\n{"tit'}, "dev.jsonl, line 2: not valid JSON"),
        ({"dev.jsonl": b'{"title": "\xe9"}'}, r"line 1: not valid JSON \(not UTF-8"),
        ({"dev.jsonl": "", "train.jsonl": "x"}, "dev.jsonl has no replies for valid"),
        (dict.fromkeys(["dev.jsonl", "train.jsonl"], boolq_lines([1])), "are the same. Keep one"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, files, problem):
    for name, content in files.items():
        write(tmp_path / name, content)
    with pytest.raises(InputError, match=problem):
        read("boolq", tmp_path)


def test_a_corpus_is_found_in_the_data_folder_or_by_the_flag(tmp_path):
    write(tmp_path / "boolq" / "dev.jsonl", boolq_lines(range(9)))
    ways = [
        ("kgdg:boolq", "-dp", tmp_path),
        ("kgdg:boolq", "--corpus-path", tmp_path),
        (f"kgdg:boolq:corpus_path={tmp_path / 'boolq'}",),
    ]
    assert len({tuple(m["example_id"] for m in messages(*way)) for way in ways}) == 1
    with pytest.raises(InputError, match="nowhere is no folder"):
        read("boolq", tmp_path / "nowhere")


def test_a_missing_corpus_is_asked_for_in_a_folder_of_its_own(tmp_path):
    write(tmp_path / "boolq" / "dev.jsonl", boolq_lines(range(9)))
    with pytest.raises(InputError) as refusal:
        read("faithdial", tmp_path)
    assert f"Download into {tmp_path / 'faithdial'}," in str(refusal.value)


def test_a_mix_draws_dialogues_by_its_weights(tmp_path):
    write(tmp_path / "boolq" / "dev.jsonl", boolq_lines(range(9)))
    write_dstc11(tmp_path / "dstc11", "val", ["A.", "B.", "C."])
    flags = ["-t", "kgdg:boolq,kgdg:dstc11", "--multitask-weights", "3,1", "-dt", "train"]
    opt = ParlaiParser(True, False).parse_args([*flags, "--corpus-path", str(tmp_path)])
    world, drawn = create_task(opt, RepeatLabelAgent(opt)), Counter()
    random.seed(0)
    for _ in range(400):
        world.parley()
        drawn[world.get_acts()[0]["id"]] += 1
    assert drawn["kgdg:boolq"] / 400 == pytest.approx(0.75, abs=0.06)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    source = Path(os.environ.get("KGDG_CORPORA", ""), "grounded")
    if not source.is_dir():
        pytest.skip("needs real dialogues: set KGDG_CORPORA (see docs/development.md)")
    target = tmp_path_factory.mktemp("published")
    recast_corpora.convert(source, target)
    return target


@pytest.mark.parametrize(
    ("name", "turns", "with_gold", "without_knowledge"),
    [
        ("doc2dial", 279, 279, 0),
        ("dstc11", 37, 15, 22),
        ("wizard_of_internet", 2466, 1956, 510),
        ("topical_chat", 1238, 0, 168),
        ("coqa", 269, 147, 1),
        ("squad2", 384, 197, 187),
        ("boolq", 297, 0, 0),
        ("clapnq", 56, 27, 29),
        ("mtrag", 11, 8, 3),
        ("wow_pp", 198, 189, 9),
    ],
)
def test_the_test_sets_of_real_copies_stay_as_they_are(
    copies, name, turns, with_gold, without_knowledge
):
    found = read(name, copies, "test")
    gold = [summary(message)[2] for message in found]
    assert len({message["example_id"] for message in found}) == len(found) == turns
    assert (sum(map(bool, gold)), gold.count([])) == (with_gold, without_knowledge)
    assert all(message["knowledge"] for message in found)


@pytest.mark.parametrize(("run", "parts"), [(train, "backbones"), (train_dcdial, "gpt2")])
def test_both_models_train_on_a_weighted_mix(request, tmp_path, run, parts):
    write(tmp_path / "boolq" / "dev.jsonl", boolq_lines(range(20), each=2))
    write_dstc11(tmp_path / "dstc11", "val", ["A.", "B.", "C."])
    flags = ["-t", "kgdg:boolq,kgdg:dstc11", "--multitask-weights", "3,1", "-vme", "8"]
    backbones = request.getfixturevalue(parts)
    valid, _ = run(backbones, tmp_path / "model", *flags, "--corpus-path", str(tmp_path))
    # Each teacher is scored under its own name, and only DSTC11 has gold.
    assert {"kgdg:boolq/ppl", "kgdg:dstc11/ppl", "kgdg:dstc11/knowledge_f1"} <= valid.keys()
    assert "kgdg:boolq/knowledge_f1" not in valid
