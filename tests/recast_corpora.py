"""Rewrites recast copies of doc2dial, CoQA and Wizard of the Internet in the publishers' layouts.

    python tests/recast_corpora.py COPIES TARGET

With the other corpora copied beside them, TARGET is then one folder for `--corpus-path`.
"""

import argparse
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kgdg_tasks.corpora.download import read_json, read_json_lines
from kgdg_tasks.corpora.passages import Lookalikes

from kgdg_agents.errors import InputError, as_command_error

Json = dict[str, Any]

_RECAST = ("doc2dial", "coqa", "synthetic_persona_chat", "woi_fsb")
_AS_PUBLISHED = (
    "boolq",
    "clapnq",
    "dstc9",
    "dstc11",
    "mtrag",
    "squad2",
    "topical_chat",
    "wow_pp",
)
_SENTENCES_OF_A_POOL = 30


def convert(source: Path, target: Path) -> None:
    if missing := [name for name in (*_RECAST, *_AS_PUBLISHED) if not (source / name).is_dir()]:
        raise InputError(f"{source} lacks {', '.join(missing)}. Name the folder of all the copies.")
    if source.resolve() == target.resolve():
        raise InputError(f"{target} holds the copies themselves. Name another folder to write.")
    for name in _AS_PUBLISHED:
        shutil.copytree(source / name, target / name, dirs_exist_ok=True)
    _doc2dial(source / "doc2dial", target / "doc2dial")
    stories = [_story(story) for story in read_json(source / "coqa" / "train.json")]
    _write(target / "coqa" / "coqa-train-v1.0.json", [{"data": stories}])
    # The copy has no training file, and its validation file has the personas that we score on.
    chats = "synthetic_persona_chat/Synthetic-Persona-Chat_{}.csv"
    (target / chats).parent.mkdir(exist_ok=True)
    shutil.copyfile(source / chats.format("test"), target / chats.format("train"))
    for fold in ("valid", "test"):
        dialogues = read_json(source / "woi_fsb" / f"{fold}.json")
        _write(target / "wizard_of_internet" / f"{fold}.jsonl", _searches(dialogues))


def _doc2dial(source: Path, target: Path) -> None:
    recast = read_json(source / "documents.json")
    pages: defaultdict[str, Json] = defaultdict(dict)
    dialogues: defaultdict[str, Json] = defaultdict(dict)
    for name, page in recast.items():
        spans = {key: {"text_sp": text} for key, text in page["spans"].items()}
        pages[page["domain"]][name] = {"spans": spans}
    for dialogue in read_json_lines(source / "train.jsonl"):
        name, turns = dialogue["document"], dialogue["turns"]
        for turn in turns:
            turn["references"] = [{"sp_id": key} for key in turn.pop("spans", ())]
        of_page = dialogues[recast[name]["domain"]].setdefault(name, [])
        of_page.append({"dial_id": dialogue["id"], "turns": turns})
    _write(target / "doc2dial_doc.json", [{"doc_data": pages}])
    _write(target / "doc2dial_dial_train.json", [{"dial_data": dialogues}])


def _story(story: Json) -> Json:
    return {
        "id": story["id"],
        "filename": story["filename"],
        "story": story["meta"],
        "questions": [{"input_text": question} for question, _ in story["dialogue"]],
        "answers": [_answer(answer, story["meta"]) for _, answer in story["dialogue"]],
    }


def _answer(answer: str, story: str) -> Json:
    """The copy lost people's marks. An answer that the story holds just once marks itself."""
    words = answer.strip(" .")
    places = [*re.finditer(rf"(?<!\w){re.escape(words)}(?!\w)", story, re.IGNORECASE)]
    is_plain = len(places) == 1 and words.lower() not in ("yes", "no", "unknown")
    start, end = places[0].span() if is_plain else (-1, -1)
    return {"input_text": answer, "span_start": start, "span_end": end}


def _searches(dialogues: list[Json]) -> Iterator[Json]:
    """The copy kept only the sentences that were used, so a pool of them would be the gold.

    Every turn gets the same page: all the dialogue's sentences, among like ones from others.
    """
    lookalikes = Lookalikes(s for dialogue in dialogues for used in dialogue["KB"] for s in used)
    for dialogue in dialogues:
        own = {sentence for used in dialogue["KB"] for sentence in used}
        query = " ".join([*dialogue["meta"], *(q for asked in dialogue["query"] for q in asked)])
        lines = lookalikes.fill(own, query, _SENTENCES_OF_A_POOL)
        actions: list[Json] = []
        for (heard, reply), used in zip(dialogue["dialogue"], dialogue["KB"], strict=True):
            if heard != "none":  # The copy's word for a wizard who opens.
                actions.append({"action": "Apprentice => Wizard", "text": heard})
            context = {
                "contents": [{"title": "", "url": "", "content": lines}],
                "selected_contents": [[not used], [line in used for line in lines]],
            }
            actions.append({"action": "Wizard => Apprentice", "text": reply, "context": context})
        persona = "\n".join(dialogue["meta"])
        yield {dialogue["id"]: {"apprentice_persona": persona, "dialog_history": actions}}


def _write(path: Path, values: Iterable[Json]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="COPIES")
    parser.add_argument("target", type=Path, metavar="TARGET")
    flags = parser.parse_args()
    with as_command_error():
        convert(flags.source, flags.target)
