"""What a ParlAI user would try with any agent: stock tasks, mutators, scripts and flags."""

import json
import re

import pytest
from driving import messages, teacher, write
from parlai.core.build_data import mark_done
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.train_model import TrainModel
from parlai.tasks.blended_skill_talk.build import _create_parlai_format
from tiny import FACTS, as_flags, evaluate, load, replies, train_dcdial

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.loading import parse_flags
from kgdg_agents.agents.messages import read_gold
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError

CANDIDATES = [*FACTS[:4], *(f"{word} is it." for word in FACTS[0].split()), "No.", "No."]


@pytest.fixture(scope="module")
def agents(trained, trained_dcdial):
    return {"conddl": load(trained), "dcdial": load(trained_dcdial)}


@pytest.fixture(params=["conddl", "dcdial"])
def agent(request, agents):
    return agents[request.param].clone()


@pytest.fixture
def ranker(agent):
    agent.rank_candidates = True
    return agent


@pytest.fixture
def datapath(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLAI_DATAPATH", str(tmp_path))
    return tmp_path


@pytest.fixture
def wizard_of_internet(datapath):
    def said(action, text, **context):
        return {"action": action, "text": text, "context": context}

    pages = [{"title": "Tea", "url": "tea.example", "content": FACTS[:2]}]
    turns = [
        said("Apprentice => Wizard", "Tell me."),
        said("Wizard => Apprentice", "So.", contents=pages, selected_contents=[[0], [0, 1]]),
        said("Apprentice => Wizard", "Thanks."),
        said("Wizard => Apprentice", "Bye.", contents=[], selected_contents=[[1]]),
    ]
    folder = datapath / "wizard_of_interent"  # ParlAI's spelling.
    dialogue = {"apprentice_persona": "I like tea.", "dialog_history": turns}
    write(folder / "valid.jsonl", [{"1": dialogue}])
    mark_done(str(folder), "1.0")


def examples(source, count=None):
    """The context and gold that an agent gets at each of a teacher's turns."""
    conversation, found = Conversation((), size=-1), []
    for _ in range(count or source.num_examples()):
        message = source.act()
        conversation.update_history(message)
        found.append((conversation.context(), read_gold(message, conversation.pool)))
        conversation.add_reply(message["eval_labels"][0])
        if message["episode_done"]:
            conversation.reset()
    return found


def spoken(context):
    return [("bot" if turn.by_bot else "partner", turn.text) for turn in context.turns]


def chats(path):
    episodes = [json.loads(line)["dialog"] for line in path.read_text().splitlines()]
    return [[act for pair in e for act in pair if act["id"] != "context"] for e in episodes]


def test_wizard_of_the_internet_has_a_pool_and_gold(wizard_of_internet, trained):
    (first, gold), (second, no_gold) = examples(teacher("wizard_of_internet", datatype="valid"))
    assert first.pool == tuple(Piece(fact, "Tea", "tea.example") for fact in FACTS[:2])
    assert (gold, second.pool, no_gold) == (first.pool[1:], (), ())
    report = evaluate(trained, "-t", "wizard_of_internet")
    assert report["empty_pool"] == 0.5 and "knowledge_acc" in report


def test_gold_in_the_text_is_refused_or_else_kept_from_the_history(wizard_of_internet, trained):
    flags = ["-t", "wizard_of_internet", "--prepend-gold-knowledge", "true"]
    with pytest.raises(InputError, match="--knowledge-mode gold"):
        evaluate(trained, *flags)
    prepended = evaluate(trained, *flags, "--knowledge-mode", "gold")
    plain = evaluate(trained, *flags[:2], "--knowledge-mode", "gold")
    assert (prepended["clen"], prepended["ppl"]) == (plain["clen"], plain["ppl"])


@pytest.mark.parametrize("flags", [[], ["--mutators", "flatten"]])
def test_blended_skill_talk_opens_with_a_topic_and_two_turns(datapath, flags):
    suggestions = dict.fromkeys(["convai2", "empathetic_dialogues", "wizard_of_wikipedia"], "")
    episode = {
        "personas": [["i ski.", "i row."], ["i surf.", "i sing."]],
        "context_dataset": "wizard_of_wikipedia",
        "additional_context": "Tea",
        "free_turker_utterance": "A",
        "guided_turker_utterance": "B",
        "dialog": [[0, "C"], [1, "D"], [0, "E"], [1, "F"]],
        "suggestions": [suggestions] * 4,
        "chosen_suggestions": [""] * 4,
    }
    folder = datapath / "blended_skill_talk"
    for fold in ("train", "valid", "test"):
        write(folder / f"{fold}.json", json.dumps([episode]))
    _create_parlai_format(str(folder))
    mark_done(str(folder), "v1.5")
    _, (context, _) = examples(teacher("blended_skill_talk", *flags, datatype="valid"))
    assert (context.topic, context.pool) == ("Tea", (Piece("i surf."), Piece("i sing.")))
    assert spoken(context) == list(zip(["partner", "bot"] * 3, "ABCDE", strict=False))


@pytest.mark.parametrize("task", ["kgdg:sample", "wizard_of_wikipedia", "cmu_dog"])
def test_flattening_keeps_each_turn_with_its_speaker(request, task):
    if task != "kgdg:sample":
        request.getfixturevalue("small_corpora")
    flat = teacher(task, "--mutators", "flatten", datatype="valid")
    assert examples(flat, 3) == examples(teacher(task, datatype="valid"), 3)


def test_flattening_warns_where_lines_are_not_turns(wizard_of_internet, trained, parlai):
    log = parlai("eval_model", "-mf", trained, "-t", "wizard_of_internet", "--mutators", "flatten")
    assert "some lines go to the wrong speaker" in log


def test_lines_of_an_unknown_teacher_are_turns_only_when_it_is_flattened(trained):
    message = {"text": "A\nB\nC", "eval_labels": ["D"], "episode_done": True}
    for flags, speakers in [("", "partner"), ("--mutators flatten", "partner bot partner")]:
        context = (
            load(trained, "-t", "kgdg:sample", *flags.split()).observe(message)["example"].context
        )
        assert [speaker for speaker, _ in spoken(context)] == speakers.split()


def test_a_converted_task_reads_as_the_original_does(parlai, tmp_path):
    knowledge = [{"text": 'It\'s a | b, or "c" in C:\\new.', "title": "Odd"}, "Plain."]
    turns = [
        {"speaker": "user", "text": "Which?"},
        {"speaker": "assistant", "text": "That.", "gold": ["Plain."]},
        {"speaker": "user", "text": "Thanks."},
        {"speaker": "assistant", "text": "Bye.", "gold": []},
    ]
    write(tmp_path / "own" / "valid.jsonl", [{"knowledge": knowledge, "turns": turns}])
    task = ["kgdg:file", "--kgdg-data", tmp_path / "own"]
    parlai("convert_to_parlai", "-t", *task, "-dt", "valid", "-of", "own.txt")
    converted = teacher("fromfile", "--fromfile-datapath", tmp_path / "own.txt", datatype="valid")
    assert examples(converted) == examples(teacher(*task, datatype="valid"))


def test_both_stages_and_an_evaluation_log_to_tensorboard(gpt2, tmp_path):
    train_dcdial(gpt2, tmp_path / "model", "-tblog", "true", "-vstep", "2", "-lstep", "1")
    evaluate(tmp_path / "model", "-tblog", "true", "-tblogdir", str(tmp_path / "eval"))
    logged = b"".join(path.read_bytes() for path in tmp_path.rglob("events.*"))
    for tag in (b"next_acc/valid", b"reply_loss/train", b"corpus_bleu_1/valid"):
        assert tag in logged


def test_self_chats_start_from_a_task_with_its_knowledge(trained, parlai, tmp_path):
    flags = ["-t", "kgdg:sample", "--seed-messages-from-task", "true", "--num-self-chats", "2"]
    parlai("self_chat", "-mf", trained, *flags, "--selfchat-max-turns", "2", "--outfile", "chat")
    openings = {(m["text"], p["text"]) for m in messages("kgdg:sample") for p in m["knowledge"]}
    for opener, reply in chats(tmp_path / "chat.jsonl"):
        assert (opener["text"], reply["evidence"][0]["text"]) in openings


def test_sampled_self_chats_with_a_partner_differ(trained, trained_dcdial, parlai, tmp_path):
    flags = ["-pmf", trained_dcdial, "--inference", "nucleus", "--num-self-chats", "2"]
    flags += ["--selfchat-max-turns", "2", "--precision", "fp32"]
    parlai("self_chat", "-mf", trained, *flags, "--outfile", "chat")
    first, second = chats(tmp_path / "chat.jsonl")
    assert first[0]["text"] != second[0]["text"]


def test_presets_are_found_by_name_unless_a_file_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conddl" / "wow").mkdir(parents=True)
    flags = ["-o", "conddl/wow,conddl/small"]
    opt = TrainModel.setup_args().parse_args(flags)
    assert (opt["task"], opt["lora_rank"]) == ("kgdg:wow", 16)
    assert parse_flags(TrainModel.setup_args(), flags)["lora_rank"] == 16
    write(tmp_path / "conddl" / "small", '{"lora_rank": 3}')
    assert TrainModel.setup_args().parse_args(flags)["lora_rank"] == 3
    with pytest.raises(FileNotFoundError):
        TrainModel.setup_args().parse_args(["-o", "other/wow"])


@pytest.mark.parametrize(
    ("script", "model", "main"),
    [
        ("train_model", "conddl", "--learningrate"),
        ("eval_model", "dcdial", "--world-logs"),
        ("interactive", "conddl", "--persona"),
    ],
)
def test_help_is_short_and_helpall_is_whole(parlai, capsys, script, model, main):
    def flags_under(option):
        with pytest.raises(SystemExit):
            parlai(script, "-m", f"kgdg_agents/{model}", "-t", "kgdg:file", option)
        return set(re.findall(r"--[\w-]+", capsys.readouterr().out))

    short, rare = flags_under("--help"), {"--adam-eps", "--sentence-truncate", "--cuda-graphs"}
    assert {main, "--backbone", "--kgdg-data", "--helpall"} <= short and not rare & short
    assert rare | short <= flags_under("--helpall")


def asked(number=0, **fields):
    return {"text": FACTS[number], "knowledge": FACTS, "label_candidates": CANDIDATES, **fields}


def test_candidates_are_ranked_by_the_loss_that_each_has_as_the_label(ranker):
    (reply,) = replies(ranker, [asked()])
    alone = [asked(eval_labels=[text], label_candidates=None) for text in reply["text_candidates"]]
    scored = replies(ranker, alone)
    losses = [each["metrics"]["loss"].value() for each in scored]
    assert reply["cand_scores"] == pytest.approx(losses, abs=1e-4)
    assert reply["cand_scores"] == sorted(reply["cand_scores"])
    assert sorted(reply["text_candidates"]) == sorted(CANDIDATES)
    assert "text_candidates" not in scored[0]


def test_answers_order_and_batch_do_not_shape_the_candidates(ranker):
    (alone,) = replies(ranker, [asked()])
    ranker.skip_generation = True
    _, *others = replies(
        ranker,
        [
            asked(1, eval_labels=["No."]),
            asked(eval_labels=[FACTS[1]], gold=FACTS[1:2]),
            asked(eval_labels=["No."], gold=[], label_candidates=CANDIDATES[::-1]),
        ],
    )
    for reply in others:
        assert reply["text_candidates"] == alone["text_candidates"]
        assert reply["cand_scores"] == pytest.approx(alone["cand_scores"], abs=1e-4)


@pytest.mark.parametrize("model", ["trained", "trained_dcdial"])
def test_hits_are_reported_in_int8_without_generation(request, tmp_path, model):
    path = write(tmp_path / "turn.txt", "text:Hi\tlabels:No.\tlabel_candidates:Yes.|No.\n")
    flags = ["-mf", str(request.getfixturevalue(model)), "--rank-candidates", "true"]
    flags += ["-t", "fromfile", "--fromfile-datapath", str(path), "--skip-generation", "true"]
    report = EvalModel.main(*flags, "--precision", "int8")
    assert "hits@1" in report and report["hits@5"] == 1


def test_the_whole_pool_is_ranked_with_the_evidence_first(agent):
    pool = [FACTS[2], *FACTS]
    turns = [asked(n, knowledge=pool, eval_labels=["No."], gold=FACTS[:1]) for n in range(4)]
    ranked = replies(agent, turns)
    unmarked = replies(agent, [turn | {"gold": None} for turn in turns])
    assert any(reply["evidence"] for reply in ranked)
    for reply, other in zip(ranked, unmarked, strict=True):
        texts = [pool[index] for index in reply["ranking"]]
        assert sorted(texts) == sorted(FACTS)
        assert [item["text"] for item in reply["evidence"]] in ([], texts[:1])
        assert (reply["text"], reply["evidence"]) == (other["text"], other["evidence"])
        assert not {"ranking", "ranked_pieces"} & other.keys()


@pytest.mark.parametrize("flags", ["--knowledge-mode gold", "--whole-path true"])
def test_there_is_no_ranking_where_the_selector_does_not_choose(trained, cross_encoders, flags):
    turn = asked(eval_labels=["No."], gold=FACTS[:1])
    agent = load(trained, *flags.split(), *as_flags(cross_encoders))
    assert "ranking" not in replies(agent, [turn])[0]


def test_the_first_label_is_the_reference_and_the_history(agent):
    for _ in range(3):
        seen = agent.observe({"text": "Hi", "eval_labels": CANDIDATES, "episode_done": False})
        agent.act()
        assert seen["example"].reference == agent.history.context().turns[-1].text == CANDIDATES[0]
