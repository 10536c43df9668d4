import csv
import io
import json

import pytest
from driving import messages, teacher, texts, write
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from kgdg_tasks.episodes import FOLDS
from kgdg_tasks.own_data.teacher import read_folds
from tiny import train, train_dcdial

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes, tidy, wording

quick = settings(max_examples=150, deadline=None, derandomize=True)
HOT, COLD = "Tea is hot.", "Milk, they say, is cold."
TURNS = [{"text": "Hi, you"}, {"text": "It's hot; très.", "gold": HOT}]
DIALOGUE = {"knowledge": [HOT, COLD], "turns": TURNS}
LINE = json.dumps(DIALOGUE)
EXPECTED = [[("Hi, you", False, [HOT, COLD], None), ("It's hot; très.", True, [HOT, COLD], [HOT])]]
HEADER = "dialogue_id,speaker,text,knowledge,gold\n"
FIRST_ROW, SECOND_ROW = f'1,user,"Hi, you","{HOT} {COLD}",\n', f"1,bot,It's hot; très.,,{HOT}\n"
TABLE = HEADER + FIRST_ROW + SECOND_ROW


def read(path, bot=None, knowledge=None, notes=None):
    """Each dialogue's turns, as text, whether by the bot, pool and gold."""
    folds = read_folds(path, knowledge, bot, ["train"], notes or Notes())
    return [
        [
            (
                turn.text,
                turn.by_bot,
                [piece.text for piece in turn.pool + episode.common_pool],
                turn.gold if turn.gold is None else [piece.text for piece in turn.gold],
            )
            for turn in episode.turns
        ]
        for episodes in folds.values()
        for episode in episodes
    ]


def chat(*speakers):
    return {"knowledge": [], "turns": [{"speaker": name, "text": name} for name in speakers]}


SAME = {
    "plain.jsonl": [DIALOGUE],
    "windows.JSONL": f"\ufeff\r\n  {LINE} \r\n \r\n",
    "array.json": json.dumps([DIALOGUE], indent=2),
    "pretty.json": json.dumps(DIALOGUE, indent=2, ensure_ascii=False),
    "case.jsonl": LINE.replace("turns", "Turns ").replace("text", "TEXT").replace("gold", "Gold"),
    "document.jsonl": [{"knowledge": f"{HOT} Milk, they say,\r\nis cold.", "turns": TURNS}],
    "nulls.jsonl": [
        DIALOGUE | {"id": None, "turns": [TURNS[0] | {"gold": float("nan")}, TURNS[1]]}
    ],
    "per_turn.jsonl": [{"turns": [TURNS[0] | {"knowledge": [HOT, COLD]}, TURNS[1]]}],
    "ids.jsonl": [
        {
            "knowledge": [{"id": 7, "title": "Tea", "text": HOT}, {"id": "b", "text": COLD}],
            "turns": ["Hi, you", TURNS[1] | {"gold": ["7"]}],
        }
    ],
    "messages.jsonl": [
        {
            "messages": [
                {"role": "system", "content": f"{HOT} {COLD}"},
                {"role": "User", "content": [{"type": "text", "text": "Hi, you"}]},
                {"role": "assistant", "content": "It's hot; très.", "gold": " tea is  hot"},
            ]
        }
    ],
    "plain.csv": TABLE,
    "windows.csv": "\ufeff" + TABLE.replace("\n", " \r\n"),
    "mac.csv": TABLE.replace("\n", "\r").replace("è", "e\u0300"),
    "gaps.csv": f"\n{HEADER},,,,\n \n{FIRST_ROW}\n{HEADER}{SECOND_ROW}",
    "headings.csv": "Conversation ID, Role, Message , Document,GOLD,\n" + FIRST_ROW + SECOND_ROW,
    "merged_cells.csv": HEADER + FIRST_ROW + SECOND_ROW[1:],
    "semicolons.csv": f"sep=;\nid;text;knowledge;gold\n1;Hi, you;{HOT} {COLD}\n"
    f'1;"It\'s hot; très.";;{HOT}',
    "tabs.tsv": f"text\tgold\tid\tknowledge\nHi, you\t\t1\t{[HOT, COLD]}\n"
    f"It's hot; très.\t{json.dumps([HOT])}\t1",
    "numpy.csv": f'{HEADER}1,user,"Hi, you","[{HOT!r}\n {COLD!r}]",\n\ufeff{HEADER}{SECOND_ROW}',
    "sorted.csv": f",turn,{HEADER}0,10,{SECOND_ROW}1,9,{FIRST_ROW}",
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_a_dialogue_reads_the_same(tmp_path, name):
    notes = Notes()
    assert read(write(tmp_path / name, SAME[name]), notes=notes) == EXPECTED
    assert not list(notes)


def with_reply(**changes):
    return [DIALOGUE, DIALOGUE | {"turns": [TURNS[0], TURNS[1] | changes]}]


REFUSED = [
    ("a.jsonl", with_reply(text=" "), "line 2, turn 2, text: the turn has no text"),
    ("a.jsonl", with_reply(text=True), "line 2, turn 2, text: True is not text"),
    ("a.jsonl", with_reply(text=[{"type": "image"}]), "turn 2, text: .* is not text"),
    ("a.jsonl", with_reply(text="cut \ud83d"), "turn 2, text: .*half a character"),
    (
        "a.jsonl",
        with_reply(gold="Tea is green."),
        "line 2, turn 2, gold: 'Tea is green.' is neither",
    ),
    ("a.jsonl", with_reply(gold=0), "gold: '0' is neither"),
    ("a.jsonl", with_reply(Text="Twice"), "line 2, turn 2: `text` is given twice"),
    ("a.jsonl", with_reply(role="bot"), "line 2, turn 1, speaker: .* does not"),
    ("a.jsonl", [DIALOGUE | {"turns": TURNS[::-1]}], "turn 1, gold: only the bot's"),
    ("a.jsonl", [{"knowlege": [], "turns": TURNS}], "line 1: `knowlege` .* Rename it `knowledge`"),
    ("a.jsonl", [DIALOGUE | {"knowledge": 7}], "line 1, knowledge: 7 is no knowledge"),
    ("a.jsonl", [DIALOGUE | {"knowledge": [HOT, {"id": 1}]}], "knowledge, item 2: .* no `text`"),
    (
        "a.jsonl",
        [DIALOGUE | {"knowledge": [{"id": 1, "text": HOT}, {"id": "1", "text": COLD}]}],
        "item 2, id: two pieces",
    ),
    ("a.jsonl", [DIALOGUE, {"turns": []}], "line 2, turns: the dialogue has no list"),
    ("a.jsonl", [{"turns": ["Alone"]}], "no dialogue in the file has a turn by the bot"),
    ("a.jsonl", f"{LINE}\n\n{LINE[:-1]}\n{LINE}\n", "line 4, column 1: .* starts on line 3"),
    ("a.jsonl", '{"turns": [], "turns": []}', "line 1: the key `turns` is given twice"),
    ("a.jsonl", "[" * 100_000, "nested too deeply"),
    ("a.json", f"[\n{LINE},\n\n{{}}\n]", "line 4, turns"),
    ("a.json", "[ ]", "is empty"),
    ("a.jsonl", [{"turns": [["Hi", "Yo", "A"]]}], "turn 1: the turn is a list"),
    ("a.jsonl", [DIALOGUE | {"knowledge": "# Tea It is hot."}], "only a `#` heading"),
    ("a.csv", 'id,text\n1,"Jaws\n1,Yes\n1,It is 5"\n', "line 2: a quote mark takes in the rows"),
    ("a.csv", "id,role,text\n1,user,Hi\n2,bot,Yo\n", "dialogue_id: no two rows share one"),
    ("a.xlsx", "", "not a .jsonl"),
    ("a.csv", TABLE.encode("cp1252"), "line 3: .* not UTF-8"),
    ("a.csv", TABLE.encode("utf-16"), "line 1: .* not UTF-8"),
    ("a.csv", FIRST_ROW + SECOND_ROW, "Found: `1`, `user`, .* a table needs a header"),
    ("a.csv", HEADER, "no rows"),
    ("a.csv", "\n", "is empty"),
    ("a.csv", "speaker,text\nuser,Hi\n", "line 2, dialogue_id: .* Give a `dialogue_id` column"),
    ("a.csv", TABLE + ",user,Hi\n", "line 4, dialogue_id"),
    ("a.csv", "id,text\n1,Hi, you\n", "line 2: the row has a cell under no heading"),
    ("a.csv", 'id,text\n1,"Two\nlines"\n1,"Open\n1,"Next"\n', "line 4: the row cannot be read"),
    ("a.csv", "id,text,gold\n1,Hi,\n1,Yo,['cut\n", "line 3, gold: the cell starts as a list"),
    ("a.csv", "id,turn,text\n1,1,Hi\n1,two,Yo\n", "line 3, turn: 'two' is not a number"),
    ("a.csv", "id,turn,text\n1,1,A\n1,2,B\n1,1,C\n", "line 4, turn: line 2 has the same"),
    (
        "a.jsonl",
        [chat("ann", "bo")],
        "turn 1, speaker: .* `ann`, `bo`. Name the bot with --kgdg-bot",
    ),
    ("a.jsonl", [chat("user", "system")], "--kgdg-bot"),
    ("a.jsonl", [chat("ann", "agent bob", "agent")], "turn 2, speaker: .*`agent bob` is the bot"),
    ("a.jsonl", [chat("user", "assistant", "user", "asistant")], "turn 4, speaker: .*`asistant`"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_is_wrong_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("a.csv", f"Text\nOur chats, May\n{TABLE}", "line 1 (and 1 more): a line above the header"),
        ("a.csv", "id,text\n1,A\n2,B\n1,C\n", "line 4: rows with one dialogue_id lie apart"),
        ("a.jsonl", [DIALOGUE | {"rating": 5}], "line 1: `rating` is not read"),
        ("a.jsonl", [chat("user", "bot"), chat("user")], "line 2: the dialogue has no turn by"),
        ("a.csv", HEADER + FIRST_ROW + "1,bot,Yes, it is", "line 3: the row has fewer cells"),
        ("a.jsonl", [chat("ann", "bo", "agent")], "all speakers but the bot are read as"),
        ("a.jsonl", [chat("bot", "user")], "line 1, turn 2: the last turn has no reply"),
        ("a.jsonl", [{"turns": ["A", "B"]}], "line 1: the dialogue has no `knowledge`"),
        ("a.jsonl", [{"knowledge": ["a " * 200], "turns": ["A", "B"]}], "item 1: a piece has over"),
    ],
)
def test_what_is_passed_over_is_reported(tmp_path, name, content, note):
    notes = Notes()
    read(write(tmp_path / name, content), notes=notes)
    assert any(note in line for line in notes)


@pytest.mark.parametrize(
    ("speakers", "flag", "expected"),
    [
        (["Customer", "Acme"], None, [("Customer", False), ("Acme", True)]),
        (["agent", "Ann", "Bo", "AI"], None, [("agent", True), ("Ann Bo", False), ("AI", True)]),
        (["developer", "user", "tool", "ai"], None, [("user", False), ("ai", True)]),
        (["user", "system"], "System", [("user", False), ("system", True)]),
        (["user", "bot"], "user", [("user", True), ("bot", False)]),
        (["Ann", "Bo", "Cy"], "bo, cy", [("Ann", False), ("Bo Cy", True)]),
    ],
)
def test_who_the_bot_is(tmp_path, speakers, flag, expected):
    (turns,) = read(write(tmp_path / "a.jsonl", [chat(*speakers)]), bot=flag)
    assert [turn[:2] for turn in turns] == expected


def test_a_quote_mark_in_a_plain_tsv_is_text(tmp_path):
    said = ['"Jaws" is good', '"It is', 'It is 5"', '"A ""quoted"" cell"']
    path = write(tmp_path / "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in said))
    assert [turn[0] for turn in read(path)[0]] == [*said[:3], 'A "quoted" cell']


def test_a_bot_that_never_speaks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--kgdg-bot cy is no speaker .* one of: `ann`, `bo`"):
        read(write(tmp_path / "a.jsonl", [chat("ann", "bo")]), bot="Cy")


@pytest.mark.parametrize(
    ("gold", "expected"),
    [
        (None, None),
        ("", None),
        ([], []),
        ("no_passages_used", []),
        (["k2", HOT], [COLD, HOT]),
        ("k1; k2", [HOT, COLD]),
        ({"id": "k2"}, [COLD]),
        (3.0, ["Three."]),
        (f"{HOT} {COLD}", [HOT, COLD]),
        ("they say, is cold", [COLD]),
    ],
)
def test_ways_to_name_gold(tmp_path, gold, expected):
    pieces = [{"id": "k1", "text": HOT}, {"id": "k2", "text": COLD}, {"id": 3, "text": "Three."}]
    dialogue = {"knowledge": pieces, "turns": ["Hi", {"text": "Yo", "gold": gold}]}
    assert read(write(tmp_path / "a.jsonl", [dialogue]))[0][1][3] == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("knowledge.txt", f"{HOT}\n{COLD}\n"),
        ("Knowledge.md", f"# Drinks\n\n- {HOT}\n- {COLD}\n"),
        ("knowledge.json", json.dumps([HOT, {"id": 2, "text": COLD}])),
        ("knowledge.json", json.dumps({"knowledge": f"{HOT} {COLD}"})),
        ("knowledge.jsonl", [{"text": HOT}, {"text": COLD}]),
        ("knowledge.csv", f"ID;Title;Text\n1;Tea;{HOT}\n2;Milk;{COLD}\n"),
    ],
)
def test_knowledge_for_all_dialogues_in_a_file_of_its_own(tmp_path, name, content):
    knowledge = write(tmp_path / name, content)
    dialogues = write(tmp_path / "Train.jsonl", [{"turns": TURNS}])
    assert read(tmp_path) == read(dialogues, knowledge=knowledge) == EXPECTED


def test_a_turns_knowledge_lasts_until_replaced_and_adds_to_the_rest(tmp_path):
    turns = ["a", {"text": "b", "knowledge": ["B."]}, "c", {"text": "d", "knowledge": []}]
    path = write(tmp_path / "a.jsonl", [{"knowledge": ["Own."], "turns": turns}])
    common = write(tmp_path / "k.txt", "All.")
    first, second = messages("kgdg:file", "--kgdg-data", path, "--kgdg-knowledge", common)
    assert texts(first["knowledge"]) == ["B.", "Own.", "All."]
    assert texts(second["knowledge"]) == ["Own.", "All."]
    assert second["text_lines"][0]["knowledge"] == first["knowledge"]


@pytest.mark.parametrize("said", ["your persona: i surf.", "__SILENCE__", "Tea"])
def test_what_a_person_says_is_never_read_as_markup(tmp_path, said):
    path = write(tmp_path / "a.jsonl", [{"topic": "Tea", "knowledge": [], "turns": [said, "Ok"]}])
    conversation = Conversation((), size=-1)
    conversation.update_history(*messages("kgdg:file", "--kgdg-data", path))
    assert (conversation.get_history_str(), conversation.context().pool) == (said, ())


def split(path, numbers):
    write(path, [{"knowledge": [], "turns": [f"Q{n}", "A"]} for n in numbers])
    folds = read_folds(path, None, None, ["train"], Notes())
    return {fold: [int(e.turns[0].text[1:]) for e in folds[fold]] for fold in FOLDS}


def test_the_split_survives_new_and_moved_dialogues_and_keeps_copies_together(tmp_path):
    small = split(tmp_path / "a.jsonl", range(30))
    # People's results rest on the split, so it may never change.
    assert (small["valid"], small["test"]) == ([11, 23, 25], [2])
    large = split(tmp_path / "b.jsonl", [*range(1000)[::-1], *range(30)])
    for fold, share in zip(FOLDS, (0.8, 0.1, 0.1), strict=True):
        assert sorted(n for n in large[fold] if n < 30) == sorted(small[fold] * 2)
        assert len(large[fold]) / 1030 == pytest.approx(share, abs=0.03)


def test_a_small_file_fills_train_first_then_valid_then_test(tmp_path):
    for start in range(20):
        for size, expected in [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1])]:
            folds = split(tmp_path / "a.jsonl", range(start, start + size))
            assert [len(folds[fold]) for fold in FOLDS] == expected


def test_a_folders_faults(tmp_path):
    write(tmp_path / "train.jsonl", [DIALOGUE])
    write(tmp_path / "dev.csv", TABLE)
    write(tmp_path / "train_2.jsonl", [DIALOGUE])
    notes = Notes()
    read(tmp_path, notes=notes)
    (unread,) = notes
    assert "train_2.jsonl: the file is not read" in unread
    with pytest.raises(InputError, match="has no test file"):
        teacher("kgdg:file", "--kgdg-data", tmp_path, datatype="test")
    write(tmp_path / "valid.jsonl", [DIALOGUE])
    with pytest.raises(InputError, match=r"both dev\.csv and valid\.jsonl"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Add --kgdg-data"),
        ("--kgdg-data b", "does not exist"),
        ("--kgdg-data a.csv", "too few"),
    ],
)
def test_training_is_refused_before_it_starts(backbones, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(write(tmp_path / "a.csv", TABLE).parent)
    with pytest.raises(SystemExit, match=message):
        train(backbones, "model", "-t", "kgdg:file", *flags.split())
    assert not (tmp_path / "model").exists()


sentence = st.text("ab é猫,;|\t\n\"'[]#=\u2028", min_size=1, max_size=12).filter(str.split)


@quick
@given(
    st.lists(
        st.lists(st.tuples(sentence, sentence), min_size=1, max_size=2), min_size=1, max_size=3
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_survives_both_formats(tmp_path_factory, dialogues, separator, quoting):
    folder = tmp_path_factory.getbasetemp()
    turns = [[text for pair in pairs for text in pair] for pairs in dialogues]
    # Dialogues that open alike may be merged.
    assume(len({wording(tidy(said[0])) for said in turns}) == len(turns))
    # Such a cell of a TSV looks just like whole rows with stray quote marks.
    assume(separator != "\t" or not any({"\t", "\n"} <= set(t) for said in turns for t in said))
    table = io.StringIO()
    rows = [("id", "text"), *((n, text) for n, said in enumerate(turns) for text in said)]
    csv.writer(table, delimiter=separator, quoting=quoting).writerows(rows)
    lines = "\n".join(json.dumps({"turns": said}, ensure_ascii=False) for said in turns)
    found = read(write(folder / "any.csv", table.getvalue()))
    assert found == read(write(folder / "any.jsonl", lines))
    expected = [[" ".join(text.split()) for text in said] for said in turns]
    assert sorted([turn[0] for turn in dialogue] for dialogue in found) == sorted(expected)


keys = st.sampled_from(["turns", "text", "knowledge", "gold", "role", "id", "title", "topic"])
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "bot", HOT]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@quick
@given(st.dictionaries(keys, anything, max_size=2), st.dictionaries(keys, anything, max_size=2))
def test_any_json_loads_or_is_refused_by_name(tmp_path_factory, outer, inner):
    dialogue = DIALOGUE | {"turns": [TURNS[0], TURNS[1] | inner]} | outer
    path = write(tmp_path_factory.getbasetemp() / "odd.jsonl", [dialogue])
    try:
        assert all(isinstance(turn[0], str) and turn[0] for turn in read(path)[0])
    except InputError as error:
        assert str(error).startswith(f"{path}, line 1")


def test_dcdial_trains_on_a_file_that_holds_out_one_reply(gpt2, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"turns": ["Hi", f"Reply {n}"]} for n in range(4)])
    assert teacher("kgdg:file", "--kgdg-data", path, datatype="valid").num_examples() == 1
    valid, _ = train_dcdial(gpt2, tmp_path / "model", "-t", "kgdg:file", "--kgdg-data", str(path))
    assert valid["exs"] == 1
