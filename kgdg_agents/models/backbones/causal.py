"""Any causal language model of transformers, driven by input embeddings."""

import copy
import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pretrained import (
    Backbone,
    cache_name,
    cache_rows,
    checkpoint_layers,
    family_of,
)
from kgdg_agents.models.runtime.kernels import dropped
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import sent


@dataclass(frozen=True)
class Past:
    """A key-value cache and its mask [B, S]. Extending it, or taking rows of it, uses it up."""

    cache: Any
    mask: Tensor


def tail_mask(rows: Sequence[Tensor], tails: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mask [B, S] of rows padded on the right, and that of each row's last tokens."""
    lengths, device = torch.tensor([len(row) for row in rows])[:, None], rows[0].device
    positions = torch.arange(max(map(len, rows)))
    mask = positions < lengths
    is_tail = mask & (positions >= lengths - torch.tensor(tails)[:, None])
    return sent(mask, device), sent(is_tail, device)


class _Dropout(nn.Dropout):
    def forward(self, states: Tensor) -> Tensor:
        return dropped(states, self.p if self.training else 0.0)


class _SkippedBody(nn.Module):
    """Stands in for a network's layers, and gives its input as their last states."""

    @property
    def decoder(self) -> nn.Module:  # OPT's head calls this part of its body.
        return self

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> Any:
        return _LastStates([inputs_embeds])


class _LastStates(list[Tensor]):
    """A body's output, of which heads read the first item by index or by name."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None


class LanguageModel(nn.Module):
    """The token table and the output layer are frozen. A subclass may run one family faster."""

    @staticmethod
    def supports(config: Any) -> bool:
        return True

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        self.network = backbone.network.eval()
        self.network.get_output_embeddings().requires_grad_(False)
        table = self.network.get_input_embeddings().requires_grad_(False)
        self.vocabulary_size, self.width = table.weight.shape
        config = getattr(self.network.config, "text_config", None) or self.network.config
        self.positions: int | None = getattr(config, "max_position_embeddings", None)
        self._takes_positions = "position_ids" in inspect.signature(self.body.forward).parameters
        self._cache_name = cache_name(self.body)
        self._prepare()
        ends = getattr(config, "eos_token_id", None)
        end: Any = ends[0] if isinstance(ends, list) else ends
        if obstacle := "names no end token (eos_token_id)" if end is None else self._obstacle():
            raise InputError(f"--backbone {backbone.name} {obstacle}. Name another causal model.")
        self.end: int = end
        self.start: int = (
            end if getattr(config, "bos_token_id", None) is None else config.bos_token_id
        )
        for name, module in self.network.named_modules():
            if isinstance(module, nn.Dropout):
                # Dropout on attention weights would rule out the fused attention kernel.
                module.p = 0.0 if name.endswith(("attn_dropout", "attention_dropout")) else dropout
                module.__class__ = _Dropout

    @property
    def body(self) -> Any:
        return self.network.base_model

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    def embed(self, ids: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(ids)

    def logits(self, states: Tensor) -> Tensor:
        """By the network's own head, which may scale or cap them, as Granite's and Gemma 2's do."""
        head = copy.copy(self.network)
        head._modules = head._modules | {head.base_model_prefix: _SkippedBody()}
        with in_float32(states.device):
            logits = head(inputs_embeds=states.float().reshape(1, -1, states.shape[-1])).logits
        return logits.view(*states.shape[:-1], -1)

    def token_losses(self, states: Tensor, ids: Tensor) -> Tensor:
        """The loss [N] of each id, after its state [N, D]."""
        return F.cross_entropy(self.logits(states), ids, reduction="none")

    def recompute_layers(self) -> None:
        checkpoint_layers(self.network)

    def forward(
        self,
        rows: Sequence[Tensor],
        tails: Sequence[int],
        tokens: Sequence[Sequence[Hashable]] | None = None,
    ) -> Tensor:
        """States [N, D] for the last `tails[i]` of each row's embeddings [S, D].

        `tokens` name the embeddings, so that a subclass can find where rows start alike.
        """
        # Padding goes on the right, where no real token can see it.
        embeddings = pad_sequence(list(rows), batch_first=True)
        states = self.body(inputs_embeds=embeddings, use_cache=False).last_hidden_state
        return states[tail_mask(rows, tails)[1]]

    def extend(
        self, embeddings: Tensor, mask: Tensor | None, past: Past | None, tail: int | None = None
    ) -> tuple[Tensor, Past]:
        """States [B, T, D] for more embeddings, or for the last `tail`. Padding goes left."""
        whole, positions = self._place(embeddings, mask, past)
        output = self.body(
            inputs_embeds=embeddings,
            attention_mask=whole.long(),
            use_cache=True,
            **{self._cache_name: past.cache if past else None},
            **({"position_ids": positions} if self._takes_positions else {}),
        )
        return output.last_hidden_state[:, -(tail or 0) :], Past(output[self._cache_name], whole)

    def look_ahead(self, embeddings: Tensor, mask: Tensor, past: Past) -> Tensor:
        """States for more embeddings, padded on the right. The past is not used up."""
        return self.extend(embeddings, mask, self.fork(past))[0]

    def fork(self, past: Past) -> Past:
        """A past that can be used up in place of the one given."""
        return copy.deepcopy(past)

    def rows(self, past: Past, index: Tensor) -> Past:
        return Past(cache_rows(self.network, past.cache, index), past.mask[index])

    def _prepare(self) -> None:
        """What a subclass needs before its first pass."""

    def _place(
        self, embeddings: Tensor, mask: Tensor | None, past: Past | None
    ) -> tuple[Tensor, Tensor]:
        """The mask of old and new tokens together, and the new ones' positions."""
        if mask is None:
            mask = embeddings.new_ones(embeddings.shape[:2], dtype=torch.bool)
        whole = torch.cat([past.mask, mask], dim=1) if past else mask
        return whole, (whole.cumsum(1) - 1).clamp(min=0)[:, -mask.shape[1] :]

    @torch.no_grad()
    def _obstacle(self) -> str | None:
        """Why the network cannot be driven here, if it cannot."""
        arguments = inspect.signature(self.body.forward).parameters
        if "inputs_embeds" not in arguments:
            return "takes no input embeddings"
        if self._cache_name not in arguments:
            return "keeps no key-value cache"
        ids = torch.tensor([[5, 6, 7, 8], [9, 10, 11, 12]])
        mask = torch.tensor([[True] * 4, [False] + [True] * 3])
        try:
            expected = self.network(input_ids=ids[1:, 1:]).logits[0, -1]
            _, past = self.extend(self.embed(ids[:, :-1]), mask[:, :-1], None)
            past = self.rows(past, torch.tensor([1]))
            states, _ = self.extend(self.embed(ids[1:, -1:]), None, past)
            is_same = torch.allclose(self.logits(states)[0, -1], expected, atol=1e-2)
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
            return f"fails on a padded batch with a key-value cache ({error!r:.150})"
        return None if is_same else "gives other logits from its key-value cache than without"


def language_model(backbone: Backbone, dropout: float) -> LanguageModel:
    config = backbone.network.config
    family = family_of(config)
    return (family if family and family.supports(config) else LanguageModel)(backbone, dropout)
