"""Small model-written files in the publishers' layouts, and ways to read them."""

import json

from driving import messages, texts, write
from parlai.utils import logging, misc

FOLDS = ("train", "valid", "test")
STORY = "The ferry is red.  It sails\nat nine.\n\nWho rows it?\n\nNobody does."
SENTENCES = ["The ferry is red.", "It sails at nine.", "Who rows it?", "Nobody does."]


def save(path, value):
    return write(path, json.dumps(value))


def read(name, folder, fold="valid"):
    datatype = "train:ordered" if fold == "train" else fold
    return messages(f"kgdg:{name}", "--corpus-path", folder, datatype=datatype)


def summary(message):
    """What was heard, the references, the gold, and whether the question has an answer."""
    gold = texts(message["gold"]) if "gold" in message else None
    assert all(piece in message["knowledge"] for piece in message.get("gold", ()))
    labels = message.get("labels") or message["eval_labels"]
    return message["text"], list(labels), gold, message.get("answerable")


def recorded_warnings(monkeypatch):
    said = []
    monkeypatch.setattr(misc, "_seen_logs", set())
    monkeypatch.setattr(logging, "warning", said.append)
    return said


def boolq_lines(numbers, each=1):
    return [
        {
            "question": f"is {n} lit {k}",
            "title": f"Lamp {n}",
            "answer": n % 2 == 0,
            "passage": STORY,
        }
        for n in numbers
        for k in range(each)
    ]


def write_dstc11(folder, part, openings):
    places = {
        str(number): {
            "name": name,
            "reviews": {"0": {"sentences": {"0": f"Soup {number} was hot.", "1": "We left."}}},
            "faqs": {"0": {"question": "Dogs?", "answer": f"Up to {number}."}},
        }
        for number, name in enumerate(["THE GULL", "MO'S RESTAURANT", "OAR", "KEEL"])
    }
    save(folder / "knowledge.json", {"restaurant": places})

    def label(reply, place, **mark):
        cited = {"domain": "restaurant", "entity_id": place, "doc_id": 0} | mark
        return {"target": True, "response": reply, "knowledge": [cited]}

    logs, labels = [], []
    for number, opening in enumerate(openings):
        start = [opening, "Try Mo's or Gull."]
        soup = label("It is hot.", number % 3, doc_type="review", sent_id=0)
        for log, given in [
            ([*start, "Soup?"], soup),
            ([*start, "Soup?"], soup),
            ([opening], {"target": False}),
            ([*start, "Book it.", "Done.", "Dogs at Kiel?"], label("Three.", 3, doc_type="faq")),
            ([*start, "Goodbye."], {"target": False}),
        ]:
            logs.append([{"speaker": "US"[n % 2], "text": text} for n, text in enumerate(log)])
            labels.append(given)
    save(folder / part / "logs.json", logs)
    save(folder / part / "labels.json", labels)
