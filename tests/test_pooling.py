"""A sentence encoder's own pooling, from its sentence-transformers files to a stored model."""

import json
import shutil

import pytest
import torch
import transformers
from driving import write
from tiny import FACTS, write_format_2
from torch.nn import functional as F

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl import storage
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.storage.model_file import write_model_file

CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
TEXTS = ["Tea.", *FACTS]


@pytest.fixture
def folder(backbones, tmp_path):
    return shutil.copytree(backbones["selector_backbone"], tmp_path / "encoder")


def ask_for(folder, pooling, last="Normalize"):
    steps = {"Transformer": "", "Pooling": "1_Pooling", last: f"2_{last}"}
    listed = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in steps.items()]
    write(folder / "modules.json", json.dumps(listed))
    write(folder / "1_Pooling" / "config.json", json.dumps(pooling))


def encoder_in(folder):
    return SentenceEncoder(load_backbone(str(folder), "--x", Role.SENTENCE_ENCODER), False).eval()


@pytest.mark.parametrize(
    ("pooling", "formula"),
    [
        (CLS, lambda states: states[0]),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
        ({"pooling_mode": ["lasttoken"]}, lambda states: states[-1]),
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
    ],
)
def test_vectors_are_pooled_as_the_encoder_asks(folder, pooling, formula):
    plain = encoder_in(folder)
    ask_for(folder, pooling)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    states = [plain.network(torch.tensor([tokenizer.encode(text)]))[0][0] for text in TEXTS]
    expected = F.normalize(torch.stack([formula(each) for each in states]), dim=-1)
    encoder = encoder_in(folder)
    torch.testing.assert_close(encoder(TEXTS), expected)
    # The store of vectors is keyed by this.
    assert (encoder.fingerprint() == plain.fingerprint()) == plain(TEXTS).allclose(encoder(TEXTS))
    encoder.quantize(keep=False)
    torch.testing.assert_close(encoder(TEXTS), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("pooling", "last", "files", "cause"),
    [
        (CLS, "Dense", {}, "Pooling, Dense"),
        (CLS | {"pooling_mode_mean_tokens": True}, "Normalize", {}, "cls_token and mean_tokens"),
        ({"pooling_mode": "weightedmean"}, "Normalize", {}, "weightedmean pooling"),
        (CLS, "Normalize", {"sentence_bert_config": {"do_lower_case": True}}, "lower case"),
        (
            CLS,
            "Normalize",
            {"config_sentence_transformers": {"prompts": {"q": "Q: "}, "default_prompt_name": "q"}},
            "a prompt",
        ),
    ],
)
def test_a_pipeline_that_we_lack_is_refused(folder, pooling, last, files, cause):
    ask_for(folder, pooling, last)
    for name, settings in files.items():
        write(folder / f"{name}.json", json.dumps(settings))
    with pytest.raises(InputError, match=cause):
        encoder_in(folder)
    assert load_backbone(str(folder), "--bertscore-model", Role.TOKEN_ENCODER).network


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("is_older", [False, True])
def test_a_stored_model_keeps_the_pooling_that_it_had(backbones, folder, tmp_path, rank, is_older):
    def vectors(built):
        return next(m for m in built.model.modules() if isinstance(m, SentenceEncoder))(TEXTS)

    mean = encoder_in(folder)(TEXTS)
    ask_for(folder, CLS)
    shape = Architecture(
        backbones["backbone"], str(folder), lora_rank=rank, plan_length=12, plan_vocabulary=300
    )
    built = storage.build(shape, Settings())
    assert not vectors(built).allclose(mean, atol=0.01)
    if is_older:
        write_format_2(tmp_path / "model", built.contents())
    else:
        write_model_file(tmp_path / "model", "conddl", built.contents())
    ask_for(folder, {"pooling_mode": "max"}, "Dense")
    loaded = storage.build(shape, Settings(), tmp_path / "model")
    torch.testing.assert_close(vectors(loaded), mean if is_older else vectors(built))
