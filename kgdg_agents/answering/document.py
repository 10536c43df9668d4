"""A person's document, indexed for search."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from kgdg_agents.answering import passages
from kgdg_agents.answering.commands import Commands
from kgdg_agents.answering.persona import persona_places
from kgdg_agents.answering.sections import Sections
from kgdg_agents.answering.vector_store import VectorStore
from kgdg_agents.answering.words import WordIndex
from kgdg_agents.dialogue import SUBHEADING, Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder

_MOST_WORDS_OF_A_TITLE = 16
# A smaller document is a persona or a corpus's pool, whose vectors the model asks for again.
_FEWEST_PIECES_TO_STORE = 100
_BATCH_SIZE, _SAVED_AT_ONCE = 32, 512


class Document:
    """Each index is built when it is first needed. Arrays have one row for each piece."""

    def __init__(
        self,
        pieces: tuple[Piece, ...],
        encoder: SentenceEncoder | None,
        store: VectorStore | None = None,
    ) -> None:
        """A model that reads no knowledge has no encoder."""
        self.pieces, self.encoder, self._store = pieces, encoder, store
        self._vectors: np.ndarray | None = None

    def check_encoder(self) -> SentenceEncoder:
        if self.encoder is None:
            raise InputError("Knowledge would go unread under --knowledge-mode none. Drop one.")
        return self.encoder

    def prepare(self) -> None:
        """Do now what the first message would have to wait for."""
        for _ in self.preparation():
            pass

    def preparation(self) -> Iterator[float]:
        """`prepare` in short steps, of which each gives the share that is done."""
        yield from self._vectorize()
        _ = self.sections, self.paragraphs, self.places, self.lengths, self.commands

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return self.check_encoder().on_host(texts).numpy()

    @property
    def vectors(self) -> np.ndarray:
        # With no store, this is a corpus's pool, and the next turn's will be much the same.
        for _ in self._vectorize(remembers=self._store is None):
            pass
        assert self._vectors is not None
        return self._vectors

    @cached_property
    def words(self) -> WordIndex:
        return WordIndex([f"{piece.title} {piece.text}" for piece in self.pieces])

    @cached_property
    def sections(self) -> Sections:
        return Sections(self.pieces, self.words)

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.pieces, self.follows)

    @cached_property
    def follows(self) -> np.ndarray:
        """A row is not read in the light of the row before."""
        is_row = np.array([piece.layout.kind == "row" for piece in self.pieces])
        return ~is_row & [passages.follows(self.pieces, p) for p in range(len(self.pieces))]

    @cached_property
    def paragraphs(self) -> np.ndarray:
        """The number of each piece's paragraph or list."""
        opens_block = np.array([piece.layout.gap == "\n\n" for piece in self.pieces])
        return np.cumsum(opens_block | ~self.follows) - 1

    @cached_property
    def blocks(self) -> np.ndarray:
        """The number of each piece's paragraph, item or row."""
        return np.cumsum([piece.layout.gap != " " for piece in self.pieces])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(piece.text.split()) for piece in self.pieces])

    @cached_property
    def citable(self) -> np.ndarray:
        """A contents line only repeats a heading, which is searched with the text under it."""
        is_text = np.array([piece.layout.kind != "contents" for piece in self.pieces])
        return np.flatnonzero(is_text if is_text.any() else ~is_text)

    @cached_property
    def places(self) -> dict[Piece, int]:
        return {piece: place for place, piece in reversed(list(enumerate(self.pieces)))}

    @cached_property
    def persona(self) -> list[int]:
        return persona_places(self.pieces)

    def evidence(
        self, place: int, passage: Sequence[int], score: float, confidence: float | None = None
    ) -> Evidence:
        return Evidence(
            self.pieces[place], score, confidence, tuple(self.pieces[p] for p in passage)
        )

    def text_at(self, place: int) -> str:
        """The completed piece, with any FAQ's question, on one line."""
        texts = (self.pieces[p].text for p in passages.completed(self.pieces, place))
        return " ".join(" ".join(texts).split())

    def similarity(self, place: int, message: str) -> float:
        # A long title waters a short sentence down, so the sentence alone counts too.
        query, alone = self.encode([message, self.pieces[place].text])
        return float(np.clip(max(self.vectors[place] @ query, alone @ query), -1, 1))

    def _vectorize(self, remembers: bool = False) -> Iterator[float]:
        if self._vectors is not None:
            return
        encoder, store = self.check_encoder(), self._store
        texts = [titled(piece.title, piece.text) for piece in self.pieces]
        if remembers or len(texts) < _FEWEST_PIECES_TO_STORE:
            self._vectors = self.encode(texts)
            return
        name = encoder.fingerprint() if store else ""
        found = store.read(name, texts) if store else {}
        # Longest first: each batch then fits in the memory that the last one freed.
        missing = sorted(set(texts) - found.keys(), key=lambda text: (-len(text), text))
        size, done, unsaved = sum(map(len, missing)), 0, dict[str, np.ndarray]()
        for start in range(0, len(missing), _BATCH_SIZE):
            batch = missing[start : start + _BATCH_SIZE]
            unsaved |= zip(batch, encoder.unremembered(batch).cpu().numpy(), strict=True)
            done += sum(map(len, batch))
            if len(unsaved) >= _SAVED_AT_ONCE or start + _BATCH_SIZE >= len(missing):
                if store:
                    store.write(name, unsaved)
                found |= unsaved
                unsaved = {}
            yield done / size
        self._vectors = np.stack([found[text] for text in texts])


def titled(title: str, text: str) -> str:
    words = title.replace(SUBHEADING, ", ").split()[-_MOST_WORDS_OF_A_TITLE:]
    return f"{' '.join(words)}: {text}" if words else text
