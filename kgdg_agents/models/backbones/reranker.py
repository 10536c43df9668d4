"""A frozen cross-encoder inside a model, which scores a few texts against one message."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kgdg_agents.models.backbones.cross_encoder import CrossEncoder
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import pad

_MOST_TOKENS = (48, 80)
_CACHED_PAIRS = 200_000


class Reranker(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.network = backbone.network.requires_grad_(False).eval()
        self._tokenizer = Tokenizer(backbone.serialized_tokenizer)
        self._scores: dict[tuple[str, str], float] = {}
        self._backbone = backbone
        self._in_int8: CrossEncoder | None = None

    def quantize(self, keep: bool) -> None:
        self._in_int8 = CrossEncoder(self._backbone, torch.device("cpu"), in_int8=True, keep=keep)

    def train(self, mode: bool = True) -> "Reranker":
        """Never with dropout. Training meets each pair again in every epoch, so it keeps scores."""
        self.training = mode
        return self

    @torch.no_grad()
    def forward(self, message: str, texts: Sequence[str]) -> Tensor:
        """Logits [len(texts)]."""
        device = next(self.network.parameters()).device
        if not self.training or len(self._scores) > _CACHED_PAIRS:
            self._scores.clear()
        if missing := sorted({text for text in texts if (message, text) not in self._scores}):
            scores = self._read(message, missing, device)
            self._scores |= {(message, t): s for t, s in zip(missing, scores, strict=True)}
        return torch.tensor([self._scores[message, text] for text in texts], device=device)

    def _read(self, message: str, texts: list[str], device: torch.device) -> list[float]:
        if reader := self._in_int8:
            with in_float32(device):
                return [reader.classify(message, text, _MOST_TOKENS)[-1].item() for text in texts]
        pairs = [self._tokenizer.encode_pair(message, text, _MOST_TOKENS) for text in texts]
        ids, mask = pad([p.ids for p in pairs], self.network.config.pad_token_id or 0, device)
        inputs = {"input_ids": ids, "attention_mask": mask.long()}
        if getattr(self.network.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"], _ = pad([p.type_ids for p in pairs], 0, device)
        return self.network(**inputs).logits[:, -1].tolist()
