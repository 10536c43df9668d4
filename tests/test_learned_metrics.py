"""`supported` and `bertscore`."""

import json

import bert_score
import pytest
import tiny
from driving import write
from logs import references, world_log
from test_scoring import QUOTE, SAMPLE, evaluate

from kgdg_agents.cli import main
from kgdg_agents.dialogue import STOCK_FALLBACK, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.learned import Learned
from kgdg_agents.metrics.scorer import Answer, Scorer

FERRY = Piece("The ferry leaves at nine.")
BORN = Piece("She was born in Leeds.", "Ada Moss")
FILLER = [Piece(f"Shelf {n} of the library holds maps of the coast.") for n in range(90)]


def supported(text, **turn):
    scorer = Scorer(meteor=False, learned=Learned(frozenset(["supported"])))
    score = scorer.score_by_models(Answer(text, **turn)).get("supported")
    return score and score.value()


@pytest.mark.parametrize(
    ("text", "turn", "expected"),
    [
        ("The boat goes at nine.", {"evidence": [FERRY]}, 1),
        ("The ferry does not leave at nine.", {"evidence": [FERRY]}, 0),
        ("The ferry leaves at nine, and it is free.", {"evidence": [FERRY]}, 0),
        ("Ada Moss was born in Leeds.", {"evidence": [BORN]}, 1),
        (FERRY.text, {"pool": [FERRY, BORN], "evidence": [BORN]}, 0),
        (FERRY.text, {"pool": [FERRY, BORN], "evidence": []}, 0),
        (FERRY.text, {"pool": [BORN, FERRY]}, 1),
        ("...", {"evidence": [FERRY]}, 0),
        (FERRY.text, {}, None),
        (STOCK_FALLBACK, {"pool": [FERRY], "declined": True}, None),
        (f"{STOCK_FALLBACK} But it costs a pound.", {"pool": [FERRY], "declined": True}, 0),
        (FERRY.text, {"evidence": [*FILLER, FERRY]}, 1),
        (f"{FERRY.text} " * 22 + "It never leaves at nine. " * 3, {"evidence": [FERRY]}, 0),
    ],
)
def test_a_reply_is_supported_by_what_it_cites(text, turn, expected):
    assert supported(text, **turn) == expected


def test_a_file_of_evidence_has_a_line_for_each_reply(tmp_path, score):
    said = ["It sails at nine.", "It sails at noon.", "It sails at nine.", STOCK_FALLBACK]
    replies = write(tmp_path / "replies.txt", "\n".join(said))
    lines = ["The ship sails at nine."] * 2 + ["", "Tea is hot.", "", ""]
    evidence = write(tmp_path / "evidence.txt", "\r\n".join(lines))
    assert score(replies, replies, "--evidence", evidence)["supported"] == pytest.approx(1 / 3)
    assert "supported" not in score(replies, replies, "--metrics", "supported")
    assert "no reply has knowledge" in score.notes
    with pytest.raises(InputError, match=r"short\.txt has 1 lines"):
        score(replies, replies, "--evidence", write(tmp_path / "short.txt", "One."))


@pytest.mark.parametrize("agent", [QUOTE, ("-m", "repeat_label")])
def test_eval_model_agrees_with_kgdg_score(tmp_path, score, backbones, agent):
    flags = ("--metrics", "supported,bertscore", "--bertscore-layer", 1)
    flags += ("--bertscore-model", backbones["selector_backbone"])
    log = tmp_path / "log.jsonl"
    report = evaluate(*agent, *SAMPLE, "--eval-dialogues", 1, "-ne", 8, "--world-logs", log, *flags)
    scored = score(log, *flags)
    assert report["supported"] == scored["supported"] > 0
    assert report["bertscore"] == pytest.approx(scored["bertscore"])
    assert "|supported:cross-encoder/" in scored["signature"] and "-L1" in scored["signature"]


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"whole_path": True}, True),
        ({"strict": True}, True),
        ({"whole_path": True, "strict": False}, False),
        ({"whole_path": True, "checker": "another"}, False),
        ({}, False),
    ],
)
def test_a_checker_that_marks_its_own_work_is_named(
    tmp_path, score, cross_encoders, options, warns
):
    log = world_log(tmp_path / "log.jsonl", references(dialogues=1))
    recorded = {"opt": {"checker": cross_encoders["checker"]} | options}
    (tmp_path / "log.metadata").write_text(json.dumps(recorded))
    flags = ["--metrics", "supported", "--supported-model", cross_encoders["checker"]]
    score(log, *flags)
    assert ("marks its own work" in score.notes) == warns
    main(["report", log, *flags, "--no-meteor", "--out", str(tmp_path)])
    assert ("marks its own work" in (tmp_path / "tables.tex").read_text()) == warns


def test_bertscore_is_the_packages(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    replies = [*tiny.ANSWERS, "Café au lait, s'il vous plaît!"]
    wanted = [[fact, "Yes."] for fact in tiny.FACTS] + [["A coffee, please."]]
    *_, theirs = bert_score.score(replies, wanted, model_type=name, num_layers=4)
    ours = Learned(bertscore_model=name, bertscore_layer=4).bertscore()
    assert list(map(ours.f1, replies, wanted)) == pytest.approx(theirs.tolist(), abs=1e-5)
    assert ours.f1(" ", ["Yes."]) == 0


def test_a_model_that_cannot_score_is_refused_before_any_reply(cross_encoders, backbones):
    encoder = ("--metrics", "bertscore", "--bertscore-model", backbones["selector_backbone"])
    for flags, message in [
        (
            ("--metrics", "supported", "--supported-model", cross_encoders["reranker"]),
            "label entailment",
        ),
        (encoder, "needs --bertscore-layer"),
        ((*encoder, "--bertscore-layer", 2), "Give 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*QUOTE, *SAMPLE, *flags)
