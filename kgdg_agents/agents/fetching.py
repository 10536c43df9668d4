"""Gets what a ParlAI command would otherwise download: pretrained models, corpora and WordNet."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import nltk
from parlai.core.build_data import modelzoo_path
from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.scripts.train_model import TrainModel
from parlai.tasks.tasks import ids_to_tasks

from kgdg_agents.agents.chatting import add_cross_encoder_flags
from kgdg_agents.agents.flags.shared import flag, typed_flags
from kgdg_agents.agents.host.saved_flags import flags_beside, grounded_agent
from kgdg_agents.agents.loading import parse_flags
from kgdg_agents.chat.cross_encoders import ROLES as CHAT_ROLES
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.learned import Learned
from kgdg_agents.metrics.scorer import GET_WORDNET, has_wordnet
from kgdg_agents.models.backbones.pooling import MEAN
from kgdg_agents.models.backbones.pretrained import load_backbone, load_chat_model
from kgdg_agents.models.storage.model_file import read_architecture, read_model_file


def fetch(arguments: Sequence[str]) -> Iterator[str]:
    """Yields a line for each thing that is ready."""
    parser = TrainModel.setup_args()
    add_cross_encoder_flags(parser)
    opt = parse_flags(parser, arguments)
    tasks = ",".join(filter(None, (opt["task"], opt["evaltask"])))
    if not (tasks or opt.get("model") or opt.get("model_file")):
        raise InputError(
            "There is nothing to fetch. Give -o PRESET, -mf MODEL, -m MODEL or -t TASK."
        )
    yield from _backbones(opt)
    if opt.get("chat_model") and not opt["chat_url"]:
        load_chat_model(opt["chat_model"], "--chat-model")
        yield f"{opt['chat_model']} is ready"
    scoring = Learned.asked(opt["metrics"].split(","), opt)
    scoring.load()
    yield from (f"The model behind {key} is ready" for key in sorted(scoring.keys))
    for task in filter(None, dict.fromkeys((ids_to_tasks(tasks) or "").split(","))):
        for datatype in ("train:ordered", "valid", "test"):
            # With no model, a teacher does not compare its flags with those of a run to resume.
            create_task_agent_from_taskname(
                Opt(opt, task=task, datatype=datatype, batchsize=1, model=None)
            )
        yield f"{task} is ready, with --datapath {opt['datapath']}"
    if tasks and opt.get("meteor", True):
        yield _wordnet()


def _backbones(opt: Opt) -> Iterator[str]:
    typed = typed_flags(opt)
    named = [typed.get("model_file"), modelzoo_path(opt["datapath"], opt.get("init_model"))]
    path = next((Path(name) for name in named if name and Path(name).is_file()), None)
    # With -m, the file of -mf is one that training will write.
    if not path and (missing := named[1] or (not opt["model"] and named[0])):
        raise InputError(f"{missing} is not a model file. Check the path.")
    model = opt["model"] or (flags_beside(path).get("model") if path else None) or ""
    if not (agent := grounded_agent(model)):
        return
    names, roles = dict(opt), {**agent.backbone_roles, **CHAT_ROLES}
    revisions = read_model_file(path, agent.kind, "revisions")["revisions"] if path else {}
    if path:
        saved = read_architecture(path, agent.kind, agent.architecture_class)
        names |= vars(saved) | typed
        if not saved.lora_rank:
            roles = CHAT_ROLES
            yield f"{path} holds its own backbones"
    for field, role in roles.items():
        if names[field]:
            pooling = MEAN if path else None  # A stored model has its own, so none is fetched.
            load_backbone(names[field], flag(field), role, revisions.get(names[field]), pooling)
            yield f"{names[field]} is ready"


def _wordnet() -> str:
    if not has_wordnet():
        folder = os.environ.get("NLTK_DATA", "").split(os.pathsep)[0] or None
        try:
            nltk.download(["wordnet", "omw-1.4"], folder, quiet=True, raise_on_error=True)
        except (ValueError, OSError) as error:
            raise InputError(
                f"Cannot get WordNet ({error}). All else is ready. Try `{GET_WORDNET}`, or add "
                "--meteor false to go without METEOR."
            ) from error
    return "WordNet is ready"
