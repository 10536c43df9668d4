"""Settles a transcript: who says what, with which knowledge, and which gold."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from kgdg_agents.files.knowledge import Knowledge, find_gold, read_knowledge
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.files.text import Notes, Place, tidy, wording

from ..episodes import Utterance, digest
from .speakers import CALL_ROLES, CHAT_API_ROLES, DOCUMENT_ROLES, SILENT_ROLES
from .transcripts import Transcript, TranscriptTurn

_NONE = Knowledge()
# A load looks at each turn several times, and logs that grow repeat it. It is cleared after.
words_of = cache(wording)


@dataclass(slots=True, eq=False)
class Log:
    """A dialogue, or the start of one that another log goes on with."""

    place: Place
    end: Place
    name: str
    topic: str
    conversation: Hashable
    turns: list[Utterance]
    fingerprint: str
    # The fingerprint that decides the fold. The branches of one conversation share it.
    family: str


def settle(transcript: Transcript, bots: set[str], common: Knowledge, notes: Notes) -> Log | None:
    """None if there is nothing to learn. Rejected replies stay until they have had their fold."""
    sides = list(_sides(transcript.turns, bots))
    turns = list(_utterances(transcript, sides, common, notes))
    is_rejected = any(by_bot and turn.is_rejected for turn, by_bot in sides)
    if not any(turn.by_bot and (is_rejected or not turn.is_history) for turn in turns):
        notes.add(
            transcript.place, "the dialogue has no turn by the bot to learn, and is left out."
        )
        return None
    speakers = {turn.speaker for turn, by_bot in sides if not by_bot}
    if len(speakers - SILENT_ROLES) > 1:
        notes.add(transcript.place, "all speakers but the bot are read as one partner.")
    names_knowledge = transcript.knowledge or any(turn.knowledge for turn in transcript.turns)
    if not (names_knowledge or common.pieces or any(turn.pool for turn in turns)):
        notes.add(
            transcript.place,
            "the dialogue has no `knowledge`. If another field holds it, add --kgdg-fields "
            "knowledge=NAME. If none is meant, give it as [].",
        )
    fingerprint = _fingerprint(list(_sides(transcript.as_filed, bots)))
    return Log(
        transcript.place,
        transcript.turns[-1].place,
        transcript.id or fingerprint[:12],
        transcript.topic,
        transcript.conversation,
        turns,
        fingerprint,
        family=fingerprint,
    )


_Side = tuple[TranscriptTurn, bool]


def _sides(turns: Sequence[TranscriptTurn], bots: set[str]) -> Iterator[_Side]:
    """Each turn, and whether it is the bot's."""
    is_named = any(turn.speaker for turn in turns)
    for index, turn in enumerate(turns):
        if turn.by_bot is not None:
            yield turn, turn.by_bot
        elif not is_named:
            yield turn, index % 2 == 1
        elif turn.speaker:
            yield turn, turn.speaker in bots
        else:
            raise turn.place.at("speaker").error(
                "other turns of this dialogue name their speaker, and this one does not. Name it."
            )


def _fingerprint(sides: Sequence[_Side]) -> str:
    """Splits and ids rest on this, so it may not change, even where a file's reading does."""
    said = [
        (text, by_bot)
        for turn, by_bot in sides
        if by_bot or turn.speaker not in CHAT_API_ROLES
        if (text := turn.text if turn.hashed_text is None else turn.hashed_text)
    ]
    runs = (run for _, run in groupby(said, key=lambda side: side[1]))
    return digest("\n".join(words_of(tidy(" ".join(text for text, _ in run))) for run in runs))


def _utterances(
    transcript: Transcript, sides: Sequence[_Side], common: Knowledge, notes: Notes
) -> Iterator[Utterance]:
    """A turn's knowledge lasts until a later turn brings other. It adds to the dialogue's."""
    lasting, recent = [transcript.knowledge or _NONE], _NONE
    pool = lasting[0].pieces
    for turn, by_bot in sides:
        is_document = turn.speaker in DOCUMENT_ROLES and not by_bot
        if is_document:
            lasting.append(read_knowledge(turn.text, turn.place, notes))
        if is_document or turn.knowledge:
            recent = turn.knowledge or recent
            pool = tuple(dict.fromkeys(p for scope in (recent, *lasting) for p in scope.pieces))
        if is_document or (turn.speaker in CALL_ROLES and not by_bot):
            continue
        text = tidy(without_reasoning(turn.text) if by_bot else turn.text)
        if not text:
            notes.add(turn.place, "the turn holds only reasoning, and is left out.")
            continue
        gold = None
        if by_bot and turn.gold is not None:
            gold = find_gold(turn.gold, (recent, *lasting, common), turn.place.at("gold"))
        elif turn.gold and (turn.speaker or turn.by_bot is not None):
            notes.add(turn.place, "`gold` on a turn of the partner is not read.")
        elif turn.gold:
            raise turn.place.at("gold").error(
                "only the bot's turns have gold, and turns alternate from the partner. "
                "If the bot speaks here, give each turn a `speaker`."
            )
        yield Utterance(
            text,
            by_bot,
            pool,
            gold,
            candidates=tuple(filter(None, map(without_reasoning, turn.candidates))),
            answerable=turn.answerable,
            other_references=tuple(filter(None, map(without_reasoning, turn.other_references))),
            is_history=by_bot and (turn.is_history or turn.is_rejected),
        )


def with_runs_joined(turns: Sequence[Utterance]) -> list[Utterance]:
    """Turns in a row by one side become one, but history never joins a reply that is learned."""
    runs = groupby(turns, key=lambda turn: (turn.by_bot, turn.is_history))
    return [_joined(list(run)) for _, run in runs]


def _joined(run: Sequence[Utterance]) -> Utterance:
    if len(run) == 1:
        return run[0]
    marked = [turn.gold for turn in run if turn.gold is not None]
    return Utterance(
        " ".join(turn.text for turn in run),
        run[0].by_bot,
        tuple(dict.fromkeys(piece for turn in run for piece in turn.pool)),
        tuple(dict.fromkeys(piece for gold in marked for piece in gold)) if marked else None,
        is_history=run[0].is_history,
    )
