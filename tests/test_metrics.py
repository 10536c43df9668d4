import copy
import math
import pickle
import random
from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest
from driving import write
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu
from parlai.core.metrics import F1Metric
from rouge_score.rouge_scorer import RougeScorer

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.embeddings import read_word_vectors
from kgdg_agents.metrics.scorer import Answer, Scorer
from kgdg_agents.metrics.statistics import PooledNgrams, distinct_share
from kgdg_agents.words import f1, nltk_tokens

quick = settings(max_examples=60, deadline=None, derandomize=True)
words = st.lists(st.sampled_from(["tea", "is", "hot", "not", "very"]), max_size=9)
TEA = Piece("It is brewed at 80 degrees.", "Green tea")
MILK = Piece("Milk comes from cows.")


def scores(*answers, **resources):
    each = [Scorer(meteor=False, **resources).score(answer) for answer in answers]
    return {key: reduce(add, (s[key] for s in each)).value() for key in each[0]}


def test_tokens_are_lower_case_with_each_sentences_full_stop_apart():
    assert nltk_tokens("It's Hot. Isn't it?") == ["it", "'s", "hot", ".", "is", "n't", "it", "?"]


@quick
@given(st.lists(st.tuples(words, st.lists(words, min_size=1, max_size=2)), min_size=1, max_size=5))
def test_corpus_scores_equal_their_formulas_over_the_whole_set(pairs):
    found = scores(*(Answer(" ".join(said), [*map(" ".join, refs)]) for said, refs in pairs))
    replies, references = zip(*pairs, strict=True)
    smooth = SmoothingFunction(epsilon=1e-12).method1
    for n in range(1, 5):
        expected = corpus_bleu(references, replies, [1 / n] * n, smooth)
        assert found[f"corpus_bleu_{n}"] == pytest.approx(expected, rel=1e-9, abs=0)

    def grams(n):
        return [tuple(r[i : i + n]) for r in replies for i in range(len(r) - n + 1)]

    for n in (1, 2):
        assert found[f"dist_{n}"] == len(set(grams(n))) / max(len(grams(n)), 1)
    shares = [count / len(grams(4)) for count in Counter(grams(4)).values()]
    assert found["entropy_4"] == pytest.approx(-sum(p * math.log(p) for p in shares))
    assert found["avg_len"] == pytest.approx(len(grams(1)) / len(replies))


@quick
@given(*[st.lists(st.sampled_from(["The", "a", "tea", "it's", "x_y", "é", "-", " ", "."]))] * 3)
def test_f1_is_parlais(reply, first, second):
    reply, references = "".join(reply), [" ".join(first), "".join(second)]
    expected = F1Metric.compute(reply, references).value()
    assert f1(reply, references) == pytest.approx(expected)


def test_rouge_is_an_f_score_and_rouge_l_favours_recall():
    found = scores(Answer("b a c é", ["a b c é x y"]))
    precision, recall = 3 / 4, 3 / 6
    assert found["rouge_1_f"] == pytest.approx(2 * 4 / (4 + 6))
    expected = 2.44 * precision * recall / (recall + 1.44 * precision)
    assert found["rouge_l_f"] == pytest.approx(expected)


def test_rouge_1_is_rouge_scores_own_on_english():
    reply, reference = "No, it's 4.50.", "Yes: it is 4."
    expected = RougeScorer(["rouge1"]).score(reference, reply)["rouge1"].fmeasure
    assert scores(Answer(reply, [reference]))["rouge_1_f"] == expected > 0


def test_meteor_knows_synonyms(wordnet):
    score = Scorer().score(Answer("a big car", ["a big auto"]))["meteor"].value()
    assert score == pytest.approx(1 - 0.5 * (1 / 3) ** 3)


def test_adding_changes_neither_term_and_any_grouping_gives_the_same():
    rng = random.Random(0)
    drawn = [(rng.randrange(900),) for _ in range(5000)]
    parts = [PooledNgrams(distinct_share, Counter([gram])) for gram in drawn]
    first, second = reduce(add, parts[:3000]), reduce(lambda a, b: b + a, parts[3000:])
    total = first + second
    expected = len(set(drawn)) / 5000
    assert pickle.loads(pickle.dumps(total)).value() == total.value() == expected
    assert copy.deepcopy(first).value() == len(set(drawn[:3000])) / 3000
    assert (total + total).value() == expected / 2 and parts[0].value() == 1


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_embedding_metrics_by_hand(tmp_path, header):
    path = write(tmp_path / "v.txt", f"\ufeff{header}up 0 2 \r\nLeft -1 0\r\n\r\ndown 4 -5\r\n")
    found = scores(Answer("Up left", ["up nowhere"]), word_vectors=path)
    # The unknown word is the mean, (1, -1).
    assert found["emb_average"] == pytest.approx(1 / math.sqrt(5 * 2))
    assert found["emb_extrema"] == pytest.approx(3 / 5)
    assert found["emb_greedy"] == pytest.approx(((1 + 0) / 2 + (1 - math.sqrt(0.5)) / 2) / 2)
    assert scores(Answer("", ["up"]), word_vectors=path)["emb_greedy"] == 0


def test_a_lower_case_vector_beats_a_cased_one_and_words_may_have_spaces(tmp_path):
    rows = read_word_vectors(write(tmp_path / "v.txt", "Up 1 1\nup 2 2\nUP 3 3\na b 4 4\n")).rows
    assert np.array_equal(rows["up"], [2, 2]) and list(rows) == ["up", "a b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "line 2: not a word and 2 numbers"),
        ("a 1 2\nb 1 nan\n", "line 2"),
        ("words\n", "line 1"),
        (b"2 2\na \x80\x3f", "not UTF-8"),
        ("", "no vectors"),
    ],
)
def test_bad_vectors_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_word_vectors(write(tmp_path / "v.txt", content))


@pytest.mark.parametrize(
    ("reply", "share"),
    [
        ("Oh, it's green tea that they brew at 80 degrees!", 1),
        ("It is brewed at 90 degrees.", 2 / 3),
        ("It isn't brewed.", 1 / 2),
        ("Yes, it is.", None),
    ],
)
def test_grounding_counts_content_words_numbers_and_negations(reply, share):
    assert scores(Answer(reply, evidence=[TEA])).get("grounding") == pytest.approx(share)


def test_a_reply_is_held_to_what_it_cites_or_else_to_its_best_piece():
    def judged(evidence):
        found = scores(Answer("Milk comes from cows", pool=[TEA, MILK], evidence=evidence))
        return found["grounding"], found["copy_rate"]

    assert judged(None) == judged([MILK]) == (1, 1)
    assert judged([]) == judged([TEA]) == (0, 0)
    assert scores(Answer("Cows brew.", pool=[TEA, MILK]))["grounding"] == 1 / 2


@pytest.mark.parametrize(
    ("evidence", "gold", "hit"),
    [
        ([TEA, MILK], [MILK], 0),
        ([TEA], [MILK, TEA], 1),
        ([], [], 1),
        ([TEA], [], 0),
        ([], [TEA], 0),
        (None, [TEA], None),
        ([TEA], None, None),
    ],
)
def test_selection_accuracy(evidence, gold, hit):
    assert scores(Answer("Hi", evidence=evidence, gold=gold)).get("knowledge_acc") == hit
