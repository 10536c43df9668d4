"""Whether a reply uses its document, by Eq. 6 to 8."""

import hashlib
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
        # A key covers the list too, so tags made under another list are never reused.
        self.cache: dict[str, bool] = {}

    def __call__(self, reply: str, document: Sequence[Piece]) -> bool:
        texts = [piece.text for piece in document]
        inputs = repr((reply, texts, self.non_informative)).encode()
        key = hashlib.blake2b(inputs, digest_size=8).hexdigest()
        if key not in self.cache:
            self.cache[key] = bool(reply and texts) and self._tag(reply, texts)
        return self.cache[key]

    def _tag(self, reply: str, document: list[str]) -> bool:
        vector = self._sentences.on_host([reply])[0]
        included = cosines(self._sentences.on_host(document), vector).max()  # Eq. 6
        excluded = cosines(self._sentences.on_host(self.non_informative), vector).max()  # Eq. 7
        return bool(excluded <= included)  # Eq. 8
