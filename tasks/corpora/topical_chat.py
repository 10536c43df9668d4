"""Topical-Chat (Gopalakrishnan et al., 2019), with each speaker as the bot in turn."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar

from parlai.utils.misc import warn_once

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance
from .download import read_json
from .passages import Passage
from .published import Files, PublishedTeacher, Split

_LEADS = ("shortened_wiki_lead_section", "summarized_wiki_lead_section")
_OWN_KNOWLEDGE = "Personal Knowledge"
_Sections = dict[str, tuple[Piece, ...]]


class TopicalChatTeacher(PublishedTeacher):
    name = "kgdg:topical_chat"
    title = "Topical-Chat"
    address = "https://github.com/alexa/Topical-Chat"
    files: ClassVar[Files] = {
        "train": ("conversations/train.json",),
        "valid": ("conversations/valid_freq.json",),
        "test": ("conversations/test_freq.json",),
    }
    companions = "reading_sets/ and src/wiki/"
    unit = "news article"

    def read_split(self, split: Split) -> Iterator[Episode]:
        built = split.folder / "reading_sets" / "post-build" / split.path.name
        is_whole = built.is_file()
        reading_sets = read_json(built) if is_whole else _wikipedia_parts(split)
        pieces = cache(lambda text, title: Passage(text, title).pieces)
        talks = read_json(split.path).items()
        for name, talk in split.among(talks, lambda entry: entry[1]["article_url"] or entry[0]):
            for agent in ("agent_1", "agent_2"):
                sections = _sections(reading_sets[name], agent, pieces)
                pool = tuple(piece for section in sections.values() for piece in section)
                turns = [
                    _reply(turn, pool, sections, is_whole)
                    if turn["agent"] == agent
                    else Utterance(tidy(turn["message"]), False, pool)
                    for turn in talk["content"]
                ]
                yield Episode(name, turns)


def _wikipedia_parts(split: Split) -> dict[str, Any]:
    folder, name = split.folder / "reading_sets", split.path.name
    # Before the publisher's build, a reading set holds only the ids of its texts.
    reading_sets = read_json(split.companion(folder / "pre-build" / name))
    wiki = read_json(split.companion(split.folder / "src" / "wiki" / "wiki.json"))
    texts = {kind: {number: text for text, number in wiki[kind].items()} for kind in _LEADS}
    for reading_set in reading_sets.values():
        for section in (*reading_set["agent_1"].values(), *reading_set["agent_2"].values()):
            section |= {kind: texts[kind][section[kind]] for kind in _LEADS if kind in section}
            section["fun_facts"] = []
    warn_once(
        f"{folder} has no post-build/{name}, so Topical-Chat's pools lack the fun facts and news "
        "articles that many replies tell of, and no sentence is gold. "
        "The publisher's src/build.py fetches them."
    )
    return reading_sets


def _sections(
    reading_set: Mapping[str, Any], agent: str, pieces: Callable[[str, str], tuple[Piece, ...]]
) -> _Sections:
    sections = {}
    for key, section in reading_set[agent].items():
        title = section["entity"]
        lead = [p for kind in _LEADS if kind in section for p in pieces(section[kind], title)]
        facts = [Piece(tidy(fact), tidy(title)) for fact in section["fun_facts"] if fact]
        sections[key] = (*lead, *facts)
    article = reading_set.get("article", {})
    parts = (key for key in article if key.startswith("AS"))
    return sections | {key: pieces(article[key], article.get("headline", "")) for key in parts}


def _reply(
    turn: Mapping[str, Any], pool: tuple[Piece, ...], sections: _Sections, is_whole: bool
) -> Utterance:
    text, marks = tidy(turn["message"]), turn["knowledge_source"]
    if marks == [_OWN_KNOWLEDGE]:
        return Utterance(text, True, pool, gold=())
    marked = tuple(piece for key in sections if key in marks for piece in sections[key])
    if is_whole:
        return Utterance(text, True, pool, gold=marked or None)
    # A mark names a whole section. What is left of one is seldom what the reply used.
    return Utterance(text, True, pool, gold_passage=" ".join(piece.text for piece in marked))
