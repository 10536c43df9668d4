"""The names that fields go by, and `--kgdg-fields`, which adds the user's."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, plain_name

_IDS = "conversation_id dialog_id chat_id conv_id session_id episode_id thread_id ticket_id"
_TURNS = "messages conversations conversation dialogue dialog utterances"
_KNOWLEDGE = "document documents persona"
_SAID = {
    "speaker": "role from author sender who name type",
    "text": "content utterance message value",
    "gold": "gold_knowledge gold_id gold_ids gold_sentence checked_sentence",
}
# A new name for a list of turns or a row a turn would change files that load without it.
_DIALOGUE = {
    "turns": _TURNS,
    "id": f"dialogue_id {_IDS}",
    "knowledge": _KNOWLEDGE,
    "topic": "chosen_topic",
}
_TURN = _SAID | {"knowledge": _KNOWLEDGE}
_ROW = {
    "dialogue_id": f"{_IDS} dialogue conversation dialog chat episode id",
    "turn": "turn_id turn_number turn_index",
    **_SAID,
    "knowledge": _KNOWLEDGE,
    "topic": "chosen_topic",
}
_USE = {"weight": "", "tool_calls": "function_call"}
_OF_A_ROW = {"weight": "", "time": "timestamp datetime date created_at created sent_at ts"}
# The other shapes know more names.
_MORE_KNOWLEDGE = f"{_KNOWLEDGE} personality contexts context passages passage story"
_OTHER_DIALOGUE = {
    "turns": f"{_TURNS} content transcript",
    "id": f"dialogue_id {_IDS} dialog_idx",
    "knowledge": _MORE_KNOWLEDGE,
    "topic": "chosen_topic title",
}
_OTHER_TURN = _TURN | _USE | {"speaker": f"{_SAID['speaker']} agent"}
_EXCHANGE = {
    "dialogue_id": f"{_IDS} dialog_idx id task_id",
    "turn": _ROW["turn"],
    "history": "chat_history",
    "question": "questions query prompt instruction input message",
    "reply": "response answer answers targets target completion output",
    "candidates": "label_candidates",
    "speaker": "role",
    "knowledge": _MORE_KNOWLEDGE,
    "gold": _SAID["gold"],
    "answerable": "answerability",
    "topic": "chosen_topic title",
}
_REPLY = {
    "text": f"{_SAID['text']} answer response texts input_text",
    "speaker": _OTHER_TURN["speaker"],
    "gold": f"{_SAID['gold']} selected_sentences",
    "weight": "",
}
_OURS = list(dict.fromkeys(["turns", "text", *_EXCHANGE, "weight"]))
_MOST_LISTED = 20


class Names:
    """A schema for each kind of record."""

    def __init__(self, flag: str | None) -> None:
        self.given = _parsed(flag) if flag else {}
        self._seen: dict[str, None] = {}
        given = dict(self.given)
        if "dialogue_id" in given:  # A whole dialogue calls it `id`.
            given["id"] = given["dialogue_id"]
        self.dialogue = Schema(**_DIALOGUE).renamed(given, _DIALOGUE)
        self.turn = Schema(**_TURN, **_USE).renamed(given, _TURN)
        self.row = Schema(**_ROW, **_OF_A_ROW).renamed(given, _ROW)
        self.other_dialogue, self.other_turn, self.exchange = (
            Schema(**fields).renamed(given, ["knowledge"])
            for fields in (_OTHER_DIALOGUE, _OTHER_TURN, _EXCHANGE | _OF_A_ROW)
        )
        self.reply = Schema(**_REPLY).renamed(given, [])

    def see(self, names: Iterable[str]) -> None:
        if self.given:
            self._seen.update(dict.fromkeys(names))

    def refuse_unseen(self, path: Path) -> None:
        """Passing over a misspelt name would train a model on no knowledge, say."""
        seen = set(map(plain_name, self._seen))
        for field, name in self.given.items():
            if plain_name(name) not in seen:
                raise InputError(
                    f"--kgdg-fields {field}={name}: {path} has no `{name}`. "
                    f"Give one of {listed(self._seen)}."
                )

    def flag_with(self, more: Mapping[str, str]) -> str:
        """The flag as given, with more names, ready for a shell."""
        kept = {field: name for field, name in self.given.items() if name not in more.values()}
        pairs = (f"{field}={re.sub('[,+]', ' ', name)}" for field, name in {**kept, **more}.items())
        return f"--kgdg-fields {shlex.quote(','.join(pairs))}"


def _parsed(flag: str) -> dict[str, str]:
    """Inside `-t`, ParlAI takes `,` and `=` for itself, and turns `;` into `:`."""
    given: dict[str, str] = {}
    for pair in filter(str.strip, re.split("[,+]", flag)):
        ours, *theirs = (part.strip() for part in re.split("[=:;]", pair, maxsplit=1))
        field = "dialogue_id" if ours.lower() == "id" else ours.lower()
        if not (theirs and plain_name(theirs[0])) or field not in _OURS:
            raise InputError(
                f"--kgdg-fields has `{pair}`. Write OURS=YOURS, as in reply=answer,knowledge=page, "
                f"or reply;answer+knowledge;page inside -t. Ours are {', '.join(_OURS)}."
            )
        if field in given or plain_name(theirs[0]) in map(plain_name, given.values()):
            raise InputError(f"--kgdg-fields uses a name of `{pair}` twice. Keep one.")
        given[field] = theirs[0]
    return given


def listed(names: Iterable[str]) -> str:
    shown = [f"`{name:.40}`" for name in names if name]
    return ", ".join(shown[:_MOST_LISTED] + ["..."] * (len(shown) > _MOST_LISTED)) or "none"
