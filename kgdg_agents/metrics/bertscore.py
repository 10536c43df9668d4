"""BERTScore (Zhang et al., 2020), with neither IDF weights nor rescaling."""

import json
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pretrained import (
    ENCODE_ADDS_PREFIX_SPACE,
    Role,
    load_backbone,
    without_load_report,
)
from kgdg_agents.models.backbones.tokenizer import Tokenizer

# The layers that its authors chose for these models.
_LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "bert-base-uncased": 9,
    "bert-base-multilingual-cased": 9,
    "xlm-roberta-base": 9,
    "distilbert-base-uncased": 5,
}
_MOST_TOKENS = 510


class BertScore:
    def __init__(self, name: str, layer: int | None) -> None:
        chosen = _LAYERS.get(name.rstrip("/").rpartition("/")[2]) if layer is None else layer
        if chosen is None:
            raise InputError(
                f"--bertscore-model {name} needs --bertscore-layer. "
                f"The usual layer is known only for {', '.join(_LAYERS)}."
            )
        with without_load_report():
            backbone = load_backbone(name, "--bertscore-model", Role.TOKEN_ENCODER)
        self._layer, depth = chosen, backbone.network.config.num_hidden_layers
        if not 0 <= chosen <= depth:
            raise InputError(f"--bertscore-layer {chosen} is out of range. Give 0 to {depth}.")
        self._network = backbone.network.eval()
        self._tokenizer = Tokenizer(backbone.serialized_tokenizer)
        # The bert-score package asks for a space before RoBERTa's first word, and may not get it.
        splitter = json.loads(backbone.serialized_tokenizer)["pre_tokenizer"] or {}
        self._lead = " " * (splitter.get("type") == "ByteLevel" and ENCODE_ADDS_PREFIX_SPACE)
        self.settings = f"{name}-L{chosen}{'-space' * bool(self._lead)}"
        self._vectors = lru_cache(maxsize=1024)(self._embed)

    def f1(self, reply: str, references: Sequence[str]) -> float:
        return max(self._f1(reply.strip(), reference.strip()) for reference in references)

    def _f1(self, reply: str, reference: str) -> float:
        cosines = self._vectors(reply) @ self._vectors(reference).T
        if not (reply and reference) or min(cosines.shape) <= 2:
            return 0.0
        # The two special tokens can be matched, and are not scored.
        precision, recall = cosines.amax(1)[1:-1].mean(), cosines.amax(0)[1:-1].mean()
        return float(2 * precision * recall / (precision + recall))

    @torch.no_grad()
    def _embed(self, text: str) -> Tensor:
        ids = torch.tensor([self._tokenizer.encode_framed(self._lead + text, _MOST_TOKENS)])
        states = self._network(input_ids=ids, output_hidden_states=True).hidden_states
        return F.normalize(states[self._layer][0], dim=-1)


@lru_cache(maxsize=1)
def load_bertscore(name: str, layer: int | None) -> BertScore:
    return BertScore(name, layer)
