"""Unit vectors for sentences, from a pretrained encoder with mean pooling."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime import int8
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.runtime.threads import all_cores
from kgdg_agents.models.tensors import pad, sample_of

MAX_TOKENS = 96
_BATCH_SIZE = 32
_FEW = 4
_CACHED_SENTENCES = 200_000
# A server indexes in one thread while it replies in another.
_CACHE_LOCK = Lock()


def cosines(vectors: Tensor, others: Tensor) -> Tensor:
    with in_float32(vectors.device):
        return vectors @ others


class SentenceEncoder(nn.Module):
    """Pools repeat from turn to turn, so each distinct sentence is encoded once."""

    def __init__(self, backbone: Backbone, trainable: bool) -> None:
        super().__init__()
        self.network = backbone.network.requires_grad_(trainable).eval()
        self.width: int = self.network.config.hidden_size
        self.trainable = trainable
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
        with _CACHE_LOCK:
            return self._remembered(texts)

    def _remembered(self, texts: Sequence[str]) -> Tensor:
        device = next(self.network.parameters()).device
        vectors = {"": torch.zeros(self.width, device=device)}
        for text in texts:
            if text in self._cache:
                self._cache.move_to_end(text)
                vectors[text] = self._cache[text].to(device)
        # A fixed order keeps the vectors the same, to the last bit, however a pool is shuffled.
        missing = sorted(set(texts) - vectors.keys(), key=lambda text: (len(text), text))
        # Longest first: each batch then fits in the memory that the last one freed.
        for start in reversed(range(0, len(missing), _BATCH_SIZE)):
            batch = missing[start : start + _BATCH_SIZE]
            needs_cores = len(batch) > _FEW and not self._int8_layers
            with all_cores() if needs_cores else nullcontext():
                encoded = dict(zip(batch, self._encode(batch, device), strict=True))
            vectors.update(encoded)
            if not self.training:
                self._cache.update((text, vector.detach()) for text, vector in encoded.items())
        while len(self._cache) > _CACHED_SENTENCES:
            self._cache.popitem(last=False)
        return torch.stack([vectors[text] for text in texts])

    @torch.no_grad()
    def unremembered(self, texts: list[str]) -> Tensor:
        """For one batch of a large document. It changes nothing, so any thread may call it."""
        return self._encode(texts, next(self.network.parameters()).device)

    def fingerprint(self) -> str:
        """Tells this encoder from one that gives other vectors."""
        if self._int8_layers:
            return self._int8_fingerprint
        digest = hashlib.sha256(f"{self._vocabulary_hash} {self._max_tokens}".encode())
        for weight in self.network.parameters():
            digest.update(sample_of(weight).detach().cpu().numpy().tobytes())
        return digest.hexdigest()

    def _encode(self, texts: list[str], device: torch.device) -> Tensor:
        rows = [self._tokenizer.encode_framed(text, self._max_tokens) for text in texts]
        if layers := self._int8_layers:
            # Each is read alone, which wastes nothing on padding.
            with torch.no_grad(), in_float32(device):
                embedded = (self.network.embeddings(torch.tensor([row])) for row in rows)
                return F.normalize(torch.cat([layers(each).sum(1) for each in embedded]), dim=-1)
        ids, mask = pad(rows, self.network.config.pad_token_id or 0, device)
        with in_float32(device):
            states = self.network(input_ids=ids, attention_mask=mask.long())[0]
        return F.normalize((states * mask[..., None]).sum(1), dim=-1)
