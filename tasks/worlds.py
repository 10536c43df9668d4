"""ParlAI looks these up by the teacher's name; without them, `self_chat` and `[DONE]` crash."""

import random
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.tasks.interactive.worlds import InteractiveWorld
from parlai.tasks.self_chat.worlds import SelfChatWorld
from parlai.utils.data import DatatypeHelper

from kgdg_agents.agents.messages import read_message
from kgdg_agents.errors import CommandError


class _SelfChatWorld(SelfChatWorld):
    """Under --seed-messages-from-task, a chat starts as one of the task's dialogues does."""

    def init_openers(self) -> None:
        self._openings: list[tuple[str, Message]] = []
        if self.opt.get("seed_messages_from_task"):
            # ParlAI's own loader would cut `kgdg:NAME` down to `kgdg`.
            self._openings = _openings(self.opt)
        else:
            super().init_openers()

    def parley(self) -> None:
        if self._openings and (self.turn_cnt == 0 or self.episode_done()):
            opener, self._knowledge = random.choice(self._openings)
            self._openers = [opener]
        super().parley()
        if self._openings and self.turn_cnt == 1:
            # The first agent says the opener, so the second has the part of the corpus's bot.
            self.agents[1].observe(self._knowledge)


def _openings(opt: Opt) -> list[tuple[str, Message]]:
    """What the partner says first in each dialogue, and the knowledge for the reply to it."""
    fold = DatatypeHelper.fold(opt["datatype"])
    datatype = "train:ordered" if fold == "train" else fold
    teacher: Any = create_task_agent_from_taskname(Opt(opt, datatype=datatype))[0]
    openings = []
    for episode in range(teacher.num_episodes()):
        message = teacher.get(episode)
        if said := read_message(message, opens_episode=True).said:
            known = {
                name: message[name] for name in ("knowledge", "chosen_topic") if name in message
            }
            openings.append((said[0].text, Message(known, episode_done=False)))
    if not openings:
        raise CommandError(
            f"In {opt['task']}, the bot opens every dialogue, so there is no message to seed a "
            "chat with. Use --seed-messages-from-file."
        )
    return openings


def __getattr__(name: str) -> type:
    if name.startswith("Interactive"):
        return InteractiveWorld
    if name.startswith("SelfChat"):
        return _SelfChatWorld
    raise AttributeError(name)
