"""`supported`: whether a reply follows from its evidence, by a model of textual entailment."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.models.backbones.cross_encoder import CrossEncoder
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.words import likely_sources

# Together, and with their special tokens, they fit in BERT's 512 positions.
_EVIDENCE_TOKENS, _REPLY_TOKENS = 376, 128
_LEAST_ENTAILMENT = 0.5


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
