"""Which systems are tested against which, and the tables of those tests."""

from collections.abc import Iterator, Sequence

from kgdg_agents.research.contests import System
from kgdg_agents.research.papers import FLOORS, PAPERS
from kgdg_agents.research.report.score_tables import by_perplexity, on_all_data
from kgdg_agents.research.report.scoreboard import Difference, Scoreboard
from kgdg_agents.research.report.scores import COLUMNS
from kgdg_agents.research.resampling import PERMUTATIONS, holm
from kgdg_agents.research.tables import Cell, Estimate, Table

Pair = tuple[System, System]

# Few, and fixed beforehand: each further test weakens the others.
_TESTED = ("f1", "ppl", "corpus_bleu_4", "knowledge_acc", "supported")
_LEVEL = 0.05
_METHOD = (
    "Each row is the system less the one that it is tested against, on the seeds that both have. "
    f"p is from a paired permutation test over dialogues ({PERMUTATIONS:,} draws), with Holm's "
    f"correction for all rows of this table. A verdict needs p below {_LEVEL} and the same sign at "
    "every seed. With one seed it is about these two models, and not about their methods."
)


def significance_tables(board: Scoreboard, baseline_label: str | None) -> Iterator[Table]:
    name, systems = board.contest.name, on_all_data(board)
    named = [system for system in board.systems if system.label == baseline_label]
    baselines = [s for s in (*named, *board.of("baseline"), *systems) if s.is_on_all_data]
    is_joint = any(system.paper not in ("", *PAPERS) for system in systems)
    if not named and (is_joint or len(board.of("baseline")) > 1):
        yield _table(board, f"Paired tests: {name}", list(_with_own_baselines(board)))
    elif baselines:
        others = [s for s in (*systems, *board.of("floors")) if s is not baselines[0]]
        pairs = [(system, baselines[0]) for system in others]
        yield _table(board, f"Against {baselines[0].label}: {name}", pairs)
    for main in board.of("main"):
        kin = [s for s in board.of("as-published", "decoding", "ablations") if _is_kin(s, main)]
        yield _table(board, f"Variants against {main.label}: {name}", [(s, main) for s in kin])
    firsts: dict[float, System] = {}
    pairs = [(s, firsts.setdefault(s.train_fraction, s)) for s in board.of("low-resource")]
    yield _table(board, f"Differences with less data: {name}", [(a, b) for a, b in pairs if a != b])
    if trials := by_perplexity(board):
        pairs = [(trial, trials[0]) for trial in trials[1:]]
        yield _table(board, f"Against the search's best: {name}", pairs, ["ppl"])


def _with_own_baselines(board: Scoreboard) -> Iterator[Pair]:
    """Each model against its own plain backbone, and every system against the fixed sentence."""
    fixed = [floor for floor in board.of("floors") if floor.label == FLOORS["fixed"]]
    for system in on_all_data(board):
        plain = [s for s in board.of("baseline") if s is not system and _is_kin(system, s)]
        yield from ((system, other) for other in (*plain, *fixed))


def _is_kin(system: System, other: System) -> bool:
    """Both are one agent, in one folder of `kgdg reproduce`, which has ROOT/VARIANT/SEED."""
    first, second = (s.runs[0].path.resolve().parent.parent.parent for s in (system, other))
    return first == second and system.options.get("model") == other.options.get("model")


def _table(
    board: Scoreboard, title: str, pairs: Sequence[Pair], keys: Sequence[str] = _TESTED
) -> Table:
    tests = [
        (pair, key, found)
        for pair in pairs
        for key in keys
        if (found := board.difference(*pair, key))
    ]
    adjusted = holm([found.p_value for *_, found in tests])
    groups: dict[Pair, list[list[Cell]]] = {}
    for ((system, other), key, found), p_value in zip(tests, adjusted, strict=True):
        label = system.title
        seeds = [Estimate(gap, found.estimate.digits, is_signed=True) for gap in found.by_seed]
        groups.setdefault((system, other), []).append(
            [
                *(label, other.label, COLUMNS[key].title, found.estimate),
                ", ".join(seed.shown() for seed in seeds) if len(seeds) > 1 else "",
                Estimate(p_value, digits=3 if p_value >= 0.001 else 4),
                verdict(found, p_value, COLUMNS[key].lower_is_better),
            ]
        )
    header = ["System", "Against", "Metric", "Difference", "By seed", "p", "Verdict"]
    return Table(title, header, list(groups.values()), [_METHOD])


def verdict(difference: Difference, p_value: float, lower_is_better: bool) -> str:
    is_higher = difference.estimate.value > 0
    if p_value >= _LEVEL:
        return "within noise"
    if any((gap > 0) != is_higher for gap in difference.by_seed):
        return "seeds disagree"
    word = "better" if is_higher != lower_is_better else "worse"
    return word + ", at one seed" * (len(difference.by_seed) == 1)
