"""Model-written and model-labelled questions about the manuals of twelve programs.

`tools.json` names each manual's Debian 12 package. It holds none of their text: a passage is
given as the digest of its first six words, and its length.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.answers.corpora import Json
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.metrics.words import plain_words

_OPENING = 6


def documents(folder: Path) -> Iterator[Json]:
    manuals = json.loads(Path(__file__).with_name("tools.json").read_text(encoding="utf-8"))
    for name, manual in manuals.items():
        pieces = read_given(folder / name, Notes())
        words = [word for piece in pieces for word in plain_words(piece.text)]
        openings = [digest(words[at : at + _OPENING]) for at in range(len(words))]
        chat = []
        for text, passages in manual["questions"]:
            evidence = [
                " ".join(words[(at := openings.index(opening)) : at + length])
                for opening, length in passages
            ]
            label = {"evidence": evidence} if passages else {"unanswerable": True}
            chat.append({"text": text} | label)
        yield {"set": "tools", "document": folder / name, "chats": [chat]}


def digest(words: Sequence[str]) -> int:
    return zlib.crc32(" ".join(words).encode())
