"""What the stock `parlai` command makes of a model from someone who is not trusted."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from driving import write
from parlai.core.opt import Opt
from test_model_files import Touches

from kgdg_agents.errors import InputError

OLD = Path(__file__).with_name("fixtures") / "format-1"
EVALUATE = ("eval_model", "-t", "kgdg:sample", "-ne", "1")


@pytest.mark.parametrize(
    "command",
    [
        (*EVALUATE, "-mf", "model"),
        (*EVALUATE, "-m", "repeat_query", "--init-model", "model"),
        ("interactive", "-mf", "model"),
        ("display_data", "-o", "model.opt"),
    ],
)
def test_pickled_flags_run_no_code(parlai, tmp_path, command):
    write(tmp_path / "model", "Weights.")
    write(tmp_path / "model.opt", pickle.dumps({"model": Touches(tmp_path / "ran")}))
    with pytest.raises(InputError, match="it would call pathlib"):
        parlai(*command)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("kind", [dict, Opt])
def test_an_old_stock_model_with_plain_pickled_flags_loads(parlai, tmp_path, kind, protocol):
    flags = {"model": "fixed_response", "fixed_response": "Café?", "betas": (0.9, 1), "ids": {1}}
    write(tmp_path / "model", "Weights.")
    write(tmp_path / "model.opt", pickle.dumps(kind(flags, datapath="theirs"), protocol))
    assert Opt.load(str(tmp_path / "model.opt")) == flags
    assert "Café?" in parlai(*EVALUATE, "-mf", "model", "--display-examples", "true")


def copy_with(folder, **changes):
    shutil.copy(OLD / "model", folder)
    flags = json.loads((OLD / "model.opt").read_text())
    return write(folder / "model.opt", json.dumps(flags | changes))


@pytest.mark.parametrize("model", ["builtins:print", "transformer/generator", "kgdg_agents/floor"])
def test_flags_cannot_hand_our_file_to_other_code(parlai, tmp_path, model):
    copy_with(tmp_path, model=model)
    with pytest.raises(InputError, match="is not our agent for a conddl"):
        parlai(*EVALUATE, "-mf", "model")


def test_the_dictionary_that_flags_name_is_never_made(tmp_path):
    assert "dict_class" not in Opt.load(str(copy_with(tmp_path, dict_class="builtins:print")))


def test_naming_our_agent_keeps_pickled_weights_from_a_stock_one(parlai, tmp_path):
    copy_with(tmp_path, model="transformer/generator")
    write(tmp_path / "model", pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(InputError, match="Cannot read the model file"):
        parlai(*EVALUATE, "-mf", "model", "-m", "kgdg_agents/conddl")
    assert not (tmp_path / "ran").exists()
