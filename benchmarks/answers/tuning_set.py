"""Recasts public corpora as chats about documents, in the layout that `ask` reads.

The search's weights are fitted on these. They must share no document with questions that are
reported.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from random import Random
from typing import Any

from kgdg_agents.words import content_stems

Json = dict[str, Any]

_VERDICT = re.compile(r"(yes|no)[,.]\s+(\w.*)", re.IGNORECASE | re.DOTALL)


def documents(corpora: Path) -> Iterator[Json]:
    # The most documents of each kind, and the most chats of each document.
    sizes = {
        _articles: (9, 20),
        _paragraphs: (50, 1),
        _followups: (36, 1),
        _help_pages: (40, 3),
        _handbooks: (4, 8),
        _manuals: (2, 30),
        _faqs: (24, 8),
        _faq_chats: (16, 1),
        _catalogues: (20, 3),
        _inferences: (70, 2),
        _papers: (1, 160),
    }
    for make, (most, most_chats) in sizes.items():
        random = Random(1)
        for made in _some(list(make(corpora, Random(0))), most, random):
            yield made | {"chats": _some(made["chats"], most_chats, random)}


def _read(path: Path) -> Any:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file)) if path.suffix == ".jsonl" else json.load(file)


def _articles(corpora: Path, random: Random) -> Iterator[Json]:
    """SQuAD articles less a quarter of their paragraphs, whose questions lose their answers."""
    for article in _read(corpora / "squad2/train.json")["data"]:
        paragraphs = article["paragraphs"]
        missing = random.sample(paragraphs, len(paragraphs) // 4)
        text = "\n\n".join(p["context"] for p in paragraphs if p not in missing)
        answered, unanswered = [], []
        for paragraph in paragraphs:
            for asked in (q for q in paragraph["qas"] if q["answers"]):
                answers = [answer["text"] for answer in asked["answers"]]
                if paragraph not in missing:
                    evidence = [_sentence_at(paragraph["context"], asked["answers"][0])]
                    answered.append(
                        {"text": asked["question"], "answers": answers, "evidence": evidence}
                    )
                elif not any(answer in text for answer in answers):
                    unanswered.append({"text": asked["question"], "unanswerable": True})
        turns = _some(answered, 40, random) + _some(unanswered, 20, random)
        yield {"set": "article", "document": text, "chats": [[turn] for turn in turns]}


def _paragraphs(corpora: Path, random: Random) -> Iterator[Json]:
    """One paragraph of SQuAD, and a chat of short questions about it and about the next."""
    for article in _read(corpora / "squad2/train.json")["data"]:
        for paragraph, after in pairwise(article["paragraphs"]):
            text, turns = paragraph["context"], list[Json]()
            for source in (paragraph, after):
                asked = (q for q in source["qas"] if q["answers"])
                for each in sorted(asked, key=lambda q: len(q["question"]))[:2]:
                    answers = [answer["text"] for answer in each["answers"]]
                    if source is paragraph:
                        turns.append({"text": each["question"], "answers": answers})
                    elif not any(answer in text for answer in answers):
                        turns.append({"text": each["question"], "unanswerable": True})
            yield {"set": "paragraph", "document": text, "chats": [_some(turns, 4, random)]}


def _inferences(corpora: Path, random: Random) -> Iterator[Json]:
    """BoolQ, whose passages seldom state their verdict, and the likest question about another."""
    records = _read(corpora / "boolq/dev.jsonl")
    stems = [set(content_stems(record["question"])) for record in records]
    for record in _some(records, 70, random):
        known = set(content_stems(record["passage"]))
        strange = (pair for pair in zip(stems, records, strict=True) if len(pair[0] - known) >= 2)
        others = (pair for pair in strange if pair[1]["title"] != record["title"])
        _, other = max(others, key=lambda pair: len(pair[0] & known) / len(pair[0]))
        own = {"text": record["question"], "yes": record["answer"]}
        chats = [[own], [{"text": other["question"], "unanswerable": True}]]
        yield {"set": "inference", "document": record["passage"], "chats": chats}


def _papers(corpora: Path, random: Random) -> Iterator[Json]:
    """Sixteen of COVID-QA's papers as one document, and questions on the others too."""
    files = sorted((corpora / "covid-qa/docs").iterdir())
    kept = {path.name: path.read_text(encoding="utf-8") for path in random.sample(files, 16)}
    text = "\n\n".join(kept.values())
    asked = [record["turns"][0] for record in _read(corpora / "covid-qa/questions.jsonl")]
    turns = random.sample([turn for turn in asked if turn["file"] in kept], 130)
    others = [t for t in asked if t["file"] not in kept and t["answers"][0] not in text]
    turns += [{"text": turn["text"], "unanswerable": True} for turn in random.sample(others, 30)]
    yield {"set": "papers", "document": text, "chats": [[turn] for turn in turns]}


def _sentence_at(text: str, answer: Json) -> str:
    at = answer["answer_start"]
    end = text.find(". ", at + len(answer["text"]) - 1)
    return text[text.rfind(". ", 0, at) + 1 : end if end > 0 else None].strip()


def _followups(corpora: Path, random: Random) -> Iterator[Json]:
    """The start of a CoQA conversation, and then a question about another story."""
    stories = _some(_read(corpora / "coqa/train.json"), 70, random)
    for story, other in zip(stories, [*stories[1:], stories[0]], strict=True):
        turns = []
        for question, answer in story["dialogue"][:7]:
            turn, said = {"text": question}, answer.lower().strip(" .")
            if said in ("yes", "no"):
                turn["yes"] = said == "yes"
            elif said != "unknown" and said in story["meta"].lower():
                turn["answers"] = [answer]
            turns.append(turn)
        strange = (q for q, _ in other["dialogue"] if _is_strange(q, story["meta"]))
        turns += [{"text": question, "unanswerable": True} for question in islice(strange, 1)]
        yield {"set": "followups", "document": story["meta"], "chats": [turns]}


def _help_pages(corpora: Path, random: Random) -> Iterator[Json]:
    pages, chats = _read(corpora / "doc2dial/documents.json"), _openings(corpora)
    questions = [chat[0]["text"] for asked in chats.values() for chat in asked]
    for name, asked in chats.items():
        text = pages[name]["text"]
        strange = (q for q in random.sample(questions, len(questions)) if _is_strange(q, text))
        unanswered = [[{"text": question, "unanswerable": True}] for question in islice(strange, 1)]
        yield {"set": "help pages", "document": text, "chats": asked + unanswered}


def _handbooks(corpora: Path, random: Random) -> Iterator[Json]:
    """Many help pages as one long document, with chats that often change their subject."""
    pages, domains = _read(corpora / "doc2dial/documents.json"), defaultdict(list)
    openings = _openings(corpora)
    for name in openings:
        domains[pages[name]["domain"]].append(name)
    for names in domains.values():
        missing = random.sample(names, len(names) // 3)
        kept = [name for name in names if name not in missing]
        text = "\n\n".join(pages[name]["text"] for name in kept)
        parts = [chat for name in kept for chat in openings[name]]
        elsewhere = (chat[0]["text"] for name in missing for chat in openings[name])
        # A sister page often answers too, unless the question has a word that none of them has.
        parts += [[{"text": q, "unanswerable": True}] for q in elsewhere if _is_strange(q, text, 1)]
        random.shuffle(parts)
        chats = [list(chain(*parts[at : at + 3])) for at in range(0, len(parts), 3)]
        yield {"set": "handbook", "document": text, "chats": chats}


def _openings(corpora: Path) -> dict[str, list[list[Json]]]:
    """For each page of doc2dial, the first questions of its dialogues, with any follow-up."""
    pages, chats = _read(corpora / "doc2dial/documents.json"), defaultdict(list)
    for dialogue in _read(corpora / "doc2dial/train.jsonl"):
        spans, turns, chat = pages[dialogue["document"]]["spans"], dialogue["turns"], []
        for asked, reply in zip(turns[:4:2], turns[1:4:2], strict=False):
            # An agent that asks back has cited a condition, and not the answer.
            is_answer = reply["role"] == "agent" and "?" not in reply["utterance"]
            if not (asked["role"] == "user" and is_answer and reply.get("spans")):
                break
            evidence = ["".join(spans[key] for key in reply["spans"])]
            chat.append({"text": asked["utterance"], "evidence": evidence})
        if chat:
            chats[dialogue["document"]].append(chat)
    return chats


def _is_strange(question: str, text: str, new_words: int = 2) -> bool:
    """A question from elsewhere, with enough new words that the text is unlikely to answer it."""
    return len(set(content_stems(question)) - set(content_stems(text))) >= new_words


def _manuals(corpora: Path, random: Random) -> Iterator[Json]:
    """MTRAG's passages, pooled into one document for each collection."""
    collections = defaultdict(list)
    for task in _read(corpora / "mtrag/reference.jsonl"):
        collections[task["Collection"]].append(task)
    for tasks in collections.values():
        passages = {c["text"].strip(): None for task in tasks for c in task["contexts"]}
        chats = []
        for task in tasks:
            turns = [{"text": t["text"]} for t in task["input"] if t["speaker"] == "user"][-3:]
            if task["answerability"] == ["ANSWERABLE"]:
                turns[-1]["evidence"] = [context["text"] for context in task["contexts"]]
                chats.append(turns)
            elif task["answerability"] == ["UNANSWERABLE"]:
                turns[-1]["unanswerable"] = True
                chats.append(turns)
        yield {"set": "manual", "document": "\n\n".join(passages), "chats": chats}


def _faqs(corpora: Path, random: Random) -> Iterator[Json]:
    """A place's answers without their questions, and without their opening "Yes," or "No,"."""
    for number, place in enumerate(_some(_places(corpora), 80, random)):
        faqs = _some(list(place["docs"].values()), 18, random)
        kept, missing = faqs[4:], faqs[:4]
        text = (" ", "\n", "\n\n")[number % 3].join(map(_statement, kept))
        turns = [_asked(faq) for faq in kept if _VERDICT.match(faq["body"])][:6]
        turns += [_unanswered(faq) for faq in missing if _is_apart(faq, kept, place)]
        yield {"set": "yes or no", "document": text, "chats": [[turn] for turn in turns]}


def _faq_chats(corpora: Path, random: Random) -> Iterator[Json]:
    """Short questions in a row, each on a new matter. They look like follow-ups, and are none."""
    for place in _some(_places(corpora), 60, random):
        faqs = _unnamed(place, random, 20)
        faqs.sort(key=lambda faq: len(content_stems(faq["title"])))
        missing, kept = faqs[:6:2], faqs[1:6:2] + faqs[6:]
        if len(kept) < 5:
            continue
        turns = [_asked(faq) for faq in kept[:3]]
        turns += [_unanswered(faq) for faq in missing if _is_apart(faq, kept, place)]
        chat = [_asked(kept[-1]), *_some(turns, len(turns), random)]
        text = " ".join(map(_statement, _some(kept, len(kept), random)))
        yield {"set": "changes of subject", "document": text, "chats": [chat]}


def _catalogues(corpora: Path, random: Random) -> Iterator[Json]:
    """Several places under their names. Templates make the chats move between them."""
    places = _places(corpora)
    for _ in range(50):
        chosen = random.sample(places, 3)
        faqs = {p["name"].title(): _unnamed(p, random) for p in chosen}
        text = "\n\n".join(
            f"## {name}\n\n{' '.join(map(_statement, kept))}" for name, kept in faqs.items()
        )
        first, second, third = faqs
        if min(map(len, faqs.values())) < 3:
            continue
        opening, following = faqs[first][:2]
        chat = [_asked(opening, first), _asked(following)]
        alike = max(faqs[second], key=lambda faq: _shared(faq["title"], following["title"]))
        if _shared(alike["title"], following["title"]) >= 0.5:
            moves = random.choice(["What about {}?", "And at {}?", "How about {}?"])
            chat.append(_asked(alike) | {"text": moves.format(second)})
        else:
            chat.append(_asked(alike, second))
        chat.append(_asked(random.choice([faq for faq in faqs[second] if faq is not alike])))
        elsewhere = [faq for faq in faqs[first] if _is_apart(faq, faqs[third], chosen[2])][:1]
        chats = [chat, *([_unanswered(faq, third)] for faq in elsewhere)]
        chats += [[_asked(faqs[third][0], third), _unanswered(faq)] for faq in elsewhere]
        yield {"set": "catalogue", "document": text, "chats": chats}


def _places(corpora: Path) -> list[Json]:
    places = (
        p for domain in _read(corpora / "dstc9/knowledge.json").values() for p in domain.values()
    )
    return [place for place in places if place["name"] and len(place["docs"]) > 11]


def _unnamed(place: Json, random: Random, count: int = 9) -> list[Json]:
    """FAQs that do not give away which place they are about."""
    name = re.compile(rf"(the )?{re.escape(place['name'])}( restaurant)?", re.IGNORECASE)
    faqs = [
        {"title": name.sub("it", faq["title"]), "body": name.sub("the place", faq["body"])}
        for faq in place["docs"].values()
    ]
    unnamed = [f for f in faqs if not _shared(place["name"], f"{f['title']} {f['body']}")]
    return _some(unnamed, count, random)


def _statement(faq: Json) -> str:
    found = _VERDICT.match(faq["body"])
    text = (found[2] if found else faq["body"]).strip()
    text = text[0].upper() + text[1:]
    return text if text[-1] in ".!" else f"{text}."


def _asked(faq: Json, name: str = "") -> Json:
    turn: Json = {"text": _naming(faq, name), "evidence": [_statement(faq)]}
    if found := _VERDICT.match(faq["body"]):
        turn["yes"] = found[1].lower() == "yes"
    return turn


def _unanswered(faq: Json, name: str = "") -> Json:
    return {"text": _naming(faq, name), "unanswerable": True}


def _naming(faq: Json, name: str) -> str:
    return f"{faq['title'].rstrip('? ')} at {name}?" if name else faq["title"]


def _is_apart(faq: Json, others: list[Json], place: Json) -> bool:
    """A place's FAQs often repeat each other, so one counts as new only if its words are."""
    name = set(content_stems(place["name"]))
    own = set(content_stems(faq["title"])) - name
    known = {
        stem for other in others for stem in content_stems(f"{other['title']} {other['body']}")
    }
    return len(own - known) > len(own) / 2


def _shared(text: str, other: str) -> float:
    own = set(content_stems(text))
    return len(own & set(content_stems(other))) / max(1, len(own))


def _some(items: list[Json], count: int, random: Random) -> list[Json]:
    return random.sample(items, min(count, len(items)))
