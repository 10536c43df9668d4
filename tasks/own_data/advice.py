"""What a refusal says: the fields that were found, and a flag that would read them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from kgdg_agents.files.fields import Schema

from .names import Names, listed
from .scripts import is_script

# How many records the guesses look at.
SAMPLE_SIZE = 50
_MOST_SPEAKERS = 3
_LONGEST_SPEAKER = 30

_Sample = Sequence[Mapping[str, Any]]


def unknown_shape(sample: _Sample, names: Names) -> str:
    return (
        "the dialogue has no list of `turns`, no `question` or `history` with a `reply`, and no "
        f"`text` with a `dialogue_id`. {found_and_flag(sample, names)}"
    )


def found_and_flag(sample: _Sample, names: Names) -> str:
    if not (sample and sample[0]):
        return 'Write {"turns": [{"text": "Hi"}, ...]}.'
    guess = _as_dialogue(sample, names) or _as_rows(sample, names) or _as_exchange(sample, names)
    remedy = (
        f"Try {names.flag_with(guess)}."
        if guess
        else "If these hold a dialogue, name them with --kgdg-fields OURS=YOURS. "
        "Nested records must be flattened first, and a table needs a header."
    )
    return f"Found: {listed(sample[0])}. {remedy}"


def without_text(turn: Mapping[str, Any], schema: Schema, names: Names) -> str:
    if "text" in schema.glance(turn) or not turn:
        return "the turn has no text. Fill it in, or remove the turn."
    guess = _as_exchange([turn], names, is_sure=True) or _as_turns([turn], schema)
    remedy = f"Try {names.flag_with(guess)}." if guess else "Give it a `text`."
    return f"the turn has no text. Found: {listed(turn)}. {remedy}"


def _as_dialogue(sample: _Sample, names: Names) -> dict[str, str]:
    for name, value in sample[0].items():
        if names.exchange.field_of(name) in ("knowledge", "reply", "candidates", "gold"):
            continue
        if is_script(value):
            return {"turns": name}
        if not isinstance(value, list) or _has(sample, names.exchange, "reply"):
            continue
        if len(value) > 1 and all(isinstance(item, dict) for item in value):
            inner, turn = _as_turns(value, names.other_turn), value[0]
            has_speaker = "speaker" in inner or "speaker" in names.other_turn.glance(turn)
            if has_speaker or "reply" in names.exchange.glance(turn):
                return {"turns": name} | (inner if has_speaker else {})
        elif len(value) > 1 and all(map(_is_said, value)):
            return {"turns": name}
    return {}


def _is_said(item: object) -> bool:
    """A few words, or a pair of texts."""
    if isinstance(item, list):
        return len(item) == 2 and all(isinstance(part, str) for part in item)
    return isinstance(item, str) and any(map(str.isalpha, item))


def _as_turns(sample: _Sample, schema: Schema) -> dict[str, str]:
    unread = _unread_texts(sample, schema)
    guess = {}
    if unread and not _has(sample, schema, "text"):
        guess["text"] = max(unread, key=lambda name: sum(len(text) for text in unread[name]))
        del unread[guess["text"]]
    speakers = [name for name, texts in unread.items() if _are_speakers(texts)]
    if speakers and not _has(sample, schema, "speaker"):
        guess["speaker"] = speakers[0]
    return guess


def _are_speakers(texts: list[str]) -> bool:
    """A few short names, which change at most steps."""
    changes = sum(a != b for a, b in pairwise(texts))
    are_short = all(len(text) <= _LONGEST_SPEAKER and not text.isdecimal() for text in texts)
    return are_short and len(set(texts)) <= _MOST_SPEAKERS and 2 * changes >= len(texts) - 1


def _as_rows(sample: _Sample, names: Names) -> dict[str, str]:
    """A turn a row has speakers, or a text, and a column that stays the same for a while."""
    guess = _as_turns(sample, names.row)
    has_speaker = "speaker" in guess or _has(sample, names.row, "speaker")
    if _has(sample, names.exchange, "reply") or ("text" in guess and not has_speaker):
        return {}
    for name in sample[0]:
        values = [str(record.get(name)) for record in sample]
        runs = 1 + sum(a != b for a, b in pairwise(values))
        may_be_id = name not in guess.values() and names.row.field_of(name) in (None, "dialogue_id")
        if name and may_be_id and runs == len(set(values)) <= len(values) / 2:
            return guess | ({} if names.row.field_of(name) else {"dialogue_id": name})
    return {}


def _as_exchange(sample: _Sample, names: Names, is_sure: bool = False) -> dict[str, str]:
    """The question comes before the reply. If `is_sure`, one of them must have a known name."""
    fields = {names.exchange.field_of(name): name for name in sample[0]}
    asked = fields.get("question") or fields.get("history")
    unread = [
        name
        for name, value in sample[0].items()
        if name and names.exchange.field_of(name) is None and _is_worded(sample, name, value)
    ]
    if "reply" in fields and asked:
        return {"question" if "question" in fields else "history": asked, "reply": fields["reply"]}
    if "reply" in fields:
        # Some corpora call the history `context`.
        for name in unread[-1:] or filter(lambda name: name.lower() == "context", sample[0]):
            return {"history" if isinstance(sample[0][name], list) else "question": name}
    elif asked:
        return {"reply": unread[0]} if unread else {}
    elif len(unread) > 1 and not is_sure and not _has(sample, names.row, "text"):
        return {"question": unread[-2], "reply": unread[-1]}
    return {}


def _is_worded(sample: _Sample, name: str, value: object) -> bool:
    """Unlike an id or a label, speech has spaces or question marks somewhere."""
    texts = value if isinstance(value, list) else [record.get(name) for record in sample]
    return any(isinstance(text, str) and (" " in text or "?" in text) for text in texts)


def _has(sample: _Sample, schema: Schema, field: str) -> bool:
    return field in schema.glance(sample[0])


def _unread_texts(sample: _Sample, schema: Schema) -> dict[str, list[str]]:
    columns = {n: [r.get(n) for r in sample] for n in sample[0] if n and not schema.field_of(n)}
    texts = {n: [v for v in values if isinstance(v, str)] for n, values in columns.items()}
    return {name: found for name, found in texts.items() if len(found) == len(sample)}
