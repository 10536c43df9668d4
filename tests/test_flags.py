import shutil

import pytest
from parlai.scripts.train_model import TrainModel
from tiny import evaluate, load, train

from kgdg_agents.errors import InputError

BAD_TRAINING_FLAGS = {
    "--knowledge-path missing.txt": "missing.txt: No such file",
    "--backbone ./no/such/folder": "Cannot load --backbone",
    "--selector-backbone ./no/such/folder": "Cannot load --selector-backbone",
    "--init-model missing": "--init-model missing does not exist",
    "--rounding parallel --diffusion false": "--diffusion false makes none",
    "--rounding parallel --inference beam": "no left-to-right search",
    "--rounding parallel -vmt ppl": "no perplexity",
    "--rounding parallel --rank-candidates true": "no likelihood",
    "--knowledge-mode gold --rank-candidates true": "which is the label",
    "--mutators flatten --knowledge-in-text gold": "cannot be told from turns",
    "-o conddl/nothing": "no preset nothing. Give one of as_published, cmu_dog",
    "--dual-learning false --contrastive true": "needs a backward model",
    "--dual-learning false --dual-iterations 2": "needs a backward model",
    "--skip-generation true -vmt f1": "--validation-metric ppl",
    "--skip-generation true -vmt copy_rate": "--validation-metric ppl",
    "--knowledge-mode none --dual-learning true": "needs knowledge",
    "--inference delayednucleusbeam": "delayedbeam or nucleus",
    "--beam-size 3": "--inference beam",
    "--lr-scheduler linear -tstep -1": "--max-train-steps",
    "--lr-scheduler cosine --warmup-updates 3": "--warmup-updates",
    "--diffusion-steps=-1": "at least 0",
    "--lora-rank -1": "at least 0",
    "--backward-share 0": "above 0",
    "--truncate 900": "the backbone has 256",
    "--truncate -1": "at least 2",
    "--fp16 true": "not supported",
    "-m kgdg_agents/conddl_backward": "trained as part of ConDDL",
}


@pytest.mark.parametrize(("flags", "message"), BAD_TRAINING_FLAGS.items(), ids=BAD_TRAINING_FLAGS)
def test_bad_flags_stop_before_training(backbones, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        train(backbones, tmp_path / "model", *flags.split())
    assert not list(tmp_path.iterdir())


def test_a_backbone_of_the_wrong_kind_is_refused(backbones, tmp_path):
    with pytest.raises(InputError, match="is a bert model"):
        train(backbones, tmp_path / "model", "--backbone", backbones["selector_backbone"])
    with pytest.raises(InputError, match="Name a sentence encoder"):
        train(backbones, tmp_path / "model", "--selector-backbone", backbones["backbone"])


@pytest.mark.parametrize("missing", ["tokenizer*", "*.safetensors"])
def test_an_incomplete_backbone_folder_is_refused(backbones, tmp_path, missing):
    shutil.copytree(
        backbones["backbone"], tmp_path / "bart", ignore=shutil.ignore_patterns(missing)
    )
    with pytest.raises(InputError, match=r"--backbone .*bart"):
        train(backbones, tmp_path / "model", "--backbone", str(tmp_path / "bart"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--diffusion false", "trained with --diffusion true"),
        ("--dual-learning=false", "--dual-iterations 0"),
        ("--knowledge-mode gold --interactive-mode true", "a chat has none"),
        ("-m kgdg_agents/conddl_backward --rank-candidates true", "gives a reply no likelihood"),
    ],
)
def test_flags_that_conflict_with_a_saved_model_are_refused(trained, flags, message):
    with pytest.raises(InputError, match=message):
        load(trained, *flags.split())


def test_a_flag_with_an_equals_sign_beats_the_saved_value(trained):
    agent = load(trained, "--diffusion-steps=5", "--beam-min-length=7")
    assert (agent.model.settings.diffusion_steps, agent.beam_min_length) == (5, 7)


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("--dual-learning false", "knowledge_acc", "reselected"),
        ("--diffusion false", "reselected", "plan_loss"),
        ("--contrastive false", "reselected", "contrast_loss"),
        ("--diffusion false --dual-learning false", "ppl", "reselected"),
        ("--rounding parallel", "reselected", "ppl"),
        ("--knowledge-mode none", "ppl", "no_evidence"),
        ("--num-evidence 2 --update-freq 2 -bs 1", "ppl", "plan_loss"),
        ("--dynamic-batching batchsort --optimizer adam", "ppl", "plan_loss"),
        ("-dt train:stream", "ppl", "plan_loss"),
    ],
)
def test_each_variant_trains_and_evaluates(backbones, tmp_path, flags, present, absent):
    train(backbones, tmp_path / "model", *flags.split())
    report = evaluate(tmp_path / "model", "-bs", "3")
    assert report["exs"] == 8 and present in report and absent not in report


def test_evaluation_ends_under_dynamic_batching(trained):
    report = evaluate(trained, "--dynamic-batching", "full", "-bs", "4", "-ne", "400")
    assert report["exs"] == 8 and report["f1"].value() == pytest.approx(
        evaluate(trained)["f1"].value()
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (3, 0.5, -1)),
        ("-eps 0.6", (0.6, 0.5, -1)),
        ("-tstep 1100", (-1, -1, 500)),
        ("-ttim 60 -vstep 7", (-1, -1, 7)),
    ],
)
def test_a_run_ends_and_validates_on_the_way(flags, expected):
    opt = TrainModel.setup_args().parse_args(["-m", "kgdg_agents/conddl", *flags.split()])
    pacing = opt["num_epochs"], opt["validation_every_n_epochs"], opt["validation_every_n_steps"]
    assert pacing == pytest.approx(expected)


def test_the_plain_bart_preset(backbones, tmp_path):
    train(backbones, tmp_path / "model", "-o", "conddl/plain_bart")
    model = load(tmp_path / "model").model
    assert model.generator.denoiser is None and not model.architecture.dual_learning


def test_the_backward_agent_needs_a_backward_model(backbones, tmp_path):
    train(backbones, tmp_path / "model", "--dual-learning", "false")
    with pytest.raises(InputError, match="has no backward model"):
        load(tmp_path / "model", "-m", "kgdg_agents/conddl_backward")
