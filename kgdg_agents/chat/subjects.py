"""Which headings a chat is about, so that one product's facts do not answer for another's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from kgdg_agents.chat.names import looks_like_name
from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.models.backbones import Tokenizer

# A heading, after those that it stands under.
Heading = tuple[str, ...]

_WORD = re.compile(r"[^\W_]+")
_CAPITAL_INSIDE_A_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z]\w*")
_COUNTED = re.compile(r"(step|part|chapter|section|phase|stage|day|week)\s+\d+|^[\d.]+\s", re.I)
_GAP_IN_A_CODE = re.compile(r"(?<=[A-Za-z])[- ](?=\d)")
_GENERAL = frozenset(content_stems("FAQ FAQs setup troubleshooting info readme tips"))
_PREPOSITIONS = frozenset(["in", "at", "to", "for", "with", "on", "from", "by", "your"])
_MOST_WORDS_OF_A_NAME = 5
_MOST_WORDS_OF_A_THING = 2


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
        self._uses: Counter[tuple[Heading, str]] = Counter()
        for parent, texts in self._children.items():
            self._names.update((*parent, text) for text in self._names_among(parent, texts))
            for text in texts:
                self._stems[(*parent, text)] = frozenset(content_stems(text))
                for stem in self._stems[(*parent, text)]:
                    self._by_stem[stem].append((*parent, text))
                    self._uses[parent, stem] += 1

    def follow(self, messages: Iterable[str]) -> tuple[set[Heading], set[Heading]]:
        """The names and the aspects that were mentioned last."""
        names: set[Heading] = set()
        aspects: set[Heading] = set()
        for message in messages:
            stems = frozenset(content_stems(f"{message} {_GAP_IN_A_CODE.sub('', message)}"))
            touched = {heading for stem in stems for heading in self._by_stem.get(stem, ())}
            named = self._best(
                {
                    h: self._stems[h] & stems
                    for h in touched & self._names
                    if self._is_meant(h, stems)
                }
            )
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

    def _is_meant(self, heading: Heading, stems: frozenset[str]) -> bool:
        """Part of a name must be a name itself: "new" is not New York, but "K2" is Kettle K2."""
        words = {w: set(content_stems(w)) for w in _WORD.findall(heading[-1])}
        own = {w for w, found in words.items() if found and not self._is_shared(heading, found)}
        said = {w for w, found in words.items() if found & stems}
        last = list(words)[-1]  # What kind of thing it is, as in "Heron mower".
        return (
            own <= said
            or last in said
            or any(self._is_rare(word) for word in said)
            or not own & said
        )

    def _is_shared(self, heading: Heading, stems: set[str]) -> bool:
        return any(self._uses[heading[:-1], stem] > 1 for stem in stems)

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

    def _names_among(self, parent: Heading, texts: set[str]) -> Iterator[str]:
        words = {text: _WORD.findall(_COUNTED.sub("", text)) for text in texts}
        shared = set.intersection(*map(set, words.values())) if len(texts) > 1 else set()
        outlines = {text: frozenset(self._children.get((*parent, text), ())) for text in texts}
        alike = Counter(outlines.values())
        endings = Counter(found[-1].lower() for found in words.values() if len(found) > 1)
        openings = Counter(o for text in texts for o in self._openings.get((*parent, text), ()))
        for text, found in words.items():
            own = self._openings.get((*parent, text), set())
            is_phrase = len(found) > _MOST_WORDS_OF_A_NAME or _PREPOSITIONS.intersection(found)
            # Sections that are built alike describe different things of one kind.
            if outlines[text] and alike[outlines[text]] > 1:
                yield text
            elif found and not is_phrase and _GENERAL.isdisjoint(content_stems(text)):
                is_of_a_kind = len(found) > 1 and endings[found[-1].lower()] > 1
                runs_parallel = bool(own) and 2 * sum(openings[o] > 1 for o in own) >= len(own)
                is_thing = runs_parallel and len(found) <= _MOST_WORDS_OF_A_THING
                is_named = any(
                    self._is_name(w) for w in found if w not in shared and not w.islower()
                )
                if is_named or is_thing or (is_of_a_kind and text.istitle()):
                    yield text

    def _is_name(self, word: str) -> bool:
        return self._is_rare(word) or (bool(content_stems(word)) and word in self._capitalised)

    def _is_rare(self, word: str) -> bool:
        return any(map(str.isdigit, word)) or looks_like_name(word, self._tokenizer)

    @cached_property
    def _openings(self) -> dict[Heading, set[str]]:
        """The first content word of each piece. A name does not count, as it may open them all."""
        names = {stem for word in self._capitalised for stem in content_stems(word)}
        openings: dict[Heading, set[str]] = defaultdict(set)
        for piece in self._pieces:
            if piece.title:
                own = content_stems(piece.title)
                stems = (s for s in content_stems(piece.text) if s not in names and s not in own)
                openings[tuple(piece.title.split(SUBHEADING))].update(islice(stems, 1))
        return openings

    @cached_property
    def _capitalised(self) -> set[str]:
        return {w for piece in self._pieces for w in _CAPITAL_INSIDE_A_SENTENCE.findall(piece.text)}


def _ancestry(path: Heading) -> list[Heading]:
    return [path[:depth] for depth in range(1, len(path) + 1)]
