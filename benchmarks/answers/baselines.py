"""The simplest baseline: quote the sentence that is nearest to the message."""

from kgdg_agents import Evidence, Reply
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture


class Quoter:
    """It is asked as a `Bot` is, and is its own `Chat`. Below the threshold, it declines."""

    def __init__(self, threshold: float) -> None:
        name = Architecture.selector_backbone
        backbone = load_backbone(name, "The encoder", Role.SENTENCE_ENCODER)
        self._encoder, self._threshold = SentenceEncoder(backbone, False).eval(), threshold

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
