"""The FAQs of DSTC9's track 1 (Kim et al., 2020), as questions about a page of plain statements.

A place's pool is all its answers, less their opening "Yes," or "No,", which is left to the reply.
"""

import re
from collections.abc import Iterator

from kgdg_agents.chat.query import is_polar
from kgdg_agents.dialogue import Piece
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import tidy

from ..episodes import Episode
from .download import read_json
from .published import Corpus, Split
from .questions import exchange

_VERDICT = re.compile(r"(yes|no)[,.]\s+(?=\w)", re.IGNORECASE)


def _read(split: Split) -> Iterator[Episode]:
    places = (
        (f"{domain}-{number}", place)
        for domain, listed in read_json(split.path).items()
        for number, place in listed.items()
    )
    for name, place in split.among(places, lambda entry: entry[0]):
        faqs = {number: faq for number, faq in place["docs"].items() if faq["body"].strip()}
        title = tidy(place["name"] or "")
        piece_of = {number: Piece(_statement(faq["body"]), title) for number, faq in faqs.items()}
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


CORPUS = Corpus(
    "DSTC9",
    "data_eval/ in https://github.com/alexa/alexa-with-dstc9-track1-dataset",
    {"train": ("knowledge.json",)},
    _read,
    unit="place",
)
