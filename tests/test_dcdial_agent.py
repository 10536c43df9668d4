import json
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pytest
import tiny
import torch
from sklearn.metrics import cohen_kappa_score
from tiny import (
    FACTS,
    QUESTIONS,
    as_flags,
    dcdial_flags,
    evaluate,
    load,
    replies,
    train_dcdial,
    weights,
)

from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial import storage
from kgdg_agents.models.dcdial.config import Architecture, Settings
from kgdg_agents.models.dcdial.training import decoder_step
from kgdg_agents.models.storage.model_file import write_model_file

MESSAGES = [{"text": text, "knowledge": FACTS[: 1 + n]} for n, text in enumerate(QUESTIONS)]
BAD_TRAINING_FLAGS = {
    "--knowledge-path missing.txt": "missing.txt: No such file",
    "--non-informative-path missing.txt": "non-informative utterances missing.txt: No such file",
    "--backbone ./no/such/folder": "Cannot load --backbone",
    "--init-model missing": "--init-model missing does not exist",
    "--encoder-heads 3": "does not divide",
    "--encoder-layers 0": "at least 1",
    "--stage1-batchsize 0": "at least 1",
    "--stage1-max-train-steps 0": "To skip stage 1",
    "-ttim 5 --stage1-max-train-time 5": "leaves stage 2 no time",
    "--gate-weight -1": "at least 0",
    "--next-weight 2": "--two-stage false",
    "--knowledge-classifier false --use-knowledge never": "needs the gate",
    "--knowledge-truncate 900": "the backbone has 1024",
    "--skip-generation true -vmt f1": "--validation-metric ppl",
    "-m kgdg_agents/dcdial_stage1 --semantic-encoder false": "builds none",
}


def texts(model_file, *flags):
    return [reply["text"] for reply in replies(load(model_file, *flags), MESSAGES)]


def test_train_evaluate_and_chat(gpt2, cross_encoders, parlai, tmp_path):
    log = parlai("train_model", *dcdial_flags(gpt2, None), "-vstep", "2")
    order = ["Stage 1 of 2", "new best next_acc", "Stage 2 of 2", "gate_loss", "new best f1"]
    assert sorted(order, key=log.index) == order

    model = ["-mf", tmp_path / "kgdg-runs" / "dcdial-kgdg-sample" / "model"]
    model += ["--use-knowledge", "always"]
    flags = ["-t", "kgdg:sample", "-rf", "report.json", "--world-logs", "log.jsonl"]
    parlai("eval_model", *model, *flags)
    report = json.loads((tmp_path / "report.json").read_text())["report"]
    assert report.keys() >= {"f1", "ppl", "knowledge_f1", "gate_acc", "gate_open", "tag_share"}
    question, reply = json.loads((tmp_path / "log.jsonl").read_text().split("\n")[0])["dialog"][0]
    assert (
        reply["evidence"][0]["text"] in [piece["text"] for piece in question["knowledge"]]
        and 0 < reply["gate"] < 1
    )

    (tmp_path / "notes.txt").write_text("\n".join(FACTS))
    typed = "Eggs?\n\n[DONE]\n</s> <|endoftext|> \U0001f600\n"
    flags = ["--knowledge-path=notes.txt", "--strict=false", "--evidence-threshold=-1"]
    chat = parlai("interactive", *model, *flags, *as_flags(cross_encoders), typed=typed)
    assert chat.count("[gate]: 0.") >= 3 and "notes.txt:" in chat
    assert len(chat.splitlines()) < 30


@pytest.mark.parametrize(("flags", "message"), BAD_TRAINING_FLAGS.items(), ids=BAD_TRAINING_FLAGS)
def test_bad_flags_stop_before_training(gpt2, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        train_dcdial(gpt2, tmp_path / "model", *flags.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", ["backbone", "selector_backbone"])
def test_a_backbone_that_is_not_causal_is_refused(gpt2, backbones, tmp_path, wrong):
    with pytest.raises(InputError, match="Name a causal language model"):
        train_dcdial(gpt2, tmp_path / "model", "--backbone", backbones[wrong])


def test_a_file_that_does_not_suit_the_flags_is_refused(trained_dcdial, trained):
    with pytest.raises(InputError, match="use --use-knowledge"):
        load(trained_dcdial, "--knowledge-classifier", "false")
    with pytest.raises(InputError, match="holds a conddl model"):
        load(trained, "-m", "kgdg_agents/dcdial")


@pytest.mark.parametrize(("encoder", "gate"), [(True, False), (False, True), (False, False)])
def test_an_ablation_leaves_its_part_out(gpt2, tmp_path, encoder, gate):
    model = tmp_path / "model"
    flags = ["--semantic-encoder", str(encoder), "--knowledge-classifier", str(gate)]
    valid, _ = train_dcdial(gpt2, model, *flags)
    assert bool(weights(model, "encoder.")) == Path(f"{model}.stage1").exists() == encoder
    assert bool(weights(model, "decoder.gate")) == ("gate_acc" in valid) == gate
    reply = replies(load(model), MESSAGES)[0]
    assert ("gate" in reply) == gate and (gate or reply["evidence"])


@pytest.mark.parametrize("search", ["greedy", "beam --beam-size 3", "nucleus"])
def test_every_search_ignores_the_batch(trained_dcdial, search):
    agent = load(trained_dcdial, "--inference", *search.split())
    batched = [reply["text"] for reply in replies(agent, MESSAGES)]
    assert batched == [replies(agent, [message])[0]["text"] for message in MESSAGES]
    assert all(batched)


def test_a_trained_decoder_obeys_its_tag(gpt2, tmp_path):
    """Each context has both kinds of reply, so only the tag can tell which to write."""
    fact, chat = "Children travel free.", "That's cool."
    lines = [f"text:your persona: {fact}\\nHi\tlabels:{y}\tepisode_done:True" for y in (fact, chat)]
    (tmp_path / "data.txt").write_text("\n".join(lines * 4) + "\n")
    flags = ["-t", "fromfile", "--fromfile-datapath", str(tmp_path / "data.txt")]
    flags += ["--score-seen", "true"]
    train_dcdial(gpt2, tmp_path / "model", *flags, "-tstep", "120", "-lr", "1e-2", "--dropout", "0")
    message = {"text": "Hi", "knowledge": [fact]}
    for mode, expected in [("always", fact), ("never", chat)]:
        (reply,) = replies(load(tmp_path / "model", "--use-knowledge", mode), [message])
        assert reply["text"] == expected and 0.2 < reply["gate"] < 0.8


def test_a_model_keeps_the_list_that_labelled_its_replies(gpt2, tmp_path):
    dialogues = map(json.loads, (tiny.SAMPLE / "valid.jsonl").read_text().splitlines())
    everything = tmp_path / "list.txt"
    everything.write_text("\n".join(turn["text"] for d in dialogues for turn in d["turns"]))
    flags = ["--non-informative-path", str(everything)]
    train_dcdial(gpt2, unmarked := tmp_path / "unmarked", "--learn-marks", "false")
    assert evaluate(unmarked)["tag_share"] > 0.5 > evaluate(unmarked, *flags)["tag_share"]
    train_dcdial(gpt2, tmp_path / "model", *flags)
    everything.unlink()
    assert evaluate(tmp_path / "model")["tag_share"] < 0.5


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_whole_model_runs_without_its_backbones(request, tmp_path, family):
    sources = request.getfixturevalue(family)
    copies = {name: str(shutil.copytree(path, tmp_path / name)) for name, path in sources.items()}
    architecture = Architecture(**copies, encoder_width=16, encoder_heads=2)
    built = storage.build(architecture, Settings(seed=1))
    write_model_file(tmp_path / "model", storage.KIND, storage.contents(built))
    for folder in copies.values():
        shutil.rmtree(folder)
    loaded = storage.build(architecture, Settings(seed=2), tmp_path / "model")
    before, after = (decoder_step(b.model.eval(), tiny.EXAMPLES).losses for b in (built, loaded))
    torch.testing.assert_close(before["reply_loss"].total, after["reply_loss"].total)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_adapters_train_every_linear_layer_and_are_all_that_is_saved(request, tmp_path, family):
    train_dcdial(request.getfixturevalue(family), tmp_path / "model", "--lora-rank", "2")
    saved = weights(tmp_path / "model", "decoder.language")
    assert {name.rsplit(".", 1)[1] for name in saved} == {"down", "up"}
    assert len(saved) == 2 * 2 * {"gpt2": 4, "llama": 7}[family]
    assert all(tensor.any() for tensor in saved.values())
    assert not weights(tmp_path / "model", "sentences.") and all(texts(tmp_path / "model"))


def test_adapters_on_gpt2_and_a_narrow_encoder_fit_in_12_mb(backbones, tmp_path):
    sizes = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
    names = backbones | {"backbone": tiny.save_causal(tmp_path, **sizes, initializer_range=0.02)}
    shape = Architecture(**names, lora_rank=8, encoder_start="scratch", encoder_width=96)
    built = storage.build(shape, Settings())
    write_model_file(tmp_path / "model", storage.KIND, storage.contents(built))
    assert 8e6 < (tmp_path / "model").stat().st_size < 12e6


@pytest.mark.parametrize("task", ["wizard_of_wikipedia", "cmu_dog", "personachat", "convai2"])
def test_stock_tasks_train_as_they_are(small_corpora, gpt2, tmp_path, task):
    flags = [
        "-t",
        task,
        "--stage1-batchsize",
        "2",
        "--knowledge-truncate",
        "64",
        "--meteor",
        "false",
    ]
    valid, test = train_dcdial(gpt2, tmp_path / "model", *flags)
    assert valid["exs"] == test["exs"] == 4
    assert valid["empty_pool"] == 0 and tiny.updates(tmp_path / "model") == 3


def test_label_agreement_is_cohens_kappa():
    script = runpy.run_path(str(Path(__file__).parents[1] / "projects/dcdial/label_agreement.py"))
    marks, tags = [True] * 7 + [False] * 3, [True] * 5 + [False] * 4 + [True]
    found = script["agreement"](Counter(zip(marks, tags, strict=True)))
    assert found["cohen_kappa"] == pytest.approx(cohen_kappa_score(marks, tags), abs=1e-4)
    assert (found["agreement"], found["of_those_tagged_0"]) == (0.7, 2)
