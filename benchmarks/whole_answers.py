"""Whole, checked answers of the document model, beside the same models run the usual ways.

The peer is handed each text that our models read, and writes as many tokens. It does none of our
other work, such as the search by words.
"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import peers
from benchmarks.suites import table
from benchmarks.workers import Worker
from kgdg_agents import load
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.models.backbones.cross_encoder import Span

Pair = tuple[str, str]


@dataclass
class Work:
    """What the models read and wrote for one answer."""

    question: str = ""
    reranked: list[Pair] = field(default_factory=list)
    read: list[Pair] = field(default_factory=list)
    checked: list[Pair] = field(default_factory=list)
    source: Sequence[int] = ()
    written: int = 0


class _NotingModels:
    def __init__(self, models: CrossEncoders) -> None:
        self._models, self.work = models, Work()

    def relevance(self, message: str, text: str) -> float:
        self.work.reranked.append((message, text))
        return self._models.relevance(message, text)

    def spans(self, question: str, parts: Sequence[str]) -> list[Span]:
        self.work.read.append((question, " ".join(parts)))
        return self._models.spans(question, parts)

    def inference(self, premise: str, claim: str) -> dict[str, float]:
        self.work.checked.append((premise, claim))
        return self._models.inference(premise, claim)


class Ours:
    def __init__(self, model: str, document: Path) -> None:
        self._chat = load(model).chat(document)
        agent: Any = self._chat._agent
        agent.cross_encoders = self._models = _NotingModels(agent.cross_encoders)
        self._search, agent.search = agent.search, self._noted_search

    def __call__(self, question: str) -> Work:
        self._models.work = Work(question)
        self._chat.reply(question)
        return self._models.work

    def _noted_search(self, decoding: Any, generators: Any) -> list[list[int]]:
        (reply,) = self._search(decoding, generators)
        self._models.work.source, self._models.work.written = decoding.sources[0], len(reply) + 1
        return [reply]


class Usual:
    """In fp32, with each model's pairs in one batch."""

    def __init__(self, backbone: str, encoder: str) -> None:
        from sentence_transformers import CrossEncoder

        self._write, self._encode = peers.Generate(backbone, 0), peers.Encode(encoder)
        self._reranker, self._checker = map(
            CrossEncoder, (CrossEncoders.reranker, CrossEncoders.checker)
        )
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(CrossEncoders.reader)
        reader = transformers.AutoModelForQuestionAnswering.from_pretrained(CrossEncoders.reader)
        self._reader = reader.to(peers.DEVICE)

    @torch.no_grad()
    def __call__(self, work: Work) -> None:
        self._encode([work.question])
        self._reranker.predict(work.reranked)
        for pair in work.read:
            inputs = self._tokenizer(*pair, return_tensors="pt", truncation=True, max_length=384)
            self._reader(**inputs.to(peers.DEVICE))
        self._write.length = work.written
        self._write(list(work.source))
        if work.checked:
            self._checker.predict(work.checked)


def whole_answers(options: Namespace) -> Iterator[str]:
    ours = Worker("Ours", Ours, options.document_model, options.document)
    names = options.t5, options.sentence_encoder
    usual = Worker("transformers and sentence-transformers", Usual, *names)
    for worker in (ours, usual):
        worker.wait()
    questions = options.questions.read_text(encoding="utf-8").splitlines()
    answers = 0
    for question in questions:
        work = ours.run(question)
        # A refusal or a quotation can spare the model its work. The first answer warms both up.
        if work.written and work.reranked:
            usual.run(work, timed=answers > 0)
            answers += 1
        if not (work.written and work.reranked) or answers == 1:
            ours.forget_last()
    title = f"{answers - 1} whole answers about {options.document.name}"
    return table(title, [usual.finish(), ours.finish()])
