"""A conversation's state, in the role of ParlAI's `History`."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kgdg_agents.agents.messages import EARLIER_MESSAGES, clean, read_labels, read_message
from kgdg_agents.dialogue import Context, Evidence, Piece, Turn

# More than any token budget can hold, so that a long chat does not grow slower.
MOST_TURNS = 256


class Conversation:
    """Keeps turns and knowledge apart. Knowledge lasts until a message brings other knowledge."""

    def __init__(
        self, document: tuple[Piece, ...], size: int, told_to_flatten: bool = False
    ) -> None:
        self.document = document
        self.episodes_begun = 0
        self._told_to_flatten = told_to_flatten
        self._turns: deque[Turn] = deque(maxlen=size if size > 0 else MOST_TURNS)
        self.reset()

    def reset(self) -> None:
        self._turns.clear()
        self.pool = self.document
        self._topic = ""
        self._is_new = True

    def replace_document(self, document: tuple[Piece, ...]) -> None:
        self.document = self.pool = document

    def update_history(self, message: Mapping[str, Any], temp_history: str | None = None) -> None:
        if EARLIER_MESSAGES in message:
            for earlier in message[EARLIER_MESSAGES]:
                self.update_history(earlier)
                self.add_reply(next(iter(read_labels(earlier)), ""))
            # With `episode_done`, the message would be read as a flattened dialogue.
            message = {**message, "episode_done": False}
        reading = read_message(message, self._is_new, self._told_to_flatten)
        self.episodes_begun += self._is_new
        self._is_new = False
        if reading.pool is not None:
            self.pool = reading.pool + self.document
        if reading.topic is not None:
            self._topic = reading.topic
        for said in reading.said:
            pool = self.pool if said.pool is None else said.pool + self.document
            self._turns.append(Turn(said.text, said.by_bot, pool))

    def add_reply(self, text: str) -> None:
        if text := clean(text):
            self._turns.append(Turn(text, by_bot=True, pool=self.pool))

    def cite(self, evidence: Evidence) -> None:
        """Records the evidence of the reply that was just added."""
        if self._turns and self._turns[-1].by_bot:
            self._turns[-1] = replace(self._turns[-1], cited=evidence)

    def context(self) -> Context:
        return Context(tuple(self._turns), self.pool, self._topic)

    def get_history_str(self) -> str:
        return "\n".join(turn.text for turn in self._turns)
