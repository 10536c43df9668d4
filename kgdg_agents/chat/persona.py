"""Talk in a persona: what the model is shown, and what it may say of itself."""

from collections.abc import Sequence
from pathlib import Path

from kgdg_agents.chat.index import PERSONA
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.files.text import Place, printable

_CORPORA = ("personachat", "convai2", "synthetic_persona_chat", "persona_facts")


def read_persona(given: str | Sequence[str | Piece]) -> tuple[Piece, ...]:
    """A piece for each sentence of a text, or of a list of texts."""
    items = given if isinstance(given, list | tuple) else [given]
    texts = [item.text if isinstance(item, Piece) else item for item in items]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"The persona is {given!r:.80}. Give a text, or a list of sentences.")
    text = "\n".join(texts).replace("your persona:", "\n")
    limits.check_size(len(text), Place(Path("persona")))
    sentences = [s for line in text.splitlines() for s in split_sentences(printable(line))]
    with limits.naming(Place(Path("persona"))):
        limits.check_pieces(len(sentences))
    return tuple(Piece(sentence, source=PERSONA) for sentence in sentences)


def are_persona_tasks(tasks: str) -> bool:
    """Whether every task of a `--task` flag is a corpus of talk in a persona."""
    names = (task.removeprefix("kgdg:").partition(":")[0] for task in tasks.split(","))
    return all(name in _CORPORA for name in names)
