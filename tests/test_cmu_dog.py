import json

import pytest
from driving import messages, texts, write
from parlai.core import build_data

FILM = {0: {"movieName": "Up", "introduction": "A film."}, 1: "One.", 2: "Two.", 3: "Three."}


def talk(name, turns=6):
    said = [{"uid": "ab"[i % 2], "text": f"{name} {i}", "docIdx": i // 2} for i in range(turns)]
    return {"history": said, "wikiDocumentIdx": 7}


def small_corpus(datapath):
    """As in the real one, a conversation is in both of the official train and test sets."""
    folder = datapath / "cmu_dog"
    (folder / "conversations").mkdir(parents=True)
    build_data.mark_done(str(folder), "1.2")
    write(folder / "wiki_data.json", json.dumps({7: FILM}))
    own = {fold: [f"{fold}{i}" for i in range(8)] for fold in ("train", "valid", "test")}
    for fold, names in own.items():
        official = [*names, *["both"] * (fold != "valid")]
        for suffix, kept in [("", official), ("_deduped", names if fold == "train" else official)]:
            talks = {name: talk(name) for name in kept}
            write(folder / "conversations" / f"{fold}{suffix}.json", json.dumps(talks))
    return datapath


@pytest.fixture
def read(tmp_path):
    datapath = small_corpus(tmp_path)
    return lambda *flags, fold="test": messages(
        "kgdg:cmu_dog", "-dp", datapath, *flags, datatype=fold
    )


def test_the_document_is_every_turns_pool_and_the_section_stays_its_gold(read):
    by_section, by_document = read(), read("--cmu-dog-pool", "document")
    assert {tuple(texts(m["knowledge"])) for m in by_document} == {
        ("title: Up", "A film.", "One.", "Two.", "Three.")
    }
    assert len({tuple(texts(m["knowledge"])) for m in by_section}) == 3
    for field in ("example_id", "text", "eval_labels", "gold_passage"):
        assert [m[field] for m in by_document] == [m[field] for m in by_section]


@pytest.mark.parametrize("split", ["clean", "official"])
def test_the_marked_turns_are_those_of_the_papers_split(read, split):
    marked = {m["example_id"] for m in read("--cmu-dog-split", split) if "subset" in m}
    assert marked == {m["example_id"] for m in read("--cmu-dog-split", "papers")} != set()
