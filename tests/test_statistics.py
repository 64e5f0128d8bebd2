import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from core.evaluation.metrics import resampling_weights
from core.evaluation.statistics import bootstrap_difference, corrected_t, holm, signed_rank

RANDOM = np.random.default_rng(0)
POSITIVE = np.arange(80) % 3 == 0
SHARED = RANDOM.normal(size=80)
ONE, OTHER = (stats.norm.cdf(gap * POSITIVE + SHARED + RANDOM.normal(size=80)) for gap in (2, 1))
PATIENTS = np.arange(80)


def test_the_corrected_t_is_the_paired_t_with_a_wider_error():
    one, other = np.array([[0.81, 0.79, 0.84, 0.77, 0.80], [0.76, 0.78, 0.77, 0.75, 0.74]])
    plain = stats.ttest_rel(one, other)
    assert corrected_t(one - other, test_per_train=0) == pytest.approx(plain.pvalue)
    # In five folds the variance grows by (1/5 + 1/4) / (1/5), which is 1.5 squared.
    wider = 2 * stats.t.sf(plain.statistic / 1.5, 4)
    assert corrected_t(other - one, test_per_train=1 / 4) == pytest.approx(wider)


def test_a_test_with_nothing_to_go_on_claims_nothing():
    assert corrected_t(np.zeros(5), test_per_train=0.25) == 1
    assert corrected_t(np.full(3, 0.1), test_per_train=0.5) is None
    assert corrected_t(np.array([0.1]), test_per_train=1) is None
    assert signed_rank(POSITIVE, ONE, ONE, PATIENTS) == 1
    assert bootstrap_difference(POSITIVE, ONE, ONE, resampling_weights(PATIENTS, 0)) == ([0, 0], 1)


def test_wilcoxon_is_of_the_true_class_and_counts_a_patient_once():
    expected = stats.wilcoxon(*(np.where(POSITIVE, p, 1 - p) for p in (ONE, OTHER))).pvalue
    assert signed_rank(POSITIVE, ONE, OTHER, PATIENTS) == pytest.approx(expected)
    thrice = (np.repeat(values, 3) for values in (POSITIVE, ONE, OTHER, PATIENTS))
    assert signed_rank(*thrice) == pytest.approx(expected)


def test_the_bootstrap_agrees_with_scipy_s():
    def gap(positive, one, other, axis):
        ranks = stats.rankdata(one, axis=axis) - stats.rankdata(other, axis=axis)
        return (ranks * positive).sum(axis) / positive.sum(axis) / (1 - positive).sum(axis)

    data = (POSITIVE.astype(float), ONE, OTHER)
    assert gap(*data, 0) == pytest.approx(
        roc_auc_score(POSITIVE, ONE) - roc_auc_score(POSITIVE, OTHER)
    )
    expected = stats.bootstrap(data, gap, paired=True, method="percentile", rng=1)
    interval, p = bootstrap_difference(POSITIVE, ONE, OTHER, resampling_weights(PATIENTS, 0))
    assert interval == pytest.approx(list(expected.confidence_interval), abs=0.01)
    assert p == pytest.approx(2 * np.mean(expected.bootstrap_distribution <= 0), abs=0.015)


@pytest.mark.parametrize("seed", range(5))
def test_holm_agrees_with_statsmodels(seed):
    values = (np.random.default_rng(seed).random(9) ** 3).round(2).tolist()
    first, *rest = holm([None, *values])
    assert first is None
    assert rest == pytest.approx(multipletests(values, method="holm")[1])
