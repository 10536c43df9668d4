import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests

from kgdg_agents.research.resampling import Tally, holm, interval, paired_p_value, ratio
from kgdg_agents.research.study import fleiss_kappa


def tally(values):
    """From values [dialogues, turns]."""
    return Tally(np.stack([values.sum(1), np.full(len(values), values.shape[1])], axis=1), ratio)


def clustered(rng, dialogues=200, turns=8):
    return rng.normal(size=(dialogues, 1)) + 0.3 * rng.normal(size=(dialogues, turns))


def test_the_interval_is_that_of_cluster_robust_errors_and_not_of_single_turns():
    values = clustered(np.random.default_rng(0))
    model = sm.OLS(values.ravel(), np.ones(values.size))
    groups = np.repeat(np.arange(len(values)), values.shape[1])
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups}).conf_int()[0]
    found = interval(tally(values))
    assert found == pytest.approx(expected, abs=0.015)
    assert np.ptp(found) > 2 * np.ptp(model.fit().conf_int())


def test_a_difference_is_resampled_in_pairs():
    rng = np.random.default_rng(1)
    first = clustered(rng)
    second = first + 0.1 * clustered(rng) + 0.015
    test = stats.ttest_rel(first.mean(1), second.mean(1))
    assert interval(tally(first), tally(second)) == pytest.approx(
        test.confidence_interval(), abs=2e-3
    )
    assert paired_p_value(tally(first), tally(second)) == pytest.approx(test.pvalue, abs=0.02)


def test_few_dialogues_get_the_exact_test():
    rng = np.random.default_rng(2)
    first, second = clustered(rng, 9), clustered(rng, 9)
    gaps = first.mean(1) - second.mean(1)
    exact = stats.permutation_test((gaps,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert paired_p_value(tally(first), tally(second)) == pytest.approx(exact.pvalue)


def test_equal_systems_and_single_dialogues_show_nothing():
    values = clustered(np.random.default_rng(3))
    assert paired_p_value(tally(values), tally(values)) == 1
    assert interval(tally(values[:1])) is None
    assert paired_p_value(tally(values[:1]), tally(values[1:2])) == 1


@pytest.mark.parametrize("seed", range(3))
def test_holm_is_statsmodels(seed):
    p_values = np.random.default_rng(seed).choice([0.001, 0.004, 0.02, 0.04, 0.3, 0.9], size=9)
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("raters", [2, 3, 5])
def test_fleiss_kappa_is_statsmodels(raters):
    rng = np.random.default_rng(raters)
    ratings = (rng.integers(0, 3, (40, 1)) + (rng.random((40, raters)) < 0.3)) % 3
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(ratings)[0])
    assert fleiss_kappa(ratings.tolist()) == pytest.approx(expected)


@pytest.mark.parametrize("items", [[], [[1], [0]], [[1, 1], [1, 1]]])
def test_kappa_needs_two_raters_and_two_categories(items):
    assert fleiss_kappa(items) is None
