"""The corpora of questions about a passage: SQuAD 2.0, CoQA, BoolQ, CLAPNQ and DSTC9's FAQs."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

from kgdg_agents.chat.query import is_polar
from kgdg_agents.dialogue import STOCK_FALLBACK, Piece
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import tidy, wording

from ..episodes import Episode, Utterance, digest
from .download import built_folder, read_json, read_json_lines
from .passages import Passage
from .published import Files, PublishedTeacher, Split

_REPLIES = {True: "Yes.", False: "No."}
_VERDICT = re.compile(r"(yes|no)[,.]\s+(?=\w)", re.IGNORECASE)


def exchange(
    question: str, pool: tuple[Piece, ...], answers: Iterable[str], evidence: Iterable[Piece] = ()
) -> list[Utterance]:
    """No answers: the pool has none. No evidence: the corpus does not say where the answer is."""
    asked = Utterance(tidy(question), False, pool)
    written = [text for text in dict.fromkeys(map(tidy, answers)) if text]
    if not written:
        return [asked, Utterance(STOCK_FALLBACK, True, pool, gold=(), answerable=False)]
    gold, others = tuple(dict.fromkeys(evidence)) or None, tuple(written[1:])
    return [
        asked,
        Utterance(written[0], True, pool, gold, answerable=True, other_references=others),
    ]


class Squad2Teacher(PublishedTeacher):
    """SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018): each question is a dialogue of its own."""

    name = "kgdg:squad2"
    title = "SQuAD 2.0"
    address = "https://rajpurkar.github.io/SQuAD-explorer/"
    files: ClassVar[Files] = {
        "train": ("train-v2.0.json", "train.json"),
        "valid": ("dev-v2.0.json", "dev.json"),
    }
    unit = "article"

    def default_folder(self, datapath: str) -> Path:
        return built_folder(datapath, "squad2")

    def read_split(self, split: Split) -> Iterator[Episode]:
        for article in split.among(read_json(split.path)["data"], lambda article: article["title"]):
            title = unquote(article["title"]).replace("_", " ")
            for paragraph in article["paragraphs"]:
                passage = Passage(paragraph["context"], title)
                for asked in paragraph["qas"]:
                    answers = {(a["answer_start"], a["text"]): None for a in asked["answers"]}
                    evidence = [p for at, text in answers for p in passage.at(at, at + len(text))]
                    texts = [text for _, text in answers]
                    turns = exchange(asked["question"], passage.pieces, texts, evidence)
                    yield Episode(asked["id"], turns, title)


class CoqaTeacher(PublishedTeacher):
    """CoQA (Reddy, Chen and Manning, 2019): questions in a row about one passage."""

    name = "kgdg:coqa"
    title = "CoQA"
    address = "https://stanfordnlp.github.io/coqa/"
    files: ClassVar[Files] = {"train": ("coqa-train-v1.0.json",), "valid": ("coqa-dev-v1.0.json",)}

    def default_folder(self, datapath: str) -> Path:
        return built_folder(datapath, "coqa")

    def read_split(self, split: Split) -> Iterator[Episode]:
        for story in split.among(read_json(split.path)["data"], lambda story: story["filename"]):
            passage, turns = Passage(story["story"]), []
            # Only the development set has further answers.
            people = [story["answers"], *story.get("additional_answers", {}).values()]
            for question, *given in zip(story["questions"], *people, strict=True):
                answers = [*filter(_is_known, given)] if _is_known(given[0]) else []
                spans = [(a["span_start"], a["span_end"]) for a in answers if a["span_start"] >= 0]
                evidence = [piece for span in spans for piece in passage.at(*span)]
                texts = [answer["input_text"] for answer in answers]
                turns += exchange(question["input_text"], passage.pieces, texts, evidence)
            yield Episode(story["id"], turns)


def _is_known(answer: dict[str, Any]) -> bool:
    return wording(answer["input_text"]) != "unknown"


class BoolqTeacher(PublishedTeacher):
    """BoolQ (Clark et al., 2019): yes or no, with no mark of the sentence that tells."""

    name = "kgdg:boolq"
    title = "BoolQ"
    address = "https://github.com/google-research-datasets/boolean-questions"
    files: ClassVar[Files] = {"train": ("train.jsonl",), "valid": ("dev.jsonl",)}
    unit = "article"

    def read_split(self, split: Split) -> Iterator[Episode]:
        for asked in split.among(read_json_lines(split.path), lambda asked: asked["title"]):
            question, title = asked["question"], asked["title"]
            pool = Passage(asked["passage"], title).pieces
            name = digest(f"{question}\n{asked['passage']}")[:12]
            yield Episode(name, exchange(question, pool, [_REPLIES[asked["answer"]]]), title)


class ClapnqTeacher(PublishedTeacher):
    """CLAPNQ (Rosenthal et al., 2024): whole answers, with the sentences that they join."""

    name = "kgdg:clapnq"
    title = "CLAPNQ"
    address = "annotated_data/ in https://github.com/primeqa/clapnq"
    files: ClassVar[Files] = {
        "train": ("**/clapnq_train_answerable.jsonl",),
        "valid": ("**/clapnq_dev_answerable.jsonl",),
    }
    companions = "the unanswerable file beside each"
    unit = "article"

    def read_split(self, split: Split) -> Iterator[Episode]:
        unanswerable = split.path.with_name(split.path.name.replace("_answerable", "_unanswerable"))
        questions = chain(
            read_json_lines(split.path), read_json_lines(split.companion(unanswerable))
        )
        # In the files' order, a short evaluation would meet no unanswerable question.
        in_order = sorted(questions, key=lambda asked: str(asked["id"]))
        for asked in split.among(in_order, lambda asked: asked["passages"][0]["title"]):
            (passage,) = asked["passages"]
            title = tidy(passage["title"])
            pool = tuple(Piece(tidy(text), title) for text in passage["sentences"] if text.strip())
            # The second round revised the answers of the first.
            answers = sorted(asked["output"], key=lambda answer: -answer["meta"]["round"])
            answers = [answer for answer in answers if answer["answer"].strip()]
            marked = {tidy(text) for answer in answers for text in answer["selected_sentences"]}
            evidence = [piece for piece in pool if piece.text in marked]
            turns = exchange(
                asked["input"], pool, [answer["answer"] for answer in answers], evidence
            )
            yield Episode(str(asked["id"]), turns, title)


class Dstc9Teacher(PublishedTeacher):
    """The FAQs of DSTC9's track 1 (Kim et al., 2020), as questions about a page of statements.

    A place's pool is all its answers, less their opening "Yes," or "No,", which the reply keeps.
    """

    name = "kgdg:dstc9"
    title = "DSTC9"
    address = "data_eval/ in https://github.com/alexa/alexa-with-dstc9-track1-dataset"
    files: ClassVar[Files] = {"train": ("knowledge.json",)}
    unit = "place"

    def read_split(self, split: Split) -> Iterator[Episode]:
        places = (
            (f"{domain}-{number}", place)
            for domain, listed in read_json(split.path).items()
            for number, place in listed.items()
        )
        for name, place in split.among(places, lambda entry: entry[0]):
            faqs = {number: faq for number, faq in place["docs"].items() if faq["body"].strip()}
            title = tidy(place["name"] or "")
            piece_of = {
                number: Piece(_statement(faq["body"]), title) for number, faq in faqs.items()
            }
            pool = tuple(dict.fromkeys(piece_of.values()))
            for number, faq in faqs.items():
                # Where a question for yes or no got neither, its answer would only repeat the pool.
                if is_polar(faq["title"]) == bool(_VERDICT.match(faq["body"])):
                    turns = exchange(faq["title"], pool, [faq["body"]], [piece_of[number]])
                    yield Episode(f"{name}-{number}", turns, title)


def _statement(answer: str) -> str:
    text = tidy(answer)
    text = text[found.end() :] if (found := _VERDICT.match(text)) else text
    return text[0].upper() + text[1:] + "." * (not has_stop(text))
