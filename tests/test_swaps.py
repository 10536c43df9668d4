"""Each module learns a toy task that needs it, and fails that task when its output is swapped."""

import json
import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from logs import run_jobs_here
from sklearn.metrics import roc_auc_score
from tiny import ANSWERS, FACTS, QUESTIONS

from kgdg_agents.cli import main, reproduce
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.models.conddl import training as conddl
from kgdg_agents.models.dcdial import storage as dcdial_storage
from kgdg_agents.models.dcdial import training as dcdial
from kgdg_agents.models.decoding import greedy
from kgdg_agents.research import swaps

WORDS = ["ferry", "island", "water", "bread"]
PIECES = tuple(map(Piece, WORDS))


def search(decoding, _):
    return greedy(decoding, 12)


def fit(model, groups, step, objective, draw, updates):
    torch.manual_seed(0)
    optimizer, rng = torch.optim.Adam(groups), random.Random(0)
    model.train()
    for _ in range(updates):
        optimizer.zero_grad()
        objective(step([draw(rng) for _ in range(8)]).losses, model.settings).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model.eval()


def fit_conddl(model, draw, updates):
    rng = torch.Generator().manual_seed(0)
    groups = conddl.parameter_groups(model, 3e-3, 3e-2)
    return fit(
        *(model, groups, lambda batch: conddl.training_step(model, batch, 0, rng)),
        *(conddl.objective, draw, updates),
    )


def fit_dcdial(gpt2, draw, updates, **changes):
    settings = dcdial_storage.Settings(dropout=0.0, **changes)
    model = dcdial_storage.build(dcdial_storage.Architecture(**gpt2), settings).model
    groups = dcdial.parameter_groups(model, 5e-3, 5e-3)
    return fit(
        model,
        groups,
        lambda batch: dcdial.decoder_step(model, batch),
        dcdial.objective,
        draw,
        updates,
    )


def swapped(model, draw, module, measure):
    rng = random.Random(1)
    turns = [swaps.ScoredTurn(dialogue, draw(rng)) for dialogue in range(48)]
    agent = SimpleNamespace(
        model=model,
        search=search,
        stop_training=model.eval,
        in_precision=nullcontext,
        skip_generation=False,
    )
    results = swaps.swap_each(agent, turns, 16)
    return next(r for r in results if (r["module"], r["measure"]) == (module, measure))


def test_the_plan_decides_among_replies_that_are_all_right(build):
    """Nothing in the source tells them apart, so a greedy decoder alone gives only one."""
    replies = ["a", "b", "c", "d"]

    def draw(rng):
        return Example(Context((Turn(f"Say {rng.randrange(1000)}"),)), rng.choice(replies))

    alone = {"selects_knowledge": False, "dual_learning": False, "knowledge_mode": "none"}
    settings = {"plan_length": 3, "plan_vocabulary": 80, "plan_level": 5.0, "plan_temperature": 1.0}
    model = build(dropout=0.0, **alone, **settings)
    model.generator.words.table.data *= 3  # Or so narrow a network could be sure of no word.
    fit_conddl(model, draw, 300)
    rng = random.Random(1)
    examples = [draw(rng) for _ in range(120)]
    planned = model.reply(examples, search, traces=True)
    plans = ["".join(word for word, _ in reply.plan[-1]) for reply in planned]
    assert set(replies) <= {reply.text for reply in planned}
    commonest = max(replies, key=plans.count)

    def agreement(written):
        """Where the plan asks for a reply that the decoder would not give anyway."""
        pairs = zip(written, plans, strict=True)
        return np.mean([r.text == plan for r, plan in pairs if plan in set(replies) - {commonest}])

    with model.swap.of("plan"):
        assert agreement(model.reply(examples, search)) < 0.5
    assert agreement(planned) > 0.8


def test_the_backward_model_finds_what_the_selector_cannot(build):
    """The selector is not trained, and the questions share no word with their knowledge."""

    def draw(rng):
        which = rng.randrange(4)
        return Example(Context((Turn("1234"[which]),), PIECES), "Yes.", (PIECES[which],))

    ranking = {"num_drafts": 4, "forward_factor": 0.0, "backward_factor": 20.0}
    model = build(diffusion=False, dropout=0.0, selection_weight=0, backward_share=1.0, **ranking)
    model.selector.prior_weights.data[-1] = -3  # A flat prior, so that every piece gets a draft.
    result = swapped(fit_conddl(model, draw, 80), draw, "backward", "knowledge_acc")
    assert result["own"] == 1 and result["swapped"] < 0.6 and result["p"] < 0.01


def test_the_selector_gives_the_decoder_the_one_fact_that_it_needs(build):
    def draw(rng):
        """Only a piece's text holds the answer, and only its title says that it is the one."""
        pieces = [Piece(*pair) for pair in zip(rng.sample(WORDS, 4), FACTS, strict=True)]
        gold = rng.choice(pieces)
        return Example(Context((Turn(gold.title),), tuple(pieces)), gold.text, (gold,))

    model = fit_conddl(build(diffusion=False, dual_learning=False, dropout=0.0), draw, 120)
    result = swapped(model, draw, "selector", "f1")
    assert result["own"] > 0.95 and result["swapped"] < 0.5 and result["p"] < 0.01


def test_y_t_brings_back_a_word_that_the_decoders_window_has_cut(gpt2):
    def draw(rng):
        # Of one length in tokens, since where the window starts gives the history's length away.
        word = rng.choice(["ferry", "island", "ticket", "month"])
        return Example(Context((Turn(word), Turn("It is so.", True), Turn("So what is it?"))), word)

    model = fit_dcdial(gpt2, draw, 120, text_truncate=8)
    result = swapped(model, draw, "Y_T", "f1")
    assert result["own"] > 0.95 and result["swapped"] < 0.5 and result["p"] < 0.01


def test_the_gate_learns_peoples_marks_and_decides_whether_to_cite(gpt2):
    def draw(rng):
        """The replies are the same either way, so Eq. 8 could not tell the turns apart."""
        which = rng.randrange(4)
        context = Context((Turn(QUESTIONS[which]),), PIECES[:1])
        return Example(context, ANSWERS[0], PIECES[: which % 2])

    model = fit_dcdial(gpt2, draw, 40)
    result = swapped(model, draw, "gate", "gate_auc")
    assert result["own"] == 1 and result["swapped"] < 0.7 and result["p"] < 0.01
    rng = random.Random(2)
    examples = [draw(rng) for _ in range(12)]
    replies = model.reply([replace(example, gold=None) for example in examples], search)
    assert [tuple(e.piece for e in r.evidence) for r in replies] == [e.gold for e in examples]


def test_the_auc_is_scikit_learns():
    rng = np.random.default_rng(0)
    marks = rng.random(500) < 0.8
    gates = (rng.random(500) + 0.3 * marks).round(1)
    found = swaps.auc(np.sum(swaps.gate_counts(marks.tolist(), gates.tolist()), axis=0))
    assert found == pytest.approx(roc_auc_score(marks, gates), abs=1e-3)


def test_no_batch_holds_two_turns_of_one_dialogue():
    rng = random.Random(0)
    for size in (1, 4, 16, 100):
        turns = [
            swaps.ScoredTurn(d, index) for d in range(20) for index in range(rng.randint(1, 7))
        ]
        batches = swaps.in_batches(turns, size)
        assert sum(map(len, batches)) == len({turn for batch in batches for turn in batch})
        assert sum(map(len, batches)) == len(turns)
        assert all(len({turn.dialogue for turn in batch}) == len(batch) > 1 for batch in batches)
    with pytest.raises(InputError, match="other dialogues"):
        swaps.in_batches([swaps.ScoredTurn(0, index) for index in range(9)], 4)


@pytest.mark.parametrize(
    ("paper", "fixture", "modules"),
    [
        ("conddl", "trained", {"plan", "backward", "selector"}),
        ("dcdial", "trained_dcdial", {"Y_T", "gate"}),
    ],
)
def test_the_experiment_runs_on_any_checkpoint(
    request, tmp_path, capsys, monkeypatch, paper, fixture, modules
):
    if paper == "conddl":  # One real process is enough.
        monkeypatch.setattr(reproduce, "run_jobs", run_jobs_here)
    model, out = str(request.getfixturevalue(fixture)), str(tmp_path / "runs")
    task = ["-t", "kgdg:sample", "-dt", "train:evalmode", "--eval-dialogues", "8"]
    main(["reproduce", paper, "--checkpoint", model, "--out", out, *task])
    printed = capsys.readouterr().out
    record = json.loads((tmp_path / "runs" / "checkpoint" / "swaps.json").read_text())
    assert {result["module"] for result in record["results"]} == modules
    assert any(result["own"] != result["swapped"] for result in record["results"])
    main(["report", out, "--out", str(tmp_path / "report")])
    table = (tmp_path / "report" / "tables.md").read_text()
    assert "Change when swapped" in table and table.strip() in printed


def test_only_the_modules_that_are_asked_for_are_swapped(trained, tmp_path):
    flags = ["-mf", str(trained), "-t", "kgdg:sample", "-dt", "train:evalmode"]
    flags += ["--eval-dialogues", "6", "--output", str(tmp_path / "swaps.json"), "--modules"]
    swaps.main([*flags, "selector"])
    results = json.loads((tmp_path / "swaps.json").read_text())["results"]
    assert {result["module"] for result in results} == {"selector"}
    with pytest.raises(InputError, match="does not use gate"):
        swaps.main([*flags, "gate"])


def test_too_few_dialogues_get_no_verdict_and_a_wrong_path_is_named(
    trained, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(reproduce, "run_jobs", run_jobs_here)
    flags = ["--out", str(tmp_path), "-t", "kgdg:sample", "-dt", "test"]
    with pytest.raises(InputError, match="missing is not a model file"):
        main(["reproduce", "conddl", "--checkpoint", "missing", *flags])
    main(["reproduce", "conddl", "--checkpoint", str(trained), *flags])
    assert "Only 2 dialogues" in capsys.readouterr().out
