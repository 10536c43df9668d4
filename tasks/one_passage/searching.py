"""A chat's search, for a teacher."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from kgdg_agents.answering import passages
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.judges import ROLES, Judges
from kgdg_agents.answering.query import Query
from kgdg_agents.answering.search import search
from kgdg_agents.answering.weights import shipped
from kgdg_agents.dialogue import Piece, Turn
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.runtime import int8

from ..episodes import history


@dataclass(frozen=True)
class Searcher:
    encoder: SentenceEncoder
    judges: Judges

    def find(
        self, pool: tuple[Piece, ...], said: Sequence[str], is_wide: bool
    ) -> tuple[int, list[int]]:
        """The best piece's place, and those of its passage. A wide one has all that will fit."""
        query = Query.of([Turn(turn.text, turn.by_bot) for turn in history(said, ())])
        found = search(Document(pool, self.encoder), query, self.judges, shipped())
        best = found.ranking.places[0].item()
        passage = passages.answering(pool, found.chances, query)
        wider = passages.windows(pool, best, passages.MOST_WORDS_READ) if is_wide else []
        return best, max([passage, *(w for w in wider if set(w) >= set(passage))], key=len)


def searcher_for(opt: Mapping[str, Any]) -> Searcher:
    """With the command's own models, where it names any. It runs on the CPU."""
    encoder = _encoder(opt.get("selector_backbone") or Architecture.selector_backbone)
    names = {name: opt[name] for name in ROLES if name in opt}
    return Searcher(encoder, Judges(**names, in_int8=int8.is_available()))


@cache
def _encoder(name: str) -> SentenceEncoder:
    backbone = load_backbone(name, "--selector-backbone", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()
    if int8.is_available():
        encoder.quantize(keep=False)
    return encoder
