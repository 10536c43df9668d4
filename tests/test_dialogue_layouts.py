import json
import re
import shlex

import pytest
from driving import messages, texts, write
from kgdg_tasks.own_data.folds import read_folds

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes

ASK, TELL, FACT = "When is the ferry?", "At noon.", "The ferry sails at noon."
ASK_2, TELL_2, FACT_2 = "And the fare?", "Two euros.", "A ticket costs two euros."
SCRIPT = f"Ann: {ASK}\nBot: {TELL}"


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def load(tmp_path, name, content, fields=None, bot=None, notes=None):
    if isinstance(content, dict):
        content = json.dumps(content)
    path = write(tmp_path / name, content)
    folds = read_folds(path, None, bot, ["train"], notes or Notes(), fields)
    return [episode for episodes in folds.values() for episode in episodes]


def exchanges(episode):
    """Each reply that is learned, after the turn before it, and with its pool."""
    turns = episode.turns
    return [
        (turns[i - 1].text if i else None, turns[i].text, [piece.text for piece in turns[i].pool])
        for i in episode.replies()
    ]


ONE_EXCHANGE = {
    "keyed.json": {
        "k1": {
            "passage": FACT,
            "content": [{"agent": "user", "message": ASK}, {"agent": "bot", "message": TELL}],
        }
    },
    "wrapped.json": {"version": 2, "data": [{"knowledge": FACT, "turns": [ASK, TELL]}]},
    "pairs.json": {"story": FACT, "dialog": [[ASK, TELL]]},
    "beside.json": {"knowledge": [[FACT]], "dialog": [[ASK, TELL]]},
    "questions.json": {"context": FACT, "turns": [{"question": ASK, "answer": TELL}]},
    "question.jsonl": [{"query": ASK, "answers": {"text": [TELL]}, "context": FACT}],
    "prompt.jsonl": [{"prompt": [user(ASK)], "completion": TELL, "documents": [FACT]}],
    "repeated.jsonl": [{"history": [ASK], "question": ASK, "reply": TELL, "context": [FACT]}],
    "targets.jsonl": [
        {"input": [user(ASK)], "targets": [assistant(TELL)], "contexts": [{"text": FACT}]}
    ],
    "rows.jsonl": [
        {"chat_id": 4, "knowledge": FACT} | turn for turn in (user(ASK), assistant(TELL))
    ],
    "observation.jsonl": [
        {
            "messages": [
                {"from": "human", "value": ASK},
                {"from": "function_call", "value": '{"name": "sailings"}'},
                {"from": "observation", "value": FACT},
                {"from": "gpt", "value": TELL},
            ]
        }
    ],
    "tool.jsonl": [
        {
            "messages": [
                user(ASK),
                assistant(None, tool_calls=[{"function": {"name": "sailings"}}]),
                {"role": "tool", "content": FACT},
                assistant(TELL),
            ]
        }
    ],
    "pairs.csv": f"Ferries, May\nQuestion;Answer;Passage\n{ASK};{TELL};{FACT}\n",
    "history.tsv": f"history\tresponse\tknowledge\n{[ASK]}\t{TELL}\t{FACT}\n",
    "script.csv": f'persona,conversation\n{FACT},"{SCRIPT}"\n',
    "marked_up.jsonl": [{"persona": FACT, "transcript": f"**Ann:** {ASK}\n(Later)\n*Bot:* {TELL}"}],
}


@pytest.mark.parametrize("name", ONE_EXCHANGE)
def test_every_shape_of_an_exchange_reads_the_same(tmp_path, name):
    (episode,) = load(tmp_path, name, ONE_EXCHANGE[name])
    assert exchanges(episode) == [(ASK, TELL, [FACT])]
    assert len(episode.turns) == 2


def test_keys_are_ids_unless_they_name_splits(tmp_path):
    keyed = {"a": {"turns": [ASK, TELL]}, "b": {"turns": [ASK_2, TELL_2]}}
    assert {episode.dialogue_id for episode in load(tmp_path, "a.json", keyed)} == {"a", "b"}
    path = write(tmp_path / "b.json", json.dumps({"dev": [keyed["a"]], "train": [keyed["b"]]}))
    folds = read_folds(path, None, None, ["train"], Notes())
    assert {fold: e.turns[0].text for fold, (e,) in folds.items()} == {"train": ASK_2, "valid": ASK}
    with pytest.raises(InputError, match="has train and valid, but no `test`"):
        read_folds(path, None, None, ["test"], Notes())


RECORDS = [
    {"history": [ASK], "response": TELL, "knowledge": FACT},
    {"history": [ASK, TELL, ASK_2], "response": TELL_2, "knowledge": FACT_2},
]


@pytest.mark.parametrize("content", [RECORDS, RECORDS[::-1], [{"utterances": RECORDS}]])
def test_histories_and_replies_make_one_dialogue_with_gold(tmp_path, content):
    (episode,) = load(tmp_path, "a.jsonl", content)
    assert exchanges(episode) == [(ASK, TELL, [FACT]), (ASK_2, TELL_2, [FACT_2])]
    assert [episode.turns[i].gold[0].text for i in episode.replies()] == [FACT, FACT_2]


def test_a_history_is_heard_but_not_learned(tmp_path):
    weighted = [user(ASK), assistant(TELL, weight=0), user(ASK_2), assistant(TELL_2, weight=1)]
    for content in (RECORDS[1], {"messages": weighted}):
        (message,) = messages("kgdg:file", "--kgdg-data", write(tmp_path / "a.jsonl", [content]))
        assert (message["text"], message["labels"]) == (f"{ASK}\n{TELL}\n{ASK_2}", (TELL_2,))


def test_a_turn_of_no_weight_does_not_join_the_reply_after_it(tmp_path):
    turns = [user(ASK), assistant("Hm.", weight=0), assistant(TELL)]
    (episode,) = load(tmp_path, "a.jsonl", [{"turns": turns}])
    assert exchanges(episode) == [("Hm.", TELL, [])]


def test_the_last_candidate_is_the_reply(tmp_path):
    opening = {"history": ["__ SILENCE __"], "candidates": [TELL_2, TELL]}
    (episode,) = load(tmp_path, "a.jsonl", [{"personality": [FACT], "utterances": [opening]}])
    assert exchanges(episode) == [(None, TELL, [FACT])]
    assert (episode.turns[0].candidates, episode.turns[0].gold) == ((TELL_2, TELL), None)


def test_questions_that_share_an_id_follow_one_another(tmp_path):
    table = (
        f'id,turn,question,answer\n7,2,{ASK_2},{TELL_2}\n8,1,Which?,"[1, 2]"\n7,1,{ASK},{TELL}\n'
    )
    found = {e.dialogue_id: exchanges(e) for e in load(tmp_path, "a.csv", table)}
    assert found == {"7": [(ASK, TELL, []), (ASK_2, TELL_2, [])], "8": [("Which?", "[1, 2]", [])]}


def test_what_a_record_says_about_its_reply_is_kept(tmp_path):
    record = {
        "input": ASK,
        "passages": [
            {"title": "Boats", "sentences": [FACT, FACT_2]},
            {"document_id": "d2", "text": "Gulls follow the boat. " * 30},
        ],
        "output": [{"answer": TELL, "selected_sentences": [FACT]}, {"answer": "Midday."}],
        "answerability": ["ANSWERABLE"],
    }
    reply = load(tmp_path, "a.jsonl", [record])[0].turns[1]
    assert [(p.title, p.source) for p in reply.pool] == [("Boats", ""), ("Boats", ""), ("", "d2")]
    assert (reply.gold, reply.other_references) == (reply.pool[:1], ("Midday.",))
    assert reply.answerable is True
    assert load(tmp_path, "a.jsonl", [{"question": ASK, "answer": False}])[0].turns[1].text == "No."


def test_names_that_a_list_of_turns_passed_over_stay_unread(tmp_path):
    turns = [{"text": ASK, "agent": "x", "weights": 0}, {"text": TELL, "agent": "y"}]
    (episode,) = load(tmp_path, "a.jsonl", [{"turns": turns, "context": FACT, "title": "Boats"}])
    assert (exchanges(episode), episode.topic) == ([(ASK, TELL, [])], "")


def said(who, line):
    return {"by": who, "line": line}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"n,Sent,Got back\n1,{ASK},{TELL}\n"),
        ("a.csv", f"id,message,response\n1,{ASK},{TELL}\n"),
        ("a.csv", f"call,by,line\nc1,user,{ASK}\nc1,bot,{TELL}\n"),
        ("a.csv", f'n,"Call, typed up"\n1,"{SCRIPT}"\n'),
        ("a.csv", f'id,text\n1,"{SCRIPT}"\n'),
        ("a.jsonl", [{"question": ASK, "solution": TELL}]),
        ("a.jsonl", [{"context": [ASK], "response": TELL}]),
        ("a.jsonl", [{"log": [said("user", ASK), said("bot", TELL)]}]),
        ("a.jsonl", [{"turns": [said("user", ASK), said("bot", TELL)]}]),
        ("a.json", {"lines": [ASK, TELL]}),
    ],
)
def test_a_refusal_shows_a_flag_that_works(tmp_path, name, content):
    with pytest.raises(InputError, match="Found: `") as refusal:
        load(tmp_path, name, content)
    _, fields = shlex.split(re.search(r"Try (--kgdg-fields .*)\.$", str(refusal.value))[1])
    (episode,) = load(tmp_path, name, content, fields)
    assert exchanges(episode) == [(ASK, TELL, [])]


def test_a_refusal_shows_a_bot_that_works(tmp_path):
    with pytest.raises(InputError, match=r"side a, side b\. .* --kgdg-bot 'side b'"):
        load(tmp_path, "a.jsonl", [{"dialogue": f"Side A: {ASK}\nSide B: {TELL}"}])


@pytest.mark.parametrize(
    "task",
    [
        ["kgdg:file", "--kgdg-fields", "turns=Talk, knowledge=B's notes"],
        ["kgdg:file:kgdg_fields=turns;talk+knowledge;bs_notes"],
    ],
)
def test_the_flag_names_columns_also_inside_the_task(tmp_path, task):
    path = write(tmp_path / "a.csv", f'persona,B\'s notes,Talk\n{FACT_2},{FACT},"{SCRIPT}"\n')
    (message,) = messages(*task, "--kgdg-data", path)
    assert (message["labels"], texts(message["knowledge"])) == ((TELL,), [FACT])


PAIR = {"question": ASK, "answer": TELL, "page": FACT}


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        ([PAIR], "knowledge=paeg", "has no `paeg`. Give one of `question`, `answer`, `page`"),
        ([PAIR], "page=knowledge", "Write OURS=YOURS.* Ours are turns, text"),
        ([PAIR], "knowledge", "Write OURS=YOURS"),
        ([PAIR], "knowledge=page,gold=page", "twice"),
        ([PAIR, PAIR | {"answer": " "}], None, "line 2, reply: the reply is empty"),
        ([PAIR | {"knowlege": FACT}], None, "Rename it `knowledge`"),
        ([{"shelf": [{"rows": [PAIR]}]}], None, "Found: `shelf`.* flattened"),
        ([user(ASK), assistant(TELL)], None, "line 1, dialogue_id: the row belongs to no"),
        ([{"conversation": "Nobody is named."}], None, "starts a line with `Name:`"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, content, fields, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, "a.jsonl", content, fields)


@pytest.mark.parametrize(
    ("record", "note"),
    [
        ({"document": "ferries#2", "turns": [ASK, TELL]}, "looks like the name of a document"),
        ({"dialog": [["None", TELL]]}, "the bot speaks first"),
        ({"question": "", "answer": TELL}, "the bot speaks first"),
        ({"dialog": f"{SCRIPT}\nFrom pier 2."}, "is added to the turn before it"),
        ({"messages": [user(ASK), assistant(TELL, weight=0.5)]}, "is read as 1"),
        (PAIR, "add --kgdg-fields knowledge="),
    ],
)
def test_a_doubtful_reading_is_reported(tmp_path, record, note):
    notes = Notes()
    load(tmp_path, "a.jsonl", [record], notes=notes)
    assert any(note in line for line in notes)


COLUMNS = {"question": [ASK, ASK_2], "answer": [TELL, TELL_2], "context": [FACT, FACT_2]}


@pytest.mark.parametrize(
    "content", [COLUMNS, {name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}]
)
def test_a_table_saved_by_column_is_read_by_row(tmp_path, content):
    found = sorted(map(exchanges, load(tmp_path, "a.json", content)))
    assert found == [[(ASK_2, TELL_2, [FACT_2])], [(ASK, TELL, [FACT])]]


@pytest.mark.parametrize(
    "record",
    [
        {"questions": [ASK, ASK_2], "answers": [TELL, TELL_2]},
        {"questions": [ASK, ASK_2], "answers": {"texts": [[TELL], [TELL_2]], "starts": [3, 9]}},
        {"turns": {"speaker": ["user", "bot"] * 2, "text": [ASK, TELL, ASK_2, TELL_2]}},
    ],
)
def test_parallel_lists_in_a_record_are_one_dialogue(tmp_path, record):
    (episode,) = load(tmp_path, "a.jsonl", [record | {"context": FACT}])
    assert exchanges(episode) == [(ASK, TELL, [FACT]), (ASK_2, TELL_2, [FACT])]


def test_parallel_lists_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"`speaker`, `text` .* not lists of one length"):
        load(tmp_path, "a.jsonl", [{"turns": {"speaker": ["user"], "text": [ASK, TELL]}}])


@pytest.mark.parametrize("aside", ["Note: be early.", "Tool: a map."])
@pytest.mark.parametrize(("asker", "bot"), [("Human", "Assistant"), ("Ann", "Bob")])
def test_only_speakers_start_the_turns_of_a_script(tmp_path, aside, asker, bot):
    script = f"System: {FACT}\n{asker}: {ASK}\n{bot}: {TELL}\n{aside}\n"
    script += f"{asker}: {ASK_2}\nTool: {FACT_2}\n{bot}: {TELL_2}"
    (episode,) = load(tmp_path, "a.jsonl", [{"dialogue": script}], bot=bot)
    assert exchanges(episode) == [(ASK, f"{TELL} {aside}", [FACT]), (ASK_2, TELL_2, [FACT, FACT_2])]


def test_a_question_that_quotes_a_script_stays_one_turn(tmp_path):
    record = {"prompt": f"Sum up.\nCustomer: {ASK}\nAgent: {TELL}", "response": FACT}
    assert len(load(tmp_path, "a.jsonl", [record])[0].turns) == 2


@pytest.mark.parametrize(
    "table",
    [
        f"id,question,answer,weight\n1,{ASK},{TELL},0\n1,{ASK_2},{TELL_2},1\n",
        f"id,text,weight\n1,{ASK},\n1,{TELL},0.0\n1,{ASK_2},\n1,{TELL_2},\n",
    ],
)
def test_rows_have_weights_too(tmp_path, table):
    (episode,) = load(tmp_path, "a.csv", table)
    assert (exchanges(episode), len(episode.turns)) == ([(ASK_2, TELL_2, [])], 4)


def test_tools_may_be_parts_of_a_turn(tmp_path):
    call = {"type": "tool_use", "name": "sailings", "input": {}}
    result = {"type": "tool_result", "content": [{"type": "text", "text": FACT}]}
    turns = [user(ASK), assistant([call]), user([result]), assistant([{"text": TELL}])]
    (episode,) = load(tmp_path, "a.jsonl", [{"messages": turns}])
    assert exchanges(episode) == [(ASK, TELL, [FACT])]


@pytest.mark.parametrize("time", ["2023-05-06T09:0{}:00Z", "06.05.2023 09:0{}"])
def test_times_order_rows_and_unread_ones_warn(tmp_path, time):
    rows = [(2, "bot", TELL_2), (2, "user", ASK_2), (1, "bot", TELL), (0, "user", ASK)]
    table = "id,timestamp,role,text\n"
    table += "".join(f"4,{time.format(minute)},{who},{text}\n" for minute, who, text in rows)
    notes = Notes()
    load(tmp_path, "a.csv", table, notes=notes)
    assert "--kgdg-fields turn=NAME" in "".join(notes)
    (episode,) = load(tmp_path, "a.csv", table, "turn=timestamp")
    assert exchanges(episode) == [(ASK, TELL, []), (ASK_2, TELL_2, [])]
