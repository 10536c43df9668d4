"""The pretrained models that read two texts together: a reranker, a reader and the checkers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.cross_encoder import CrossEncoder, Span
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.runtime.int8.store import GraphStore, keeping_graphs

ROLES = {
    "reranker": Role.PAIR_CLASSIFIER,
    "reader": Role.SPAN_READER,
    "checker": Role.PAIR_CLASSIFIER,
    "steering_checker": Role.PAIR_CLASSIFIER,
    "second_checker": Role.PAIR_CLASSIFIER,
}
# The most tokens of each text of a pair.
_RERANKED, _READ, _CHECKED = (96, 208), (96, 256), (320, 128)


@dataclass(frozen=True)
class CrossEncoders:
    """Each model is loaded when it is first needed. Its field is the flag of the same name."""

    reranker: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    reader: str = "deepset/tinyroberta-squad2"
    checker: str = "cross-encoder/nli-MiniLM2-L6-H768"
    # A steered reply puts a passage's words into a new claim, which fools the small checker. These
    # two were trained on adversarial claims too. Each passes false ones that the other catches.
    steering_checker: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
    second_checker: str = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
    device: str = "cpu"
    in_int8: bool = True
    graphs: GraphStore | None = None

    def prepare(self) -> None:
        """Do now what the first message would have to wait for. Most chats are never steered."""
        _ = self._reranker, self._reader, self._checker

    def relevance(self, message: str, text: str) -> float:
        """A logit."""
        return float(self._reranker.classify(message, text, _RERANKED)[-1])

    def spans(self, question: str, parts: Sequence[str]) -> list[Span]:
        return self._reader.find_spans(question, parts, _READ)

    def inference(self, premise: str, claim: str) -> dict[str, float]:
        """The probabilities of "entailment" and of the checker's other labels."""
        return _inference(self._checker, premise, claim)

    def steered_inferences(self, premise: str, claim: str) -> Iterator[dict[str, float]]:
        """The same from both of a steered reply's checkers. The slower runs only if it is asked."""
        yield _inference(self._steering_checker, premise, claim)
        yield _inference(self._second_checker, premise, claim)

    @cached_property
    def _reranker(self) -> CrossEncoder:
        return self._loaded("reranker")

    @cached_property
    def _reader(self) -> CrossEncoder:
        return self._loaded("reader")

    @cached_property
    def _checker(self) -> CrossEncoder:
        return self._loaded("checker")

    @cached_property
    def _steering_checker(self) -> CrossEncoder:
        return self._loaded("steering_checker")

    @cached_property
    def _second_checker(self) -> CrossEncoder:
        return self._loaded("second_checker")

    def _loaded(self, field: str) -> CrossEncoder:
        return _load(field, getattr(self, field), self.device, self.in_int8, self.graphs)


def _inference(checker: CrossEncoder, premise: str, claim: str) -> dict[str, float]:
    probabilities = checker.classify(premise, claim, _CHECKED).softmax(0).tolist()
    return dict(zip(checker.labels, probabilities, strict=True))


@lru_cache(maxsize=2 * len(ROLES))  # Bots in one process share them.
def _load(
    field: str, name: str, device: str, in_int8: bool, graphs: GraphStore | None
) -> CrossEncoder:
    flag = f"--{field.replace('_', '-')}"
    backbone = load_backbone(name, flag, ROLES[field])
    with keeping_graphs(graphs):
        model = CrossEncoder(backbone, torch.device(device), in_int8)
    if field.endswith("checker") and not {"entailment", "contradiction"} <= set(model.labels):
        raise InputError(
            f"{flag} {name} has the labels {', '.join(model.labels)}. "
            "Name a model with the labels entailment and contradiction."
        )
    return model
