"""`supported`, by a model of textual entailment, and BERTScore."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.models.backbones.cross_encoder import CrossEncoder
from kgdg_agents.models.backbones.pretrained import (
    ENCODE_ADDS_PREFIX_SPACE,
    Role,
    load_backbone,
    without_load_report,
)
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.words import likely_sources

# Together, and with their special tokens, they fit in BERT's 512 positions.
_EVIDENCE_TOKENS, _REPLY_TOKENS = 376, 128
_LEAST_ENTAILMENT = 0.5
# The layers that BERTScore's authors chose for these models.
_LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "bert-base-uncased": 9,
    "bert-base-multilingual-cased": 9,
    "xlm-roberta-base": 9,
    "distilbert-base-uncased": 5,
}
_BERTSCORE_TOKENS = 510


class Entailment:
    """Runs in fp32 on the CPU, so that a score does not depend on the machine's kind."""

    def __init__(self, name: str) -> None:
        backbone = load_backbone(name, "--supported-model", Role.PAIR_CLASSIFIER)
        self._model = CrossEncoder(backbone, torch.device("cpu"), in_int8=False)
        self._encode = Tokenizer(backbone.serialized_tokenizer).encode
        if "entailment" not in self._model.labels:
            raise InputError(
                f"--supported-model {name} has the labels {', '.join(self._model.labels)}. "
                "Name a model with the label entailment."
            )
        # Seeds, ablations and floors repeat many replies.
        self._entails = lru_cache(maxsize=2**16)(self._judge)

    def supports(self, evidence: Sequence[Piece], reply: str) -> bool:
        """Each stretch of a long reply must follow from some stretch of the evidence."""
        sentences = [Piece(text, p.title) for p in evidence for text in split_sentences(p.text)]

        def follows(claim: str) -> bool:
            # Such models learn from short premises, and overlook a sentence in a long one.
            texts = _titled(likely_sources(claim, sentences)), _titled(evidence)
            windows = (w for text in texts for w in self._windows(text, _EVIDENCE_TOKENS, True))
            return any(self._entails(premise, claim) for premise in windows)

        claims = list(self._windows(reply, _REPLY_TOKENS, overlaps=False))
        return bool(claims) and all(map(follows, claims))

    def _judge(self, premise: str, claim: str) -> bool:
        logits = self._model.classify(premise, claim, (_EVIDENCE_TOKENS, _REPLY_TOKENS))
        return bool(logits.softmax(0)[self._model.labels.index("entailment")] > _LEAST_ENTAILMENT)

    def _windows(self, text: str, limit: int, overlaps: bool) -> Iterator[str]:
        window: list[str] = []
        for part in self._parts(text, limit):
            if window and not self._fit([*window, part], limit):
                yield " ".join(window)
                window = window[-1:] if overlaps and self._fit([window[-1], part], limit) else []
            window.append(part)
        if window:
            yield " ".join(window)

    def _parts(self, text: str, limit: int) -> Iterator[str]:
        """The whole text if it fits, or else its sentences, or else their words."""
        for sentence in [text] if self._fit([text], limit) else split_sentences(text):
            yield from filter(
                None, [sentence] if self._fit([sentence], limit) else sentence.split()
            )

    def _fit(self, parts: Sequence[str], limit: int) -> bool:
        return sum(len(self._encode(f" {part}")) for part in parts) <= limit


def _titled(evidence: Sequence[Piece]) -> str:
    """A title says who "he" is. It comes once for the sentences under it."""
    parts, title = [], ""
    for piece in evidence:
        parts.append(
            f"{piece.title}: {piece.text}" if piece.title not in ("", title) else piece.text
        )
        title = piece.title
    return " ".join(parts)


@lru_cache(maxsize=1)
def load_entailment(name: str) -> Entailment:
    return Entailment(name)


class BertScore:
    """Zhang et al. (2020), with neither IDF weights nor rescaling."""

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
        ids = torch.tensor([self._tokenizer.encode_framed(self._lead + text, _BERTSCORE_TOKENS)])
        states = self._network(input_ids=ids, output_hidden_states=True).hidden_states
        return F.normalize(states[self._layer][0], dim=-1)


@lru_cache(maxsize=1)
def load_bertscore(name: str, layer: int | None) -> BertScore:
    return BertScore(name, layer)
