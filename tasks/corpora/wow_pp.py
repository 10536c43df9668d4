"""WoW++ (Eric et al., 2021): turns of Wizard of Wikipedia, with every sentence rated by people."""

from collections.abc import Iterator

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance, history
from .download import read_json
from .published import Corpus, Split


def _read(split: Split) -> Iterator[Episode]:
    for name, dialogue in read_json(split.path).items():
        rated = [(_piece(rating["label"]), rating) for rating in dialogue["annotated_sentences"]]
        pool = tuple(dict.fromkeys(piece for piece, _ in rated))
        gold = tuple(dict.fromkeys(p for p, rating in rated if rating["relevance"] == "relevant"))
        best, _ = max(rated, key=lambda entry: entry[1]["confidence"])
        said = history([_repaired(text) for text in dialogue["turns"]], pool)
        turns = [*said, Utterance(best.text, True, pool, gold, is_placeholder=True)]
        yield Episode(name, turns, _repaired(dialogue["topic"]))


def _piece(label: str) -> Piece:
    title, sentence = label.split("<knowledge_separator>", 1)
    return Piece(_repaired(sentence), _repaired(title))


def _repaired(text: str) -> str:
    """Some of the publisher's text is UTF-8 that was read as Latin-1."""
    try:
        return tidy(text.encode("latin-1").decode())
    except UnicodeError:
        return tidy(text)


CORPUS = Corpus(
    "WoW++",
    "wow++/ in https://github.com/alexa/wow-plus-plus",
    {"test": ("full_test_random_augmented_wow.json",)},
    _read,
)
