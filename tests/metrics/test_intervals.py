import numpy as np
import pytest
from scipy.stats import binomtest, spearmanr

from compjax import InputError, metrics
from compjax.metrics.intervals import lowest_rate

VALUES = np.random.default_rng(0).normal(size=900)


def test_rank_correlation_is_spearmans_with_ties_and_clusters():
    left, right = VALUES[:40].round(), (VALUES[:40] + VALUES[40:80]).round(1)
    found = metrics.rank_correlation(left, right)
    assert found.estimate == pytest.approx(spearmanr(left, right).statistic)
    assert found.low < found.estimate < found.high
    copies = [np.repeat(part, 3) for part in (left, right, np.arange(40))]
    assert metrics.rank_correlation(*copies[:2], groups=copies[2]) == pytest.approx(found)


def test_what_cannot_be_estimated_is_nan():
    few = metrics.rank_correlation([1, 2, 3], [1, 3, 2])
    assert few.estimate == pytest.approx(0.5)
    assert np.isnan([few.low, few.high]).all()
    assert np.isnan(metrics.rank_correlation([1, 1, 1, 1], [1, 2, 3, 4])).all()
    assert np.isnan(metrics.rank_correlation([1, 2, 3, 4], [1, 1, 1, 1])).all()


def test_points_of_several_numbers_are_refused():
    with pytest.raises(InputError, match="one number for each point"):
        metrics.rank_correlation(VALUES[:20].reshape(10, 2), VALUES[:10])


@pytest.mark.parametrize(("clusters", "layers", "pearson"), [(5, 1, 0.95), (4, 6, 0.0)])
def test_the_interval_of_a_rank_correlation_covers_with_few_analyses(clusters, layers, pearson):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(clusters), layers)
    truth = 6 / np.pi * np.arcsin(pearson / 2)
    covered = []
    for _ in range(100):
        draws = rng.multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], (2, len(groups)))
        points = draws[0, groups] + 0.2 * draws[1]
        found = metrics.rank_correlation(*points.T, groups=groups, resamples=200)
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) >= 0.95


def test_four_points_in_order_prove_no_correlation_and_eight_do():
    # One order in 24 is perfect by chance.
    assert metrics.rank_correlation(np.arange(4), np.arange(4)).low < 0
    assert metrics.rank_correlation(np.arange(8), np.arange(8)).low > 0.8


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_one_group_gets_clopper_and_pearsons_interval(hits):
    rates = np.array([hits / 20])
    found = lowest_rate(rates, rates * (1 - rates) / 20, np.array([20]))
    assert (found.low, found.high) == pytest.approx(binomtest(hits, 20).proportion_ci())


@pytest.mark.parametrize("truths", [[0.8] * 100, [0.4] + [0.9] * 20])
def test_the_interval_of_the_worst_group_covers_the_lowest_true_rate(truths):
    rows = np.full(len(truths), 100)
    draws = np.random.default_rng(0).binomial(rows, truths, (300, len(truths))) / rows
    _, low, high = np.transpose([lowest_rate(own, own * (1 - own) / rows, rows) for own in draws])
    assert np.mean((low <= min(truths)) & (min(truths) <= high)) >= 0.95
    assert np.mean(high - low) < 0.3
