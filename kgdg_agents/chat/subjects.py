"""Which headings a chat is about, so that one product's facts do not answer for another's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from kgdg_agents.chat.names import looks_like_name
from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.models.backbones import Tokenizer

# A heading, after those that it stands under.
Heading = tuple[str, ...]

_WORD = re.compile(r"[^\W_]+")
_CAPITAL_INSIDE_A_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z]\w*")
_COUNTED = re.compile(r"(step|part|chapter|section|phase|stage|day|week)\s+\d+|^[\d.]+\s", re.I)
_MOST_WORDS_OF_A_NAME = 5


class Subjects:
    """Headings are names, such as "Kettle K2" or "Lisbon", or aspects, such as "Returns"."""

    def __init__(self, pieces: Sequence[Piece], tokenizer: Tokenizer) -> None:
        self._pieces, self._tokenizer = pieces, tokenizer
        self.titles = list(dict.fromkeys(piece.title for piece in pieces))
        self._paths = [tuple(title.split(SUBHEADING)) if title else () for title in self.titles]
        self._children: dict[Heading, set[str]] = defaultdict(set)
        for path in self._paths:
            for depth, text in enumerate(path):
                self._children[path[:depth]].add(text)
        self._names: set[Heading] = set()
        self._stems: dict[Heading, frozenset[str]] = {}
        self._by_stem: dict[str, list[Heading]] = defaultdict(list)
        for parent, texts in self._children.items():
            self._names.update((*parent, text) for text in self._names_among(parent, texts))
            for text in texts:
                self._stems[(*parent, text)] = frozenset(content_stems(text))
                for stem in self._stems[(*parent, text)]:
                    self._by_stem[stem].append((*parent, text))

    def follow(self, messages: Iterable[str]) -> tuple[set[Heading], set[Heading]]:
        """The names and the aspects that were mentioned last."""
        names: set[Heading] = set()
        aspects: set[Heading] = set()
        for message in messages:
            stems = frozenset(content_stems(message))
            touched = {heading for stem in stems for heading in self._by_stem.get(stem, ())}
            named = self._best({h: self._stems[h] & stems for h in touched & self._names})
            # "The kettle" still means the one at hand, and so does the name of its maker.
            is_one_mention = len({self._stems[heading] & stems for heading in named}) == 1
            at_hand = {name for name in names if not named.isdisjoint(_ancestry(name))}
            names = at_hand if is_one_mention and at_hand else named or names
            aspects = {h for h in touched - self._names if self._stems[h] <= stems} or aspects
        return names, aspects

    def without(self, names: set[Heading], message: str) -> str:
        stems = {
            stem
            for name in names
            for part in _ancestry(name)
            if part in self._names
            for stem in self._stems[part]
        }
        return " ".join(word for word in message.split() if stems.isdisjoint(content_stems(word)))

    def allowed(self, names: set[Heading]) -> list[bool]:
        """For each title: whether it stands under no name other than these and their parents."""
        lineage = {name[:depth] for name in names for depth in range(1, len(name) + 1)}

        def is_allowed(path: Heading) -> bool:
            others = (h for h in _ancestry(path) if h in self._names and h not in lineage)
            return not names.isdisjoint(_ancestry(path)) or not any(others)

        return [not names or is_allowed(path) for path in self._paths]

    def under(self, headings: set[Heading]) -> list[bool]:
        return [not headings.isdisjoint(_ancestry(path)) for path in self._paths]

    def _best(self, matches: dict[Heading, frozenset[str]]) -> set[Heading]:
        """Those that no other fits better: "Lamp" is not Lamp Pro, nor "Lamp Pro" Lamp."""
        distinct = set(matches.values())
        widest = {found for found in distinct if not any(found < other for other in distinct)}
        whole = {found for heading, found in matches.items() if found == self._stems[heading]}
        best = {
            heading
            for heading, found in matches.items()
            if found in widest and (found not in whole or found == self._stems[heading])
        }
        return best - {parent for heading in best for parent in _ancestry(heading[:-1])}

    def _names_among(self, parent: Heading, texts: set[str]) -> Iterable[str]:
        words = {text: _WORD.findall(_COUNTED.sub("", text)) for text in texts}
        shared = set.intersection(*map(set, words.values())) if len(texts) > 1 else set()
        outlines: dict[frozenset[str], list[str]] = defaultdict(list)
        for text in texts:
            outlines[frozenset(self._children.get((*parent, text), ()))].append(text)
        for outline, alike in outlines.items():
            for text in alike:
                is_capitalised = all(not w[0].islower() for w in words[text] if len(w) > 3)
                is_short = len(words[text]) <= _MOST_WORDS_OF_A_NAME
                has_a_name = any(self._is_name(w) for w in words[text] if w not in shared)
                # Sections with the same subheadings describe different things of one kind.
                if (outline and len(alike) > 1) or (is_capitalised and is_short and has_a_name):
                    yield text

    def _is_name(self, word: str) -> bool:
        is_used_as_one = bool(content_stems(word)) and word in self._capitalised
        has_digit = any(map(str.isdigit, word))
        return has_digit or is_used_as_one or looks_like_name(word, self._tokenizer)

    @cached_property
    def _capitalised(self) -> set[str]:
        return {w for piece in self._pieces for w in _CAPITAL_INSIDE_A_SENTENCE.findall(piece.text)}


def _ancestry(path: Heading) -> list[Heading]:
    return [path[:depth] for depth in range(1, len(path) + 1)]
