"""Retrieved passages, which are too long to be pieces as they stand."""

from collections.abc import Iterator
from typing import Any

from kgdg_agents.files.fields import Schema
from kgdg_agents.files.knowledge import LONG_PIECE
from kgdg_agents.files.stable.documents import split_document

_PASSAGE = Schema(
    text="content passage body",
    sentences="",
    id="",
    title="heading",
    source="document_id doc_id url",
)


def in_sentences(knowledge: Any) -> Any:
    """The same knowledge, with the long items of a list split."""
    if not isinstance(knowledge, list):
        return knowledge
    return [piece for item in knowledge for piece in _pieces(item)]


def _pieces(item: Any) -> Iterator[Any]:
    fields = _PASSAGE.glance(item) if isinstance(item, dict) else {"text": item}
    text, sentences = fields.pop("text", None), fields.pop("sentences", None)
    # Gold may name an id, which then has to stay one piece.
    if "id" in fields or not (text or sentences):
        yield item
    elif sentences and isinstance(sentences, list):
        yield from (fields | {"text": sentence} for sentence in sentences)
    elif isinstance(text, str) and text.count(" ") >= LONG_PIECE:
        yield from (fields | {"text": piece.text} for _, piece in split_document(text))
    else:
        yield fields | {"text": text}
