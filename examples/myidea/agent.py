"""ConDDL with one more loss: `-m myidea.agent:MineAgent`."""

from typing import Any

from parlai.core.params import ParlaiParser
from torch import Tensor

from kgdg_agents.agents.conddl import ConddlAgent


class MineAgent(ConddlAgent):
    """Penalises a decoder that is too sure of its next token."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Any = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument("--my-weight", type=float, default=0.1, help="The penalty's weight.")
        return parser

    def extra_losses(self, forward: Any) -> dict[str, tuple[float, Tensor]]:
        log_probabilities = forward.logits()[forward.mask].float().log_softmax(-1)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(-1).mean()
        return {"confidence_loss": (self.opt["my_weight"], -entropy)}
