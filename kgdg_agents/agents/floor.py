"""`-m kgdg_agents/floor`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from parlai.core.agents import Agent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from sklearn.feature_extraction.text import TfidfVectorizer

from kgdg_agents.agents.flags.shared import adjust_stock_teachers, is_train_model
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.host.scoring import add_metric_flags, missing_metrics, scorer_for
from kgdg_agents.agents.messages import EvidenceField, read_labels
from kgdg_agents.dialogue import Context, Evidence, Piece
from kgdg_agents.errors import InputError, as_command_error

_FIXED_REPLY = "I think it is a good movie, and I like that you do."


class FloorAgent(Agent):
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
        add_metric_flags(parser, partial_opt or Opt())
        adjust_stock_teachers(parser)
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        self.id = "Floor"
        self._conversation = Conversation((), size=-1)
        with as_command_error():
            if is_train_model(opt):
                raise InputError("A floor has nothing to learn. Use eval_model.")
            self._scorer = scorer_for(opt)

    def reset(self) -> None:
        super().reset()
        self._conversation.reset()

    def act(self) -> Message:
        message = Message(self.observation or {})
        reply = Message(id=self.getID(), episode_done=False)
        if message.is_padding():
            return reply
        with as_command_error():
            self._conversation.update_history(message)
            context = self._conversation.context()
            reply.update(floor_reply(self.opt["floor"], context, self.opt["floor_reply"]))
            reply["metrics"] = missing_metrics(self._scorer, message, context.pool, reply)
        self._conversation.add_reply(next(iter(read_labels(message)), reply["text"]))
        if message.get("episode_done"):
            self._conversation.reset()
        return reply


def floor_reply(floor: str, context: Context, fixed: str = _FIXED_REPLY) -> dict[str, Any]:
    heard = "".join(turn.text for turn in context.turns[-1:] if not turn.by_bot)
    if floor != "quote":
        return {"text": heard if floor == "echo" else fixed}
    if not context.pool:
        return {"text": "", "evidence": []}
    cosines = _index(context.pool)(f"{context.topic} {heard}")
    score, piece = max(zip(cosines, context.pool, strict=True), key=lambda pair: pair[0])
    return {"text": piece.text, "evidence": [EvidenceField.of(Evidence(piece, score))]}


@lru_cache(maxsize=64)
def _index(pool: tuple[Piece, ...]) -> Callable[[str], Sequence[float]]:
    """Gives each piece's cosine with a query, weighting words by how rare they are in the pool."""
    vectorizer = TfidfVectorizer()
    texts = [f"{piece.title} {piece.text}" for piece in pool]
    if not any(map(vectorizer.build_analyzer(), texts)):
        return lambda query: [0.0] * len(pool)
    pieces = vectorizer.fit_transform(texts)
    return lambda query: (pieces @ vectorizer.transform([query]).T).toarray()[:, 0].tolist()
