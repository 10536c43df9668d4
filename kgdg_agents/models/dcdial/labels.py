"""Whether a reply uses its document, by Eq. 6 to 8."""

from collections.abc import Sequence
from pathlib import Path

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import read_plain_text
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder, cosines

_BUILT_IN_LIST = Path(__file__).with_name("non_informative.txt")


def read_non_informative(path: Path = _BUILT_IN_LIST) -> tuple[str, ...]:
    """One utterance a line. The built-in list is model-written."""
    lines = read_plain_text(path, "list of non-informative utterances").split("\n")
    utterances = {" ".join(line.split()) for line in lines} - {""}
    if not utterances:
        raise InputError(f"{path} lists no non-informative utterance. Write one on each line.")
    return tuple(sorted(utterances))


class KnowledgeLabeller:
    def __init__(self, sentences: SentenceEncoder, non_informative: Sequence[str]) -> None:
        self._sentences = sentences
        self.non_informative = tuple(non_informative)

    def __call__(self, reply: str, document: Sequence[Piece]) -> bool:
        if not (reply and document):
            return False
        vector = self._sentences.on_host([reply])[0]
        sentences = self._sentences.on_host([piece.text for piece in document])
        included = cosines(sentences, vector).max()  # Eq. 6
        excluded = cosines(self._sentences.on_host(self.non_informative), vector).max()  # Eq. 7
        return bool(excluded <= included)  # Eq. 8
