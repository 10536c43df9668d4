"""What ConDDL asks of an encoder-decoder backbone. `bart.py` and `t5.py` are examples."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import KeyValueCache, KeyValues
from kgdg_agents.models.backbones.families import family_of
from kgdg_agents.models.runtime.kernels import linear
from kgdg_agents.models.tensors import precast

# Their scores take 26 MB, which is small enough for the allocator to use again.
_TOKENS_SCORED_AT_ONCE = 128


@dataclass(frozen=True)
class Memory:
    """What a decoder cross-attends to: keys and values for each layer, and `Packing.visible`."""

    layers: list[KeyValues]
    visible: Tensor | None

    def rows(self, index: Tensor) -> "Memory":
        layers = [(keys[index], values[index]) for keys, values in self.layers]
        return Memory(layers, None if self.visible is None else self.visible[index])


class Words(nn.Module):
    """The frozen token table, and the output layer, which may be the same table."""

    bos: int
    eos: int
    pad: int
    unknown: int
    # What stands for the first gap in a text, the second, and so on. The last serves for the rest.
    gaps: tuple[int, ...]
    # The tokens that an encoder and a decoder read before their first word.
    opening: tuple[int, ...]
    start: tuple[int, ...]
    # The tokens that no reply has.
    unwritten: tuple[int, ...]

    def __init__(self, table: Tensor, scale: float, outputs: Tensor | None = None) -> None:
        super().__init__()
        self.table, self.scale = table.requires_grad_(False), scale
        self.outputs = self.table if outputs is None else outputs.requires_grad_(False)
        # Under int8, this stands in for `outputs`.
        self.output: nn.Module | None = None

    @property
    def mask(self) -> int:
        return self.gaps[0]

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.table) * self.scale

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states) if self.output else linear(states, precast(self.outputs))

    def losses(self, states: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy [N] of each target, given its state [N, D]."""
        count = -(-len(states) // _TOKENS_SCORED_AT_ONCE)
        parts = zip(states.tensor_split(count), targets.tensor_split(count), strict=True)
        learns = torch.is_grad_enabled() and states.requires_grad
        return torch.cat([_CrossEntropy.apply(*part, self, learns) for part in parts])


class _CrossEntropy(torch.autograd.Function):
    """The output layer is frozen, so the gradient is made at once and the scores are not kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, words: Words, learns: bool) -> Tensor:
        scores = words.logits(states).float().log_softmax(-1)
        chosen = torch.arange(len(targets), device=targets.device), targets
        losses = -scores[chosen]
        if learns:
            scores.exp_()[chosen] -= 1
            ctx.save_for_backward(linear(scores, precast(words.outputs).T))
        return losses

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient[:, None] * ctx.saved_tensors[0], None, None, None


class Stack(nn.Module, ABC):
    """An encoder or a decoder, without the token embeddings."""

    depth: int
    # False where it knows only how far apart two tokens are.
    knows_positions = True
    # Whether single tokens go through a CUDA graph.
    replays = False
    recomputes = False

    def recompute_layers(self) -> None:
        self.recomputes = True

    @abstractmethod
    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        """Embeddings [B, T, D] as the first layer would get them, from position `start` on."""

    @abstractmethod
    def cross_attention_cache(self, states: Tensor, mask: Tensor) -> Memory:
        """A decoder's cross-attention keys and values, made once for many passes."""

    @abstractmethod
    def forward(
        self,
        embeddings: Tensor,
        mask: Tensor | None = None,
        memory: Memory | None = None,
        causal: bool = False,
    ) -> Tensor:
        """States [B, T, D] for whole sequences, padded on the right."""

    @abstractmethod
    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        """Causal states [B, T, D] for more embeddings, whose keys and values join the cache."""


class EncoderDecoder(ABC):
    """Takes a pretrained network apart. Its constructor gets that, and its tokens' ids."""

    words: Words
    positions: int | None
    # Whether the network must be loaded with a head, since the token table is not its output layer.
    needs_output_layer = False
    # Whether it learned tasks from text, and so is told in words what each part of its input is.
    reads_instructions = False

    @abstractmethod
    def encoder(self, dropout: float) -> Stack: ...

    @abstractmethod
    def decoder(self, dropout: float) -> Stack: ...

    @abstractmethod
    def decoder_copy(self, dropout: float, shares_weights: bool) -> Stack:
        """A second decoder. One that will only get adapters can share the first one's weights."""

    def _copied_decoder(self, network: Any, shares_weights: bool) -> Any:
        shared = network.parameters() if shares_weights else [self.words.table]
        return copy.deepcopy(network.decoder, {id(weight): weight for weight in shared})


def encoder_decoder(network: Any, vocabulary: dict[str, int]) -> EncoderDecoder:
    return family_of(network.config)(network, vocabulary)
