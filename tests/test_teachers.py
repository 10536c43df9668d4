import json
import pickle
from itertools import pairwise

import pytest
from driving import messages, teacher, texts, write
from parlai.core import build_data
from parlai.core.message import Message
from parlai.core.metrics import aggregate_unnamed_reports, dict_report
from parlai.scripts.display_data import DisplayData
from parlai.scripts.train_model import TrainModel
from parlai.utils import distributed
from tiny import train, train_dcdial, updates

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError

FOLDS = ("train", "valid", "test")


def dialogues(found):
    return {message["example_id"].rpartition("/")[0] for message in found}


def built(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    build_data.mark_done(str(folder), version)
    return folder


@pytest.mark.parametrize(
    ("flags", "counts", "leaks"),
    [
        ("--cmu-dog-split official", [72922, 4877, 13286], 63),
        ("", [69962, 4877, 13247], 0),
        ("--cmu-dog-split papers", [66332, 3269, 10502], 0),
    ],
)
def test_cmu_dogs_three_splits(corpora, flags, counts, leaks):
    teachers = [teacher("kgdg:cmu_dog", *flags.split(), datatype=fold) for fold in FOLDS]
    assert [t.num_examples() for t in teachers] == counts
    first, _, last = (dialogues(map(t.get, range(t.num_episodes()))) for t in teachers)
    assert len(first & last) == leaks


def test_a_cmu_dog_turn_keeps_its_speaker_and_its_own_section(tmp_path):
    folder = built(tmp_path / "cmu_dog", "1.2")
    facts = {"movieName": "Up", "introduction": "A film. It flies."}
    write(folder / "wiki_data.json", json.dumps({7: {0: facts, 1: "One.", 2: "Two.", 3: "Three."}}))
    said = [("a", "Hi", 0), ("a", "you", 0), ("b", "Yo", 0), ("a", "So", 1), ("b", "Eh", 2)]
    history = [{"uid": uid, "text": text, "docIdx": shown} for uid, text, shown in said]
    talk = {"c": {"history": history, "wikiDocumentIdx": 7}}
    write(folder / "conversations" / "train.json", json.dumps(talk))
    (message,) = messages("kgdg:cmu_dog", "-dp", tmp_path, "--cmu-dog-split", "papers")
    assert (message["text"], message["labels"]) == ("Hi you\nYo\nSo", ("Eh",))
    assert (message["example_id"], message["gold_passage"]) == ("c/4", "Two.")
    conversation = Conversation((), size=-1)
    conversation.update_history(message)
    context = conversation.context()
    opening = (Piece("title: Up"), Piece("A film."), Piece("It flies."))
    assert (context.topic, context.pool) == ("Up", (Piece("Two."),))
    expected = [("Hi you", False, opening), ("Yo", True, opening), ("So", False, (Piece("One."),))]
    assert [(turn.text, turn.by_bot, turn.pool) for turn in context.turns] == expected


@pytest.mark.parametrize(("ours", "stock", "count"), [("false", "all", 24), ("true", "none", 23)])
def test_wow_matches_the_stock_teacher(samples, tmp_path, ours, stock, count):
    folder = built(tmp_path / "wizard_of_wikipedia", "1.0")
    for name in ("train", "data", "test_topic_split"):
        write(folder / f"{name}.json", (samples / "wow_official_layout.json").read_bytes())
    flags = ("-dp", tmp_path, "--wow-historical-count", ours)
    found = messages("kgdg:wow", *flags)
    stock_flags = ("--add-missing-turns", stock, "--include-knowledge-separator", "true")
    expected = messages("wizard_of_wikipedia", "-dp", tmp_path, *stock_flags)
    assert len(found) == len(expected) == count

    def squeezed(text):
        return " ".join(text.split())

    for message, theirs in zip(found, expected, strict=True):
        heard = squeezed(theirs["text"].removeprefix(theirs["chosen_topic"] + "\n"))
        assert message["text"] == ("__SILENCE__" if heard == theirs["chosen_topic"] else heard)
        assert message["labels"] == (squeezed(theirs["labels"][0]),)
        assert message["episode_done"] == theirs["episode_done"]
        pool = [f"{p['title']} __knowledge__ {p['text']}" for p in message["knowledge"]]
        assert pool == [*map(squeezed, theirs["knowledge"].splitlines())]
        gold = {"text": squeezed(theirs["checked_sentence"]), "title": theirs["title"]}
        assert message["gold"] == ([] if gold["text"] == "no_passages_used" else [gold])
    unseen = messages("kgdg:wow_unseen", *flags, datatype="test")
    assert [m["eval_labels"] for m in unseen] == [m["labels"] for m in found]


def test_personachat_matches_the_stock_teacher(corpora):
    found, expected = (messages(t, datatype="test") for t in ("kgdg:personachat", "personachat"))
    persona = None
    for message, theirs in zip(found, expected, strict=True):
        *lines, heard = theirs["text"].split("\n")
        persona = [line.removeprefix("your persona: ") for line in lines] or persona
        assert (message["text"], texts(message["knowledge"])) == (heard, persona)
        assert message["eval_labels"] == tuple(theirs["eval_labels"])
        assert message["label_candidates"] == tuple(theirs["label_candidates"])


def test_each_edition_of_personachat_gives_the_same_messages(tmp_path):
    lines = "1 your persona: i surf.\n2 __SILENCE__\thi\t\tno|hi\n3 and ?\ti surf\t\tno|i surf\n"
    write(built(tmp_path / "Persona-Chat", "v1.0") / "personachat/valid_self_revised.txt", lines)
    write(built(tmp_path / "ConvAI2", "v5.0") / "valid_self_original.txt", lines)
    utterances = [
        {"history": ["__ SILENCE __"], "candidates": ["no", "hi"]},
        {"history": ["__ SILENCE __", "hi", "and ?"], "candidates": ["no", "i surf"]},
    ]
    local = {"valid": [{"personality": ["i surf."], "utterances": utterances}]}
    path = write(tmp_path / "local.json", json.dumps(local))

    def read(*flags, datatype):
        return messages("kgdg:personachat", "-dp", tmp_path, *flags, datatype=datatype)

    revised = read("--personachat-personas", "revised", datatype="valid")
    assert [(m["text"], *m["eval_labels"]) for m in revised] == [
        ("__SILENCE__", "hi"),
        ("and ?", "i surf"),
    ]
    assert read("--personachat-edition", "convai2", datatype="test") == revised
    assert read("--personachat-file", path, datatype="test") == revised
    with pytest.raises(InputError, match="has no `train` dialogues"):
        read("--personachat-file", path, datatype="train")
    write(path, json.dumps({"valid": [{"personality": "i surf.", "utterances": utterances}]}))
    with pytest.raises(InputError, match="`valid` dialogue 1"):
        read("--personachat-file", path, datatype="valid")


def test_the_json_edition_of_personachat_as_published(samples):
    path = samples / "personachat_hf_layout.json"
    found = messages("kgdg:personachat", "--personachat-file", path)
    assert (len(found), len(dialogues(found))) == (70, 10)
    assert all(m["labels"][0] == m["label_candidates"][19] for m in found)


@pytest.mark.parametrize(
    ("task", "archive"),
    [
        ("kgdg:wow", "wizard_of_wikipedia/wizard_of_wikipedia.tgz"),
        ("kgdg:cmu_dog", "cmu_dog/cmu_dog.zip"),
        ("kgdg:personachat", "Persona-Chat/personachat.tgz"),
        ("kgdg:personachat:personachat_edition=convai2", "ConvAI2/convai2_fix_723.tgz"),
        ("kgdg:coqa", "CoQA/coqa-train-v1.0.json"),
        ("kgdg:squad2", "SQuAD2/train-v2.0.json"),
        ("kgdg:wizard_of_internet", "wizard_of_interent/wizard_of_internet.tgz"),
        ("kgdg:doc2dial", "doc2dial/doc2dial_v1.0.1.zip"),
    ],
)
def test_a_failed_download_says_which_file_to_put_where(tmp_path, monkeypatch, task, archive):
    def offline(url, folder, name):
        raise RuntimeError("Connection broken")

    monkeypatch.setattr(build_data, "download", offline)
    with pytest.raises(InputError, match=f"broken. .* download http.* as {tmp_path / archive} "):
        teacher(task, "-dp", tmp_path)


def test_fractions_are_nested_whole_dialogues_of_train_alone():
    whole = messages("kgdg:sample")
    shares = [messages("kgdg:sample", "--train-fraction", f) for f in ("0.001", "1/8", "0.5", "1")]
    assert [len(dialogues(share)) for share in shares] == [1, 3, 12, 24]
    assert all(dialogues(small) < dialogues(large) for small, large in pairwise(shares))
    assert shares[1] == [m for m in whole if dialogues([m]) <= dialogues(shares[1])]
    other = messages("kgdg:sample", "--train-fraction", "1/8", "--train-fraction-seed", "1")
    assert dialogues(other) != dialogues(shares[1])
    assert messages("kgdg:sample:train_fraction=1/8") == [
        m | {"id": "kgdg:sample:train_fraction=1/8"} for m in shares[1]
    ]
    assert teacher("kgdg:sample", "--train-fraction", "1/8", datatype="test").num_examples() == 8


@pytest.mark.parametrize("inline", ["train_fraction=0", "train_fraction=25", "knowledge_in_text=x"])
def test_flags_out_of_range_are_refused(inline):
    with pytest.raises(InputError, match="out of range"):
        teacher(f"kgdg:sample:{inline}")


@pytest.mark.parametrize("task", ["kgdg", "kgdg:squad"])
def test_a_task_that_names_no_teacher_lists_them(task):
    with pytest.raises(InputError, match=r"file, .* squad2, .* wow_unseen"):
        teacher(task)


def test_a_run_does_not_resume_on_other_data(backbones, tmp_path):
    train(backbones, tmp_path / "model", "--train-fraction", "1/2")
    with pytest.raises(InputError, match=r"--train-fraction 1\.0 conflicts .* used .* 0\.5"):
        train(backbones, tmp_path / "model", "--train-fraction", "1")
    assert train(backbones, tmp_path / "model", "-tstep", "5")[0]["exs"] == 4


def test_a_stream_gives_the_same_turns_and_cycles_in_training():
    assert messages("kgdg:sample", datatype="test:stream") == messages(
        "kgdg:sample", datatype="test"
    )
    stream = teacher("kgdg:sample", datatype="train:stream")
    assert [stream.act() for _ in range(2 * 87)] == messages("kgdg:sample") * 2


def test_two_uses_of_one_teacher_keep_their_reports_apart():
    both = teacher("kgdg:sample:train_fraction=0.5,kgdg:sample")
    assert [task.getID() for task in both.tasks] == [
        "kgdg:sample:train_fraction=0.5",
        "kgdg:sample",
    ]


@pytest.mark.parametrize("workers", [2, 30])
def test_workers_share_out_the_turns_and_their_reports_add_up(monkeypatch, workers):
    def run(rank, size):
        monkeypatch.setattr(distributed, "get_rank", lambda: rank)
        monkeypatch.setattr(distributed, "num_workers", lambda: size)
        shard = teacher("kgdg:sample", "--meteor", "false", datatype="train:evalmode")
        while not shard.epoch_done():
            shard.observe(Message(text=shard.act().get("text")))
        return pickle.loads(pickle.dumps(shard.report()))

    total = aggregate_unnamed_reports([run(rank, workers) for rank in range(workers)])
    assert dict_report(total) == pytest.approx(dict_report(run(0, 1)))
    assert total["exs"] == 87 and total["corpus_bleu_2"] > 0


@pytest.mark.parametrize(("shown", "lines"), [("pool", [7, 1]), ("gold", [2, 2])])
def test_knowledge_in_the_text_never_enters_our_agents_history(shown, lines):
    plain, joined = Conversation((), size=-1), Conversation((), size=-1)
    found = messages("kgdg:sample", "--knowledge-in-text", shown)[:2]
    assert [len(message["text"].split("\n")) for message in found] == lines
    assert found[0]["text"].startswith("The Harwick" if shown == "pool" else "A crossing")
    for message, bare in zip(found, messages("kgdg:sample"), strict=False):
        joined.update_history(message)
        plain.update_history(bare)
    assert joined.context() == plain.context()


def test_display_data(capsys):
    DisplayData.main("-t", "kgdg:sample", "-ne", "1", "--verbose", "--mutators", "flatten")
    assert "Sailings stop when the wind" in capsys.readouterr().out


def test_parlais_own_generator_trains_and_validates_on_our_metric(tmp_path):
    sizes = "--n-layers 1 --n-heads 1 --ffn-size 8 --embedding-size 8 --truncate 32"
    run = "-tstep 3 -vstep 2 -bs 2 -vmt dist_2 --lr-scheduler none --label-truncate 6"
    flags = f"-m transformer/generator -t kgdg:sample --meteor false {sizes} {run}".split()
    valid, _ = TrainModel.main(
        *flags, "-mf", str(tmp_path / "model"), "--knowledge-in-text", "gold"
    )
    assert valid["exs"] == 8 and valid.keys() >= {"ppl", "dist_2", "corpus_bleu_4", "knowledge_f1"}


@pytest.fixture(params=["conddl", "dcdial"])
def train_either(request, backbones, gpt2, tmp_path):
    run, parts = (train, backbones) if request.param == "conddl" else (train_dcdial, gpt2)

    def _train(*flags):
        reports = run(parts, tmp_path / "model", "--meteor", "false", *map(str, flags))
        assert updates(tmp_path / "model") == 3
        return reports

    return _train


def test_both_models_train_on_the_three_corpora_at_once(small_corpora, train_either):
    tasks = ("kgdg:wow", "kgdg:cmu_dog", "kgdg:personachat")
    valid, _ = train_either("-t", ",".join(tasks), "-dt", "train:stream", "-vme", "12")
    assert all(valid[f"{task}/empty_pool"] == 0 for task in tasks)
    assert [f"{task}/knowledge_f1" in valid for task in tasks] == [True, True, False]
    assert [f"{task}/knowledge_acc" in valid for task in tasks] == [True, False, False]


def test_both_models_train_on_real_pools(samples, train_either):
    valid, _ = train_either("-t", "kgdg:file", "--kgdg-data", samples / "wow_real_pools.jsonl")
    assert valid["empty_pool"] == 0 and "knowledge_acc" in valid
