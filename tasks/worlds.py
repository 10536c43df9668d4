"""ParlAI looks these up by the teacher's name; without them, `self_chat` and `[DONE]` crash."""

from parlai.tasks.interactive.worlds import InteractiveWorld
from parlai.tasks.self_chat.worlds import SelfChatWorld

InteractiveSampleWorld = InteractiveWorld
SelfChatSampleWorld = SelfChatWorld
