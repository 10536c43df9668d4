"""The tables of a report: scores, paired tests, and what each system was and cost."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev
from typing import Any

from kgdg_agents.agents.flags.shared import spelled
from kgdg_agents.agents.host.presets import project_file
from kgdg_agents.research.experiments import FLOORS, PAPERS, TEACHER_FLAGS, Options
from kgdg_agents.research.jobs import JobStep
from kgdg_agents.research.resampling import PERMUTATIONS, holm
from kgdg_agents.research.scores import COLUMNS, Difference, Scoreboard
from kgdg_agents.research.systems import ComparisonGroup, System
from kgdg_agents.research.tables import Cell, Estimate, Table

_UNITS = (
    "Shares are percentages. Brackets hold 95% bootstrap intervals over dialogues, which leave out "
    "the noise of training. Dist and Entropy have none, and change with the number of turns."
)
_PERPLEXITIES = (
    "Perplexity is pooled over tokens. Mean perplexity is the mean of each reply's, cut at 64 "
    "tokens, as KAT-TSLF has it."
)
_NOT_THE_SAME = (
    "Quoted rows are on the papers' own examples, which are not exactly those of our rows even "
    "where the splits have one name. They are tested against nothing."
)
_TRAINING = ("Turns trained", "Updates", "Epochs")
# The papers' other definitions. Each gets a column of its own, after that of our nearest key.
_OTHER_DEFINITIONS = {
    "ppl": ("mean_ppl", COLUMNS["mean_ppl"].title),
    "meteor": ("meteor_1.5", "METEOR 1.5"),
    "corpus_bleu_4": ("bleu", "BLEU, order not stated"),
}
_STOCK_TASKS = {"wizard_of_wikipedia": "wow", "convai2": "personachat"}
_DATA_FLAGS = (*TEACHER_FLAGS, "eval_dialogues", "score_seen")
_SPLIT_FLAGS = {"kgdg:cmu_dog": "cmu_dog_split", "kgdg:personachat": "personachat_edition"}
_UNKNOWN = "not recorded"
# Few, and fixed beforehand: each further test weakens the others.
_TESTED = ("f1", "ppl", "corpus_bleu_4", "knowledge_acc", "supported")
_LEVEL = 0.05
_METHOD = (
    "Each row is the system less the one that it is tested against, on the seeds that both have. "
    f"p is from a paired permutation test over dialogues ({PERMUTATIONS:,} draws), with Holm's "
    f"correction for all rows of this table. A verdict needs p below {_LEVEL} and the same sign at "
    "every seed. With one seed it is about these two models, and not about their methods."
)

Pair = tuple[System, System]


# Our scores beside the papers'. A column holds one definition of its metric.


@dataclass(frozen=True)
class _Column:
    key: str
    title: str
    # None: all of them.
    systems: Sequence[System] | None = None
    takes_quoted: bool = True


def main_table(board: Scoreboard, keys: Sequence[str], data: str) -> Table:
    systems, floors, sources = _on_all_data(board), board.of("floors"), list(_quoted(board))
    quoted_keys = {key for source in sources for row in source["rows"].values() for key in row}
    columns = _columns(board, [*systems, *floors], keys, quoted_keys)
    is_told = any(any(_training_of(system)) for system in systems)
    training = _TRAINING if is_told else ()
    split = _split_of(board.group)

    def ours(system: System) -> list[Cell]:
        how: list[Cell] = [*_training_of(system)[: len(training)], str(len(system.runs))]
        how = [""] * len(how) if system in floors else how
        figures = [
            (column.systems is None or system in column.systems)
            and board.estimate(system, column.key)
            for column in columns
        ]
        pool = _pool_of(system)
        return [system.label, split, pool, *how, *(figure or "" for figure in figures)]

    def theirs(label: str, row: Mapping[str, Any]) -> list[Cell]:
        figures = [_as_printed(row.get(c.key) if c.takes_quoted else None) for c in columns]
        return [f"{label} (quoted)", row["split"], row["pool"], *[""] * len(training), "", *figures]

    groups = [list(map(ours, systems)), list(map(ours, floors))]
    notes = [data, _UNITS, *[_PERPLEXITIES] * any(c.key == "mean_ppl" for c in columns)]
    for source in sources:
        groups.append([theirs(label, source | row) for label, row in source["rows"].items()])
        notes.append(f"Quoted from {source['data']}. {source['note']}")
    header = ["System", "Split", "Pool", *training, "Seeds", *(c.title for c in columns)]
    notes += [_NOT_THE_SAME] * bool(sources)
    return Table(f"Scores: {board.group.name}", header, groups, notes)


def _quoted(board: Scoreboard) -> Iterator[dict[str, Any]]:
    """The papers' tables of this task. They are of test sets, and stand beside no other."""
    options = board.group.source.options
    if not str(options.get("datatype", "test")).startswith("test"):
        return
    task = _task_of(options)
    reproduced = {system.paper for system in board.systems}
    for paper in [paper for paper in PAPERS if paper in reproduced] or PAPERS:
        for source in json.loads(project_file(paper, "quoted.json").read_text(encoding="utf-8")):
            if source["task"] in (task, f"kgdg:{_STOCK_TASKS.get(task, task)}"):
                yield source


def _columns(
    board: Scoreboard, systems: Sequence[System], keys: Sequence[str], quoted_keys: set[str]
) -> list[_Column]:
    measured = board.measured(systems, keys)
    columns = []
    for key in measured:
        if key == "ppl":
            columns += _by_cut([system for system in systems if board.has(system, key)])
        else:
            columns.append(_Column(key, COLUMNS[key].title))
        other, title = _OTHER_DEFINITIONS.get(key, ("", ""))
        if other in quoted_keys and other not in measured:
            columns.append(_Column(other, title))
    return columns


def _by_cut(systems: Sequence[System]) -> list[_Column]:
    """Pooled perplexities share a column only if their references were cut at the same length."""
    groups: dict[int, list[System]] = {}
    for system in systems:
        losses = (given.loss for given in system.runs[0].replies.values())
        cut = max((loss.tokens for loss in losses if loss and loss.is_cut), default=0)
        groups.setdefault(cut, []).append(system)
    title = COLUMNS["ppl"].title
    if len(groups) == 1:
        return [_Column("ppl", title)]
    # The papers state no cut, so their perplexities go in the column with the longest.
    cuts = sorted(groups, key=lambda cut: cut or float("inf"))
    return [
        _Column("ppl", title + f", cut at {cut}" * bool(cut), groups[cut], cut == cuts[-1])
        for cut in cuts
    ]


def _as_printed(figure: str | None) -> Cell:
    return Estimate(float(figure), len(figure.partition(".")[2])) if figure else ""


def describe_data(group: ComparisonGroup, signature: str) -> str:
    options, cases = group.source.options, group.cases
    used = {name: value for name, value in options.items() if name.startswith(_DATA_FLAGS)}
    used.pop("kgdg_split_of", None)  # A path, which each model's evaluation sets by itself.
    flags = [spelled(name, value) for name, value in (used | _inline(options)).items() if value]
    return (
        f"Data: {' '.join([_task_of(options) or _UNKNOWN, *flags])}. "
        f"Split: {_split_of(group)}; {len(cases):,} turns of "
        f"{len({case.dialogue for case in cases.values()}):,} dialogues "
        f"(fingerprint {group.fingerprint()}). Metrics: {signature}."
    )


def _task_of(options: Options) -> str:
    return ":".join(part for part in str(options.get("task") or "").split(":") if "=" not in part)


def _inline(options: Options) -> dict[str, str]:
    """The flags that are written inside `-t`, which beat the others."""
    return dict(part.split("=", 1) for part in str(options.get("task")).split(":") if "=" in part)


def _split_of(group: ComparisonGroup) -> str:
    options = {**group.source.options, **_inline(group.source.options)}
    fold = str(options.get("datatype", _UNKNOWN)).partition(":")[0]
    kind = options.get(_SPLIT_FLAGS.get(_task_of(options), ""))
    split = f"{kind} {fold}" if kind else fold
    split = f"sample of {split}" if int(options.get("eval_dialogues") or 0) else split
    split += ", less what was trained on" * bool(options.get("kept_out"))
    return f"{group.subset} turns of {split}" if group.subset else split


def _pool_of(system: System) -> str:
    options = {**system.options, **_inline(system.options)}
    if not (task := _task_of(options)):
        return _UNKNOWN
    if str(options.get("one_passage")).lower() in ("true", "1"):
        return "one passage"
    if task == "kgdg:cmu_dog":
        return options.get("cmu_dog_pool", "section")
    personas = options.get("personachat_personas")
    return f"{personas} persona" if personas else "the task's"


def _training_of(system: System) -> list[Cell]:
    """Turns, updates and epochs of the whole training set, as means over seeds."""
    records = [run.options.get("trained") or {} for run in system.runs]
    return [
        Estimate(fmean(record[name] for record in records), digits)
        if all(record.get(name) is not None for record in records)
        else ""
        for name, digits in [("turns", 0), ("updates", 0), ("epochs", 2)]
    ]


# Scores over seeds, by training size, and of a search.


def _on_all_data(board: Scoreboard) -> list[System]:
    apart = ("floors", "search", "low-resource")
    return [system for system in board.systems if system.experiment not in apart]


def on_the_curve(board: Scoreboard) -> list[System]:
    """With the ends of the curves, which are trained on all the data."""
    labels = [system.label for system in board.of("low-resource")]
    systems = [system for system in board.systems if system.label in labels]
    return sorted(systems, key=lambda system: (-system.train_fraction, labels.index(system.label)))


def seed_table(board: Scoreboard, keys: Sequence[str]) -> Table:
    systems = [system for system in board.systems if len(system.runs) > 1]
    keys, groups = board.measured(systems, keys), []

    def spread(system: System, key: str) -> list[Cell]:
        if not board.has(system, key):
            return [""] * (len(system.runs) + 1)
        values = board.by_seed(system, key)
        return [Estimate(value, COLUMNS[key].digits + 1) for value in (*values, stdev(values))]

    for system in systems:
        seeds = [run.path.name if run.seed is None else str(run.seed) for run in system.runs]
        rows = zip([*seeds, "Standard deviation"], *(spread(system, k) for k in keys), strict=True)
        groups.append([[system.title, *row] for row in rows])
    return Table(
        f"Spread over seeds: {board.group.name}", ["System", "Seed", *_titles(keys)], groups
    )


def low_resource_table(board: Scoreboard, keys: Sequence[str]) -> Table:
    systems = on_the_curve(board)
    keys = board.measured(systems, keys)
    groups: dict[str, list[list[Cell]]] = {}
    for system in systems:
        label, *cells = _row(board, system, keys)
        updates = system.options.get("max_train_steps", -1)
        budget = str(updates) if updates > 0 else "by validation"
        groups.setdefault(system.share, []).append([label, system.share, budget, *cells])
    header = ["System", "Training data", "Updates", "Seeds", *_titles(keys)]
    note = "Where the updates differ too, compare systems within a share, and not across shares."
    return Table(f"Less training data: {board.group.name}", header, [*groups.values()], [note])


def search_table(board: Scoreboard, data: str) -> Table:
    trials = _by_perplexity(board)
    keys = board.measured(trials, ["ppl", "knowledge_acc"])
    note = "Best first. Flags that a row does not name keep the preset's values."
    rows = [_row(board, trial, keys) for trial in trials]
    title = f"Search: {board.group.name}"
    return Table(title, ["Flags", "Seeds", *_titles(keys)], [rows], [data, note])


def _by_perplexity(board: Scoreboard) -> list[System]:
    trials = [trial for trial in board.of("search") if board.has(trial, "ppl")]
    return sorted(trials, key=lambda trial: geometric_mean(board.by_seed(trial, "ppl")))


def _titles(keys: Sequence[str]) -> list[str]:
    return [COLUMNS[key].title for key in keys]


def _row(board: Scoreboard, system: System, keys: Sequence[str]) -> list[Cell]:
    return [
        system.label,
        str(len(system.runs)),
        *(board.estimate(system, key) or "" for key in keys),
    ]


# Paired tests.


def significance_tables(board: Scoreboard, baseline_label: str | None) -> Iterator[Table]:
    name, systems = board.group.name, _on_all_data(board)
    named = [system for system in board.systems if system.label == baseline_label]
    baselines = [s for s in (*named, *board.of("baseline"), *systems) if s.is_on_all_data]
    is_joint = any(system.paper not in ("", *PAPERS) for system in systems)
    if not named and (is_joint or len(board.of("baseline")) > 1):
        yield _tests(board, f"Paired tests: {name}", list(_with_own_baselines(board)))
    elif baselines:
        others = [s for s in (*systems, *board.of("floors")) if s is not baselines[0]]
        pairs = [(system, baselines[0]) for system in others]
        yield _tests(board, f"Against {baselines[0].label}: {name}", pairs)
    for main in board.of("main"):
        variants = board.of("as-published", "decoding", "ablations")
        pairs = [(system, main) for system in variants if _belong_together(system, main)]
        if main.paper or main is not baselines[0]:  # Otherwise the table above has them all.
            yield _tests(board, f"Variants against {main.label}: {name}", pairs)
    firsts: dict[float, System] = {}
    pairs = [(s, firsts.setdefault(s.train_fraction, s)) for s in board.of("low-resource")]
    yield _tests(board, f"Differences with less data: {name}", [(a, b) for a, b in pairs if a != b])
    if trials := _by_perplexity(board):
        pairs = [(trial, trials[0]) for trial in trials[1:]]
        yield _tests(board, f"Against the search's best: {name}", pairs, ["ppl"])


def _with_own_baselines(board: Scoreboard) -> Iterator[Pair]:
    """Each model against its own plain backbone, and every system against the fixed sentence.

    A system from outside the experiments has no such backbone, so it meets every model.
    """
    fixed = [floor for floor in board.of("floors") if floor.label == FLOORS["fixed"]]
    for system in _on_all_data(board):
        plain = [s for s in board.of("baseline") if s is not system and _belong_together(system, s)]
        rivals = plain if system.experiment else board.of("main", "as-published", "baseline")
        yield from ((system, other) for other in (*rivals, *fixed))


def _belong_together(system: System, other: System) -> bool:
    """Both are in one folder of `kgdg reproduce`, which has ROOT/VARIANT/SEED.

    Among our own runs they must also be one agent. A user's ablation may be of another class.
    """
    first, second = (s.runs[0].path.resolve().parent.parent.parent for s in (system, other))
    is_one_agent = system.options.get("model") == other.options.get("model")
    return first == second and (is_one_agent or not system.paper)


def _tests(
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
        seeds = [Estimate(gap, found.estimate.digits, is_signed=True) for gap in found.by_seed]
        groups.setdefault((system, other), []).append(
            [
                *(system.title, other.label, COLUMNS[key].title, found.estimate),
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


# Settings and costs.


def settings_table(groups: Sequence[ComparisonGroup]) -> Table:
    def row(system: System, examples: str) -> list[Cell]:
        options, steps = system.options, [(run.training, run.step) for run in system.runs]
        model = next(filter(None, map(options.get, ("chat_model", "backbone", "model"))), "")
        samples = str(options.get("num_samples", 1)) if options else ""
        setup = [str(model), _knowledge_mode(options), samples, _decoding(options)]
        peaks = [step.peak_gb for pair in steps for step in pair if step and step.peak_gb]
        costs = [*map(_minutes, zip(*steps, strict=True)), Estimate(max(peaks)) if peaks else ""]
        return [system.title, examples, *setup, *costs]

    rows = [[row(s, g.name) for s in g.systems if s.experiment != "floors"] for g in groups]
    header = ["System", "Examples", "Model", "Knowledge", "Samples a reply", "Decoding"]
    header += ["Minutes to train", "Minutes to evaluate", "Peak GB"]
    return Table("Settings and costs", header, rows, _totals(groups))


def prompt_table(systems: Sequence[System]) -> Table:
    prompts = {s.label: s.options["prompt"] for s in systems if "chat_model" in s.options}
    rows: list[list[Cell]] = [[label, text.replace("\n", "\\n")] for label, text in prompts.items()]
    return Table("Prompts", ["System", "Prompt"], [rows])


def _knowledge_mode(options: Options) -> str:
    if (in_text := options.get("knowledge_in_text", "none")) != "none":
        return f"{in_text}, in the text"
    if "use_knowledge" in options:
        has_gate = options.get("knowledge_classifier")
        return "the whole pool" + f", tag {options['use_knowledge']}" * bool(has_gate)
    return str(options.get("knowledge_mode", _UNKNOWN))


def _decoding(options: Options) -> str:
    if "chat_model" in options:
        return "remote" if options.get("chat_url") else f"greedy, {options.get('precision')}"
    precision = "fp32" if options.get("precision") == "auto" else options.get("precision")
    return ", ".join(filter(None, (options.get("inference"), precision)))


def _minutes(steps: Sequence[JobStep | None]) -> Cell:
    seconds = [step.seconds for step in steps if step and step.seconds]
    return Estimate(fmean(seconds) / 60) if seconds else ""


def _totals(groups: Sequence[ComparisonGroup]) -> list[str]:
    runs = [run for group in groups for system in group.systems for run in system.runs]
    steps = {s.file(""): s for run in runs for s in (run.training, run.step) if s and s.seconds}
    if not steps:
        return []
    minutes = sum(step.seconds or 0 for step in steps.values()) / 60
    machines = "; ".join(sorted({str(step.machine) for step in steps.values()}))
    return [
        f"Minutes are means over seeds, and blank where a command was not timed. The timed "
        f"commands took {minutes:,.0f} in all, on: {machines}. "
        "Memory is the process's own, without a GPU's."
    ]
