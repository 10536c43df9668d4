"""The false replies U_F of Eq. 4."""

from collections.abc import Iterable

import torch

from kgdg_agents.errors import InputError

PER_TRUE_REPLY = 5


class FalseReplies:
    """Draws from the true reply's own corpus, so that style alone does not give it away."""

    def __init__(self, corpora: Iterable[Iterable[str]]) -> None:
        self._corpora = [list(replies) for replies in corpora]
        self._corpus_of = {reply: replies for replies in self._corpora for reply in replies}
        if min(len(set(replies)) for replies in self._corpora) < 2:
            raise InputError(
                "Next-utterance classification needs at least two different replies in each "
                "task. Add dialogues, or train with --semantic-encoder false."
            )

    def __contains__(self, reply: str) -> bool:
        return reply in self._corpus_of

    def draw(self, true_reply: str, generator: torch.Generator) -> list[str]:
        """Common replies are as likely to be false as true, so that rarity is no cue either."""
        replies = self._corpus_of.get(true_reply, self._corpora[0])
        drawn: list[str] = []
        while len(drawn) < PER_TRUE_REPLY:
            reply = replies[int(torch.randint(len(replies), (), generator=generator))]
            if reply != true_reply:
                drawn.append(reply)
        return drawn
