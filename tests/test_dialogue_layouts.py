import json

import pytest
from driving import messages, texts, write
from kgdg_tasks.own_data.teacher import read_folds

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
    ("name", "content", "found", "fields"),
    [
        (
            "a.csv",
            f"Sent,Got back\n{ASK},{TELL}\n",
            "Sent Got_back",
            "question=Sent,reply=Got back",
        ),
        (
            "a.csv",
            f"id,message,response\n1,{ASK},{TELL}\n",
            "id message response",
            "question=message",
        ),
        (
            "a.csv",
            f"n,by,line\n1,user,{ASK}\n1,bot,{TELL}\n",
            "n by line",
            "id=n,text=line,speaker=by",
        ),
        ("a.csv", f'id,text\n1,"{SCRIPT}"\n', "id text", "turns=text"),
        ("a.jsonl", [{"context": [ASK], "response": TELL}], "context response", "history=context"),
        ("a.jsonl", [{"turns": [said("user", ASK), said("bot", TELL)]}], "by line", "text=line"),
        ("a.json", {"lines": [ASK, TELL]}, "lines", "turns=lines"),
    ],
)
def test_an_unknown_layout_lists_its_fields_and_guesses_nothing(
    tmp_path, name, content, found, fields
):
    listed = ", ".join(f"`{field}`" for field in found.split()).replace("_", " ")
    with pytest.raises(InputError, match=f"Found: {listed}. .* --kgdg-fields OURS=YOURS"):
        load(tmp_path, name, content)
    (episode,) = load(tmp_path, name, content, fields)
    assert exchanges(episode) == [(ASK, TELL, [])]


def test_unknown_speakers_are_listed(tmp_path):
    with pytest.raises(InputError, match=r"`side a`, `side b`\. .* --kgdg-bot"):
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
        ([{"document": "ferries#2", "turns": [ASK, TELL]}], None, "is a document's name"),
        ([PAIR | {"context": "Ferry times.pdf"}], None, "is a document's name"),
        ([PAIR | {"weight": "heavy"}], None, "'heavy' is no weight.* ignore=weight"),
        ([PAIR | {"label": 0}], None, "marks all replies as bad.* ignore=label"),
        ([PAIR | {"public": False}], None, "marks all turns as internal.* ignore=public"),
        ([{"prompt": ASK, "best": [user(ASK), assistant(TELL)]}], "reply=best", "turns=NAME"),
        ([{"dialog": f"{SCRIPT}\nManager: {FACT}"}], None, "whether `manager:` starts a turn"),
        ([{"dialog": f"User: A\nB\nBo: C\nUser: D\nBot: {TELL}"}], None, "whether `bo:` starts"),
        ([{"dialog": f"{SCRIPT}\nPier 2.\nInternal note: rude"}], None, "`internal note:` starts"),
        (
            [{"history": ASK, "reply": "A\nB"}, {"history": f"{ASK}\nA\nB\nC", "reply": TELL}],
            None,
            "line 2, history: a turn has several lines",
        ),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, content, fields, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, "a.jsonl", content, fields)


@pytest.mark.parametrize(
    ("record", "note"),
    [
        ({"document": "Ferry times", "turns": [ASK, TELL]}, "Is it only a title"),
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


def learned(episodes):
    return sorted(e.turns[i].text for e in episodes for i in e.replies())


def spoken(episode):
    return [turn.text for turn in episode.turns]


TALK = [ASK, TELL, ASK_2, TELL_2]


def timed(column, times, order):
    rows = [f"4,{times[n]},{('user', 'bot')[n % 2]},{TALK[n]}\n" for n in order]
    return f"id,{column},role,text\n" + "".join(rows)


def minutes(pattern):
    return [pattern.format(n) for n in range(4)]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
@pytest.mark.parametrize(
    ("column", "times"),
    [
        ("timestamp", minutes("2023-05-06T09:0{}:00Z")),
        ("Sent at", minutes("06.05.2023 09:0{}")),
        ("created", minutes("5/6/23 9:0{} AM")),
        ("date", minutes('"Sat, 6 May 2023 09:0{} CEST"')),
        ("ts", minutes("168336360{}.0001")),
        ("CreatedDate", minutes("2023-05-06T09:0{}:00.000+0000")),
        ("date", ["30/04/2023", "01/05/2023", "12/05/2023", "02/06/2023"]),
        (
            "Date,Time",
            ["2023-05-06,22:00", "2023-05-06,23:00", "2023-05-07,9:00", "2023-05-07,9:01"],
        ),
    ],
)
def test_turns_are_sorted_by_their_times(tmp_path, column, times, order):
    (episode,) = load(tmp_path, "a.csv", timed(column, times, order))
    assert spoken(episode) == TALK


@pytest.mark.parametrize("fields", [None, "turn=timestamp"])
def test_rows_of_one_minute_are_backwards_too(tmp_path, fields):
    times = [f"2023-05-06 09:0{n}" for n in (0, 1, 2, 2)]
    (episode,) = load(tmp_path, "a.csv", timed("timestamp", times, (3, 2, 1, 0)), fields)
    assert spoken(episode) == TALK


def test_lists_of_turns_and_exchanges_are_sorted_too(tmp_path):
    times = minutes("2023-05-06 09:0{}")
    turns = [{"text": text, "created_at": time} for text, time in zip(TALK, times, strict=True)]
    pairs = [{"id": 1, "query": TALK[n], "answer": TALK[n + 1], "time": times[n]} for n in (2, 0)]
    for content in ([{"turns": turns[::-1]}], pairs):
        (episode,) = load(tmp_path, "a.jsonl", content)
        assert exchanges(episode) == [(ASK, TELL, []), (ASK_2, TELL_2, [])]


@pytest.mark.parametrize(
    ("column", "times"),
    [
        ("time", ["09:30", "09:20", "09:40", "09:50"]),
        ("date", ["03/04/2023", "02/05/2023", "01/04/2023", "04/04/2023"]),
        ("date", ["2023-05-07", "2023-05-07", "2023-05-06", "2023-05-06"]),
        ("ts", ["1683363609", "", "1683363601", "1683363602"]),
        ("Zeit", minutes("06.05.2023 09:0{}")[::-1]),
    ],
)
def test_times_that_show_a_wrong_order_but_no_right_one_are_refused(tmp_path, column, times):
    table = timed(column, times, range(4))
    with pytest.raises(InputError, match=f"out of order.* ignore={column}"):
        load(tmp_path, "a.csv", table)
    assert spoken(*load(tmp_path, "a.csv", table, f"ignore={column}")) == TALK


@pytest.mark.parametrize(
    "times",
    [
        ["23:58", "23:59", "00:00", "00:01"],
        ["03/04/2023", "02/05/2023", "02/05/2023", "01/06/2023"],
        ["yesterday", "yesterday", "today", "now"],
    ],
)
def test_times_that_allow_the_order_of_the_file_leave_it(tmp_path, times):
    assert spoken(*load(tmp_path, "a.csv", timed("time", times, range(4)))) == TALK


def ticket(column, shown, hidden):
    rows = [("agent", hidden, "Rude."), ("customer", shown, ASK), ("agent", hidden, "Stall her.")]
    rows += [("agent", shown, TELL)]
    return [{"ticket_id": 1, "author": by, column: mark, "text": text} for by, mark, text in rows]


@pytest.mark.parametrize(
    ("column", "shown", "hidden", "fields"),
    [
        ("public", True, False, None),
        ("IsPublished", "TRUE", "FALSE", None),
        ("Visible to customer?", "Yes", "No", None),
        ("private", 0, 1, None),
        ("is_internal_note", None, "yes", None),
        ("visibility", "public", "internal", None),
        ("part_type", "comment", "note", None),
        ("type", "Reply", "Private note", None),
        ("channel", "final", "analysis", None),
        ("intern", False, True, "private=intern"),
    ],
)
def test_internal_notes_are_neither_learned_nor_heard(tmp_path, column, shown, hidden, fields):
    rows, notes = ticket(column, shown, hidden), Notes()
    rows[0]["knowledge"] = FACT
    for content in (rows, [{"messages": rows}]):
        (episode,) = load(tmp_path, "a.jsonl", content, fields, notes=notes)
        assert (spoken(episode), exchanges(episode)) == ([ASK, TELL], [(ASK, TELL, [FACT])])
    assert f"`{column}` marks a turn as internal" in "".join(notes)
    assert f"`{column}` is not read" not in "".join(notes)


@pytest.mark.parametrize(
    "more",
    [
        [{"chat_type": "private"}] * 2,
        [{"private": True}] * 2,
        [{"user_type": "external"}, {"user_type": "internal"}],
        [{"internal_id": 0}, {"internal_id": 1}],
        [{"vote_count": 1}, {"vote_count": 0}],
        [{"label": 3}, {"label": 0}],
        [{"label": "positive"}, {"label": "negative"}],
        [{"label": 0}, {}],
    ],
)
def test_fields_that_only_look_like_marks_change_nothing(tmp_path, more):
    turns = [user(ASK) | more[0], assistant(TELL) | more[1]]
    assert learned(load(tmp_path, "a.jsonl", [{"turns": turns}])) == [TELL]


@pytest.mark.parametrize(
    ("name", "good", "bad", "fields"),
    [
        ("label", True, False, None),
        ("label", True, False, "weight=label"),
        ("weight", 1, 0, None),
        ("user_feedback", "thumbs_up", "thumbs_down", None),
        ("rating", 1, -1, None),
        ("vote", "👍", "👎", None),
        ("is_rejected", False, True, None),
        ("ok", "yes", "no", "weight=ok"),
    ],
)
def test_a_reply_that_is_rated_bad_is_not_learned(tmp_path, name, good, bad, fields):
    rated = [(ASK, TELL, {name: good}), (ASK_2, "Guess.", {name: bad})]
    for content in (
        [{"messages": [user(ask), assistant(tell)]} | mark for ask, tell, mark in rated],
        [{"prompt": [user(ask)], "completion": [assistant(tell)]} | m for ask, tell, m in rated],
        [{"turns": [t for ask, tell, m in rated for t in (user(ask), assistant(tell) | m)]}],
    ):
        assert learned(load(tmp_path, "a.jsonl", content, fields)) == [TELL]
        assert learned(load(tmp_path, "a.jsonl", content, f"ignore={name}")) == [TELL, "Guess."]


@pytest.mark.parametrize("odd", ["1,0", "n/a", "NaN", "#REF!"])
def test_one_odd_cell_does_not_undo_the_other_verdicts(tmp_path, odd):
    table = f"prompt;completion;label\n{ASK};{TELL};{odd}\n{ASK_2};Guess.;0,0\n"
    assert learned(load(tmp_path, "a.csv", table)) == [TELL]


def test_a_bad_reply_is_not_learned_from_a_later_log_either(tmp_path):
    logs = [{"turns": TALK[:2], "label": False}, {"turns": TALK, "label": True}]
    assert learned(load(tmp_path, "a.jsonl", logs)) == [TELL_2]


@pytest.mark.parametrize(
    "replies",
    [
        [assistant(f"<think>\nHm.\n</think>\n\n{TELL}")],
        [assistant(f"Hm.</think>{TELL}")],
        [assistant("<think>Hm.</think>"), assistant(TELL)],
        [assistant([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": TELL}])],
        [assistant([{"text": "Hm.", "thought": True}, {"text": TELL}])],
        [{"role": "reasoning", "content": "Hm."}, assistant(TELL)],
    ],
)
def test_reasoning_is_neither_learned_nor_heard(tmp_path, replies):
    before = [user(ASK), *replies, user(ASK_2)]
    for record in (
        {"messages": [*before, assistant(TELL_2)]},
        {"history": before, "answers": [f"<think>So.</think>{TELL_2}", "<think>So.</think>Two."]},
    ):
        (episode,) = load(tmp_path, "a.jsonl", [record])
        assert spoken(episode) == TALK
    assert episode.turns[-1].other_references == ("Two.",)


@pytest.mark.parametrize(
    ("instruction", "more", "asked"),
    [
        ("Be brief.", ASK, f"Be brief. {ASK}"),
        ("", ASK, ASK),
        (ASK, "", ASK),
        (ASK, "<noinput>", ASK),
        (f"Answer: {ASK}", ASK, f"Answer: {ASK}"),
    ],
)
def test_an_instruction_and_its_input_are_one_turn(tmp_path, instruction, more, asked):
    record = {"instruction": instruction, "input": more, "output": TELL}
    table = f"instruction,input,output\n{instruction},{more},{TELL}\n"
    for name, content in (("a.jsonl", [record]), ("a.csv", table)):
        assert spoken(*load(tmp_path, name, content)) == [asked, TELL]


def test_a_message_outside_any_thread_is_left_out(tmp_path):
    rows = [{"user": "U1", "text": "Morning."}, {"user": "U1", "text": ASK, "thread_ts": "1.5"}]
    rows += [{"user": "U3", "text": "Lunch?"}, {"user": "U2", "text": TELL, "thread_ts": "1.5"}]
    notes = Notes()
    (episode,) = load(tmp_path, "a.jsonl", rows, "id=thread_ts,speaker=user", "U2", notes)
    assert spoken(episode) == [ASK, TELL]
    assert "line 1 (and 1 more): the row belongs to no dialogue" in "".join(notes)


@pytest.mark.parametrize(
    ("column", "partner", "bot"),
    [
        ("direction", "in", "out"),
        ("author_id", 7, 9),
        ("Wer", "user", "bot"),
        ("message_type", "incoming", "outgoing"),
    ],
)
def test_turns_do_not_alternate_against_a_field_that_names_speakers(tmp_path, column, partner, bot):
    rows = [(partner, "Hello."), (partner, ASK), (bot, TELL)]
    table = f"id,{column},text\n" + "".join(f"1,{who},{text}\n" for who, text in rows)
    with pytest.raises(InputError, match=f"`{column}` shows that they do not alternate"):
        load(tmp_path, "a.csv", table)
    assert learned(load(tmp_path, "a.csv", table, f"speaker={column}", str(bot))) == [TELL]


def test_a_named_history_before_a_bare_question_has_two_sides(tmp_path):
    record = {"history": f"Ann: {ASK}\nBo: {TELL}", "question": ASK_2, "reply": TELL_2}
    assert spoken(*load(tmp_path, "a.jsonl", [record])) == TALK


def rated(n):
    prompt = f"Which ferry suits a party of {n} with bicycles?"
    return [{"prompt": prompt, "completion": f"Ferry {n}{k}", "label": k == "a"} for k in "ab"]


def backwards(n):
    turns = [assistant(f"Ferry {n}", ts=1683363609), user(ASK) | {"ts": 1683363601}]
    return [{"turns": turns}]


@pytest.mark.parametrize(
    ("records", "held_out"),
    [
        (
            lambda n: [{"turns": [ASK, f"<think>Hm {n}.</think>Ferry {n}"]}],
            [[4, 14, 21, 24], [0, 26]],
        ),
        (
            lambda n: [{"instruction": "Help.", "input": f"Q{n}", "output": f"Ferry {n}"}],
            [[13], [7, 12, 15, 17, 24]],
        ),
        (
            lambda n: [{"turns": [*ticket("public", True, False)[:3], assistant(f"Ferry {n}")]}],
            [[0, 7, 20, 23, 25, 26], [2, 9]],
        ),
        (rated, [[3, 28], [13]]),
        (backwards, [[1, 14, 17, 19], [13, 24, 25, 28]]),
    ],
)
def test_a_corrected_reading_keeps_the_split_of_earlier_releases(tmp_path, records, held_out):
    path = write(tmp_path / "a.jsonl", [record for n in range(30) for record in records(n)])
    folds = read_folds(path, None, None, [], Notes())
    found = [[int(e.turns[-1].text[6:].strip("a")) for e in folds[f]] for f in ("valid", "test")]
    assert found == held_out
