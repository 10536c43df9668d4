"""Which turns a run trains and validates on, and in what order."""

from collections import Counter
from pathlib import Path

import pytest
import tiny
from driving import teacher, write

from kgdg_agents.agents.conddl.agent import ConddlAgent
from kgdg_agents.agents.host import sampling
from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.host.sampling import Shuffle, SinglePass, serve

QUICK = ["--skip-generation", "true", "--meteor", "false", "--lr-scheduler", "none"]


def talks(name, count, length):
    return [
        [(f"Ask {name} {n} {turn}?", f"Tell {name} {n} {turn}.") for turn in range(length(n))]
        for n in range(count)
    ]


def task(folder, kind, length=lambda n: 1 + n % 3):
    for fold in ("train", "valid", "test"):
        dialogues = talks(f"{folder.name} {fold}", 12, length)
        write(folder / f"{fold}.jsonl", [{"turns": pairs} for pairs in dialogues])
        lines = ("\n".join(f"text:{q}\tlabels:{a}" for q, a in pairs) for pairs in dialogues)
        write(folder / f"d_{fold}.txt", "".join(f"{each}\tepisode_done:True\n" for each in lines))
    if kind == "ours":
        return f"kgdg:file:kgdg_data={folder}"
    return f"fromfile:fromfile_datapath={folder}/d:fromfile_datatype_extension=true"


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_an_epoch_has_each_turn_once_also_across_a_resume(backbones, tmp_path, on_update, kind):
    seen, flags = [], [*QUICK, "-t", task(tmp_path / "data", kind)]
    on_update(lambda agent, batch, loss: seen.extend(batch.examples))
    for steps in (2, 9, 12):
        tiny.train(backbones, tmp_path / "model", *flags, "-tstep", str(steps))
    expected = {
        (*[text for pair in pairs[:turn] for text in pair], *pairs[turn])
        for pairs in talks("data train", 12, lambda n: 1 + n % 3)
        for turn in range(len(pairs))
    }
    said = [(*(turn.text for turn in e.context.turns), e.reference) for e in seen]
    assert set(said[:24]) == set(said[24:]) == expected and len(said) == 48
    assert said[:24] != said[24:]


@pytest.mark.parametrize(("workers", "block_size"), [(1, 1), (3, 1), (2, 3)])
def test_workers_share_one_shuffle_and_keep_blocks_whole(monkeypatch, workers, block_size):
    monkeypatch.setattr(sampling, "num_workers", lambda: workers)
    drawn = []
    for before in (0, 18):
        for rank in range(workers):
            monkeypatch.setattr(sampling, "get_rank", lambda rank=rank: rank)
            shuffle = Shuffle([1] * 36, block_size, seed=5)
            shuffle.drawn_before = before
            drawn += [shuffle.get(n).episode for n in range(18 // workers)]
    assert sorted(drawn) == list(range(36)) != drawn
    assert [n % block_size for n in drawn] == [n % block_size for n in range(36)]


def test_an_epoch_of_a_mix_has_each_turn_once(backbones, tmp_path, on_update):
    seen = []
    on_update(lambda agent, batch, loss: seen.extend(e.reference for e in batch.examples))
    tasks = [task(tmp_path / "long", "ours", lambda n: 3), task(tmp_path / "tiny", "stock")]
    for steps in ("4", "15"):
        tiny.train(backbones, tmp_path / "model", *QUICK, "-t", ",".join(tasks), "-tstep", steps)
    assert len(seen) == len(set(seen)) == 36 + 24


def test_an_epochs_last_batches_get_their_update(backbones, tmp_path):
    flags = [
        "-t",
        task(tmp_path / "data", "ours"),
        "--update-freq",
        "4",
        "-tstep",
        "-1",
        "-eps",
        "1",
    ]
    tiny.train(backbones, tmp_path / "model", *QUICK, *flags)
    amount = DataRecord.read(tmp_path / "model.checkpoint").amount
    assert (amount["updates"], amount["turns"]) == (2, 32)


def test_the_weights_of_a_mix_count_dialogues(backbones, tmp_path, on_update):
    drawn = Counter()
    on_update(lambda agent, batch, loss: drawn.update(e.reference[5:9] for e in batch.examples))
    tasks = [task(tmp_path / "long", "ours", lambda n: 6), task(tmp_path / "tiny", "stock")]
    flags = ["-t", ",".join(tasks), "--multitask-weights", "1,3", "-bs", "50", "-tstep", "4"]
    tiny.train(backbones, tmp_path / "model", *QUICK, *flags)
    assert drawn["long"] / 200 == pytest.approx(1 * 6 / (1 * 6 + 3 * 2), abs=0.01)


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_scores_in_training_are_of_a_fixed_random_sample(backbones, tmp_path, monkeypatch, kind):
    scored = []

    def note(agent, batch, eval_step=ConddlAgent.eval_step):
        scored.extend(example.reference for example in batch.examples)
        return eval_step(agent, batch)

    monkeypatch.setattr(ConddlAgent, "eval_step", note)
    flags = [*QUICK, "-t", task(tmp_path / "data", kind, lambda n: 10), "-vme", "10", "-vstep", "2"]
    for name, seed, size in [("one", "1", "4"), ("other", "2", "3")]:
        tiny.train(backbones, tmp_path / name, *flags, "--seed", seed, "-bs", size)
    *valid, test = (scored[start : start + 10] for start in range(0, 40, 10))
    assert valid == [valid[0]] * 3 and scored[:40] == scored[40:]
    assert len({reply.split()[3] for reply in test}) > 5
    assert "fixed random sample: 10 of 120 turns" in Path(tmp_path / "one.test").read_text()


def contexts(source):
    conversation, found = Conversation((), size=-1), []
    while not source.epoch_done():
        message = source.act()
        conversation.update_history(message)
        context = conversation.context()
        found.append((context, [turn.pool for turn in context.turns], message["eval_labels"][0]))
        conversation.add_reply(message["eval_labels"][0])
        if message["episode_done"]:
            conversation.reset()
    return found


@pytest.mark.parametrize(
    "name",
    ["kgdg:cmu_dog", "cmu_dog", "wizard_of_wikipedia", "personachat", "kgdg:wow -mut flatten"],
)
def test_a_turn_that_is_drawn_alone_has_its_whole_context(small_corpora, name):
    source = teacher(*name.split(), datatype="valid")
    lengths = [len(list(sampling.messages_of(source, episode))) for episode in range(3)]
    serve(source, selection := SinglePass(lengths, range(3)))
    whole = contexts(source)
    selection.draws = selection.turns
    source.reset()
    assert contexts(source) == whole and len(whole) == sum(lengths) > 3
