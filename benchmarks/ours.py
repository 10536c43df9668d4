"""Our agents, timed as ParlAI drives them: from a message in to a message out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from parlai.core.agents import create_agent
from parlai.core.message import Message
from parlai.scripts.interactive import Interactive
from parlai.scripts.train_model import TrainModel
from parlai.utils import logging

from kgdg_agents.dialogue import Example
from kgdg_agents.models.dcdial.inputs import CUT_DOCUMENT_TOKENS

Pair = tuple[list[int], list[int]]


class Chat:
    """`parlai interactive`'s agent, with replies of a set length."""

    def __init__(self, flags: Sequence[str], length: int) -> None:
        logging.disable()
        # The search keeps its last place for the end token.
        sizes = ["--beam-min-length", str(length), "--label-truncate", str(length + 1)]
        self._agent = create_agent(Interactive.setup_args().parse_args([*flags, *sizes]))
        self._length, self._search = length, self._agent.search
        self._agent.search = self._checked_search

    def __call__(self, message: dict[str, Any]) -> list[int]:
        """Returns the tokens that the reply was written from, for the peers to read."""
        self._agent.observe(message)
        self._agent.act()
        return self._source

    def _checked_search(self, decoding: Any, generators: Any) -> list[list[int]]:
        replies = self._search(decoding, generators)
        if wrong := [reply for reply in replies if len(reply) != self._length]:
            raise RuntimeError(f"A reply has {len(wrong[0])} tokens, not {self._length}.")
        self._source = list(decoding.sources[0])
        return replies


class Training:
    """`parlai train_model`'s agent. A job is a batch of dialogues, to learn the last turn of."""

    def __init__(self, flags: Sequence[str]) -> None:
        logging.disable()
        self._folder = TemporaryDirectory()
        model_file = str(Path(self._folder.name, "model"))
        self._agent = create_agent(TrainModel.setup_args().parse_args([*flags, "-mf", model_file]))

    def __call__(self, dialogues: Sequence[Sequence[Message]]) -> list[Pair]:
        """Returns each turn's input and target tokens, for the peer to learn."""
        observed = []
        for *earlier, last in dialogues:
            clone = self._agent.clone()
            for message in earlier:
                clone.observe(message)
                clone.self_observe(Message())
            observed.append(clone.observe(last))
        self._agent.batch_act(observed)
        return [self._tokens(message["example"]) for message in observed]

    def _tokens(self, example: Example) -> Pair:
        layout = self._agent.model.layout
        if self._agent.kind == "dcdial":
            # We read a long document whole only because turns share it. To be fair, the peer gets
            # it cut.
            prompt = layout.prompt(example.context)
            start = prompt.document.ids[: 1 + CUT_DOCUMENT_TOKENS]
            source = replace(prompt, document=replace(prompt.document, ids=start))
        else:
            source = layout.forward(example.context, (example.gold or ())[:1])
        return list(source.ids), list(layout.reply_target(example.reference))
