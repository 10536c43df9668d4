"""The names that fields and speakers go by, `--kgdg-fields`, and the reading of single values."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

from dateutil import parser

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text, plain_name
from kgdg_agents.files.text import Place

# In chat logs, these bring instructions and documents, and say nothing.
CHAT_API_ROLES = {"system", "developer", "tool", "function"}
DOCUMENT_ROLES = CHAT_API_ROLES | {"observation", "tool_response", "function_response"}
CALL_ROLES = {"function_call", "tool_call"}
SILENT_ROLES = DOCUMENT_ROLES | CALL_ROLES
BOTS = {"assistant", "bot", "chatbot", "agent", "wizard", "model", "gpt", "ai"}
PARTNERS = {"user", "human", "partner", "customer", "client", "apprentice"}
# What a turn may be called, if it was never said to the partner.
NOTE_KINDS = {"note", "internalnote", "privatenote", "worknote", "worknotes", "internalcomment"}

_IDS = "conversation_id dialog_id chat_id conv_id session_id episode_id thread_id ticket_id"
_TURNS = "messages conversations conversation dialogue dialog utterances"
_KNOWLEDGE = "document documents persona"
_SAID = {
    "speaker": "role from author sender who name type",
    "text": "content utterance message value",
    "gold": "gold_knowledge gold_id gold_ids gold_sentence checked_sentence",
}
# A plain list of turns and a row a turn take no new names. A field that they pass over today
# would then be read, which changes the dialogues of a stored file.
_PLAIN_DIALOGUE = {
    "turns": _TURNS,
    "id": f"dialogue_id {_IDS}",
    "knowledge": _KNOWLEDGE,
    "topic": "chosen_topic",
}
_PLAIN_TURN = _SAID | {"knowledge": _KNOWLEDGE}
_ROW = {
    "dialogue_id": f"{_IDS} dialogue conversation dialog chat episode id",
    "turn": "turn_id turn_number turn_index",
    **_SAID,
    "knowledge": _KNOWLEDGE,
    "topic": "chosen_topic",
}
_USE = {"weight": "", "tool_calls": "function_call"}
_MORE_KNOWLEDGE = f"{_KNOWLEDGE} personality contexts context passages passage story"
_DIALOGUE = {
    "turns": f"{_TURNS} content transcript",
    "id": f"dialogue_id {_IDS} dialog_idx",
    "knowledge": _MORE_KNOWLEDGE,
    "topic": "chosen_topic title",
}
_TURN = _PLAIN_TURN | _USE | {"speaker": f"{_SAID['speaker']} agent"}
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
    "speaker": _TURN["speaker"],
    "gold": f"{_SAID['gold']} selected_sentences",
    "weight": "",
}
_OURS = ["turns", "text", *_EXCHANGE, "input", "time", "public", "private", "ignore"]
_MOST_LISTED = 40

_YES = {"true", "t", "yes", "y", "good", "positive", "up", "thumbsup", "like", "accepted", "chosen"}
_NO = {"false", "f", "no", "n", "bad", "negative", "down", "thumbsdown", "dislike", "rejected"}
DAY_OR_MONTH = re.compile(r"(?<![\d:.-])(\d\d?)([/.-])\d\d?\2(\d{4}|(?<!-)\d\d)\b")
_EPOCH = datetime(1970, 1, 1)


class Names:
    """A schema for each kind of record, with the user's names from `--kgdg-fields` added."""

    def __init__(self, flag: str | None) -> None:
        self.given = _parsed(flag or "")
        self._ours = {plain_name(name): field for field, name in self.given.items()}
        self.ours, self.words = cache(self._find_ours), cache(self._find_words)
        self.seen: dict[str, None] = {}
        given = dict(self.given)
        if "dialogue_id" in given:  # A whole dialogue calls it `id`.
            given["id"] = given["dialogue_id"]
        self.plain_dialogue = Schema(**_PLAIN_DIALOGUE).renamed(given, _PLAIN_DIALOGUE)
        self.plain_turn = Schema(**_PLAIN_TURN, **_USE).renamed(given, _PLAIN_TURN)
        self.row = Schema(**_ROW, weight="").renamed(given, _ROW)
        self.dialogue = Schema(**_DIALOGUE).renamed(given, ["knowledge"])
        self.turn = Schema(**_TURN).renamed(given, ["knowledge"])
        self.exchange = Schema(**_EXCHANGE).renamed(given, ["knowledge"])
        self.reply = Schema(**_REPLY).renamed(given, [])

    def _find_ours(self, name: str) -> str:
        return self._ours.get(plain_name(name), name)

    def _find_words(self, name: str) -> frozenset[str]:
        """`is_public`, `isPublic` and `Is public?` all have the words "is" and "public"."""
        return frozenset(map(str.casefold, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.ours(name))))

    def kept(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n.strip() and not self.ours(n).startswith("ignore ")]

    def refuse_unseen(self, path: Path) -> None:
        """A misspelt name in the flag would otherwise train a model on no knowledge, say."""
        seen = set(map(plain_name, self.seen))
        for field, name in self.given.items():
            if plain_name(name) not in seen:
                raise InputError(
                    f"--kgdg-fields {field.split()[0]}={name}: {path} has no `{name}`. "
                    f"Give one of {listed(self.seen)}."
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
    """The end of an error about a layout that is not known."""
    return f"Found: {listed(names)}. Say which is which with --kgdg-fields OURS=YOURS."


def listed(names: Iterable[str]) -> str:
    shown = [f"`{name:.40}`" for name in names if name]
    return ", ".join(shown[:_MOST_LISTED] + ["..."] * (len(shown) > _MOST_LISTED)) or "none"


def text_of(fields: Mapping[str, Any], name: str, place: Place) -> str:
    return as_text(fields[name], place.at(name)) if name in fields else ""


def verdict(value: Any, is_strict: bool = False) -> bool | None:
    """Yes or no, in words or as a number. The strict numbers are -1, 0 and 1."""
    if (parsed := number(str(value).replace(",", "."))) is not None:
        return parsed > 0 if not is_strict or parsed in (-1, 0, 1) else None
    word = plain_name(str(value).replace("👍", "up").replace("👎", "down"))
    return word in _YES if word in _YES or word in _NO else None


def number(value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(parsed := float(value)):
            return parsed
    return None


def seconds(text: str, is_day_first: bool | None = None) -> float | None:
    """A number as it stands, or a time. With dots, the day always comes first."""
    if (parsed := number(text)) is not None:
        return parsed
    date = DAY_OR_MONTH.search(text)
    is_day_first = True if date and date[2] == "." else is_day_first
    with suppress(ValueError, OverflowError):
        try:
            time = datetime.fromisoformat(text.replace("Z", "+00:00"))
        except ValueError:
            time = parser.parse(
                text,
                default=_EPOCH,
                dayfirst=bool(date and is_day_first),
                # A zone that is only named is the same for both speakers.
                tzinfos=lambda zone, offset: offset or 0,
            )
        # The parser swaps a day and a month that do not fit.
        if date and (is_day_first is None or int(date[1]) != (time.month, time.day)[is_day_first]):
            return None
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
    return None
