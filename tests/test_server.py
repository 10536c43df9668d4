"""The JSON API of `kgdg serve`."""

import asyncio
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from fastapi import HTTPException
from fpdf import FPDF
from serving import serving, started
from tiny import FACTS

from kgdg_agents.cli import main
from kgdg_agents.web import service
from kgdg_agents.web.limits import Limits, Queue


@pytest.fixture(scope="module")
def api(trained_for_keywords, cross_encoders):
    """In fp32, where no reply depends on its batch."""
    flags = ["--max-chats", "40", "--max-request-bytes", "5000", "--persona", "I surf."]
    flags += ["--max-upload-seconds", "2", "--precision", "fp32"]
    with serving(
        trained_for_keywords, cross_encoders, "--evidence-threshold", "0.9", *flags
    ) as address:
        yield f"{address}/api/v1"


def open_chat(api, **body):
    response = requests.post(f"{api}/chats", json=body)
    assert response.status_code == 201, response.text
    return f"{api}/chats/{response.json()['id']}"


def test_twenty_chats_at_once_reply_as_they_would_alone(api):
    def talk(number):
        fact = f"Locker {number} opens with the code {7 * number}."
        chat = open_chat(api, knowledge=[fact])
        answers = [requests.post(f"{chat}/replies", json={"text": t}) for t in (fact, f"{fact}?")]
        assert requests.delete(chat).status_code == 204
        for answer in answers:
            assert answer.status_code == 200, answer.text
            assert [item["text"] for item in answer.json()["evidence"]] == [fact]
        return [answer.json() | {"plan": None} for answer in answers]

    with ThreadPoolExecutor(20) as pool:
        together = list(pool.map(talk, range(20)))
    assert together == [talk(number) for number in range(20)]


def test_a_chat_starts_with_the_knowledge_of_the_flags(api):
    pieces = requests.post(f"{api}/chats").json()["pieces"]
    assert pieces == [{"text": "I surf.", "title": "", "source": "--persona", "file": None}]


def test_an_upload_is_read_by_its_name_and_a_bad_one_changes_nothing(api):
    chat = open_chat(api)
    table = "\ufeffQuestion;Answer\r\nIs it hot?;Very.\r\nWhy?;It boils.".encode()
    assert requests.put(f"{chat}/file", table, params={"name": "dir/faq.csv"}).ok
    refusal = requests.put(f"{chat}/file", b"\xff", params={"name": "b.txt"})
    assert refusal.status_code == 400 and refusal.json()["detail"].startswith("b.txt, line 1")
    (cited,) = requests.post(f"{chat}/replies", json={"text": "Hi", "pin": 1}).json()["evidence"]
    assert (cited["text"], cited["source"], cited["index"]) == ("It boils.", "faq.csv:3", 1)


def test_files_are_added_listed_and_removed_beside_text_and_a_persona(api):
    def texts(response):
        return [piece["text"] for piece in response.json()["pieces"]]

    pdf = FPDF()
    pdf.set_font("Helvetica")
    for text in ("", FACTS[1], ""):
        pdf.add_page()
        pdf.cell(180, text=text)
    chat = open_chat(api, knowledge=FACTS[:1], persona="I ski.")
    for name, data in [("b.txt", "Old."), ("a.pdf", bytes(pdf.output())), ("b.txt", FACTS[2])]:
        added = requests.post(f"{chat}/files", data, params={"name": name})
    assert texts(added) == [*FACTS[:3], "I ski."]
    assert added.json()["pieces"][1]["source"] == "a.pdf, page 2"
    files = [{"name": "a.pdf", "pages": 3}, {"name": "b.txt", "pages": None}]
    assert requests.get(f"{chat}/files").json()["files"] == added.json()["files"] == files
    (cited,) = requests.post(f"{chat}/replies", json={"text": FACTS[2]}).json()["evidence"]
    assert (cited["file"], cited["marked_texts"]) == ("b.txt", [FACTS[2]])

    for status in (200, 400):
        assert requests.delete(f"{chat}/files", params={"name": "a.pdf"}).status_code == status
    requests.put(f"{chat}/knowledge", json={"knowledge": FACTS[3], "keep_files": True})
    requests.put(f"{chat}/persona", json={"persona": ["I row."]})
    assert texts(requests.get(f"{chat}/knowledge")) == [FACTS[3], FACTS[2], "I row."]
    assert texts(requests.put(f"{chat}/file?name=c.txt", "Alone.")) == ["Alone.", "I row."]


def test_closing_its_chat_or_the_server_stops_the_reading_of_a_file(
    trained_for_keywords, cross_encoders, tmp_path, monkeypatch
):
    def until(condition):
        assert any(condition() or time.sleep(0.02) for _ in range(3000))

    # Read to its end, this would be refused for the size of its index, with another status.
    long = "\n\n".join(f"Locker *{n}* opens. It is [blue](#{n})." for n in range(200_000))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with (
        started(trained_for_keywords, cross_encoders) as (server, address),
        ThreadPoolExecutor() as pool,
    ):
        for status in (404, 503):
            chat = open_chat(f"{address}/api/v1")
            upload = pool.submit(requests.post, f"{chat}/files?name=long.md", long)
            until(lambda: any(tmp_path.glob("*/long.md")))
            requests.delete(chat) if status == 404 else server.terminate()
            assert upload.result().status_code == status
            until(lambda: not any(tmp_path.glob("*/long.md")))
        until(lambda: not server.is_alive())


def test_a_declined_question_comes_with_the_nearest_passages(api):
    chat = open_chat(api, knowledge=FACTS, persona="")
    reply = requests.post(f"{chat}/replies", json={"text": "Who rules Peru?"}).json()
    assert (reply["origin"], reply["evidence"], len(reply["nearest"])) == ("fallback", [], 3)
    for item in reply["nearest"]:
        assert [FACTS[index] for index in item["passage"]] == [item["text"]]
        assert 0 < item["confidence"] < 1


def test_a_path_in_a_request_is_only_text(api, tmp_path):
    (tmp_path / "private.txt").write_text("A secret.")
    opened = requests.post(f"{api}/chats", json={"knowledge": str(tmp_path / "private.txt")})
    assert opened.json()["pieces"][0]["text"] == str(tmp_path / "private.txt")


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"json": {"txt": "Hi"}}, 422, "body.text: Field required"),
        ({"data": "{", "headers": {"Content-Type": "application/json"}}, 422, "JSON"),
        ({"json": {"text": "Hi", "pin": -1}}, 400, "Give an index"),
        ({"json": {"text": "\ud83d"}}, 400, "half a character"),
        ({"json": {"text": "Hi", "keywords": ["\ud83d"]}}, 400, "half a character"),
        ({"json": {"text": "long " * 1001}}, 413, "--max-request-bytes"),
        ({"data": iter([b" " * 3000] * 2)}, 413, "--max-request-bytes"),
        ({"json": {"text": "Hi"}, "headers": {"Origin": "http://site.invalid"}}, 403, "another"),
        ({"json": {"text": "Hi"}, "headers": {"Host": "site.invalid"}}, 403, "localhost"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(api, options, status, cause):
    chat = open_chat(api, knowledge=FACTS)
    response = requests.post(f"{chat}/replies", **options)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    requests.delete(chat)
    assert requests.post(f"{chat}/replies", json={"text": "Hi"}).status_code == 404


def test_a_stalled_upload_holds_no_place_and_times_out(api):
    chat, root = urlsplit(open_chat(api)), api.removesuffix("/api/v1")
    with socket.create_connection((chat.hostname, chat.port), timeout=60) as stalled:
        head = f"PUT {chat.path}/file?name=a.txt HTTP/1.1\r\nHost: {chat.netloc}\r\n"
        stalled.sendall(f"{head}Content-Length: 99\r\n\r\nThe start".encode())
        assert requests.get(f"{root}/health").json() == {"status": "ok", "queued": 0}
        assert stalled.recv(99).startswith(b"HTTP/1.1 408")


def test_a_history_can_be_given(api):
    def goes_on(*turns):
        chat = open_chat(api, knowledge=FACTS)
        assert requests.put(f"{chat}/history", json={"turns": turns}).status_code == 204
        reply = requests.post(f"{chat}/replies", json={"text": "Tell me more."})
        return reply.json()["evidence"][0]["index"]

    assert goes_on() == 0
    assert goes_on({"text": "Eggs?"}, {"text": "It has six speckled eggs.", "by_bot": True}) == 3


def test_every_route_is_described(api):
    paths = requests.get(api.replace("api/v1", "openapi.json")).json()["paths"]
    assert {"/health", "/v1/chat/completions", "/api/v1/chats/{key}/replies"} <= set(paths)
    assert all(each["description"] for path in paths.values() for each in path.values())


def test_chats_are_bounded_and_idle_ones_make_room(monkeypatch):
    now = 0
    monkeypatch.setattr(service, "monotonic", lambda: now)
    closed = []
    chats = service.Sessions(Limits(2, 1, 1, 1, 1, 1, 1), closed.append)
    first, second, third = map(service.Session, ("idle", "used", "third"))
    idle, used = chats.add(first), chats.add(second)
    now = 50
    chats.get(used)
    with pytest.raises(HTTPException, match="--max-chats"):
        chats.add(third)
    now = 70
    assert (chats.get(chats.add(third)), chats.get(used), closed) == (third, second, [first])
    with pytest.raises(HTTPException, match="no such chat"):
        chats.get(idle)
    for session in (second, third):
        chats.keep(session, 10)
    chats.get(used)
    now = 80
    assert (chats.get(used), closed) == (second, [first, third])


def test_a_full_queue_refuses_and_then_recovers():
    async def crowd():
        queue, gate = Queue(2), threading.Event()
        waiting = [asyncio.create_task(queue.run(gate.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        try:
            with pytest.raises(HTTPException, match="queue is full"):
                await asyncio.wait_for(queue.run(str), 10)
        finally:
            gate.set()
        return await asyncio.gather(*waiting), await queue.run(str)

    assert asyncio.run(crowd()) == ([True, True], "")


@pytest.mark.parametrize("origin", ["*", "null", "localhost:3000", "http://a.invalid/chat"])
def test_only_a_named_origin_can_be_allowed(origin, capsys):
    with pytest.raises(SystemExit):
        main(["serve", "-mf", "unread", "--allow-origin", origin])
    assert "is no origin" in capsys.readouterr().err


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="--port"):
        main(["serve", "-mf", "unread", "--port", str(taken.getsockname()[1])])
