"""What may fill the gaps of a sketch in a checked reply: phrases that are copied from a passage."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.verify import denies
from kgdg_agents.dialogue import Context, Evidence
from kgdg_agents.models.conddl.steering import GAP, GAPS
from kgdg_agents.words import content_stems, vocabulary_of

# A phrase starts and ends with a whole word or number, with or without the marks around it.
_START = re.compile(r"(?<!\S)\S|(?:(?<=^[^\w\s])|(?<=\s[^\w\s]))\w")
_END = re.compile(r"[^\s,.:;!?](?=(?:['\u2019]s)?\W*(?:\s|$|\[))")
_CAPITALISED_PAIR = re.compile(r"\b([A-Z]\w*) (?=[A-Z])")
_BRACKETS = [("(", ")"), ("[", "]"), ("\u201c", "\u201d")]
_MOST_CHARACTERS = 160


def ways_to_fill(
    context: Context, evidence: Evidence, question: str, models: CrossEncoders
) -> list[Context]:
    """The context with the phrases that each gap may hold, once for each try.

    The decoder's choice fits the grammar more often, and the reader's the meaning.
    """
    sketch = GAPS.sub(GAP, context.sketch).strip()
    sketch += "." * sketch.endswith(GAP)  # A phrase brings no full stop.
    parts, given = GAPS.split(sketch), set(content_stems(sketch))
    passage = {p: " ".join(p.answer.split()) for p in evidence.passage or evidence.marked}

    # The decoder gets the sentences that have most of the sketch's words, or else those that the
    # search marked. One word in common may be chance.
    shared = {piece: len(given & vocabulary_of(piece)) for piece in passage}
    most = max(shared.values())
    pieces = [p for p in shared if 0 < shared[p] == most or (most < 2 and p in evidence.marked)]
    phrases = tuple(dict.fromkeys(p for each in pieces for p in _phrases(passage[each], given)))
    complete = tuple(filter(_is_complete, phrases))
    ways = [tuple(complete if a[:1] in ",.:;!?" or not b else phrases for b, a in pairwise(parts))]

    asked = [[_as_question(parts, gap)] for gap in range(len(parts) - 1)]
    if len(asked) == 1:
        asked[0].append(question)
    answers = [_answer(questions, list(passage.values()), models) for questions in asked]
    if all(answers):
        spellings = (tuple(p for p in phrases if p.lower() == a.lower()) or (a,) for a in answers)
        # A decoder would have to choose a subject before it has written the verb.
        ways.insert(1 if parts[0] else 0, tuple(spellings))
    return [replace(context, sketch=sketch, fillings=way) for way in ways]


def _phrases(sentence: str, given: set[str]) -> Iterator[str]:
    """A gap is for what the sketch does not say, so a phrase repeats a given word only in a name.

    Without that, a decoder that has learned to copy would put its whole sentence in the gap.
    """
    words = (w for w in re.finditer(r"\S+", sentence) if not (w.start() and w[0][0].isupper()))
    repeats = [word.start() for word in words if given.intersection(content_stems(word[0]))]
    # "York" is not "New York".
    pairs = _CAPITALISED_PAIR.finditer(sentence)
    in_names = {p.end() for p in pairs if content_stems(p[1]) and p.start() not in repeats}
    ends = [found.end() for found in _END.finditer(sentence) if found.end() + 1 not in in_names]
    for start in sorted({found.start() for found in _START.finditer(sentence)} - in_names):
        last = min([start + _MOST_CHARACTERS, *(at for at in repeats if at >= start)])
        texts = (sentence[start:end] for end in ends if start < end <= last)
        for text in filter(_is_balanced, filter(content_stems, texts)):
            yield text
            if not start and text.split()[0].istitle():  # The capital may be the sentence's alone.
                yield text[0].lower() + text[1:]


def _is_balanced(text: str) -> bool:
    return not text.count('"') % 2 and all(text.count(a) == text.count(b) for a, b in _BRACKETS)


def _is_complete(phrase: str) -> bool:
    """Whether it ends in a word of substance, as "sails to" and "does not" do not."""
    last = phrase.split()[-1]
    return (bool(content_stems(last)) and not denies(last)) or not last.islower()


def _as_question(parts: Sequence[str], gap: int) -> str:
    before, after = ("something".join(side) for side in (parts[: gap + 1], parts[gap + 1 :]))
    asked = f"{before}what{after.rstrip('.!?')}?"
    return asked[0].upper() + asked[1:]


def _answer(questions: Sequence[str], sentences: Sequence[str], models: CrossEncoders) -> str:
    """The reader's surest answer to any of them. Empty where it finds none."""
    spans = (span for question in questions for span in models.spans(question, sentences))
    text, margin = max(spans, key=lambda span: span.margin)
    return text.strip(",.:;") if margin > 0 else ""
