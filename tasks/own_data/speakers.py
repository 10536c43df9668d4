"""Settles which speakers are the bot."""

import re
from collections.abc import Sequence

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, tidy

from .transcripts import Transcript

# In chat logs, these bring instructions and documents, and say nothing.
CHAT_API_ROLES = {"system", "developer", "tool", "function"}
DOCUMENT_ROLES = CHAT_API_ROLES | {"observation", "tool_response", "function_response"}
CALL_ROLES = {"function_call", "tool_call"}
SILENT_ROLES = DOCUMENT_ROLES | CALL_ROLES
BOTS = {"assistant", "bot", "chatbot", "agent", "wizard", "model", "gpt", "ai"}
PARTNERS = {"user", "human", "partner", "customer", "client", "apprentice"}
_MOST_LISTED = 8


def find_bots(transcripts: Sequence[Transcript], given: str | None) -> set[str]:
    """All files of a folder are judged together, so that train and test cannot disagree."""
    places: dict[str, Place] = {}
    repliers: dict[str, Place] = {}
    for transcript in transcripts:
        for turn in transcript.as_filed if given else transcript.turns:
            if turn.speaker and turn.by_bot is not False:
                (repliers if turn.by_bot else places).setdefault(turn.speaker, turn.place)
    if given:
        return _named_bots(given, places | repliers, transcripts[0].place)

    speakers = set(places) - SILENT_ROLES
    bots, partners, others = speakers & BOTS, speakers & PARTNERS, speakers - BOTS - PARTNERS
    # A third name beside `user` and `assistant` may be a slip for either. `Agent Bo` may be a bot.
    alike = [name for name in places if name in others and has_role(name, BOTS)]
    if not places or (bots and not alike and not (partners and others)):
        return BOTS  # Also those who wrote only internal notes, which a fingerprint reads.
    if partners and not bots and len(others) == 1:
        return others
    unclear = next((name for name in [*alike, *places] if name in others), list(places)[-1])
    raise (places[unclear].at("speaker")).error(
        f"it is not clear whether `{unclear}` is the bot. The speakers are: {_listed(places)}. "
        "Name the bot with --kgdg-bot. Commas separate several names."
    )


def has_role(name: str, roles: set[str]) -> bool:
    return not roles.isdisjoint(re.split(r"[\W\d_]", name))


def _named_bots(given: str, places: dict[str, Place], file: Place) -> set[str]:
    whole = tidy(given).casefold()
    bots = {whole} if whole in places else {name.strip() for name in whole.split(",")}
    for name in sorted(bots - set(places)):
        remedy = (
            f"Give one of: {_listed(places)}."
            if places
            else "No turn names its speaker. Leave the flag out, or add --kgdg-fields speaker=NAME."
        )
        raise InputError(f"--kgdg-bot {name} is no speaker in {file.path}. {remedy}")
    return bots


def _listed(places: dict[str, Place]) -> str:
    return ", ".join(list(places)[:_MOST_LISTED]) + (", ..." * (len(places) > _MOST_LISTED))


def is_side_of(speaker: str, replier: str, asker: str) -> bool:
    """Whether a speaker in the history of a reply is the bot. `asker` spoke last."""
    if speaker == replier or speaker in BOTS:
        return True
    return not replier and speaker != asker and speaker not in PARTNERS | SILENT_ROLES
