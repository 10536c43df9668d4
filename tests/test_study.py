import csv
import io
import json
from pathlib import Path

import pytest
from logs import garbled, references, world_log
from openpyxl import load_workbook
from statsmodels.stats import inter_rater

from kgdg_agents.cli import main
from kgdg_agents.errors import InputError

WANTED = references()
SCORED = ["fluency", "coherence", "informativeness"]
VOTED = ["fluency", "knowledge_relevance", "knowledge_fitness"]


@pytest.fixture
def export(tmp_path):
    def _export(kind="scores", *flags, out="study", **systems):
        systems = systems or {"alpha": WANTED, "beta": garbled(WANTED, 1)}
        logs = [world_log(tmp_path / f"{name}.jsonl", texts) for name, texts in systems.items()]
        main(["study", "export", *logs, "--kind", kind, "--out", str(tmp_path / out), *flags])
        with (tmp_path / out / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return _export


@pytest.fixture
def read(tmp_path, capsys):
    def _read(*sheets, key=tmp_path / "study"):
        capsys.readouterr()
        main(["study", "read", str(key), *map(str, sheets), "--format", "csv"])
        cells = csv.DictReader(io.StringIO(capsys.readouterr().out))
        return {(cell["system"], cell["column"]): cell["value"] for cell in cells}

    return _read


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def scored(rows, for_mud="0.5"):
    return [row | dict.fromkeys(SCORED, for_mud if "mud" in row["reply"] else "1") for row in rows]


def test_the_sheet_is_blind_and_shuffled(export, tmp_path):
    rows = export("votes", "--examples", "30")
    assert len(rows) == 30
    assert 5 < sum("mud" in row["reply_A"] for row in rows) < 25
    assert [row["conversation"] for row in rows] != sorted(row["conversation"] for row in rows)
    book = load_workbook(tmp_path / "study" / "sheet.xlsx")
    seen = str([rows, [list(sheet.values) for sheet in book]])
    assert "alpha" not in seen and "beta" not in seen and "The lake is blue." in seen
    assert export("votes", "--examples", "30", out="again") == rows
    assert export("votes", "--examples", "30", "--seed", "1", out="other") != rows
    with pytest.raises(InputError, match="exists, and may be in use"):
        export()


def test_a_systems_typography_does_not_give_it_away(export):
    rows = export(spaced=dict.fromkeys(WANTED, "hi , i do n't know . you ?"))
    assert {row["reply"] for row in rows} == {"“Hi, I don't know. You?”"}


@pytest.mark.parametrize("reply", ["=1+1", "+1", "-2", "@x", "1/2", "007", "TRUE", "A\x07b", ""])
def test_a_reply_stays_text(export, read, tmp_path, reply):
    rows = export("scores", "--examples", "2", odd=dict.fromkeys(WANTED, reply))
    assert rows[0]["reply"] == f"“{reply.replace(chr(7), ' ')}”"
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    book = load_workbook(tmp_path / "study" / "sheet.xlsx")
    assert {c.data_type for row in book.active for c in row if c.value is not None} == {"s"}
    assert read(save(tmp_path / "a.csv", scored(rows)))["odd", "Fluency"] == "1.0"


def test_scores_come_back_as_means_and_kappa(export, read, tmp_path):
    rows = export()
    sheets = [scored(rows), scored(rows, "0"), scored(rows)]
    found = read(*(save(tmp_path / f"{n}.csv", sheet) for n, sheet in enumerate(sheets)))
    assert float(found["alpha", "Coherence"]) == 1
    assert float(found["beta", "Coherence"]) == pytest.approx(1 / 3)
    table = [[row["coherence"] for row in item] for item in zip(*sheets, strict=True)]
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(table)[0])
    assert float(found["Fleiss' kappa", "Coherence"]) == pytest.approx(expected)


def test_votes_go_to_systems_and_equal_replies_share_them(export, read, tmp_path):
    rows = export("votes", alpha=WANTED, twin=WANTED, beta=garbled(WANTED, 1))
    assert {row["reply_C"] for row in rows} == {""}

    def votes(for_mud_until):
        letters = ["ab"[("mud" in r["reply_A"]) != (n < for_mud_until)] for n, r in enumerate(rows)]
        return [row | dict.fromkeys(VOTED, x) for row, x in zip(rows, letters, strict=True)]

    found = read(save(tmp_path / "a.csv", votes(9)), save(tmp_path / "b.csv", votes(18)))
    shares = [float(found[name, "Knowledge fitness"]) for name in ("alpha", "twin", "beta")]
    assert shares == pytest.approx([31.25, 31.25, 37.5])
    table = [[n < 9, n < 18] for n in range(36)]
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(table)[0])
    assert float(found["Fleiss' kappa", "Fluency"]) == pytest.approx(expected)


def test_a_sheet_reads_the_same_however_a_spreadsheet_saved_it(export, read, tmp_path):
    rows = scored(export())
    clean = read(save(tmp_path / "clean.csv", rows))
    german = [row | {k: row[k].replace(".", ",") for k in SCORED} for row in rows]
    resorted = [{k.title(): v for k, v in reversed(row.items())} for row in reversed(rows)]
    book = load_workbook(tmp_path / "study" / "sheet.xlsx")
    for number, row in enumerate(rows, 2):
        for column in "EFG":
            book["Ratings"][f"{column}{number}"] = float(row["fluency"])
    book.active = book["Instructions"]
    book.save(tmp_path / "filled.xlsx")
    for sheet in [
        tmp_path / "filled.xlsx",
        save(tmp_path / "german.csv", german, "utf-8-sig", delimiter=";"),
        save(tmp_path / "tabs.tsv", rows, delimiter="\t"),
        save(tmp_path / "resorted.csv", resorted, quoting=csv.QUOTE_ALL),
        save(tmp_path / "more.csv", [row | {"my notes": "=)"} for row in rows]),
    ]:
        assert read(sheet) == clean


def test_missing_ratings_are_counted_and_not_taken_for_zero(export, tmp_path, capsys):
    rows = scored(export())
    partial = save(tmp_path / "b.csv", [rows[0] | {"fluency": ""}, *rows[1:-1]])
    main(
        [
            "study",
            "read",
            str(tmp_path / "study"),
            str(save(tmp_path / "a.csv", rows)),
            str(partial),
        ]
    )
    said = capsys.readouterr()
    assert "b.csv: 4 ratings are missing" in said.err
    assert "| alpha | 1.00 [1.00, 1.00] |" in said.out and "| Fleiss' kappa | 1.00 |" in said.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fluency": "4"}, r"a.csv, line 2, fluency: '4' is no score"),
        ({"item": "bcd"}, "line 2, item: 'bcd' is not in this study"),
        ({"reply": "“Another reply”"}, "line 2, reply: .*sorted without the rest"),
    ],
)
def test_a_bad_cell_is_named(export, read, tmp_path, change, message):
    rows = scored(export())
    with pytest.raises(InputError, match=message):
        read(save(tmp_path / "a.csv", [rows[0] | change, *rows[1:]]))


def test_sheets_that_would_mislead_are_refused(export, read, tmp_path):
    rows = scored(export())
    sheet = save(tmp_path / "a.csv", rows)
    for sheets, message in [
        ([sheet, sheet], "given twice, which would inflate"),
        ([save(tmp_path / "b.csv", rows + rows)], "Give each rater's sheet apart"),
        ([tmp_path / "study" / "sheet.xlsx"], "holds no ratings"),
        ([save(tmp_path / "c.csv", scored(export("scores", "--seed", "1", out="x")))], "own key"),
        ([save(tmp_path / "d.csv", rows, "cp1252")], "not UTF-8"),
        ([save(tmp_path / "e.xlsx", rows)], "Cannot read the sheet"),
    ]:
        with pytest.raises(InputError, match=message):
            read(*sheets)
    key = tmp_path / "study" / "key.json"
    key.write_text(json.dumps(json.loads(key.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="format 2 is newer"):
        read(sheet)


def test_a_study_of_format_1_still_opens(read):
    folder = Path(__file__).parent / "fixtures" / "format-1" / "study"
    found = read(folder / "filled.csv", key=folder / "key.json")
    assert (found["alpha", "Fluency"], found["beta", "Fluency"]) == ("1.0", "0.5")
