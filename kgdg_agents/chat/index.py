"""A chat's documents, indexed for search."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache, cached_property
from typing import TypeVar

import numpy as np
import torch
from tqdm import tqdm

from kgdg_agents.chat import passages
from kgdg_agents.chat.bm25 import BM25
from kgdg_agents.chat.names import Names, file_name
from kgdg_agents.chat.vector_store import VectorStore
from kgdg_agents.dialogue import SUBHEADING, Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.runtime import int8

# The source of sentences that were given as a persona, by that flag or in any other way.
PERSONA = "--persona"

_MOST_WORDS_OF_A_TITLE = 16
# A smaller document is a persona or a corpus's pool, whose vectors the model asks for again.
_FEWEST_PIECES_TO_STORE = 100
_BATCH_SIZE, _SAVED_AT_ONCE = 32, 512
# The sources of knowledge that came as a value or in a message, and not from a file.
_NO_FILE = re.compile(r"((line|item) \d+)?")

Item = TypeVar("Item")


class Index:
    """Each part is built when it is first needed."""

    def __init__(
        self,
        pieces: tuple[Piece, ...],
        encoder: SentenceEncoder | None,
        store: VectorStore | None = None,
        text_is_persona: bool = False,
    ) -> None:
        """A model that reads no knowledge has no encoder."""
        self.pieces, self.encoder, self._store = pieces, encoder, store
        self._text_is_persona = text_is_persona
        self._vectors: np.ndarray | None = None
        # Another thread may set it, to end a step of `building` early.
        self.is_cancelled = False

    def check_encoder(self) -> SentenceEncoder:
        if self.encoder is None:
            raise InputError("Knowledge would go unread under --knowledge-mode none. Drop one.")
        return self.encoder

    def build(self, earlier: "Index | None" = None) -> None:
        """Does now what the first message would wait for. A terminal shows the progress."""
        layout = "Indexing {percentage:3.0f}% {bar:30} {remaining} left"
        with tqdm(total=1, bar_format=layout, delay=1, leave=False, disable=None) as bar:
            for done in self.building(earlier):
                bar.update(done - bar.n)

    def building(self, earlier: "Index | None" = None) -> Iterator[float]:
        """`build` in short steps, of which each gives the share that is done.

        The pieces that an `earlier` index has are not encoded again.
        """
        if self.pieces and self.encoder:
            yield from self._embed(earlier)
            _ = self.opens_a_section, self.bm25, self.names, self.indices

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return self.check_encoder().on_host(texts).numpy()

    @property
    def vectors(self) -> np.ndarray:
        """[pieces, width]"""
        # With no store, this is a corpus's pool, and the next turn's will be much the same.
        for _ in self._embed(in_memory=self._store is None):
            pass
        assert self._vectors is not None
        return self._vectors

    @cached_property
    def passages(self) -> list[range]:
        return passages.split(self.pieces)

    @cached_property
    def opens_a_section(self) -> np.ndarray:
        """For each passage."""
        return np.array([not passages.continues(self.pieces, p.start) for p in self.passages])

    @cached_property
    def bm25(self) -> BM25:
        """Of the passages, each with its title and the name of its file."""
        files = (file_name(self.pieces[p.start]).rpartition(".")[0] for p in self.passages)
        names = (re.sub(r"[\W_]", " ", name) for name in files)
        texts = (f"{n} {self.text(p)}" for n, p in zip(names, self.passages, strict=True))
        return BM25(self._until_cancelled(texts))

    @cached_property
    def names(self) -> Names:
        return Names(self._until_cancelled(self.pieces))

    @cached_property
    def indices(self) -> dict[Piece, int]:
        return {piece: at for at, piece in reversed(list(enumerate(self.pieces)))}

    @cached_property
    def persona(self) -> list[int]:
        """What was given as one. Without that, a model of personas takes plain text for its own."""
        pieces = self.pieces
        named = [at for at, piece in enumerate(pieces) if piece.source == PERSONA]
        if named or not self._text_is_persona:
            return named
        given = [at for at, piece in enumerate(pieces) if _NO_FILE.fullmatch(piece.source)]
        return given if all(_is_plain(pieces[at]) for at in given) else []

    @property
    def has_documents(self) -> bool:
        return len(self.persona) < len(self.pieces)

    def text(self, chosen: Sequence[int]) -> str:
        """On one line, after the title, and with any FAQ's question."""
        return titled(self.pieces[chosen[0]].title, " ".join(self.pieces[at].text for at in chosen))

    def best_in_passages(self, values: np.ndarray) -> np.ndarray:
        """The highest of its pieces' values, for each passage."""
        bounds = [at for passage in self.passages for at in (passage.start, passage.stop)]
        return np.maximum.reduceat(np.append(values, values[:1]), bounds)[::2]

    def similarity(self, at: int, message: str) -> float:
        # A long title waters a short sentence down, so the sentence alone counts too.
        query, alone = self.encode([message, self.pieces[at].text])
        return float(np.clip(max(self.vectors[at] @ query, alone @ query), -1, 1))

    def evidence(
        self,
        best: int,
        passage: Sequence[int],
        marked: Sequence[int],
        score: float,
        confidence: float | None = None,
    ) -> Evidence:
        whole, used = (
            tuple(self.pieces[at] for at in each) for each in (sorted({*passage, *marked}), marked)
        )
        return Evidence(self.pieces[best], score, confidence, whole, used)

    def _until_cancelled(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self.is_cancelled:
                raise CancelledError
            yield item

    def _embed(self, earlier: "Index | None" = None, in_memory: bool = False) -> Iterator[float]:
        if self._vectors is not None:
            return
        encoder, store = self.check_encoder(), self._store
        texts = [titled(piece.title, piece.text) for piece in self.pieces]
        if in_memory or len(texts) < _FEWEST_PIECES_TO_STORE:
            self._vectors = self.encode(texts)
            return
        name = encoder.fingerprint() if store else ""
        found = {}
        if earlier and earlier._vectors is not None:
            known = (titled(piece.title, piece.text) for piece in earlier.pieces)
            found = dict(zip(known, earlier._vectors, strict=True))
        if store:
            found |= store.read(name, [text for text in texts if text not in found])
        # Longest first: each batch then fits in the memory that the last one freed.
        missing = sorted(set(texts) - found.keys(), key=lambda text: (-len(text), text))
        size, done, unsaved = sum(map(len, missing)), 0, dict[str, np.ndarray]()
        for start in range(0, len(missing), _BATCH_SIZE):
            batch = missing[start : start + _BATCH_SIZE]
            unsaved |= zip(batch, encoder.encode_uncached(batch).cpu().numpy(), strict=True)
            done += sum(map(len, batch))
            if len(unsaved) >= _SAVED_AT_ONCE or start + _BATCH_SIZE >= len(missing):
                if store:
                    store.write(name, unsaved)
                found |= unsaved
                unsaved = {}
            yield done / size
        self._vectors = np.stack([found[text] for text in texts])


@cache
def default_encoder(name: str = Architecture.selector_backbone) -> SentenceEncoder:
    """For a search with no model of ours, whose encoder it would use. It runs on the CPU."""
    backbone = load_backbone(name, "--selector-backbone", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()
    if int8.is_available():
        encoder.quantize(keep=False)
    return encoder


def titled(title: str, text: str) -> str:
    words = title.replace(SUBHEADING, ", ").split()[-_MOST_WORDS_OF_A_TITLE:]
    text = " ".join(text.split())
    return f"{' '.join(words)}: {text}" if words else text


def _is_plain(piece: Piece) -> bool:
    return piece.layout.kind in ("text", "item") and not (piece.title or piece.layout.question)
