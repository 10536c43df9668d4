"""`-m kgdg_agents/prompted` and `kgdg compare`, on a tiny chat model and a stand-in server."""

import csv
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import tiny
import torch
import transformers
from driving import messages, write
from parlai.scripts.eval_model import EvalModel
from serving import serving
from test_scoring import evaluate

from kgdg_agents import load
from kgdg_agents.agents.prompted import prompt
from kgdg_agents.agents.prompted.chat_models import LocalChat, RemoteChat
from kgdg_agents.cli import main, reproduce
from kgdg_agents.dialogue import Context, Piece, Turn
from kgdg_agents.errors import InputError

PROMPTED = ("-m", "kgdg_agents/prompted", "-t", "kgdg:sample")
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>assistant:"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"


class StandIn(BaseHTTPRequestHandler):
    """Echoes the last message, except where `faults` names the request's number."""

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = server.faults.get(len(server.requests))
        server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        if fault == "hangs":
            server.is_over.wait()
            return
        if isinstance(fault, tuple):
            status, answer, wait = fault
            self.send_response(status)
            self.send_header("Retry-After", wait)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())
            return
        content = None if fault == "empty" else f"You said: {body['messages'][-1]['content']}"
        if fault == "thinks":
            content = [{"text": "<think>Well,\nso.</think>"}, {"text": content}]
        answer = json.dumps({"choices": [{"message": {"content": content}}]})
        if isinstance(fault, int):
            answer = f"Refused {self.headers['Authorization']}" + " content_filter" * (fault == 400)
        self.send_response(fault if isinstance(fault, int) else 200)
        if fault == "breaks":
            self.send_header("Content-Length", "9999")
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(b"<html>" if fault == "page" else answer.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.faults, server.is_over = [], {}, threading.Event()
        server.flags = (*PROMPTED, "--chat-url", f"http://127.0.0.1:{server.server_port}/v1/")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_over.set()
        server.shutdown()


def replies(log="log.jsonl"):
    lines = Path(log).read_text().splitlines()
    return {m["example_id"]: r["text"] for line in lines for m, r in json.loads(line)["dialog"]}


def echoes():
    turns = messages("kgdg:sample", datatype="valid")
    return {turn["example_id"]: f"You said: {turn['text']}" for turn in turns}


def test_a_request_has_the_pool_and_the_history_but_not_the_answer(server):
    flags = ("--prompt", "Facts {x}:\\n{knowledge}", "--chat-options", '{"temperature": null}')
    evaluate(*server.flags, *flags, "--world-logs", "log.jsonl", "-rf", "report.json")
    first, second = messages("kgdg:sample", datatype="valid")[:2]
    request = server.requests[1]
    system, *said = request["messages"]
    assert system["content"].startswith("Facts {x}:\n")
    assert all(piece["text"] in system["content"] for piece in second["knowledge"])
    assert [m["content"] for m in said] == [first["text"], *first["eval_labels"], second["text"]]
    assert [m["role"] for m in said] == ["user", "assistant", "user"]
    assert (request["path"], request["key"]) == ("/v1/chat/completions", "Bearer made-up-key")
    assert "temperature" not in request and replies() == echoes()
    for saved in ("report.json", "log.metadata"):
        assert json.loads(Path(saved).read_text())["opt"]["prompt"] == flags[1]
    assert not any("made-up-key" in path.read_text() for path in Path().iterdir())


def test_a_chat_shows_the_model_the_best_passages_and_says_it_is_unverified(server, parlai):
    facts = [f"Locker {number} is on floor {number % 7}." for number in range(30)]
    write(Path("lockers.md"), "\n\n".join(f"# {fact[:9]}\n\n{fact}" for fact in facts))
    flags, question = (*server.flags[-2:], "--knowledge-path", "lockers.md"), "Where is locker 12?"
    shown = parlai("interactive", *PROMPTED[:2], *flags, typed=f"{question}\n")
    assert "[verified]: False" in shown and f"[evidence]: {facts[12]} (" in shown
    reply = load(PROMPTED[1], chat_url=flags[1]).chat(Path("lockers.md")).reply(question)
    assert (reply.text, reply.verified) == (f"You said: {question}", False)
    with serving(None, {}, *PROMPTED[:2], *flags) as address:
        asked = {"messages": [{"role": "user", "content": question}]}
        served = requests.post(f"{address}/v1/chat/completions", json=asked).json()
    assert (served["verified"], served["evidence"][0]["marked"]) == (False, [facts[12]])
    for request in server.requests:
        read = [fact for fact in facts if fact in request["messages"][0]["content"]]
        assert len(read) == 3 and facts[12] in read


@pytest.mark.parametrize("batch", [1, 3])
def test_a_timeout_a_429_and_an_empty_reply_are_asked_again(server, batch):
    server.faults = {1: "hangs", 3: 429, 5: "empty", 7: "breaks", 9: "thinks"}
    evaluate(*server.flags, "--chat-timeout", 0.5, "-bs", batch, "--world-logs", "log.jsonl")
    assert replies() == echoes()


@pytest.mark.parametrize(
    ("fault", "message"),
    [("hangs", "--chat-timeout"), (429, "status 429"), (401, "OPENAI_API_KEY"), ("page", "<html>")],
)
def test_a_run_that_gives_up_goes_on_from_its_finished_turns(server, fault, message):
    server.faults = {3: fault}
    flags = (*server.flags, "--chat-retries", 0, "--world-logs", "log.jsonl")
    with pytest.raises(InputError, match=message) as refusal:
        evaluate(*flags, "--chat-timeout", 0.5)
    assert "log.replies" in str(refusal.value) and "made-up-key" not in str(refusal.value)
    with Path("log.replies").open("a") as file:
        file.write('\n{"format": 1, "requ')
    evaluate(*flags)
    assert replies() == echoes() and len(server.requests) == len(echoes()) + 1

    evaluate(*flags, "--prompt", "Another: {knowledge}")
    assert len(server.requests) == 2 * len(echoes()) + 1


@pytest.mark.parametrize("fault", ["empty", 400])
def test_an_empty_or_filtered_reply_is_scored_as_empty_and_not_kept(server, fault):
    server.faults = {1: fault, 2: fault}
    assert evaluate(*server.flags)["empty_rate"] == 1 / len(echoes())
    asked = len(server.requests)
    assert evaluate(*server.flags)["empty_rate"] == 0 and len(server.requests) == asked + 1


def wrote(text, ending="stop"):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": ending}]}, "0"


def refused(status, message, wait="0"):
    return status, {"error": {"message": message}}, wait


def ask(server, *faults, tokens=96, options="{}"):
    server.faults = dict(enumerate(faults))
    chat = RemoteChat("model", tokens, server.flags[-1], options, 5, 2)
    return chat.complete([{"role": "user", "content": "Tea?"}])


@pytest.mark.parametrize(
    "fault", [wrote("You sa", "error"), refused(200, "The model fell over."), refused(529, "Busy.")]
)
def test_a_reply_that_failed_is_asked_for_again_and_never_scored(server, fault):
    assert ask(server, fault) == "You said: Tea?"
    server.requests.clear()
    with pytest.raises(InputError, match="raise --chat-retries"):
        ask(server, fault, fault, fault)


def test_the_wait_is_as_long_as_the_server_asks(server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    for wait in ("0.5", formatdate(time.time() + 100, usegmt=True), "soon"):
        server.requests.clear()
        assert ask(server, refused(429, "Slow down.", wait)) == "You said: Tea?"
    assert waits == [0.5, pytest.approx(100, abs=20), 0]


@pytest.mark.parametrize(
    "fault",
    [
        refused(400, "Invalid prompt: it was flagged."),
        refused(403, "This model requires moderation."),
        wrote("You sa", "content_filter"),
    ],
)
def test_a_flagged_prompt_has_an_empty_reply(server, fault):
    assert ask(server, fault, fault) == ""


def test_fields_that_a_model_refuses_give_way_unless_the_user_set_them(server):
    limit = refused(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
    heat = refused(400, "'temperature' does not support 0 with this model.")
    assert ask(server, limit, heat) == "You said: Tea?"
    last = server.requests[-1]
    assert last["max_completion_tokens"] == 96 and not {"max_tokens", "temperature"} & set(last)
    server.requests.clear()
    with pytest.raises(InputError, match="temperature"):
        ask(server, heat, options='{"temperature": 0}')


@pytest.mark.parametrize(
    "faults",
    [
        [wrote("<think>The user", "length")],
        [wrote(None, "length")],
        [wrote("The user", "length"), wrote("A greeting.</think>Hi.")],
    ],
)
def test_reasoning_that_is_cut_short_is_never_scored(server, faults):
    with pytest.raises(InputError, match="--reply-tokens 4096"):
        ask(server, *faults)
    server.requests.clear()
    assert ask(server, *faults, faults[0], tokens=4096) == ""


def test_a_reply_is_what_follows_the_reasoning_even_if_cut_short(server):
    assert ask(server, wrote("They ask.\n</think>\n\nYes.")) == "Yes."
    server.requests.clear()
    assert ask(server, wrote("Yes, and", "length")) == "Yes, and"


def test_a_model_file_cannot_have_the_key_sent_to_its_own_address(server):
    write(Path("model"), "Weights.")
    write(Path("model.opt"), json.dumps({"model": PROMPTED[1], "chat_url": server.flags[-1]}))
    with pytest.raises(InputError, match="has no model file"):
        evaluate("-mf", "model", "-t", "kgdg:sample")
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--prompt", "prompt.txt"), "has no {knowledge}"),
        (("--chat-url", "127.0.0.1/v1"), "is no address"),
        (("--chat-url", "http://me:key@127.0.0.1/v1"), "saved with the results"),
        (("--chat-options", "[1]"), "no JSON object"),
        (("--reply-file", "notes.txt"), "not a file of saved replies"),
    ],
)
def test_bad_flags_stop_before_any_request(server, flags, message):
    write(Path("notes.txt"), "My notes.")
    with pytest.raises(InputError, match=message):
        evaluate(*server.flags, *flags)
    assert not server.requests and Path("notes.txt").read_text() == "My notes."


def test_a_long_pool_keeps_its_closest_sentences_in_order():
    pool = tuple(map(Piece, ["Tea is hot.", "Rain is wet.", "Green tea is mild.", "Snow is cold."]))
    context = Context((Turn("Green tea?"),), pool)
    assert prompt.within(context, 7) == (pool[0], pool[2])
    assert prompt.within(context, 1) == (pool[2],) and prompt.within(context, 13) == pool


def test_the_user_opens_and_has_the_last_word():
    context = Context((Turn("Hi.", by_bot=True), Turn("Tea?", by_bot=True)), topic="{knowledge}")
    system, *said = prompt.messages_for("{topic} {knowledge}", context, [Piece("{topic}", "T")], 9)
    assert system["content"] == "{knowledge} T:\n- {topic}"
    assert [m["role"] for m in said] == ["user", "assistant", "user"]


def save_chat_model(folder, template=TEMPLATE):
    name = tiny.save_causal(folder, "llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, eos_token="</s>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(name)
    return name


@pytest.mark.parametrize(
    ("template", "laid_out"),
    [
        (TEMPLATE, "<s>system: Be < /s> brief.</s><s>user: Tea?</s><s>assistant:"),
        (NO_SYSTEM + TEMPLATE, "<s>user: Be < /s> brief.\n\nTea?</s><s>assistant:"),
    ],
)
def test_a_local_model_writes_what_transformers_would(tmp_path, template, laid_out):
    name = save_chat_model(tmp_path, template)
    writer = transformers.pipeline("text-generation", name, device="cpu")
    options = {"max_new_tokens": 8, "do_sample": False, "add_special_tokens": False}
    expected = writer(laid_out, return_full_text=False, **options)[0]["generated_text"]
    said = [{"role": "system", "content": "Be </s> brief."}, {"role": "user", "content": "Tea?"}]
    assert LocalChat(name, 8, False, "cpu").complete(said) == expected != ""
    with pytest.raises(InputError, match="has room for 1024"):
        LocalChat(name, 1020, False, "cpu").complete(said)


def test_a_local_models_reasoning_is_left_out_when_its_marks_are_special(tmp_path):
    name = save_chat_model(tmp_path, TEMPLATE + "<think>\n")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    tokenizer.save_pretrained(name)
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tea?"}]

    def writing(text):
        ids = tokenizer.encode(text, add_special_tokens=False)
        chat = LocalChat(name, len(ids), False, "cpu")
        chat._network.generate = lambda given, **_: torch.cat([given, torch.tensor([ids])], 1)
        return chat.complete(said)

    assert writing("They ask.</think>Yes.</s>") == "Yes."
    with pytest.raises(InputError, match="on reasoning"):
        writing("They ask")


def test_a_model_that_is_not_for_chat_is_refused(llama):
    with pytest.raises(InputError, match="no chat template"):
        evaluate(*PROMPTED, "--chat-model", llama["backbone"], "--reply-file", "none")


def test_one_command_compares_systems_with_the_floors(
    trained, cross_encoders, tmp_path, monkeypatch
):
    ran = []

    def run_here(jobs, *_):
        for (step,) in jobs:
            ran.append(step.label)
            EvalModel.main(*step.arguments()[2:])

    monkeypatch.setattr(reproduce, "run_jobs", run_here)
    chat = f"--chat-model {save_chat_model(tmp_path / 'chat')} --reply-tokens 4"
    flags = ["compare", "-t", "kgdg:sample", "-dt", "train:evalmode", "--eval-dialogues", "2"]
    flags += ["--train-fraction", "0.2", "--out", str(tmp_path / "out"), "--no-meteor"]
    flags += ["--supported-model", cross_encoders["checker"], "--system", f"Ours=-mf {trained}"]
    main(flags)
    main([*flags, "--system", f"Chat=-m kgdg_agents/prompted {chat} --prompt 'Use {{knowledge}}'"])
    assert ran == ["Ours", "Chat"]

    with (tmp_path / "out" / "tables.csv").open(encoding="utf-8-sig") as file:
        cells = {(cell["system"], cell["column"]): cell for cell in csv.DictReader(file)}
    for system in ("Ours", "Chat", "Floor: quote the TF-IDF pick"):
        for column in ("F1", "Supported", "Seconds a reply"):
            low, value, high = (float(cells[system, column][k]) for k in ("low", "value", "high"))
            assert low - 1e-9 <= value <= high + 1e-9
        assert float(cells[system, "Seconds a reply"]["value"]) > 0
    assert cells["Chat", "Prompt"]["value"] == "Use {knowledge}"
    with pytest.raises(InputError, match="holds a run of other flags"):
        main([*flags, "--beam-min-length", "3"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--system", "runs/model"], "is not NAME=FLAGS"),
        (["--system", "a=-m repeat_label"], "Two systems"),
        (["-ne", "5"], "--eval-dialogues"),
        (["--metrics", "f2"], "is not one of"),
    ],
)
def test_a_comparison_is_refused_before_it_starts(tmp_path, flags, message):
    common = ["compare", "-t", "kgdg:sample", "--out", str(tmp_path / "out")]
    with pytest.raises(InputError, match=message):
        main([*common, "--system", "A=-m repeat_query", *flags])
    assert not (tmp_path / "out").exists()
