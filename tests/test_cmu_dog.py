import pytest
from driving import messages, texts
from logs import small_cmu_dog


@pytest.fixture
def read(tmp_path):
    datapath = small_cmu_dog(tmp_path)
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
