"""The names that fields go by, and `--kgdg-fields`, which adds the user's."""

import re
import shlex
from collections.abc import Iterable
from functools import cache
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
    "weight": "",
    "topic": "chosen_topic title",
}
_REPLY = {
    "text": f"{_SAID['text']} answer response texts input_text",
    "speaker": _OTHER_TURN["speaker"],
    "gold": f"{_SAID['gold']} selected_sentences",
    "weight": "",
}
_OURS = list(
    dict.fromkeys(["turns", "text", *_EXCHANGE, "input", "time", "public", "private", "ignore"])
)
_MOST_LISTED = 40


class Names:
    """A schema for each kind of record."""

    def __init__(self, flag: str | None) -> None:
        self.given = _parsed(flag) if flag else {}
        self._ours = {plain_name(name): field for field, name in self.given.items()}
        self.ours, self.words = cache(self._find_ours), cache(self._find_words)
        self._seen: dict[str, None] = {}
        given = dict(self.given)
        if "dialogue_id" in given:  # A whole dialogue calls it `id`.
            given["id"] = given["dialogue_id"]
        self.dialogue = Schema(**_DIALOGUE).renamed(given, _DIALOGUE)
        self.turn = Schema(**_TURN, **_USE).renamed(given, _TURN)
        self.row = Schema(**_ROW, weight="").renamed(given, _ROW)
        self.other_dialogue, self.other_turn, self.exchange = (
            Schema(**fields).renamed(given, ["knowledge"])
            for fields in (_OTHER_DIALOGUE, _OTHER_TURN, _EXCHANGE)
        )
        self.reply = Schema(**_REPLY).renamed(given, [])

    def _find_ours(self, name: str) -> str:
        return self._ours.get(plain_name(name), name)

    def _find_words(self, name: str) -> frozenset[str]:
        """Of `is_public`, `isPublic` or `Is public?`."""
        return frozenset(map(str.casefold, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.ours(name))))

    def is_ignored(self, name: str) -> bool:
        return self.ours(name).startswith("ignore ")

    def see(self, names: Iterable[str]) -> None:
        if self.given:
            self._seen.update(dict.fromkeys(names))

    def refuse_unseen(self, path: Path) -> None:
        """Passing over a misspelt name would train a model on no knowledge, say."""
        seen = set(map(plain_name, self._seen))
        for field, name in self.given.items():
            if plain_name(name) not in seen:
                raise InputError(
                    f"--kgdg-fields {field.split()[0]}={name}: {path} has no `{name}`. "
                    f"Give one of {listed(self._seen)}."
                )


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
        if field == "ignore":  # It alone may be given several times.
            field += f" {len(given)}"
        if field in given or plain_name(theirs[0]) in map(plain_name, given.values()):
            raise InputError(f"--kgdg-fields uses a name of `{pair}` twice. Keep one.")
        given[field] = theirs[0]
    return given


def to_ignore(name: str) -> str:
    flag = shlex.quote(f"ignore={re.sub('[,+]', ' ', name)}")
    return f"If it means something else, add --kgdg-fields {flag}."


def found(names: Iterable[str]) -> str:
    """How a refusal of an unknown layout ends."""
    return f"Found: {listed(names)}. Say which is which with --kgdg-fields OURS=YOURS."


def unknown_layout(names: Iterable[str]) -> str:
    return (
        "the dialogue has no list of `turns`, no `question` or `history` with a `reply`, and no "
        f"`text` with a `dialogue_id`. {found(names)} Nested records must be flattened first, "
        "and a table needs a header."
    )


def listed(names: Iterable[str]) -> str:
    shown = [f"`{name:.40}`" for name in names if name]
    return ", ".join(shown[:_MOST_LISTED] + ["..."] * (len(shown) > _MOST_LISTED)) or "none"
