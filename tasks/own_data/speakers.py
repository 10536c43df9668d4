"""Settles which speakers are the bot."""

from collections.abc import Sequence

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, tidy

from .transcripts import Transcript

# In chat logs, these bring instructions and documents, and say nothing.
DOCUMENT_ROLES = {"system", "developer", "tool", "function"}
_BOTS = {"assistant", "bot", "chatbot", "agent", "wizard", "model", "gpt", "ai"}
_PARTNERS = {"user", "human", "partner", "customer", "client", "apprentice"}
_MOST_LISTED = 8


def find_bots(transcripts: Sequence[Transcript], given: str | None) -> set[str]:
    """All files of a folder are judged together, so that train and test cannot disagree."""
    places: dict[str, Place] = {}
    for transcript in transcripts:
        for turn in transcript.turns:
            if turn.speaker:
                places.setdefault(turn.speaker, turn.place)
    listed = ", ".join(list(places)[:_MOST_LISTED]) + (", ..." * (len(places) > _MOST_LISTED))
    if given:
        whole = tidy(given).casefold()
        bots = {whole} if whole in places else {name.strip() for name in whole.split(",")}
        for name in sorted(bots - set(places)):
            remedy = f"Give one of: {listed}." if places else "No turn names its speaker: add them."
            raise InputError(
                f"--kgdg-bot {name} is no speaker in {transcripts[0].place.path}. {remedy}"
            )
        return bots

    speakers = set(places) - DOCUMENT_ROLES
    bots, partners, others = speakers & _BOTS, speakers & _PARTNERS, speakers - _BOTS - _PARTNERS
    # A third name beside `user` and `assistant` may be a slip for either.
    if not places or (bots and not (partners and others)):
        return bots
    if partners and not bots and len(others) == 1:
        return others
    unclear = next((name for name in places if name in others), list(places)[-1])
    raise (places[unclear].at("speaker")).error(
        f"it is not clear whether `{unclear}` is the bot. The speakers are: {listed}. "
        "Name the bot with --kgdg-bot."
    )
