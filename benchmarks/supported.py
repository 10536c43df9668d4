"""How well `supported` agrees with people, on the TSV files of BEGIN (Dziri et al., 2022)."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_curve

from kgdg_agents.dialogue import Piece
from kgdg_agents.metrics.learned import Learned
from kgdg_agents.metrics.scorer import Answer, Scorer

_RESAMPLES = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--supported-model")
    flags = parser.parse_args()
    scorer = Scorer(meteor=False, learned=Learned.asked(["supported"], vars(flags)))
    for path in flags.files:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        people = [row["begin_label"] == "Fully attributable" for row in rows]
        scores = [
            scorer.score(Answer(r["response"], evidence=[Piece(r["knowledge"])])) for r in rows
        ]
        ours, overlaps = (
            [each[key].value() if key in each else 0.0 for each in scores]
            for key in ("supported", "grounding")
        )
        false_alarms, hits, _ = roc_curve(people, overlaps)
        print(
            f"{path.name}: {len(rows)} replies, of which people support {np.mean(people):.1%} and "
            f"we {np.mean(ours):.1%}. Balanced accuracy: {_with_interval(people, ours)}; "
            f"`grounding` at its best threshold: {max(hits + 1 - false_alarms) / 2:.3f}"
        )


def _with_interval(people: Sequence[bool], ours: Sequence[float]) -> str:
    pairs = np.array([people, ours], dtype=bool)
    draws = np.random.default_rng(0).integers(len(people), size=(_RESAMPLES, len(people)))
    low, high = np.percentile([balanced_accuracy_score(*pairs[:, d]) for d in draws], [2.5, 97.5])
    return f"{balanced_accuracy_score(*pairs):.3f} [{low:.3f}, {high:.3f}]"


if __name__ == "__main__":
    main()
