import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from core.evaluation.metrics import (
    auc,
    auc_interval,
    cohens_d,
    performance,
    pooling_note,
    weighted_auc,
)
from core.evaluation.splits import stratified_folds
from core.features.bags import Bag, InMemory


@pytest.mark.parametrize("seed", range(20))
def test_folds_test_everyone_once_and_split_no_group(seed):
    random = np.random.default_rng(seed)
    size = random.integers(12, 200)
    groups, positive = (
        random.integers(random.integers(3, size), size=size),
        random.random(size) < 0.4,
    )
    folds = stratified_folds(positive, groups, 5, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(size))
    for fold in folds:
        assert len(fold.train) + len(fold.test) == size
        assert not set(groups[fold.train]) & set(groups[fold.test])


def test_folds_share_out_a_rare_class_and_follow_the_seed():
    positive, groups = np.arange(100) < 10, np.arange(100)
    one, other = (stratified_folds(positive, groups, 5, seed) for seed in (0, 1))
    assert [positive[fold.test].sum() for fold in one] == [2] * 5
    assert not np.array_equal(one[0].test, other[0].test)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    positive = random.random(80) < 0.3
    scores = (positive + random.normal(size=80)).round(1)
    calls, weights = scores > 0.4, random.integers(3, size=(1, 80))
    found = performance(positive, scores, calls, np.arange(80), seed)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(positive, scores))
    assert found["f1"] == pytest.approx(metrics.f1_score(positive, calls))
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(positive, calls))
    assert found["specificity"] == pytest.approx(metrics.recall_score(~positive, ~calls))
    balanced = metrics.balanced_accuracy_score(positive, calls)
    assert found["balanced_accuracy"] == pytest.approx(balanced)
    weighted = metrics.roc_auc_score(positive, scores, sample_weight=weights[0])
    assert weighted_auc(positive, scores, weights)[0] == pytest.approx(weighted)
    t = stats.ttest_ind(scores[positive], scores[~positive]).statistic
    d = t * np.sqrt(1 / positive.sum() + 1 / (~positive).sum())
    assert cohens_d(positive, scores[:, None])[0] == pytest.approx(d)


def test_the_interval_covers_the_true_auc_and_resamples_patients():
    random, positive, truth = np.random.default_rng(0), np.arange(80) < 40, stats.norm.cdf(0.5**0.5)

    def interval(scores, copies=1):
        repeated = [np.repeat(a, copies) for a in (positive, scores, scores > 0, np.arange(80))]
        return performance(*repeated, 0)["auc_interval"]

    samples = positive + random.normal(size=(100, 80))
    assert 88 <= sum(low < truth < high for low, high in map(interval, samples)) <= 99
    assert interval(samples[0], copies=3) == pytest.approx(interval(samples[0]))


def test_a_perfect_auc_has_an_interval_that_follows_the_number_of_patients():
    def interval(each, copies=1, sign=1, swaps=0):
        patients = np.repeat(np.arange(2 * each), copies)
        scores = patients - 1.5 * swaps * (patients == each)
        return auc_interval(patients >= each, sign * scores, patients, 0)

    # With one patient a class, the interval is Wilson's for 1 of 1.
    assert interval(1) == pytest.approx(stats.binomtest(1, 1).proportion_ci(method="wilson"))
    low, high = interval(10)
    assert interval(10, swaps=1)[0] < low < interval(40)[0] < high == 1
    assert interval(10, copies=3) == [low, high]
    assert interval(10, sign=-1) == pytest.approx([0, 1 - low])


def test_the_interval_covers_a_high_auc_on_a_small_cohort():
    positive, truth = np.arange(16) < 8, 0.95
    shift = stats.norm.ppf(truth) * 2**0.5
    samples = shift * positive + np.random.default_rng(0).normal(size=(60, 16))
    intervals = [auc_interval(positive, scores, np.arange(16), 0) for scores in samples]
    assert sum(low <= truth <= high for low, high in intervals) >= 56


def test_one_class_has_no_auc():
    assert auc(np.ones(5, bool), np.arange(5)) is None


def test_a_draw_favours_no_patch_and_no_slide():
    bag = Bag([InMemory(np.arange(30.0)[:, None]), InMemory(np.arange(30.0, 120)[:, None])])
    random = np.random.default_rng(0)
    draws = [bag.draw(40, random)[:, 0].astype(int) for _ in range(1500)]
    assert {len(set(draw)) for draw in draws} == {40}
    assert np.bincount(np.concatenate(draws)) == pytest.approx(np.full(120, 500), rel=0.15)


def test_a_pooled_auc_far_below_the_folds_is_explained():
    positive, scores = np.tile([False, True], 4), np.repeat(np.arange(4) / 5, 2) + [0, 0.01] * 4
    folds = [auc(positive[at : at + 2], scores[at : at + 2]) for at in range(0, 8, 2)]
    [note] = pooling_note({"linear": (auc(positive, scores), [*folds, None])})
    assert "0.62" in note and "1.00" in note
    assert not pooling_note({"linear": (0.98, folds)})
