"""Simpler ways to answer. Each is asked as a `Bot` is, and is its own `Chat`."""

from collections.abc import Sequence

from kgdg_agents import Evidence, Reply
from kgdg_agents.agents.prompted import prompt
from kgdg_agents.agents.prompted.local import LocalChat
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.path import Writer, answer
from kgdg_agents.dialogue import Context, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.runtime.kernels import cpu_has_bf16

_TURNS_SHOWN, _MOST_TOKENS = 5, 64


class Quoter:
    """Quotes the sentence that is nearest to the message. Below the threshold, it declines."""

    def __init__(self, threshold: float) -> None:
        self._encoder, self._threshold = _encoder(), threshold

    def chat(self, knowledge: str) -> "Quoter":
        self._pieces = read_given(knowledge, Notes())
        self._vectors = self._encoder([piece.text for piece in self._pieces])
        return self

    def reset(self) -> None:
        """It keeps no history."""

    def reply(self, text: str) -> Reply:
        score, place = (self._vectors @ self._encoder([text])[0]).max(0)
        if score < self._threshold:
            return Reply("I can't find that.", (), "fallback")
        piece = self._pieces[int(place)]
        return Reply(piece.text, (Evidence(piece, float(score)),), "quote")


class BehindOurSearch:
    """Another writer in the document model's place, with the same passages and checks."""

    def __init__(self, write: Writer) -> None:
        self._write, self._encoder, self._judges = write, _encoder(), Judges()
        self._encoder.quantize(keep=False)
        self._turns: list[Turn] = []

    def chat(self, knowledge: str) -> "BehindOurSearch":
        self._document = Document(read_given(knowledge, Notes()), self._encoder)
        self._document.prepare()
        return self

    def reset(self) -> None:
        self._turns = []

    def reply(self, text: str) -> Reply:
        self._turns.append(Turn(text))
        context = Context(tuple(self._turns), self._document.pieces)
        given = answer(self._document, context, Options(), self._judges, self._write, True)
        self._turns.append(Turn(given.text, True, cited=next(iter(given.evidence), None)))
        return Reply(given.text, given.evidence, given.origin)


def silent(context: Context) -> tuple[str, Sequence[Evidence]]:
    """An empty reply fails its check, so every answer is a quotation."""
    return "", [Evidence(piece, 1.0) for piece in context.pool]


def prompted(name: str) -> Writer:
    model = LocalChat(name, _MOST_TOKENS, in_bf16=cpu_has_bf16(), device="cpu")

    def write(context: Context) -> tuple[str, Sequence[Evidence]]:
        messages = prompt.messages_for(prompt.DEFAULT, context, context.pool, _TURNS_SHOWN)
        return model.complete(messages), silent(context)[1]

    return write


def _encoder() -> SentenceEncoder:
    backbone = load_backbone(Architecture.selector_backbone, "The encoder", Role.SENTENCE_ENCODER)
    return SentenceEncoder(backbone, False).eval()
