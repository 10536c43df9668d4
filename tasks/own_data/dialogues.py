"""Turns a transcript into an episode: who says what, with which knowledge, and which gold."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from kgdg_agents.files.knowledge import Knowledge, find_gold, read_knowledge
from kgdg_agents.files.text import Notes, tidy

from ..episodes import Utterance
from .speakers import DOCUMENT_ROLES
from .transcripts import Transcript, TranscriptTurn

_NONE = Knowledge()


def settle(
    transcript: Transcript, bots: set[str], common: Knowledge, notes: Notes
) -> list[Utterance]:
    """Turns in a row by one side become one."""
    said = _utterances(transcript, bots, common, notes)
    turns = [_merged(list(run)) for _, run in groupby(said, key=lambda turn: turn.by_bot)]
    if not any(turn.by_bot for turn in turns):
        notes.add(transcript.place, "the dialogue has no turn by the bot, and is left out.")
    elif not turns[-1].by_bot:
        notes.add(transcript.turns[-1].place, "the last turn has no reply, so no model reads it.")
    if len({turn.speaker for turn in transcript.turns} - bots - DOCUMENT_ROLES) > 1:
        notes.add(transcript.place, "several speakers are read as one partner. See --kgdg-bot.")
    names_knowledge = transcript.knowledge or any(turn.knowledge for turn in transcript.turns)
    if not (names_knowledge or common.pieces or any(turn.pool for turn in turns)):
        notes.add(
            transcript.place, "the dialogue has no `knowledge`. If that is meant, give it as []."
        )
    return turns


def _utterances(
    transcript: Transcript, bots: set[str], common: Knowledge, notes: Notes
) -> Iterator[Utterance]:
    """A turn's knowledge lasts until a later turn brings other. It adds to the dialogue's."""
    lasting, recent = [transcript.knowledge or _NONE], _NONE
    pool = lasting[0].pieces
    is_named = any(turn.speaker for turn in transcript.turns)
    for index, turn in enumerate(transcript.turns):
        is_document = turn.speaker in DOCUMENT_ROLES and turn.speaker not in bots
        if is_document:
            lasting.append(read_knowledge(turn.text, turn.place, notes))
        if is_document or turn.knowledge:
            recent = turn.knowledge or recent
            pool = tuple(dict.fromkeys(p for scope in (recent, *lasting) for p in scope.pieces))
        if is_document:
            continue
        by_bot = _is_named_bot(turn, bots) if is_named else index % 2 == 1
        gold = None
        if by_bot and turn.gold is not None:
            gold = find_gold(turn.gold, (recent, *lasting, common), turn.place.at("gold"))
        elif turn.gold and is_named:
            notes.add(turn.place, "`gold` on a turn of the partner is not read.")
        elif turn.gold:
            raise turn.place.at("gold").error(
                "only the bot's turns have gold, and turns alternate from the partner. "
                "If the bot speaks here, give each turn a `speaker`."
            )
        yield Utterance(tidy(turn.text), by_bot, pool, gold)


def _is_named_bot(turn: TranscriptTurn, bots: set[str]) -> bool:
    if not turn.speaker:
        raise turn.place.at("speaker").error(
            "other turns of this dialogue name their speaker, and this one does not. Name it."
        )
    return turn.speaker in bots


def _merged(run: Sequence[Utterance]) -> Utterance:
    if len(run) == 1:
        return run[0]
    marked = [turn.gold for turn in run if turn.gold is not None]
    return Utterance(
        " ".join(turn.text for turn in run),
        run[0].by_bot,
        tuple(dict.fromkeys(piece for turn in run for piece in turn.pool)),
        tuple(dict.fromkeys(piece for gold in marked for piece in gold)) if marked else None,
    )
