"""ParlAI looks these up by the teacher's name; without them, `self_chat` and `[DONE]` crash."""

from parlai.tasks.interactive.worlds import InteractiveWorld
from parlai.tasks.self_chat.worlds import SelfChatWorld


def __getattr__(name: str) -> type:
    if name.startswith("Interactive"):
        return InteractiveWorld
    if name.startswith("SelfChat"):
        return SelfChatWorld
    raise AttributeError(name)
