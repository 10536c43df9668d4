"""Our metrics as ParlAI's, for teachers and agents alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from parlai.core.metrics import AverageMetric, Metric, TeacherMetrics
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import flag, is_train_model, minimises_metric
from kgdg_agents.agents.host.answers import read_answer
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.metrics import embeddings, learned
from kgdg_agents.metrics.scorer import GET_VECTORS, GET_WORDNET, Scorer, has_wordnet
from kgdg_agents.metrics.statistics import MEAN_PPL_TOKENS, Mean
from kgdg_agents.words import straightened

_MINIMISED = ("empty_rate", "stutter_rate", "loop_rate", "copy_rate", "mean_ppl")
_ABOVE_ONE = ("avg_len", "entropy_4")


class CorpusMetric(Metric):
    """A score of all replies together. Several tasks are pooled, as a mean would be no BLEU."""

    def __init__(self, statistic: Any) -> None:
        self._statistic = statistic

    def __add__(self, other: "CorpusMetric | None") -> "CorpusMetric":
        return self if other is None else CorpusMetric(self._statistic + other._statistic)

    def value(self) -> float:
        return self._statistic.value()


class StraightQuotesMetrics(TeacherMetrics):
    """Straightens quotes first, since ParlAI's F1 would count a curly apostrophe as a letter."""

    # The turn's label is no reply, so nothing is compared with it.
    has_placeholder = False

    def evaluate_response(self, observation: Mapping[str, Any], labels: Sequence[str]) -> None:
        reply = dict(observation)
        if self.has_placeholder:
            own = reply.get("metrics") or {}
            reply = {"metrics": {k: own[k] for k in own if not k.endswith(("loss", "ppl"))}}
        if isinstance(reply.get("text"), str):
            reply["text"] = straightened(reply["text"])
        if reply.get("text_candidates"):
            reply["text_candidates"] = list(map(straightened, reply["text_candidates"]))
        super().evaluate_response(reply, list(map(straightened, labels)))


def add_metric_flags(parser: ParlaiParser, partial_opt: Opt) -> None:
    group = parser.add_argument_group("Knowledge-grounded dialogue metrics")
    group.add_argument("--meteor", type="bool", default=True, help="Report METEOR.")
    group.add_argument(
        "--word-vectors",
        type="nonestr",
        default=None,
        help="A GloVe or word2vec text file, for the emb_ metrics.",
    )
    for name, details in learned.FLAGS.items():
        group.add_argument(flag(name), default=getattr(learned.Learned, name), **details)
    if not is_train_model(partial_opt):
        return
    # ParlAI maximises what it does not know, and calls a task solved at the cutoff of 1.
    name = partial_opt.get("validation_metric")
    if name in _MINIMISED and partial_opt.get("validation_metric_mode") != "max":
        parser.set_defaults(validation_metric_mode="min", validation_cutoff=-1.0)
    elif minimises_metric(partial_opt):
        parser.set_defaults(validation_cutoff=0.0)
    elif name in _ABOVE_ONE:
        parser.set_defaults(validation_cutoff=1e9)


def scorer_for(opt: Opt) -> Scorer:
    """Refuses now what would otherwise fail at the first validation."""
    given = opt.get("word_vectors")
    name = opt["validation_metric"].rpartition("/")[2] if is_train_model(opt) else ""
    asked = [name, *map(str.strip, (opt.get("metrics") or "").split(","))]
    models = learned.Learned.asked(() if opt.get("interactive_mode") else asked, opt)
    scorer = Scorer(opt.get("meteor", True), Path(given).expanduser() if given else None, models)
    if scorer.word_vectors:
        embeddings.read_word_vectors(scorer.word_vectors)
    models.load()
    if warning := models.marks_own_work(opt):
        warn_once(warning)
    if name in embeddings.KEYS and not given:
        raise InputError(f"--validation-metric {name} needs --word-vectors, such as {GET_VECTORS}")
    if name == "mean_ppl" and opt.get("label_truncate") != MEAN_PPL_TOKENS:
        raise InputError(f"--validation-metric mean_ppl needs --label-truncate {MEAN_PPL_TOKENS}.")
    if name == "meteor" and not (scorer.meteor and has_wordnet()):
        raise InputError(
            f"--validation-metric meteor needs --meteor true and WordNet. To get it: {GET_WORDNET}"
        )
    return scorer


def missing_metrics(
    scorer: Scorer, message: Mapping[str, Any], pool: tuple[Piece, ...], reply: Mapping[str, Any]
) -> dict[str, Metric]:
    """What neither the reply nor a stock teacher reports already. A key sent twice is summed."""
    reported = {"f1", "hits@1", *reply.get("metrics", ())}
    has_words = "corpus_bleu_1" in reported
    if has_words and scorer.learned.keys <= reported:
        return {}
    if "checked_sentence" in message:
        reported.add("knowledge_f1")
    answer = read_answer(message, pool, reply)
    if answer.text is not None and answer.references:
        scorer.tell_what_is_missing(warn_once)
    scores = scorer.score_by_models(answer) if has_words else scorer.score(answer)
    return {
        key: AverageMetric(s.total, s.count) if isinstance(s, Mean) else CorpusMetric(s)
        for key, s in scores.items()
        if key not in reported
    }
