"""How closely ConDDL follows a sketch of the reference, and how much its replies vary by seed."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from parlai.core.agents import create_agent
from parlai.core.opt import Opt
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.agents.host.loading import quiet_log
from kgdg_agents.dialogue import Example
from kgdg_agents.models.conddl.steering import GAP
from kgdg_agents.research.resampling import Tally, interval, ratio
from kgdg_agents.research.swaps import ScoredTurn, read_turns
from kgdg_agents.words import f1, plain_words

_SHARES = {"the reference": 1.0, "two thirds of its words": 2 / 3}
_SEEDS = 4
_SHOWN = 10


def main() -> None:
    parser = EvalModel.setup_args()
    parser.description = __doc__
    opt = parser.parse_args()
    agent = _agent(opt, seed=0)
    turns = read_turns(agent, Opt(opt, batchsize=1))
    references = [turn.example.reference or "" for turn in turns]
    for name, share in _SHARES.items():
        sketches = [_sketch(reference, share) for reference in references]
        steered = [
            Example(replace(turn.example.context, sketch=sketch))
            for turn, sketch in zip(turns, sketches, strict=True)
        ]
        texts = _write(agent, steered, opt["batchsize"])
        for sketch, text in list(zip(sketches, texts, strict=True))[:_SHOWN]:
            print(f"{sketch}\n    {text}")
        given = [sketch.replace(GAP, "") for sketch in sketches]
        for label, written in [("the reply", texts), ("the sketch's own words", given)]:
            scores = [100 * f1(*pair) for pair in zip(written, zip(references), strict=True)]
            _report(f"With {name}, F1 of {label}", turns, scores)
        kept = [100 * _kept(*pair) for pair in zip(given, texts, strict=True)]
        _report(f"With {name}, % of the given words that are said", turns, kept)

    # One at a time, or under int8 a row's neighbours would vary its reply too.
    free = [Example(turn.example.context) for turn in turns]
    by_seed = [_write(_agent(opt, seed) if seed else agent, free, 1) for seed in range(_SEEDS)]
    distinct = [len({tuple(plain_words(t)) for t in each}) for each in zip(*by_seed, strict=True)]
    _report(f"Distinct replies from {_SEEDS} seeds", turns, distinct)


def _agent(opt: Opt, seed: int) -> Any:
    with quiet_log("error"):
        agent = create_agent(Opt(opt, override={**opt["override"], "seed": seed}), True)
    agent.stop_training()
    return agent


def _sketch(reference: str, share: float) -> str:
    words = reference.split()
    kept = set(random.Random(reference).sample(range(len(words)), round(share * len(words))))
    return " ".join(word if place in kept else GAP for place, word in enumerate(words))


def _write(agent: Any, examples: Sequence[Example], size: int) -> list[str]:
    batches = (examples[start : start + size] for start in range(0, len(examples), size))
    with agent.in_precision():
        return [reply.text for batch in batches for reply in agent.model.reply(batch, agent.search)]


def _kept(given: str, text: str) -> float:
    words, said = plain_words(given), set(plain_words(text))
    return sum(word in said for word in words) / max(1, len(words))


def _report(name: str, turns: Sequence[ScoredTurn], scores: Sequence[float]) -> None:
    counts = np.zeros((turns[-1].dialogue + 1, 2))
    np.add.at(counts, [turn.dialogue for turn in turns], [(score, 1) for score in scores])
    tally = Tally(counts, ratio)
    low, high = interval(tally) or (np.nan, np.nan)
    print(f"{name}: {tally.value():.2f} [{low:.2f}, {high:.2f}], on {len(turns)} turns", flush=True)


if __name__ == "__main__":
    main()
