"""The messages that each published corpus gives."""

import hashlib
import shutil
from collections import Counter
from pathlib import Path

import pytest
from corpus_files import (
    FOLDS,
    SENTENCES,
    STORY,
    boolq_lines,
    read,
    recorded_warnings,
    save,
    summary,
    write_dstc11,
)
from driving import messages, teacher, texts, write
from kgdg_tasks.corpora import doc2dial
from parlai.core import build_data
from tiny import evaluate

from kgdg_agents.dialogue import STOCK_FALLBACK
from kgdg_agents.errors import InputError


def speakers(message):
    return [line["speaker"] for line in message["text_lines"]]


@pytest.fixture
def whole(tmp_path):
    """Puts a training file beside a fixture, which is then read whole as the validation set."""

    def _whole(*names):
        for name in names:
            write(tmp_path / name, name)
        return tmp_path

    return _whole


def test_squad_marks_the_sentences_of_its_answers(whole, tmp_path):
    def asked(name, *answers):
        marks = [{"text": text, "answer_start": STORY.index(text)} for text in answers]
        return {"id": name, "question": f"{name}?", "answers": marks}

    questions = [asked("When", "nine", "at nine", "nine"), asked("How", "red.  It"), asked("Why")]
    article = {"title": "Red_ferry", "paragraphs": [{"context": STORY, "qas": questions}]}
    save(tmp_path / "dev-v2.0.json", {"data": [article]})
    found = read("squad2", whole("train-v2.0.json"))
    assert [*map(summary, found)] == [
        ("When?", ["nine", "at nine"], SENTENCES[1:2], True),
        ("How?", ["red. It"], SENTENCES[:2], True),
        ("Why?", [STOCK_FALLBACK], [], False),
    ]
    assert all(m["episode_done"] and texts(m["knowledge"]) == SENTENCES for m in found)
    assert (found[0]["example_id"], found[0]["chosen_topic"]) == ("When/2", "Red ferry")


def test_coqa_is_a_conversation_with_its_rationales(whole, tmp_path):
    def answer(text, span=""):
        start = STORY.index(span) if span else -1
        return {"input_text": text, "span_start": start, "span_end": start + len(span)}

    story = {
        "id": "s",
        "filename": "ferry.txt",
        "story": STORY,
        "questions": [{"input_text": text} for text in ("Rowed?", "Cost?", "Colour?")],
        "answers": [answer("no", "Nobody does"), answer("unknown"), answer("red")],
        "additional_answers": {"0": [answer("No."), answer("free", "ferry"), answer("unknown")]},
    }
    save(tmp_path / "coqa-dev-v1.0.json", {"data": [story]})
    found = read("coqa", whole("coqa-train-v1.0.json"))
    assert [*map(summary, found)] == [
        ("Rowed?", ["no", "No."], ["Nobody does."], True),
        ("Cost?", [STOCK_FALLBACK], [], False),
        ("Colour?", ["red"], None, True),
    ]
    assert [m["episode_done"] for m in found] == [False, False, True]


def test_boolq_says_yes_or_no(whole, tmp_path):
    write(tmp_path / "dev.jsonl", boolq_lines([0, 1]))
    assert [*map(summary, read("boolq", whole("train.jsonl")))] == [
        ("is 0 lit 0", ["Yes."], None, True),
        ("is 1 lit 0", ["No."], None, True),
    ]


def test_clapnq_prefers_the_revised_answer_and_needs_both_files(whole, tmp_path):
    def asked(name, *answers):
        output = [
            {"answer": text, "selected_sentences": marked, "meta": {"round": number}}
            for number, (text, marked) in enumerate(answers, 1)
        ]
        passage = {"title": "Ferry", "sentences": SENTENCES}
        return {"id": name, "input": name, "passages": [passage], "output": output}

    answers = [("Red.", SENTENCES[:1]), ("Red, at nine.", SENTENCES[:2]), ("", SENTENCES[3:])]
    write(tmp_path / "dev/clapnq_dev_answerable.jsonl", [asked("what", *answers)])
    folder = whole("train/clapnq_train_answerable.jsonl")
    with pytest.raises(InputError, match=r"dev_unanswerable\.jsonl is missing. Get .* from"):
        read("clapnq", folder)
    write(tmp_path / "dev/clapnq_dev_unanswerable.jsonl", [asked("why", ("", []))])
    assert [*map(summary, read("clapnq", folder))] == [
        ("what", ["Red, at nine.", "Red."], SENTENCES[:2], True),
        ("why", [STOCK_FALLBACK], [], False),
    ]


def write_doc2dial(folder):
    clauses = [
        "\n\nFares \n",
        "If you are six , ",
        "you pay half. ",
        "Bring : ",
        "A coat ",
        "A hat ",
    ]
    spans = {str(number): {"text_sp": text} for number, text in enumerate(clauses, 7)}
    save(folder / "doc2dial_doc.json", {"doc_data": {"sea": {"Ferry#1_0": {"spans": spans}}}})
    said = [
        ("user", "I am six.", ["8"]),
        ("agent", "Half fare.", ["8", "9"]),
        ("agent", "Got a hat?", ["12"]),
        ("user", "Any cake?", []),
        ("agent", "I cannot tell.", []),
    ]
    turns = [
        {"role": role, "utterance": text, "references": [{"sp_id": key} for key in keys]}
        for role, text, keys in said
    ]
    dialogues = {"sea": {"Ferry#1_0": [{"dial_id": "d", "turns": turns}]}}
    save(folder / "doc2dial_dial_test.json", {"dial_data": dialogues})


def test_doc2dial_joins_clauses_into_sentences(tmp_path):
    write_doc2dial(tmp_path)
    found = read("doc2dial", tmp_path, "test")
    sentence = "If you are six , you pay half."
    assert [*map(summary, found)] == [
        ("I am six.", ["Half fare. Got a hat?"], [sentence, "A hat"], True),
        ("Any cake?", ["I cannot tell."], [], False),
    ]
    assert texts(found[0]["knowledge"]) == ["Fares", sentence, "Bring :", "A coat", "A hat"]
    assert (found[0]["chosen_topic"], found[0]["gold"][0]["title"]) == ("Ferry", "Fares")


def test_doc2dial_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    write_doc2dial(tmp_path / "site")
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "site")
    fetched = []

    def download(url, folder, name):
        fetched.append(shutil.copy(archive, Path(folder, name)))

    monkeypatch.setattr(build_data, "download", download)
    flags = ("kgdg:doc2dial", "-dp", tmp_path / "data")
    with pytest.raises(InputError, match="checksum is wrong"):
        teacher(*flags, datatype="test")
    checksum = hashlib.sha256(Path(archive).read_bytes()).hexdigest()
    monkeypatch.setattr(doc2dial._ARCHIVE, "hashcode", checksum)
    assert [teacher(*flags, datatype="test").num_examples() for _ in range(2)] == [2, 2]
    assert len(fetched) == 2


def test_dstc11_asks_once_for_each_labelled_reply(tmp_path):
    write_dstc11(tmp_path, "test", ["Hi."])
    soup, opening, dogs = found = read("dstc11", tmp_path, "test")
    assert [summary(message)[1:] for message in found] == [
        (["It is hot."], ["Soup 0 was hot."], True),
        (["Try Mo's or Gull."], [], None),
        (["Three."], ["Dogs? Up to 3."], True),
    ]
    assert soup["text"] == "Hi.\nTry Mo's or Gull.\nSoup?"
    assert speakers(soup) == ["partner", "bot", "partner"]
    places = [{piece["title"] for piece in m["knowledge"]} for m in (soup, opening, dogs)]
    assert places[0] == {"The Gull", "Mo's Restaurant"} == places[2] - {"Keel"}
    assert len(places[1]) == 2


def test_a_dstc11_dialogue_stays_in_one_split_with_others_on_its_place(tmp_path):
    write_dstc11(tmp_path, "", [f"Table for {n}." for n in range(12)])
    folds = [read("dstc11", tmp_path, fold) for fold in FOLDS]
    counts = [Counter(message["text"].split("\n")[0] for message in fold) for fold in folds]
    assert [count for fold in counts for count in fold.values()] == [3] * 12
    assert all(len({m["gold"][0]["text"] for m in fold[::3]}) == 1 for fold in folds)


def test_wizard_of_internet_keeps_the_last_pages_for_a_turn_without_a_search(tmp_path):
    def wizard(text, pages, ticks):
        context = {"contents": pages, "selected_contents": ticks}
        return {"action": "Wizard => Apprentice", "text": text, "context": context}

    pages = [
        {"title": "Oars", "url": "oars.example", "content": ["Oars are long.", " "]},
        {"title": "Ferry", "url": "ferry.example", "content": SENTENCES[:2]},
    ]
    actions = [
        {"action": "Wizard => SearchAgent", "text": "ferry times"},
        {"action": "SearchAgent => Wizard", "text": "", "context": {"contents": pages}},
        wizard("Nine, it goes.", pages, [[False], [False, False], [False, True]]),
        {"action": "Apprentice => Wizard", "text": "Thanks."},
        wizard("Welcome.", [], [[True]]),
        {"action": "Apprentice => Wizard", "text": "Bye."},
        wizard("Bye.", pages, [[True], [True, False], [False, False]]),
    ]
    dialogue = {"7": {"apprentice_persona": "I like\nboats.", "dialog_history": actions}}
    folder = write(tmp_path / "wizard_of_interent" / "test.jsonl", [dialogue]).parent
    build_data.mark_done(str(folder), "1.0")
    found = messages("kgdg:wizard_of_internet", "-dp", tmp_path, datatype="test")
    assert [*map(summary, found)] == [
        ("__SILENCE__", ["Nine, it goes."], SENTENCES[1:2], None),
        ("Thanks.", ["Welcome."], [], None),
        ("Bye.", ["Bye."], [], None),
    ]
    assert all(texts(m["knowledge"]) == ["Oars are long.", *SENTENCES[:2]] for m in found)
    assert found[0]["gold"][0]["source"] == "ferry.example"
    assert found[0]["chosen_topic"] == "I like boats."


def test_topical_chat_gives_each_speaker_their_own_reading(tmp_path, monkeypatch):
    warned = recorded_warnings(monkeypatch)
    short, summed = "shortened_wiki_lead_section", "summarized_wiki_lead_section"
    said = [("Hi.", 1, ["Personal Knowledge"]), ("Red!", 2, ["FS1"]), ("It sank.", 1, ["AS1"])]
    content = [{"message": m, "agent": f"agent_{n}", "knowledge_source": s} for m, n, s in said]
    save(tmp_path / "conversations/test_freq.json", {"t": {"article_url": "", "content": content}})
    save(tmp_path / "src/wiki/wiki.json", {short: {"Oars row.": 1}, summed: {"It is red.": 1}})

    def reading(first, second, fact):
        return {
            "agent_1": {"FS1": {"entity": "Oar", short: first, "fun_facts": []}},
            "agent_2": {"FS1": {"entity": "Ferry", summed: second, "fun_facts": [fact]}},
        }

    save(tmp_path / "reading_sets/pre-build/test_freq.json", {"t": reading(1, 1, "t3_id")})
    found = read("topical_chat", tmp_path, "test")
    assert [*map(summary, found)] == [
        ("__SILENCE__", ["Hi."], [], None),
        ("Red!", ["It sank."], None, None),
        ("Hi.", ["Red!"], None, None),
    ]
    assert [message.get("gold_passage") for message in found] == [None, None, "It is red."]
    assert [texts(m["knowledge"]) for m in found] == [["Oars row."], ["Oars row."], ["It is red."]]
    assert "lack the fun facts" in warned[0]

    article = {"article": {"url": "", "headline": "Wreck", "AS1": "It sank.", "AS2": "All swam."}}
    built = reading("Oars row.", "It is red.", "It has a cat") | article
    save(tmp_path / "reading_sets/post-build/test_freq.json", {"t": built})
    gold = [summary(message)[2] for message in read("topical_chat", tmp_path, "test")]
    assert gold == [[], ["It sank."], ["It is red.", "It has a cat"]]


def test_faithdial_says_that_its_pool_is_the_gold(tmp_path, monkeypatch):
    warned = recorded_warnings(monkeypatch)
    said = ["I know ferries.", "Colour?", "Red.", "When?"]
    turns = [
        {"history": said[:2], "knowledge": SENTENCES[0], "response": "Red."},
        {"history": said, "knowledge": SENTENCES[1], "response": "At nine."},
    ]
    save(tmp_path / "test.json", [{"utterances": turns}])
    found = read("faithdial", tmp_path, "test")
    assert [*map(summary, found)] == [
        ("I know ferries.\nColour?", ["Red."], SENTENCES[:1], None),
        ("When?", ["At nine."], SENTENCES[1:2], None),
    ]
    assert speakers(found[0]) == ["bot", "partner"]
    assert "cannot score selection" in warned[0]


def test_mtrags_pools_do_not_give_away_which_turns_have_an_answer(tmp_path):
    def task(number, said, kind, page=None):
        passage = {"document_id": f"{page}_{number}-9-0-9", "title": f"Isle {page}"}
        contexts = [passage | {"text": f"Isle {page}\nGoat {number} lives here."}]
        return {
            "conversation_id": f"c{number}",
            "Collection": "isles",
            "contexts": [] if page is None else contexts,
            "input": [{"text": text} for text in said],
            "targets": [{"text": f"{kind} {number}"}],
            "Answerability": [kind],
        }

    tasks = [task(n, [f"Goat {n}?"], "ANSWERABLE", n // 2) for n in range(30)]
    tasks += [task(n, [f"Goat {n}?", "Here.", "Its age?"], "UNANSWERABLE") for n in range(30)]
    write(tmp_path / "reference.jsonl", tasks)
    folds = [read("mtrag", tmp_path, fold) for fold in FOLDS]
    titles = [{piece["title"] for m in fold for piece in m["knowledge"]} for fold in folds]
    assert sum(map(len, titles)) == 15
    assert {len(message["knowledge"]) for message in folds[0]} == {10}
    for message in folds[0]:
        _, (label,), gold, answerable = summary(message)
        kind, number = label.split()
        own = f"Goat {number} lives here."
        assert (gold, answerable) == (([own], True) if kind == "ANSWERABLE" else ([], False))
        assert (own in texts(message["knowledge"])) == answerable
    assert len({m["knowledge"].index(m["gold"][0]) for m in folds[0] if m["gold"]}) > 3
    assert len({message["example_id"] for fold in folds for message in fold}) == 60


def test_wow_pp_has_several_right_sentences_and_only_a_test_set(tmp_path, trained):
    ratings = [("Café on deck.", 0.6), ("It is red.", 0.9), ("It is red.", 0.9), ("Oars row.", 0.1)]
    rated = [
        {
            "label": f"Ferry <knowledge_separator> {text.encode().decode('latin-1')}",
            "confidence": share,
            "relevance": "relevant" if share > 0.5 else "notRelevant",
        }
        for text, share in ratings
    ]
    dialogue = {"turns": ["I sail.", "On what?"], "topic": "Ferry", "annotated_sentences": rated}
    save(tmp_path / "full_test_random_augmented_wow.json", {"w": dialogue})
    (message,) = read("wow_pp", tmp_path, "test")
    assert summary(message)[1:3] == (["It is red."], ["Café on deck.", "It is red."])
    assert (len(message["knowledge"]), speakers(message)) == (3, ["bot", "partner"])
    report = evaluate(trained, "-t", "kgdg:wow_pp", "--corpus-path", str(tmp_path), "-dt", "test")
    assert "knowledge_mrr" in report and not {"f1", "bleu-4", "ppl", "rouge_l_f"} & report.keys()
    for fold in FOLDS[:2]:
        with pytest.raises(InputError, match=r"measuring alone.* -dt test"):
            read("wow_pp", tmp_path, fold)
