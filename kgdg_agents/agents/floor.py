"""`-m kgdg_agents/floor`."""

from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.host.untrained import UntrainedAgent
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.chat import tfidf
from kgdg_agents.dialogue import Context, Evidence, Example

_FIXED_REPLY = "I think it is a good movie, and I like that you do."


class FloorAgent(UntrainedAgent):
    """Trivial baselines, which show how much of a score takes no model at all."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        group = parser.add_argument_group("Floor")
        group.add_argument(
            "--floor",
            choices=["fixed", "echo", "quote"],
            default="fixed",
            help="Always say one thing, repeat the partner, or quote the TF-IDF pick.",
        )
        group.add_argument("--floor-reply", default=_FIXED_REPLY, help="What `fixed` says.")
        return super().add_cmdline_args(parser, partial_opt)

    def reply_to(self, example: Example) -> dict[str, Any]:
        return floor_reply(self.opt["floor"], example.context, self.opt["floor_reply"])


def floor_reply(floor: str, context: Context, fixed: str = _FIXED_REPLY) -> dict[str, Any]:
    if floor != "quote":
        return {"text": tfidf.last_heard(context) if floor == "echo" else fixed}
    if not context.pool:
        return {"text": "", "evidence": [], "ranking": []}
    ranking, cosines = zip(*tfidf.ranked(context), strict=True)
    best = Evidence(context.pool[ranking[0]], cosines[0])
    return {"text": best.text, "evidence": [EvidenceField.of(best)], "ranking": list(ranking)}
