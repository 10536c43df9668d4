"""Training batches whose turns have the same knowledge."""

from collections import Counter

import pytest
import tiny
from driving import write
from kgdg_tasks.episodes import Episode, Utterance
from kgdg_tasks.groups import in_groups

from kgdg_agents.dialogue import Piece

QUICK = ["--skip-generation", "true", "--meteor", "false", "--lr-scheduler", "none", "-bs", "4"]


def episode(name, sections):
    said = [(is_bot, (Piece(section),)) for section in sections for is_bot in (False, True)]
    return Episode(name, [Utterance("Hi", *each) for each in said])


def test_groups_have_one_pool_and_no_turn_is_lost():
    episodes = [episode(str(n), "aabbb" + "c" * n + f"{n}") for n in range(7)]
    draws = in_groups(episodes, 8)
    assert sorted(draws) == [(n, turn) for n in range(7) for turn in range(6 + n)]
    pools = [episodes[number].turns[2 * turn].pool[0].text for number, turn in draws]
    groups = [set(pools[start : start + 8]) for start in range(0, 40, 8)]
    assert groups == [{"a"}, {"b"}, {"b"}, {"c"}, {"c"}]


def test_a_group_has_runs_from_several_dialogues():
    draws = in_groups([episode(str(n), "a" * 8) for n in range(50)], 8)
    assert [turn % 4 for _, turn in draws] == [0, 1, 2, 3] * 100
    assert sum(draws[i].episode != draws[i + 4].episode for i in range(0, 400, 8)) > 45


@pytest.fixture
def flags(tmp_path):
    for fold in ("train", "valid", "test"):
        dialogues = [
            {
                "knowledge": [f"Room {n % 3} is open."],
                "turns": [(f"Ask {fold} {n} {t}?", f"Tell {fold} {n} {t}.") for t in range(2)],
            }
            for n in range(12)
        ]
        write(tmp_path / "data" / f"{fold}.jsonl", dialogues)
    return [*QUICK, "-t", "kgdg:file", "--kgdg-data", str(tmp_path / "data"), "--seed", "1"]


def test_both_models_can_have_the_same_batches(backbones, gpt2, tmp_path, on_update, flags):
    seen = {"dcdial_stage1": [], "dcdial": [], "conddl": []}
    on_update(lambda agent, batch, loss: seen[agent.run_name].append(batch.examples))
    for steps in ("2", "6"):
        tiny.train_dcdial(gpt2, tmp_path / "dcdial", *flags, "-tstep", steps)
    tiny.train(backbones, tmp_path / "conddl", *flags, "-tstep", "6", "--turns-per-group", "4")
    assert seen["dcdial"] == seen["conddl"]
    turns = Counter(e.reference for batch in seen["dcdial"] for e in batch)
    assert len(turns) == turns.total() == 24
    assert all(len({e.context.pool for e in batch}) == 1 for batch in seen["dcdial"])
    assert len({e.context.pool for e in seen["dcdial_stage1"][0][:4]}) > 1
    with pytest.raises(SystemExit, match="--turns-per-group 1 conflicts with the run"):
        tiny.train_dcdial(gpt2, tmp_path / "dcdial", *flags, "--turns-per-group", "1")


def test_a_group_has_at_least_one_turn(gpt2, tmp_path, flags):
    with pytest.raises(SystemExit, match="--turns-per-group 0 is out of range"):
        tiny.train_dcdial(gpt2, tmp_path / "model", *flags, "--turns-per-group", "0")
