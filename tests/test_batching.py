"""Messages that wait together at the server are answered in one batch."""

import asyncio
import threading

import pytest
from tiny import FACTS, QUESTIONS

from kgdg_agents import InputError, Piece, load
from kgdg_agents.web.batching import Asked
from kgdg_agents.web.limits import Limits
from kgdg_agents.web.service import Service


@pytest.mark.parametrize("model", ["trained", "trained_dcdial"])
def test_a_batch_gives_each_chat_the_replies_that_it_would_get_alone(
    request, cross_encoders, monkeypatch, model
):
    flags = {"precision": "fp32", "strict": False, "evidence_threshold": -1}
    bot, sizes = load(request.getfixturevalue(model), **flags, **cross_encoders), []
    # The first chat speaks twice.
    said = [(0, QUESTIONS[0]), (1, QUESTIONS[1]), (0, QUESTIONS[3]), (2, QUESTIONS[2])]
    alone, together = ([bot.chat(FACTS[start:]) for start in range(4)] for _ in range(2))
    expected = [alone[chat].reply(text) for chat, text in said]
    reply_to = type(bot._agent).reply_to
    monkeypatch.setattr(
        type(bot._agent),
        "reply_to",
        lambda a, batch: sizes.append(batch.batchsize) or reply_to(a, batch),
    )

    async def story():
        service, gate = Service(bot, Limits(9, 9, 9, 9999, 9, 1, 9999)), threading.Event()

        def ask(chat, text, pin=None):
            asked = Asked(together[chat], text, pin, (), None, None)
            return asyncio.create_task(service.reply(asked))

        ahead = asyncio.create_task(service.queue.run(lambda: gate.wait(60)))
        gone, bad = ask(3, "Gone."), ask(3, "Hi", pin=Piece("Lost."))
        waiting = [ask(*each) for each in said]
        await asyncio.sleep(0)
        gone.cancel()
        await asyncio.wait([gone])
        gate.set()
        await ahead
        with pytest.raises(InputError, match="not in the knowledge"):
            await bad
        return [(await task)[0] for task in waiting]

    found = asyncio.run(story())
    assert sizes == [3, 1] and not together[3]._turns
    for reply, wanted in zip(found, expected, strict=True):
        assert reply.text == wanted.text
        assert [e.piece for e in reply.evidence] == [e.piece for e in wanted.evidence]
    assert len({reply.evidence[:1] for reply in found}) > 1
