"""The end of the path for a model that finds the answer in a passage by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kgdg_agents.answering import retelling
from kgdg_agents.answering.brief import Answer, Brief, Check
from kgdg_agents.answering.checking import split_verdict
from kgdg_agents.answering.decision import confirmed
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.query import is_polar
from kgdg_agents.answering.weights import shipped
from kgdg_agents.dialogue import Evidence, quoted
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.metrics.grounding import best_support, content_stems

_SURE_MARGIN = 1.5
_FEWEST_WORDS_TO_POINT = 2


@dataclass(frozen=True, kw_only=True)
class Reading(Brief):
    # The part of the passage that the search points to.
    likeliest: Evidence
    # The search's opinion, which is weighed with the model's doubt. None: it has decided alone.
    margin: float | None
    refusal: Answer

    def finish(
        self, text: str, cited: Sequence[Evidence], judges: Judges, doubt: float | None = None
    ) -> Answer:
        margin = 0.0
        if self.margin is not None:
            margin = confirmed(self.margin, doubt, is_polar(self.question), shipped())
        if margin < 0:
            return self.refusal
        (evidence,) = self.origins.values()
        verdict, reason = split_verdict(text)
        if self.check is not Check.NONE:
            if self._strays(reason, evidence):
                return Answer(self.likeliest.text, "quote", (evidence,))
            question, is_sure = self.question, margin >= _SURE_MARGIN
            if not (
                self._answers(reason) and retelling.is_true(reason, question, evidence, judges)
            ):
                return self._quote(reason, evidence)
            if verdict and not retelling.settles(text, question, evidence, is_sure, judges):
                text = reason if reason in evidence.text else reason[0].upper() + reason[1:]
        return Answer(text, "model", (_about(reason, evidence),))

    def _strays(self, reason: str, evidence: Evidence) -> bool:
        """Whether it retells a sentence to which neither the search nor the question points."""
        asked, told = set(content_stems(self.question)), retelling.sources(reason, evidence)
        found = self.likeliest.passage or (self.likeliest.piece,)
        is_found = any(piece in found for piece in told)
        is_named = len(asked) < _FEWEST_WORDS_TO_POINT or asked & set(content_stems(quoted(told)))
        return not (is_found or is_named)

    def _answers(self, text: str) -> bool:
        return set(content_stems(self.span)) <= set(content_stems(text))

    def _quote(self, reason: str, evidence: Evidence) -> Answer:
        """What the model tried to retell, if that can stand alone, or else the search's pick."""
        text = quoted(retelling.sources(reason, evidence))
        if has_stop(text) and not text.endswith(("?", ":")) and self._answers(text):
            return Answer(text, "quote", (_about(reason, evidence),))
        return Answer(self.likeliest.text, "quote", (evidence,))


def _about(reply: str, evidence: Evidence) -> Evidence:
    """Its main piece is where a follow-up starts from, and the place that is shown."""
    (source,) = best_support(reply, evidence.passage) or (evidence.piece,)
    return replace(evidence, piece=source)
