import random
from collections import Counter

import pytest
from driving import write
from kgdg_tasks.own_data.teacher import read_folds

from kgdg_agents.files.text import Notes

GREETING = ["Hi there!", "Hello, this is the seed shop. How can I help?"]


def talk(name, exchanges):
    pairs = ((f"Is plant {name} {n} hardy?", f"Plant {name} {n} is.") for n in range(exchanges))
    return [text for pair in pairs for text in pair]


def growing(turns, step=2):
    return [turns[:stop] for stop in range(2, len(turns) + 1, step)]


def load(tmp_path, logs, notes=None, **more):
    records = [log if isinstance(log, dict) else {"turns": log, "knowledge": []} for log in logs]
    return read_folds(
        write(tmp_path / "a.jsonl", records), None, None, [], notes or Notes(), **more
    )


def replies(episodes):
    return [episode.turns[index].text for episode in episodes for index in episode.replies()]


def everything(folds):
    return [episode for episodes in folds.values() for episode in episodes]


def placed(folds):
    return Counter(
        (fold, episode.dialogue_id, tuple(episode.turns))
        for fold, episodes in folds.items()
        for episode in episodes
    )


@pytest.mark.parametrize("opening", [[], GREETING])
@pytest.mark.parametrize("step", [1, 2])
def test_growing_logs_read_as_their_longest_in_any_order(tmp_path, opening, step):
    whole = [opening + talk(name, 3) for name in range(30)]
    logs = [log for turns in whole for log in growing(turns, step)] + whole[:2]
    random.Random(0).shuffle(logs)
    notes = Notes()
    assert placed(load(tmp_path, logs, notes)) == placed(load(tmp_path, whole))
    assert any("they are read as one dialogue" in line for line in notes)


@pytest.mark.parametrize("has_trunk", [True, False])
def test_branches_lose_no_reply_repeat_none_and_share_a_fold(tmp_path, has_trunk):
    logs = []
    for name in range(20):
        trunk = talk(name, 2)
        logs += [trunk + talk(f"{name} {branch}", 2) for branch in "abc"] + [trunk] * has_trunk
    folds = load(tmp_path, logs)
    assert sorted(replies(everything(folds))) == sorted({t for log in logs for t in log[1::2]})
    assert len({(fold, e.turns[0].text) for fold in folds for e in folds[fold]}) == 20
    assert all(len(episode.turns) == 8 for episode in everything(folds))
    assert placed(load(tmp_path, logs[::-1])) == placed(folds)


@pytest.mark.parametrize(
    ("opening", "count", "exchanges"),
    [
        (["Hi"], 2, 0),
        (GREETING, 2, 2),
        (GREETING, 30, 2),
        (["I would like to track my order.", "Please give me its number."], 30, 2),
        (["I would like to track my order.", "Please give me its number."], 2, 6),
    ],
)
def test_dialogues_that_only_open_alike_stay_apart(tmp_path, opening, count, exchanges):
    logs = [opening + (talk(name, exchanges) or [f"Plant {name}?"]) for name in range(count)]
    logs += [GREETING] * (opening == GREETING)
    folds = load(tmp_path, logs)
    assert sorted(replies(everything(folds))) == sorted(t for log in logs for t in log[1::2])
    assert all(list(folds.values())[: len(logs)])


def test_each_reply_keeps_the_knowledge_of_the_log_that_it_ends(tmp_path):
    logs = [{"turns": log, "knowledge": [f"On {len(log)}."]} for log in growing(talk("x", 3))]
    (episode,) = everything(load(tmp_path, logs[::-1]))
    pools = [episode.turns[index].pool[0].text for index in episode.replies()]
    assert pools == ["On 2.", "On 4.", "On 6."]


def test_the_records_of_one_conversation_share_a_fold_even_with_cut_histories(tmp_path):
    logs = [
        {"conversation_id": name, "history": [asked], "reply": told}
        for name in range(20)
        for asked, told in zip(talk(name, 3)[::2], talk(name, 3)[1::2], strict=True)
    ]
    folds = load(tmp_path, logs)
    assert len(replies(everything(folds))) == 60
    assert len({(f, e.dialogue_id.split("#")[0]) for f in folds for e in folds[f]}) == 20


def test_overlap_within_one_file_is_not_scored(tmp_path):
    notes = Notes()
    folds = load(
        tmp_path, [talk(name, 3) + GREETING for name in range(40)], notes, keeps_overlap=False
    )
    count = len(folds["test"])
    assert f"{count} of {4 * count} test exchanges are also in train" in "".join(notes)
    assert GREETING[1] in set(replies(folds["train"])) - set(replies(folds["test"]))


def test_overlap_between_the_files_of_a_folder_is_not_scored(tmp_path):
    shouted = [text.upper() for text in talk("a", 1)]
    files = {"train": talk("a", 2), "valid": talk("b", 2), "test": talk("b", 2) + shouted}
    for fold, turns in files.items():
        write(tmp_path / f"{fold}.jsonl", [{"turns": turns, "knowledge": []}])
    notes = Notes()
    assert not replies(read_folds(tmp_path, None, None, [], notes, keeps_overlap=False)["test"])
    with_train, with_valid = notes
    assert "test.jsonl, line 1: 1 of 3 test exchanges are also in train" in with_train
    assert "2 of 2 test exchanges are also in valid" in with_valid


def test_both_sides_of_a_dialogue_share_a_fold(tmp_path):
    whole = [talk(name, 3) for name in range(30)]
    logs = [{"history": turns[:n], "reply": turns[n]} for turns in whole for n in range(1, 6)]
    folds = load(tmp_path, logs)
    assert len(replies(everything(folds))) == len(logs)
    assert len({(fold, e.turns[0].text) for fold in folds for e in folds[fold]}) == 30
    assert placed(load(tmp_path, logs[::-1])) == placed(folds)


@pytest.mark.parametrize(
    ("field", "names", "cue"),
    [
        ("history", ("", ""), ""),
        ("history", ("Ann: ", "Bob: "), ""),
        ("history", ("Human: ", "Assistant: "), "\nAssistant:"),
        ("prompt", ("Human: ", "Assistant: "), ""),
        ("prompt", ("\nHuman: ", "\nAssistant: "), "\n\nAssistant:"),
    ],
)
def test_logs_with_a_history_in_one_text_are_merged(tmp_path, field, names, cue):
    whole = [talk(name, 3) for name in range(10)]
    logs = [
        {field: "\n".join(names[n % 2] + text for n, text in enumerate(said)) + cue, "reply": reply}
        for turns in whole
        for *said, reply in growing(turns)
    ]
    assert placed(load(tmp_path, logs)) == placed(load(tmp_path, whole))


def test_replies_to_one_long_prompt_share_a_fold_or_are_not_scored(tmp_path):
    ask = "Which beans suit a shady plot number {}?".format
    folds = load(tmp_path, [[ask(n), f"Try {n} {kind}."] for n in range(30) for kind in "abc"])
    assert len({(fold, e.turns[0].text) for fold in folds for e in folds[fold]}) == 30
    folds = load(tmp_path, [[ask(1), f"Try {n}."] for n in range(30)], keeps_overlap=False)
    assert folds["test"] and not replies(folds["test"])


LONG = "Sow the leeks under glass in March."


@pytest.mark.parametrize(
    ("train", "own", "is_seen"),
    [
        ({"turns": ["What now?", LONG]}, [], False),
        ({"turns": [f"You said: {LONG.upper()} Why?", "Frost."]}, [], True),
        ({"turns": ["Why?", "Frost."], "knowledge": [LONG]}, [], True),
        ({"turns": ["Why?", "Frost."], "knowledge": [LONG]}, [LONG], False),
        ({"turns": [LONG.replace("March", "May"), "Yes."]}, [], False),
    ],
)
def test_a_long_reply_that_training_reads_is_not_scored(tmp_path, train, own, is_seen):
    write(tmp_path / "train.jsonl", [train])
    write(tmp_path / "test.jsonl", [{"turns": ["Leeks?", LONG, "Now?", "Yes."], "knowledge": own}])
    test = read_folds(tmp_path, None, None, [], Notes(), keeps_overlap=False)["test"]
    assert replies(test) == [LONG, "Yes."][is_seen:]
