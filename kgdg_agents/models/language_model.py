"""Any causal language model of transformers, driven by input embeddings."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones import Backbone, cache_name, cache_rows


@dataclass(frozen=True)
class Past:
    """A key-value cache and its mask [B, S]. Extending it, or taking rows of it, uses it up."""

    cache: Any
    mask: Tensor

    def copy(self) -> "Past":
        return copy.deepcopy(self)


class LanguageModel(nn.Module):
    """The token table and the output layer are frozen."""

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        self.network = backbone.network.eval()
        self.network.get_output_embeddings().requires_grad_(False)
        table = self.network.get_input_embeddings().requires_grad_(False)
        self.vocabulary_size, self.width = table.weight.shape
        config = self.network.config
        self.positions: int | None = getattr(config, "max_position_embeddings", None)
        self._takes_positions = "position_ids" in inspect.signature(self.body.forward).parameters
        self._cache_name = cache_name(self.body)
        ends = getattr(config, "eos_token_id", None)
        end = ends[0] if isinstance(ends, list) else ends
        if end is None or not self._runs_as_its_own_code_does():
            raise InputError(
                f"--backbone {backbone.name} is not supported. It must have an end token, take "
                "input embeddings, keep a key-value cache and end in a plain linear layer, as "
                "GPT-2 and Llama do."
            )
        self.end: int = end
        self.start: int = end if config.bos_token_id is None else config.bos_token_id
        for name, module in self.network.named_modules():
            if isinstance(module, nn.Dropout):
                # Dropout on attention weights would rule out the fused attention kernel.
                module.p = 0.0 if name.endswith(("attn_dropout", "attention_dropout")) else dropout

    @property
    def body(self) -> Any:
        return self.network.base_model

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    def embed(self, ids: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(ids)

    def logits(self, states: Tensor) -> Tensor:
        return self.network.get_output_embeddings()(states)

    def forward(self, embeddings: Tensor) -> Tensor:
        """States [B, S, D]. Padding goes on the right, where no real token can see it."""
        return self.body(inputs_embeds=embeddings, use_cache=False).last_hidden_state

    def extend(self, embeddings: Tensor, mask: Tensor, past: Past | None) -> tuple[Tensor, Past]:
        """States [B, T, D] for more embeddings. The first call's padding goes on the left."""
        whole = torch.cat([past.mask, mask], dim=1) if past else mask
        positions = (whole.cumsum(1) - 1).clamp(min=0)[:, -mask.shape[1] :]
        output = self.body(
            inputs_embeds=embeddings,
            attention_mask=whole.long(),
            use_cache=True,
            **{self._cache_name: past.cache if past else None},
            **({"position_ids": positions} if self._takes_positions else {}),
        )
        return output.last_hidden_state, Past(output[self._cache_name], whole)

    def rows(self, past: Past, index: Tensor) -> Past:
        if index.tolist() == list(range(len(past.mask))):
            return past
        return Past(cache_rows(self.network, past.cache, index), past.mask[index])

    @torch.no_grad()
    def _runs_as_its_own_code_does(self) -> bool:
        """Some models scale their inputs or logits, or keep another kind of state."""
        ids = torch.tensor([[5, 6, 7, 8], [9, 10, 11, 12]])
        mask = torch.tensor([[True] * 4, [False] + [True] * 3])
        try:
            expected = self.network(input_ids=ids[1:, 1:]).logits[0, -1]
            _, past = self.extend(self.embed(ids[:, :-1]), mask[:, :-1], None)
            past = self.rows(past, torch.tensor([1]))
            states, _ = self.extend(self.embed(ids[1:, -1:]), mask[1:, -1:], past)
            return torch.allclose(self.logits(states)[0, -1], expected, atol=1e-2)
        except (AttributeError, TypeError, ValueError, RuntimeError):
            return False
