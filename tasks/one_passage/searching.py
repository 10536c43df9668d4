"""A chat's search, for a teacher."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgdg_agents.chat.cross_encoders import ROLES, CrossEncoders
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.query import QUESTION, Query
from kgdg_agents.chat.search import search
from kgdg_agents.dialogue import Piece
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.runtime import int8


@dataclass(frozen=True)
class Searcher:
    encoder: SentenceEncoder
    models: CrossEncoders

    def find(
        self, pool: tuple[Piece, ...], said: Sequence[str], is_wide: bool
    ) -> tuple[int, list[int]]:
        """The best piece's index, and those of the marked pieces, or of a wide one's passage."""
        index, (question, *earlier) = Index(pool, self.encoder), said[::-2]
        found = search(index, Query(QUESTION, question, tuple(earlier)), None, self.models)
        best = found.evidence[0]
        read = best.passage if is_wide else best.marked
        return index.indices[best.piece], [index.indices[piece] for piece in read]


def searcher_for(opt: Mapping[str, Any]) -> Searcher:
    """With the command's own models, where it names any. It runs on the CPU."""
    encoder = default_encoder(opt.get("selector_backbone") or Architecture.selector_backbone)
    names = {name: opt[name] for name in ROLES if name in opt}
    return Searcher(encoder, CrossEncoders(**names, in_int8=int8.is_available()))
