"""Indexes: on disk, shared between chats, and made in the background."""

import asyncio
import sqlite3
import threading
from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi import HTTPException

from kgdg_agents.chat.index import Index
from kgdg_agents.chat.vector_store import VectorStore
from kgdg_agents.dialogue import Piece
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.web.guard import Access, Guard
from kgdg_agents.web.limits import Limits, Queue
from kgdg_agents.web.service import Service

LINES = [f"Locker {number} opens with the code {7 * number}." for number in range(150)]
LIMITS = Limits(9, 9, 9, 9999, 9, 1, 9999)


@pytest.fixture
def index(backbones, tmp_path):
    """Gives the vectors of some lines, and how many had to be computed."""
    backbone = load_backbone(backbones["selector_backbone"], "", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()
    computed, compute = [], encoder.encode_uncached
    encoder.encode_uncached = lambda texts: computed.extend(texts) or compute(texts)

    def _index(lines=LINES, most_bytes=10**7, folder=tmp_path / "cache"):
        computed.clear()
        vectors = Index(tuple(map(Piece, lines)), encoder, VectorStore(folder, most_bytes)).vectors
        np.testing.assert_allclose(vectors, encoder(lines).numpy(), atol=1e-5)
        return len(computed)

    _index.encoder, _index.file = encoder, tmp_path / "cache" / "vectors-1.sqlite"
    return _index


def test_only_changed_pieces_are_encoded_again_and_no_text_is_kept(index):
    assert [index(), index(), index(["A new line.", *reversed(LINES[9:])])] == [150, 0, 1]
    assert b"Locker" not in index.file.read_bytes()


def test_an_earlier_index_lends_its_vectors_with_no_store(index, monkeypatch):
    lines, encoder, computed = [*LINES[5:], "A new line."], index.encoder, []
    earlier, later = (Index(tuple(map(Piece, each)), encoder) for each in (LINES, lines))
    earlier.build()
    compute = encoder.encode_uncached
    monkeypatch.setattr(encoder, "encode_uncached", lambda t: computed.extend(t) or compute(t))
    later.build(earlier)
    assert computed == ["A new line."]
    np.testing.assert_allclose(later.vectors, encoder(lines).numpy(), atol=1e-5)


@pytest.mark.parametrize("part", ["bm25", "names"])
def test_indexing_the_words_can_be_cancelled(part):
    index = Index(tuple(map(Piece, LINES)), None)
    index.is_cancelled = True
    with pytest.raises(CancelledError):
        getattr(index, part)


def test_an_int8_vector_does_not_depend_on_its_batch(index):
    lines, encoder = [*LINES[:12], "Eggs?", *LINES[140:]], index.encoder
    exact = encoder.encode_uncached(lines)
    encoder.quantize(keep=False)
    together = encoder.encode_uncached(lines)
    alone = np.concatenate([encoder.encode_uncached([line]) for line in lines])
    np.testing.assert_allclose(together, alone, atol=1e-3)
    np.testing.assert_allclose(together, exact, atol=0.02)


def test_another_encoder_does_not_get_them(index):
    index()
    index.encoder.network.embeddings.LayerNorm.bias.data[3] += 1
    index.encoder._cache.clear()
    assert index() == 150


def test_a_damaged_index_is_made_again(index):
    index()
    with sqlite3.connect(index.file) as database:
        database.execute("UPDATE vectors SET vector = zeroblob(192) WHERE rowid % 50 = 0")
    database.close()
    assert [index(), index()] == [3, 0]
    for damage in (lambda data: data[: len(data) // 2], lambda data: data[::-1]):
        index.file.write_bytes(damage(index.file.read_bytes()))
        assert index() > 0
        index()
        assert index() == 0


def test_the_cache_keeps_to_its_size_and_keeps_what_is_used(index):
    for round_ in range(8):
        index([f"{line} {round_}" for line in LINES], 200_000)
        assert index(LINES, 200_000) == (0 if round_ else 150)
    assert index.file.stat().st_size < 1.1 * 200_000
    assert index([f"{line} 0" for line in LINES], 200_000) == 150


def test_a_cache_that_cannot_be_written_costs_only_a_warning(index, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="KGDG_CACHE"):
        assert index(folder=tmp_path / "file" / "cache") == 150


@pytest.fixture
def service(conddl_bot, monkeypatch):
    """Each batch of a large document waits for one of `service.permits`."""
    made, encoder = Service(conddl_bot, LIMITS), conddl_bot._agent.sentence_encoder()
    made.permits, made.batches, compute = threading.Semaphore(0), [], encoder.encode_uncached

    def slowly(texts):
        made.batches.append(texts)
        assert made.permits.acquire(timeout=60)
        return compute(texts)

    monkeypatch.setattr(encoder, "encode_uncached", slowly)
    monkeypatch.setattr("kgdg_agents.agents.chatting.store_of", lambda _: None)
    return made


async def opened(service, knowledge=None):
    async with service.opening(knowledge, is_kept=True) as (session, _):
        return service.sessions.add(session), session


async def until(condition):
    for _ in range(6000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise TimeoutError


def test_others_chat_during_indexing_which_stops_when_its_chats_close(service):
    async def story():
        _, other = await opened(service, LINES[:2])
        (first, waiting), (second, also) = await opened(service), await opened(service)
        puts = [asyncio.create_task(service.give(s, tuple, LINES)) for s in (waiting, also)]
        service.permits.release()
        await until(lambda: len(service.batches) == 2 and waiting.coming is also.coming)
        assert 0 < waiting.coming.progress < 0.5
        assert (await service.queue.run(lambda: other.chat.reply(LINES[1]))).evidence

        service.sessions.close(first)
        service.permits.release()
        await until(lambda: len(service.batches) == 3 and puts[0].done())
        service.sessions.close(second)
        for put in puts:
            with pytest.raises(HTTPException, match="closed"):
                await put
        service.permits.release(9)
        await opened(service, LINES[2:4])  # It takes its turn after any step that was left.
        assert len(service.batches) == 3

    asyncio.run(story())


def test_chats_share_an_index_and_all_indexes_share_a_cap(service):
    def lines(name):
        return [f"{name} {number}." for number in range(400)]

    async def story():
        service.permits.release(999)
        (one, first), (two, second) = [await opened(service, lines("A")) for _ in range(2)]
        assert first.chat._index is second.chat._index
        await opened(service, lines("B"))
        for key in (one, two):
            with pytest.raises(HTTPException, match="fill the 1 MB"):
                await opened(service, lines("C"))
            service.sessions.close(key)
        _, third = await opened(service, lines("C"))
        await service.give(third, tuple, lines("C")[1:])  # Its old index makes room.
        with pytest.raises(HTTPException, match="would take over 1 MB"):
            await opened(service, lines("D") * 3)

    asyncio.run(story())


def test_the_bodies_of_all_requests_share_a_cap():
    async def story():
        gate, statuses = asyncio.Event(), []
        guard = Guard(lambda *_: gate.wait(), Limits(9, 9, 9, 200_000, 9, 1, 200_000), Access())

        async def send(message):
            statuses.extend([message["status"]] if "status" in message else [])

        def request(size):
            events, scope = asyncio.Queue(), {"type": "http", "headers": [], "path": "/"}
            events.put_nowait({"type": "http.request", "body": b" " * size})
            return asyncio.create_task(guard(scope, events.get, send))

        requests = [request(size) for size in [200_000] * 5 + [100]]
        await requests[4]
        gate.set()
        await asyncio.gather(*requests)
        await request(200_000)
        assert statuses == [503]

    asyncio.run(story())


def test_a_request_whose_client_has_gone_leaves_the_queue():
    async def story():
        queue, gate, ran, events = Queue(9), threading.Event(), [], asyncio.Queue()
        ahead = asyncio.create_task(queue.run(lambda: gate.wait(60)))
        guard = Guard(lambda *_: queue.run(lambda: ran.append(1)), LIMITS, Access())
        scope = {"type": "http", "headers": [], "path": "/"}
        events.put_nowait({"type": "http.request", "body": b"{}"})
        request = asyncio.create_task(guard(scope, events.get, SimpleNamespace()))
        await until(lambda: queue.jobs == 2)
        events.put_nowait({"type": "http.disconnect"})
        await request
        await until(lambda: queue.jobs == 1)
        gate.set()
        await ahead
        await queue.run(str)
        assert not ran

    asyncio.run(story())
