"""Pretrained encoders that read two texts together: to classify the pair, or to mark a span."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kgdg_agents.models.backbones.lora import cast_linears
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime import int8
from kgdg_agents.models.runtime.kernels import cpu_has_bf16
from kgdg_agents.models.runtime.precision import autocast, in_float32
from kgdg_agents.models.runtime.threads import lending_cores
from kgdg_agents.models.tensors import pad

_LONGEST_SPAN = 30
_MOST_TOKENS = (48, 80)
_CACHED_PAIRS = 200_000


class Span(NamedTuple):
    """Words of a passage, and how much likelier they are than no answer, as a logit."""

    text: str
    margin: float


class CrossEncoder:
    """Each pair is read alone. That wastes nothing on padding, and no score depends on another."""

    def __init__(
        self, backbone: Backbone, device: torch.device, in_int8: bool, keep: bool = False
    ) -> None:
        """In int8 the network loses its layers, unless told to `keep` them."""
        self._network = backbone.network.requires_grad_(False).eval().to(device)
        self._tokenizer, self._device = Tokenizer(backbone.serialized_tokenizer), device
        config = self._network.config
        self.labels = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        self._layers = int8.load("encoder").layers_of(self._network, keep) if in_int8 else None
        # Where we have no graph for a network, bf16 halves its time and its memory.
        self._in_bf16 = in_int8 and self._layers is None and not keep and cpu_has_bf16()
        if self._in_bf16:
            cast_linears(self._network.base_model)

    def classify(self, first: str, second: str, limits: tuple[int, int]) -> Tensor:
        """Logits [labels]. `limits` are the most tokens of each text."""
        return self._logits(self._tokenizer.encode_pair(first, second, limits))

    def find_spans(
        self, question: str, parts: Sequence[str], limits: tuple[int, int]
    ) -> list[Span]:
        """The likeliest answer in each of the parts, which are read as one passage."""
        passage = " ".join(parts)
        encoding = self._tokenizer.encode_pair(question, passage, limits)
        logits, offsets = self._logits(encoding), encoding.offsets
        # SQuAD 2 models point at the first token to say that there is no answer.
        no_answer = logits[0].sum()
        tokens = [at for at, text in enumerate(encoding.sequence_ids) if text == 1]
        spans, start = [], 0
        for part in parts:
            inside = [at for at in tokens if start < offsets[at][1] <= start + len(part)]
            start += len(part) + 1
            if not inside:
                spans.append(Span("", -math.inf))
                continue
            scores = logits[inside, :1] + logits[inside, 1] - no_answer
            allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(_LONGEST_SPAN)
            first, last = divmod(int(scores.masked_fill(~allowed, -math.inf).argmax()), len(inside))
            text = passage[offsets[inside[first]][0] : offsets[inside[last]][1]]
            spans.append(Span(text.strip(), float(scores[first, last])))
        return spans

    @torch.no_grad()
    def _logits(self, encoding: Any) -> Tensor:
        """[labels] from a classifier, and [tokens, 2] from a reader."""
        network, body = self._network, self._network.base_model
        inputs = {"input_ids": torch.tensor([encoding.ids], device=self._device)}
        if getattr(network.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.tensor([encoding.type_ids], device=self._device)
        classifies = hasattr(network, "classifier")
        if self._layers is None:
            with autocast(self._in_bf16, self._device):
                out = network(**inputs)
            logits = (
                out.logits if classifies else torch.stack([out.start_logits, out.end_logits], -1)
            )
            return logits[0].float().cpu()
        with lending_cores():
            states = self._layers(body.embeddings(**inputs))
            if not classifies:
                return network.qa_outputs(states)[0]
            # BERT pools before its classifier, and RoBERTa inside it.
            return network.classifier(body.pooler(states) if body.pooler else states)[0]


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
