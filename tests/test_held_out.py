"""No dialogue that a model has seen is scored as held out."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import tiny
from driving import messages, teacher, write
from parlai.core.build_data import mark_done
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.agents.host.data_record import DataRecord, Exchange
from kgdg_agents.agents.host.held_out import _dialogues
from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import read_model_file

QUICK = ["--skip-generation", "true", "--meteor", "false", "--lr-scheduler", "none"]
TOOLS = ["rake", "spade", "hoe", "saw", "fork"]


def dialogue(n, unit="pounds", has_id=True):
    tool = f"{TOOLS[n % 5]} number {n}"
    turns = [f"What does {tool} cost to hire?", f"For one day, {tool} is {n + 3} {unit}."]
    return {"knowledge": [turns[1]], "turns": turns} | ({"id": f"d{n}"} if has_id else {})


def own(path):
    return ["-t", "kgdg:file", "--kgdg-data", str(path)]


def scored(log, *flags):
    """The messages that an evaluation asks."""
    EvalModel.main(*map(str, flags), "--meteor", "false", "--world-logs", str(log), "-bs", "3")
    episodes = [json.loads(line)["dialog"] for line in log.read_text().splitlines()]
    return [asked for episode in episodes for asked, _ in episode]


def questions(found):
    return sorted(message["text"] for message in found)


def asked_of(model, *flags, fold="test"):
    return questions(
        scored(model.with_name("log.jsonl"), "-mf", model, "-dt", fold, *flags, *QUICK)
    )


def split_of(path, fold):
    return questions(messages("kgdg:file", "--kgdg-data", path, datatype=fold))


def as_older_format(model):
    for path in (model, Path(f"{model}.checkpoint")):
        contents = read_model_file(path, "conddl")
        del contents["training"]["progress"]["sample"]
        tiny.write_format_2(path, contents)


@pytest.mark.parametrize("name", ["chats.jsonl", "copy.jsonl"])
def test_an_edited_file_keeps_its_split(backbones, tmp_path, on_update, name):
    model, path = tmp_path / "model", write(tmp_path / "chats.jsonl", [*map(dialogue, range(80))])
    tiny.train(backbones, model, *QUICK, *own(path))
    train, test = split_of(path, "train:ordered"), split_of(path, "test")
    assert asked_of(model, *own(path)) == test

    edited = write(tmp_path / name, [dialogue(n, "GBP") for n in range(80)])
    assert set(split_of(edited, "test")) & set(train)
    assert asked_of(model, *own(edited)) == test
    floor = ["-m", "kgdg_agents/floor", *own(edited), "-dt", "test", "--kgdg-split-of", model]
    assert questions(scored(tmp_path / "floor.jsonl", *floor)) == test

    learned = []
    on_update(
        lambda _, batch, loss: learned.extend(e.context.turns[0].text for e in batch.examples)
    )
    start = ["-tstep", "40"] if edited == path else ["-tstep", "20", "--init-model", str(model)]
    later = model if edited == path else tmp_path / "later"
    tiny.train(backbones, later, *QUICK, *own(edited), *start)
    assert set(learned) == set(train) and asked_of(later, *own(edited)) == test


def test_edited_dialogues_with_no_id_are_not_held_out(backbones, tmp_path):
    def save(edited, count=80):
        records = [dialogue(n, "GBP" if n in edited else "pounds", False) for n in range(count)]
        return write(tmp_path / "chats.jsonl", records)

    model, path = tmp_path / "model", save(())
    tiny.train(backbones, model, *QUICK, *own(path))
    test = set(split_of(path, "test"))
    assert test < set(asked_of(model, *own(save((), 160)))) == set(split_of(path, "test"))
    assert set() < set(asked_of(model, *own(save(range(40))))) < test
    with pytest.raises(InputError, match=r"none is left for test. Restore the file"):
        asked_of(model, *own(save(range(80))))


def test_another_file_with_the_same_ids_keeps_its_own_split(backbones, tmp_path):
    model, path = tmp_path / "model", write(tmp_path / "chats.jsonl", [*map(dialogue, range(40))])
    tiny.train(backbones, model, *QUICK, *own(path), "--kgdg-fields", "topic=id")
    talks = [{"id": f"d{n}", "turns": [f"Is bus {n} late?", "Only a little."]} for n in range(40)]
    other = write(tmp_path / "buses.jsonl", talks)
    assert asked_of(model, *own(other)) == split_of(other, "test")


def test_seen_dialogues_are_left_out_under_any_teacher(backbones, tmp_path):
    model, path = tmp_path / "first", write(tmp_path / "chats.jsonl", [*map(dialogue, range(40))])
    tiny.train(backbones, model, *QUICK, *own(path), "-vme", "-1")
    tiny.train(backbones, later := tmp_path / "later", *QUICK, "--init-model", str(model))
    line = "text:{}\tlabels:{}\tepisode_done:True\n".format
    text = "".join(line(*dialogue(n)["turns"]).replace("?", " ?!") for n in range(40))
    stock = ["-t", "fromfile", "--fromfile-datapath", write(tmp_path / "all.txt", text)]
    valid, test = (len(split_of(path, fold)) for fold in ("valid", "test"))
    for each in (model, later):
        assert len(asked_of(each, *stock)) == test
    metadata = json.loads((tmp_path / "log.metadata").read_text())
    assert metadata["opt"]["kept_out"] == 40 - test
    assert len(asked_of(model, *stock, fold="valid:stream")) == valid + test
    assert len(asked_of(model, *stock, "--score-seen", "true")) == 40


def test_a_report_compares_all_systems_on_what_a_model_has_not_seen(backbones, tmp_path, capsys):
    model, path = tmp_path / "model", write(tmp_path / "chats.jsonl", [*map(dialogue, range(40))])
    tiny.train(backbones, model, *QUICK, *own(path), "-vme", "-1")
    write(tmp_path / "all" / "test.jsonl", [*map(dialogue, range(30, 50))])
    flags = [*own(tmp_path / "all"), "-dt", "test"]
    unseen = len(scored(tmp_path / "model.jsonl", "-mf", model, *flags))
    assert 10 <= unseen < len(scored(tmp_path / "floor.jsonl", "-m", "kgdg_agents/floor", *flags))
    for names in (["model", "floor"], ["floor", "model"]):
        logs = [str(tmp_path / f"{name}.jsonl") for name in names]
        main(["report", *logs, "--no-meteor", "--out", str(tmp_path / names[0]) + "-report"])
        page = (tmp_path / f"{names[0]}-report" / "report.html").read_text()
        assert f"{unseen} turns of" in page and "less what was trained on" in page


def record_of(*dialogues):
    record = DataRecord()
    record.trained.add(list(map(exchanges, dialogues)))
    return record


def exchanges(turns):
    return [Exchange.of(*turns[n : n + 2]) for n in range(0, len(turns) - 1, 2)]


def ticket(n):
    opening = [
        "Hello, is anyone there who can help?",
        "Good day! You have reached the tool hire desk.",
    ]
    closing = [
        "That is all that I wanted, thanks.",
        "You are welcome. Please rate this chat below.",
    ]
    return [*opening, *dialogue(n)["turns"], *closing]


@pytest.mark.parametrize(
    "edit",
    [
        lambda turns: [text.replace("pounds", "GBP") for text in turns],
        lambda turns: [
            f"Customer: {t}" if n % 2 == 0 else f"{t} - Sam" for n, t in enumerate(turns)
        ],
        lambda turns: turns + ticket(100) + ticket(101),
        lambda turns: turns[2:4],
        lambda turns: turns[1:],
    ],
)
def test_an_edited_dialogue_is_known_and_boilerplate_is_not(edit):
    record = record_of(*map(ticket, range(30)))
    tested = [exchanges(edit(ticket(n))) for n in range(25, 60)]
    assert record.seen_among(tested, "valid") == set(range(5))


def test_a_short_common_exchange_is_no_dialogue_to_know():
    turns = ["Is it open on Sunday?", "Yes."]
    assert not record_of(*[turns] * 9).seen_among([*map(exchanges, [turns, ticket(1)])], "test")


def test_renumbered_ids_leak_nothing(backbones, tmp_path):
    model, path = tmp_path / "model", write(tmp_path / "chats.jsonl", [*map(dialogue, range(99))])
    tiny.train(backbones, model, *QUICK, *own(path), "-vme", "-1")
    test = split_of(path, "test")
    write(path, [dialogue(n, "GBP") | {"id": f"d{n - 1}"} for n in range(1, 99)])
    write(tmp_path / "all" / "test.jsonl", path.read_text())
    assert asked_of(model, *own(tmp_path / "all")) == test
    with suppress(InputError):
        assert set(asked_of(model, *own(path))) <= set(test)


@pytest.mark.parametrize("task", ["kgdg:cmu_dog", "cmu_dog"])
def test_a_clean_benchmark_is_scored_whole(corpora, task):
    record, test = DataRecord(), _dialogues(teacher(task, datatype="test"))
    record.hold_out(test)
    record.trained.add(_dialogues(teacher(task, datatype="train")))
    assert len(test) >= 500 and not record.seen_among(test, "test")


def test_validating_on_the_training_set_is_refused_at_the_start(backbones, tmp_path):
    text = "".join("text:{}\tlabels:{}\n".format(*dialogue(n)["turns"]) for n in range(4))
    flags = [*QUICK, "-t", "fromfile", "--fromfile-datapath", str(write(tmp_path / "d.txt", text))]
    for datatype in ("train", "train:stream"):
        with pytest.raises(InputError, match=r"1 of the 1 valid episodes .* --score-seen true"):
            tiny.train(backbones, tmp_path / "model", *flags, "-dt", datatype)
    assert not list(tmp_path.glob("model*"))


def test_an_exchange_of_two_splits_is_not_scored(tmp_path):
    first, second, third = (dialogue(n)["turns"] for n in range(3))
    files = {"train": first, "valid": first, "test": second + first + third}
    for fold, turns in files.items():
        write(tmp_path / "data" / f"{fold}.jsonl", [{"turns": turns}])
    flags = [tmp_path / "log.jsonl", "-m", "kgdg_agents/floor", *own(tmp_path / "data")]
    replies = [message["eval_labels"] for message in scored(*flags, "-dt", "test")]
    assert replies == [second[1:], third[1:]]
    with pytest.raises(InputError, match=r"Every valid exchange .* none is held out"):
        scored(*flags, "-dt", "valid")
    assert len(scored(*flags, "-dt", "valid", "--score-seen", "true")) == 1


@pytest.fixture
def convai2(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLAI_DATAPATH", str(tmp_path))
    lines = "1 your persona: i hire out tools.\n2 {}\t{}\n".format
    for fold, numbers in [("train", range(60)), ("valid", range(60, 70))]:
        text = "".join(lines(*dialogue(n)["turns"]) for n in numbers)
        write(tmp_path / "ConvAI2" / f"{fold}_self_original.txt", text)
    mark_done(str(tmp_path / "ConvAI2"), "v5.0")


def test_a_model_is_not_chosen_on_the_turns_that_test_it(backbones, tmp_path, convai2):
    ours = ["-t", "kgdg:personachat", "--personachat-edition", "convai2"]
    tiny.train(backbones, tmp_path / "ours", *QUICK, *ours)
    assert len(asked_of(tmp_path / "ours", *ours[:2])) == 10
    assert len(DataRecord.read(tmp_path / "ours").validated.exchanges) == 2

    stock = ["-t", "convai2"]
    tiny.train(backbones, tmp_path / "stock", *QUICK, *stock)
    assert len(asked_of(tmp_path / "stock", *stock)) == 10 - 4
    _, test = tiny.train(backbones, tmp_path / "all", *QUICK, *stock, "-vme", "-1")
    assert "ppl" not in test
    with pytest.raises(InputError, match="trained or validated on 10 of the 10 test episodes"):
        asked_of(tmp_path / "all", *stock)


@pytest.fixture
def cmu_dog(corpora, tmp_path, monkeypatch):
    """A few conversations, of which the official splits share one."""
    source, folder = corpora / "cmu_dog", tmp_path / "data" / "cmu_dog"
    talks = list(json.loads((source / "conversations" / "valid.json").read_text()).items())
    files = {
        "train": talks[:3],
        "train_deduped": talks[:2],
        "test": talks[2:4],
        "valid": talks[4:5],
    }
    for name, listed in (files | {f"{n}_deduped": files[n] for n in ("valid", "test")}).items():
        write(folder / "conversations" / f"{name}.json", json.dumps(dict(listed)))
    for name in ("wiki_data.json", ".built"):
        write(folder / name, (source / name).read_bytes())
    monkeypatch.setenv("PARLAI_DATAPATH", str(folder.parent))
    return talks[3][0]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_teacher_gets_the_flags_of_the_models_training(backbones, tmp_path, cmu_dog, is_older):
    model, task = tmp_path / "model", ["-t", "kgdg:cmu_dog"]
    tiny.train(backbones, model, *QUICK, *task, "--cmu-dog-split", "papers")
    if is_older:
        as_older_format(model)
    for typed, first_turn in [([], 4), (["--cmu-dog-split", "clean"], 2)]:
        found = scored(tmp_path / "log.jsonl", "-mf", model, *task, "-dt", "test", *QUICK, *typed)
        names, turns = zip(*(message["example_id"].split("/") for message in found), strict=True)
        assert set(names) == {cmu_dog} and min(map(int, turns)) == first_turn
        used = json.loads((tmp_path / "log.metadata").read_text())["opt"]["cmu_dog_split"]
        assert used == (typed or ["papers"])[-1]
    tiny.train(backbones, model, *QUICK, *task, "-tstep", "4")
    assert (
        DataRecord.read(Path(f"{model}.checkpoint")).teachers[task[1]]["cmu_dog_split"] == "papers"
    )


def test_an_older_model_is_held_to_the_file_that_it_had(backbones, tmp_path):
    model, path = tmp_path / "model", write(tmp_path / "chats.jsonl", [*map(dialogue, range(40))])
    tiny.train(backbones, model, *QUICK, *own(path))
    as_older_format(model)
    write(path, [dialogue(n, "GBP") for n in range(40)])
    with pytest.raises(InputError, match=r"has changed since.* Restore"):
        asked_of(model, *own(path))
    with pytest.raises(InputError, match=r"has changed since.* Restore"):
        tiny.train(backbones, model, *QUICK, *own(path), "-tstep", "5")
    write(path, [*map(dialogue, range(40))])
    write(tmp_path / "all" / "test.jsonl", [dialogue(n, "GBP") for n in range(40)])
    assert asked_of(model, *own(tmp_path / "all")) == split_of(path, "test")
    tiny.train(backbones, model, *QUICK, *own(path), "-tstep", "5")
    assert DataRecord.read(Path(f"{model}.checkpoint")).splits
