"""A large corpus takes gigabytes to parse, so a run reads its training data once."""

from collections import Counter

import pytest
import tiny
from kgdg_tasks.agents import SampleTeacher

QUICK = ["--skip-generation", "true"]


@pytest.fixture
def reads(monkeypatch):
    counts, read = Counter(), SampleTeacher.read

    def counting(teacher, fold):
        counts[fold] += 1
        return read(teacher, fold)

    monkeypatch.setattr(SampleTeacher, "read", counting)
    return counts


def test_dcdials_stages_and_false_replies_share_the_training_data(gpt2, tmp_path, reads):
    tiny.train_dcdial(gpt2, tmp_path / "model", *QUICK)
    assert reads["train"] == 1


def test_the_next_run_reads_again(backbones, tmp_path, reads):
    for name in ("first", "second"):
        tiny.train(backbones, tmp_path / name, *QUICK)
    assert reads["train"] == 2


def test_teachers_with_other_flags_keep_their_own_data(gpt2, tmp_path, monkeypatch):
    made, load = set(), SampleTeacher._load

    def noting(teacher):
        load(teacher)
        if teacher.training:
            made.add((teacher.opt["train_fraction"], teacher.num_episodes()))

    monkeypatch.setattr(SampleTeacher, "_load", noting)
    tasks = "kgdg:sample,kgdg:sample:train_fraction=0.5"
    tiny.train_dcdial(gpt2, tmp_path / "model", *QUICK, "-t", tasks)
    (_, half), (_, whole) = sorted(made)
    assert half < whole
