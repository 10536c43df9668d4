"""What the agents of DcDial's two stages share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.torch_agent import Batch

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.dcdial.corpus_replies import CorpusReplies
from kgdg_agents.agents.dcdial.flags import add_dcdial_flags, configure
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.host.saving import is_resumed
from kgdg_agents.dialogue import Context
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.dcdial import storage
from kgdg_agents.models.dcdial.labels import read_non_informative
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.tensors import generator_for

# GPT-2 starts and ends with one token, which ParlAI's search would take for a finished reply.
_NO_TOKEN, _START_OF_SEARCH = -1, -2


class DcdialStageAgent(GroundedAgent):
    kind = run_name = storage.KIND
    model: Dcdial

    add_model_flags = staticmethod(add_dcdial_flags)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        self._corpus_replies: CorpusReplies = (
            shared["corpus_replies"] if shared else CorpusReplies(opt)
        )
        super().__init__(opt, shared)

    def share(self) -> dict[str, Any]:
        return super().share() | {"corpus_replies": self._corpus_replies}

    def build_from(self, model_file: Path | None, trains: bool) -> None:
        saved = storage.saved_architecture(model_file) if model_file else None
        architecture, settings = configure(self.opt, saved)
        path = self.opt.get("non_informative_path")
        listed = read_non_informative(Path(path).expanduser()) if path else ()
        resumes = trains and model_file is not None and is_resumed(self.opt, model_file)
        if listed and model_file and resumes and listed != storage.saved_list(model_file):
            raise InputError(
                f"--non-informative-path {path} is not the list that labelled the run in "
                f"{model_file}. Give another -mf."
            )
        self._built = storage.build(architecture, settings, model_file, listed)
        self.opt.update(self._built.architecture)

    def build_model(self) -> Dcdial:
        return self._built.model

    def build_dictionary(self) -> BackboneDictionary:
        model = self._built.model
        special_ids = (_NO_TOKEN, _START_OF_SEARCH, model.decoder.language.end)
        return BackboneDictionary(self.opt, model.tokenizer, special_ids)

    def model_contents(self) -> dict[str, Any]:
        return storage.contents(self._built)

    def history_ids(self, context: Context) -> tuple[Sequence[int], int]:
        return self.model.layout.history_ids(context)

    def sentence_encoder(self) -> SentenceEncoder:
        return self.model.sentences

    def draw_false_replies(self, batch: Batch) -> list[list[str]]:
        """New ones at every update. A held-out turn always gets the same, whatever its batch."""
        update = self.updates if batch.is_training else None
        drawn = []
        for example in batch.examples:
            reply = example.reference or ""
            with as_command_error():
                replies = self._corpus_replies.for_reply(reply, batch.is_training)
            keys = (self.model.settings.seed, example.context.turns, reply, update)
            drawn.append(replies.draw(reply, generator_for(*keys)))
        return drawn
