"""A plan as text: the given words, the planned ones that are likely enough, and gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, groupby, repeat

from torch import Tensor

from kgdg_agents.models.backbones.encoder_decoder import Words
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.given import GAP, Given


class Mark(IntEnum):
    """The decoder must keep a given token, and may mend a planned one."""

    GAP = 0
    PLANNED = 1
    GIVEN = 2


# Empty where there is nothing but a gap.
Sketch = tuple[tuple[int, Mark], ...]


@dataclass(frozen=True)
class Sketcher:
    words: Words
    tokenizer: Tokenizer

    def compose(
        self,
        given: Given,
        starts: Sequence[int] = (),
        planned: Sequence[int] = (),
        is_sure: Sequence[bool] = (),
    ) -> Sketch:
        """`starts` are the given runs' places in the plan. Without them, their gaps stay open."""
        gap = (self.words.mask, Mark.GAP)
        if len(starts) < len(given.runs):
            starts, planned, is_sure = [0] * len(given.runs), (), ()
        items: list[tuple[int, Mark]] = []

        def leave_gap() -> None:
            if items[-1:] != [gap]:
                items.append(gap)

        def fill(start: int, stop: int) -> None:
            for place in range(start, min(stop, len(planned))):
                token, spelled = planned[place], self.tokenizer.spell(planned[place])
                # A person who edits the sketch could do nothing with the tail of a word.
                is_tail = spelled[:1].isalnum() and items[-1:] == [gap]
                if is_sure[place] and spelled and not is_tail:
                    items.append((token, Mark.PLANNED))
                else:
                    leave_gap()
            if not start < stop <= len(planned):
                leave_gap()

        end = 0
        for index, (run, start) in enumerate(zip(given.runs, starts, strict=True)):
            if index or not given.opens:
                fill(end, start)
            items += [(token, Mark.GIVEN) for token in run]
            end = start + len(run)
        if not given.closes:
            enders = (self.words.eos, self.words.pad)
            stops = (place for place in range(end, len(planned)) if planned[place] in enders)
            stop = next(stops, len(planned) + 1)
            fill(end, stop)
            if stop < len(planned) and not (is_sure[stop] and planned[stop] == self.words.eos):
                leave_gap()
        return () if items == [gap] else tuple(items)

    def repeats(self, tokens: Tensor, chances: Tensor) -> Tensor:
        """[B, P]: whether a likelier position has the same token.

        Positions are drawn all at once, so a word that could go in several goes in them all.
        """
        ranks = chances.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        is_same = tokens[:, :, None] == tokens[:, None]
        return (is_same & (ranks[:, :, None] > ranks[:, None])).any(2)

    def framed(self, sketch: Sketch) -> Sketch:
        """As the encoder reads it."""
        words = self.words
        gaps = chain(words.gaps, repeat(words.gaps[-1]))
        inner = ((next(gaps) if mark is Mark.GAP else token, mark) for token, mark in sketch)
        return (*((token, Mark.GAP) for token in words.opening), *inner, (words.eos, Mark.GAP))

    def show(self, sketch: Sketch, sources: Sequence[str] = ()) -> str:
        """In the form that a person would type."""
        text = ""
        for is_gap, items in groupby(sketch, key=lambda item: item[1] is Mark.GAP):
            ids = [token for token, _ in items]
            is_spaced = is_gap or self.tokenizer.spell(ids[0])[:1].isspace()
            text += " " * is_spaced + (GAP if is_gap else self.tokenizer.decode(ids, sources))
        return text.strip() or GAP
