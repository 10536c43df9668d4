"""Unit vectors for sentences, from a pretrained encoder with its own pooling."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Example
from kgdg_agents.models.backbones.pooling import MEAN, POOLINGS
from kgdg_agents.models.backbones.pretrained import Backbone, attention_mask
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime import int8
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.runtime.threads import all_cores, lending_cores
from kgdg_agents.models.tensors import pad, sample_of

MAX_TOKENS = 96
_BATCH_SIZE, _BATCH_SIZE_ON_A_GPU = 32, 256
# A larger pool is one document for all turns, which models index once.
_MOST_READ_AHEAD, _TURNS_READ_AHEAD = 512, 32
_FEW = 4
_CACHED_SENTENCES = 200_000
# A server indexes in one thread while it replies in another.
_CACHE_LOCK = Lock()


def cosines(vectors: Tensor, others: Tensor) -> Tensor:
    with in_float32(vectors.device):
        return vectors @ others


def _in_order(texts: set[str]) -> list[str]:
    """A fixed order keeps the vectors the same, to the last bit, however a pool is shuffled."""
    return sorted(texts, key=lambda text: (len(text), text))


class SentenceEncoder(nn.Module):
    """Pools repeat from turn to turn, so each distinct sentence is encoded once."""

    def __init__(self, backbone: Backbone, trainable: bool) -> None:
        super().__init__()
        self.network = backbone.network.requires_grad_(trainable).eval()
        self.width: int = self.network.config.hidden_size
        self.trainable, self._pooling = trainable, backbone.pooling
        self._max_tokens = min(MAX_TOKENS, self.network.config.max_position_embeddings - 4)
        self._tokenizer = Tokenizer(backbone.serialized_tokenizer)
        self._vocabulary_hash = hashlib.sha256(backbone.serialized_tokenizer.encode()).hexdigest()
        self._cache: OrderedDict[str, Tensor] = OrderedDict()
        self._int8_layers: Callable[[Tensor], Tensor] | None = None
        self._int8_fingerprint = ""

    def quantize(self, keep: bool) -> None:
        """The network loses its layers, unless told to `keep` them for saving."""
        fingerprint = self.fingerprint()
        # With one scale for a whole layer, three times as many selections would change.
        if layers := int8.load("encoder").layers_of(self.network, keep, by_block=True):
            self._int8_layers, self._int8_fingerprint = layers.forward, f"{fingerprint} int8"
            self._cache.clear()

    def train(self, mode: bool = True) -> "SentenceEncoder":
        if self.trainable and mode:
            self._cache.clear()
        return super().train(mode and self.trainable)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Vectors [len(texts), D]. An empty text gets zeros."""
        device = next(self.network.parameters()).device
        if not self.training:
            return self.on_host(texts).to(device, non_blocking=True)
        distinct = _in_order(set(texts) - {""})
        vectors = dict(zip(distinct, self._encode_all(distinct), strict=True))
        vectors[""] = torch.zeros(self.width, device=device)
        return torch.stack([vectors[text] for text in texts])

    @torch.no_grad()
    def on_host(self, texts: Sequence[str]) -> Tensor:
        """The same in the computer's memory, for choices that Python must read."""
        with _CACHE_LOCK:
            cache = OrderedDict[str, Tensor]() if self.training else self._cache
            cache[""] = torch.zeros(self.width)
            missing = _in_order({text for text in texts if text not in cache})
            if missing:
                cache.update(zip(missing, self._encode_all(missing).cpu(), strict=True))
            for text in texts:
                cache.move_to_end(text)
            vectors = torch.stack([cache[text] for text in texts])
            while len(cache) > _CACHED_SENTENCES:
                cache.popitem(last=False)
            return vectors

    def read_ahead(self, examples: Sequence[Example], others: Iterable[str] = ()) -> None:
        """A GPU is faster with all of a batch's new texts at once than with each example's."""
        if self.training:
            return
        texts = {"", *others}
        for example in examples:
            context = example.context
            pool = context.pool if len(context.pool) <= _MOST_READ_AHEAD else ()
            texts.update([context.topic, example.reference or ""])
            texts.update(turn.text for turn in context.turns[-_TURNS_READ_AHEAD:])
            texts.update(text for piece in pool for text in (piece.text, piece.title))
        self.on_host(list(texts))

    def _encode_all(self, texts: list[str]) -> Tensor:
        device, batches = next(self.network.parameters()).device, []
        size = _BATCH_SIZE if device.type == "cpu" else _BATCH_SIZE_ON_A_GPU
        # Longest first: each batch then fits in the memory that the last one freed.
        for start in reversed(range(0, len(texts), size)):
            batch = texts[start : start + size]
            needs_cores = len(batch) > _FEW and not self._int8_layers
            with all_cores() if needs_cores else nullcontext():
                batches.append(self._encode(batch, device))
        return torch.cat([*reversed(batches), torch.zeros(0, self.width, device=device)])

    @torch.no_grad()
    def encode_uncached(self, texts: list[str]) -> Tensor:
        """For one batch of a large document. It changes nothing, so any thread may call it."""
        return self._encode(texts, next(self.network.parameters()).device)

    def fingerprint(self) -> str:
        """Tells this encoder from one that gives other vectors."""
        if self._int8_layers:
            return self._int8_fingerprint
        digest = hashlib.sha256(f"{self._vocabulary_hash} {self._max_tokens}".encode())
        digest.update(b"" if self._pooling == MEAN else self._pooling.encode())
        for weight in self.network.parameters():
            digest.update(sample_of(weight).detach().cpu().numpy().tobytes())
        return digest.hexdigest()

    def _encode(self, texts: list[str], device: torch.device) -> Tensor:
        rows = [self._tokenizer.encode_framed(text, self._max_tokens) for text in texts]
        pool = POOLINGS[self._pooling]
        if layers := self._int8_layers:
            # Rows of one length go together: nothing is padded, and each keeps its own scales.
            pooled = torch.empty(len(rows), self.width)
            with torch.no_grad(), in_float32(device), lending_cores():
                for length in set(map(len, rows)):
                    indices = [at for at, row in enumerate(rows) if len(row) == length]
                    ids = torch.tensor([rows[at] for at in indices])
                    states = layers(self.network.embeddings(ids))
                    pooled[indices] = pool(states, torch.ones_like(ids, dtype=torch.bool))
                return F.normalize(pooled, dim=-1)
        ids, mask = pad(rows, self.network.config.pad_token_id or 0, device)
        visible = attention_mask(self.network, mask)
        with in_float32(device):
            states = self.network(input_ids=ids, attention_mask=visible)[0]
        return F.normalize(pool(states, mask), dim=-1)
