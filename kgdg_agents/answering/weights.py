"""The fitted weights of the search and the decision. `benchmarks.answers.fit` writes them."""

import json
from functools import cache
from pathlib import Path

import numpy as np

# For each name, a value for each candidate.
Features = dict[str, np.ndarray]

PATH = Path(__file__).with_name("weights.json")


class Weights:
    def __init__(self, stages: dict[str, dict[str, float]]) -> None:
        self.stages = stages

    def score(self, stage: str, features: Features) -> np.ndarray:
        return np.sum([w * features[name] for name, w in self.stages[stage].items()], axis=0)


@cache
def shipped() -> Weights:
    return Weights(json.loads(PATH.read_text(encoding="utf-8"))["stages"])
