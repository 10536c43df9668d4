"""doc2dial 1.0.1 (Feng et al., 2020): an agent helps someone through a government page."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from parlai.core.build_data import DownloadableFile

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance
from .download import read_json, unpacked_folder
from .published import Files, PublishedTeacher, Split

_ARCHIVE = DownloadableFile(
    "https://doc2dial.github.io/file/doc2dial_v1.0.1.zip",
    "doc2dial_v1.0.1.zip",
    "94499fa5259f69018d2458cb948552e7a05f424711a95a562bb9e816a515dc23",
)


class Doc2dialTeacher(PublishedTeacher):
    name = "kgdg:doc2dial"
    title = "doc2dial"
    address = _ARCHIVE.url
    files: ClassVar[Files] = {
        "train": ("**/doc2dial_dial_train.json",),
        "valid": ("**/doc2dial_dial_validation.json",),
        "test": ("**/doc2dial_dial_test.json",),
    }
    companions = "doc2dial_doc.json"
    unit = "page"

    def default_folder(self, datapath: str) -> Path:
        return unpacked_folder(datapath, "doc2dial", _ARCHIVE)

    def read_split(self, split: Split) -> Iterator[Episode]:
        pages = read_json(split.companion(split.path.with_name("doc2dial_doc.json")))["doc_data"]
        listed = (
            (name, pages[domain][name], dialogues)
            for domain, by_page in read_json(split.path)["dial_data"].items()
            for name, dialogues in by_page.items()
        )
        for name, page, dialogues in split.among(listed, lambda entry: _title(entry[0])):
            piece_of = _sentences(page["spans"])
            pool = tuple(dict.fromkeys(piece_of.values()))
            for dialogue in dialogues:
                turns = list(_turns(dialogue["turns"], pool, piece_of))
                yield Episode(dialogue["dial_id"], turns, _title(name))


def _title(name: str) -> str:
    """Versions of one page differ only after the `#`."""
    return tidy(name.rpartition("#")[0] or name)


def _turns(
    said: list[dict[str, Any]], pool: tuple[Piece, ...], piece_of: Mapping[str, Piece]
) -> Iterator[Utterance]:
    for role, group in groupby(said, key=lambda turn: turn["role"]):
        run = list(group)
        text = tidy(" ".join(turn["utterance"] for turn in run))
        if role != "agent":
            yield Utterance(text, False, pool)
            continue
        # An agent cites nothing only where the page does not answer.
        cited = (piece_of[span["sp_id"]] for turn in run for span in turn["references"])
        gold = tuple(dict.fromkeys(cited))
        yield Utterance(text, True, pool, gold, answerable=bool(gold))


def _sentences(spans: Mapping[str, Mapping[str, Any]]) -> dict[str, Piece]:
    """The sentence of each span. A span is a clause, which seldom says anything on its own."""
    texts = {key: spans[key]["text_sp"] for key in sorted(spans, key=int)}
    runs: list[list[str]] = []
    for key, text in texts.items():
        if not (runs and _goes_on(texts[runs[-1][-1]], text)):
            runs.append([])
        runs[-1].append(key)
    heading = ""
    piece_of: dict[str, Piece] = {}
    for run in runs:
        sentence = tidy(" ".join(texts[key] for key in run))
        # A heading stays in the pool, as agents cite it when they ask back.
        heading = sentence if _is_heading(texts[run[0]]) else heading
        piece_of |= dict.fromkeys(run, Piece(sentence, heading))
    return piece_of


def _is_heading(span: str) -> bool:
    return span.startswith("\n")


def _goes_on(before: str, span: str) -> bool:
    if _is_heading(before) or _is_heading(span) or before.strip() in ("and", "or"):
        return False
    end = before.rstrip()[-1:]
    return end == "," or (end not in ".!?" and span.lstrip()[:1].islower())
