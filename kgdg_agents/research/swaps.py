"""Does each module do any work? Swaps its output for another turn's, and scores the same turns.

python -m kgdg_agents.research.swaps -mf MODEL -t kgdg:wow -dt test --output swaps.json
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from parlai.core.agents import create_agent
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.utils import logging

from kgdg_agents.agents.loading import parse_flags
from kgdg_agents.dialogue import Example
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.metrics.measures import cites_gold
from kgdg_agents.research.jobs import JobStep, read_record, write_record
from kgdg_agents.research.resampling import (
    Array,
    Tally,
    interval,
    paired_p_value,
    perplexity,
    ratio,
)
from kgdg_agents.research.tables import Cell, Estimate, Table
from kgdg_agents.words import f1

# What each module could change. Its verdict rests on the first of these that the corpus allows.
MEASURES = {
    "plan": ("f1",),
    "backward": ("f1", "knowledge_acc"),
    "selector": ("knowledge_acc", "f1", "ppl"),
    "Y_T": ("ppl", "f1"),
    "gate": ("gate_auc", "ppl", "f1"),
}
_GATE_BINS = 256
_FORMAT = 1
# Each measure's title, scale and digits, and the sign of a change for the worse.
_COLUMNS = {
    "f1": ("F1", 100, 1, -1),
    "knowledge_acc": ("Selection", 100, 1, -1),
    "ppl": ("Perplexity", 1, 2, 1),
    "gate_auc": ("AUC against marks", 1, 3, -1),
}
_HEADER = ("System", "Module", "Measure", "Own output", "Change when swapped", "p", "Verdict")
_NOTE = (
    "Each module's output is swapped for that of a turn from another dialogue. A module that does "
    "work is worse when swapped, which need not make the model better than one without it. Its "
    "verdict rests on its first measure. Selection is the share of turns with the right evidence. "
    "Brackets hold 95% intervals over dialogues, and p is from a paired permutation test."
)
# With fewer, no permutation test reaches the level.
_FEWEST_DIALOGUES = 6
_LEVEL = 0.05


@dataclass(frozen=True)
class ScoredTurn:
    dialogue: int
    example: Example


def read_turns(agent: Any, opt: Opt) -> list[ScoredTurn]:
    """Each with the corpus's own replies as its history."""
    teacher, turns, dialogue = create_task_agent_from_taskname(opt)[0], [], 0
    for _ in range(teacher.num_examples()):
        message = teacher.act()
        example = agent.observe(message)["example"]
        agent.self_observe(None)
        if example.reference is not None:
            turns.append(ScoredTurn(dialogue, example))
        dialogue += message["episode_done"]
    return turns


def in_batches(turns: Sequence[ScoredTurn], size: int) -> list[Sequence[ScoredTurn]]:
    """Every nth turn, so that no batch has two turns of one dialogue."""
    longest = np.bincount([turn.dialogue for turn in turns] or [0]).max()
    count = max(math.ceil(len(turns) / max(size, 3)), longest)
    if len(turns) < 2 * count:
        raise InputError("A swap needs turns of other dialogues. Give a task with more of them.")
    return [turns[start::count] for start in range(count)]


def swap_each(
    agent: Any, turns: Sequence[ScoredTurn], size: int, modules: Sequence[str] | None = None
) -> Iterator[dict[str, Any]]:
    """One result for each module and measure. By default, every module that is in use."""
    batches = in_batches(turns, size)
    ordered = [turn for batch in batches for turn in batch]
    agent.stop_training()
    writes = not agent.skip_generation

    def replies(module: str | None) -> list[Any]:
        written: list[Any] = []
        with agent.in_precision(), agent.model.swap.of(module):
            for batch in batches:
                written += agent.model.reply([t.example for t in batch], agent.search, writes)
                swapped = module or "nothing"
                logging.info(f"{len(written) / len(turns):.1%} complete, with {swapped} swapped")
        return written

    own = replies(None)
    for module in modules or agent.model.swappable:
        measures = [measure for measure in MEASURES[module] if writes or measure != "f1"]
        swapped = replies(module) if measures else []
        for measure in measures:
            first, second = (_tally(measure, ordered, each) for each in (own, swapped))
            if first is not None and second is not None:
                yield {
                    "module": module,
                    "measure": measure,
                    "own": first.value(),
                    "own_interval": interval(first),
                    "swapped": second.value(),
                    "interval": interval(second, minus=first),
                    "p": paired_p_value(first, second),
                }


def _tally(measure: str, turns: Sequence[ScoredTurn], replies: Sequence[Any]) -> Tally | None:
    """None where the corpus or the model does not allow this measure."""
    score: Callable[[Array], Array] = ratio
    pairs = list(zip(turns, replies, strict=True))
    if measure in ("knowledge_acc", "gate_auc"):
        pairs = [(turn, reply) for turn, reply in pairs if turn.example.gold is not None]
    rows: list[Any]
    if measure == "f1":
        rows = [(f1(r.text, [t.example.reference or ""]), 1) for t, r in pairs]
    elif measure == "knowledge_acc":
        rows = [(cites_gold(r.pieces, t.example.gold or ()), 1) for t, r in pairs]
    elif measure == "ppl":
        rows = [(r.loss.total.item(), r.loss.count.item()) for _, r in pairs if r.loss]
        score = perplexity
    else:
        marks = [bool(turn.example.gold) for turn, _ in pairs]
        rows = gate_counts(marks, [r.gate for _, r in pairs]) if len(set(marks)) == 2 else []
        score = auc
    if not len(rows):
        return None
    dialogues, indices = np.unique([turn.dialogue for turn, _ in pairs], return_inverse=True)
    counts = np.zeros((len(dialogues), len(rows[0])))
    np.add.at(counts, indices, np.array(rows, dtype=float))
    return Tally(counts, score)


def gate_counts(marks: Sequence[bool], gates: Sequence[float]) -> list[Array]:
    """Each turn's place in two histograms of the gate, one for each mark. Those add up."""
    edges = np.quantile(gates, np.linspace(0, 1, _GATE_BINS + 1)[1:-1])
    return list(
        np.eye(2 * _GATE_BINS)[np.searchsorted(edges, gates) + _GATE_BINS * np.array(marks)]
    )


def auc(histograms: Array) -> Array:
    """The chance that a turn with knowledge has a higher gate than one without."""
    without, with_knowledge = np.split(histograms, 2, axis=-1)
    wins = (with_knowledge * (without.cumsum(-1) - without / 2)).sum(-1)
    with np.errstate(invalid="ignore"):
        return wins / (without.sum(-1) * with_knowledge.sum(-1))


def swap_table(steps: Sequence[JobStep]) -> Table:
    groups, notes = [], [_NOTE]
    for step in steps:
        record = read_record(step.file(".json"), "record of swaps", _FORMAT)
        label = step.label + (f", seed {step.seed}" if step.seed is not None else "")
        are_few = record.get("dialogues", _FEWEST_DIALOGUES) < _FEWEST_DIALOGUES
        no_verdict = f"Only {record['dialogues']} dialogues" if are_few else "Not significant"
        rows: list[list[Cell]] = []
        for result in record["results"]:
            title, scale, digits, worse = _COLUMNS[result["measure"]]
            own = Estimate(result["own"], digits, result["own_interval"]).times(scale)
            change = Estimate(result["swapped"] - result["own"], digits, result["interval"], True)
            verdict = "Worse when swapped" if change.value * worse > 0 else "Better when swapped"
            verdict = verdict if result["p"] < _LEVEL else no_verdict
            is_first = not rows or rows[-1][1] != result["module"]
            figures = [own, change.times(scale), Estimate(result["p"], 4)]
            rows.append([label, result["module"], title, *figures, verdict * is_first])
        groups.append(rows)
        notes.append(f"On {record['turns']:,} {record['datatype']} turns of {record['task']}.")
    return Table("Swapped outputs", _HEADER, groups, list(dict.fromkeys(notes)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ParlaiParser(True, True, "Score a model with each module's output swapped.")
    parser.add_argument("--output", required=True, help="A JSON file, which `kgdg report` reads.")
    parser.add_argument("--modules", nargs="+", choices=list(MEASURES), help="Only these.")
    parser.set_params(datatype="valid", batchsize=16)
    with as_command_error():
        opt = parse_flags(parser, sys.argv[1:] if arguments is None else arguments)
        agent = create_agent(opt, requireModelExists=True)
        if not getattr(getattr(agent, "model", None), "swappable", None):
            raise InputError("This model has no module to swap. Give -mf a ConDDL or a DcDial.")
        if unused := set(opt["modules"] or ()) - set(agent.model.swappable):
            raise InputError(
                f"With these flags, the model does not use {min(unused)}. "
                f"Give --modules some of: {', '.join(agent.model.swappable)}."
            )
        turns = read_turns(agent, Opt(opt, batchsize=1))
        record = {
            "format": _FORMAT,
            "task": opt["task"],
            "datatype": opt["datatype"],
            "turns": len(turns),
            "dialogues": len({turn.dialogue for turn in turns}),
            "results": list(swap_each(agent, turns, opt["batchsize"], opt["modules"])),
        }
        write_record(Path(opt["output"]), record)


if __name__ == "__main__":
    main()
