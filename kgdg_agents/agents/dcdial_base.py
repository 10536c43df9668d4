"""What the agents of DcDial's two stages share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch

from kgdg_agents.agents.base import GroundedAgent, as_command_error
from kgdg_agents.agents.corpus_replies import read_false_replies
from kgdg_agents.agents.dcdial_flags import TRAINING_FLAGS, add_dcdial_flags, configure
from kgdg_agents.agents.dictionary import BackboneDictionary
from kgdg_agents.agents.flags import add_shared_flags, noting_typed_flags
from kgdg_agents.agents.saving import check_resumed_flags
from kgdg_agents.dialogue import Context
from kgdg_agents.models.dcdial import storage, training
from kgdg_agents.models.dcdial.false_replies import FalseReplies
from kgdg_agents.models.dcdial.labels import read_non_informative
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.tensors import generator_for

# GPT-2 starts and ends with one token, which ParlAI's search would take for a finished reply.
_NO_TOKEN, _START_OF_SEARCH = -1, -2


class DcdialStageAgent(GroundedAgent):
    kind = storage.KIND
    run_name = storage.KIND
    model: Dcdial

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        with noting_typed_flags(parser):
            super().add_cmdline_args(parser, partial_opt)
            add_shared_flags(parser, partial_opt or Opt(), cls.run_name)
            add_dcdial_flags(parser)
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        self._false_replies: dict[bool, FalseReplies] = shared["false_replies"] if shared else {}
        super().__init__(opt, shared)

    def share(self) -> dict[str, Any]:
        return super().share() | {"false_replies": self._false_replies}

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        saved = storage.saved_architecture(model_file) if model_file else None
        architecture, settings = configure(self.opt, saved)
        if trains:
            check_resumed_flags(self.opt, model_file, TRAINING_FLAGS)
        path = self.opt.get("non_informative_path")
        non_informative = read_non_informative(Path(path).expanduser()) if path else ()
        self._built = storage.build(architecture, settings, model_file, non_informative)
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

    def parameter_groups(self) -> list[dict[str, Any]]:
        return training.parameter_groups(self.model, self.opt["learningrate"])

    def draw_false_replies(self, batch: Batch) -> list[list[str]]:
        """New ones at every update. A held-out turn always gets the same, whatever its batch."""
        if batch.is_training not in self._false_replies:
            with as_command_error():
                replies = read_false_replies(self.opt, batch.is_training)
            self._false_replies[batch.is_training] = replies
        update = self._number_training_updates if batch.is_training else None
        drawn = []
        for example in batch.examples:
            keys = (example.context.turns, example.reference, update)
            generator = generator_for(self.model.settings.seed, *keys)
            drawn.append(self._false_replies[batch.is_training].draw(example.reference, generator))
        return drawn
