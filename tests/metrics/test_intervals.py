import numpy as np
import pytest
from scipy.stats import spearmanr

from compjax import InputError, metrics

VALUES = np.random.default_rng(0).normal(size=900)


def mean_of(values):
    return np.column_stack([values, np.ones(len(values))])


def width(interval):
    return interval.high - interval.low


def test_the_interval_of_a_mean_is_the_normal_one():
    found = metrics.interval(mean_of(VALUES))
    expected = VALUES.mean() + np.array([0, -1.96, 1.96]) * VALUES.std() / 30
    np.testing.assert_allclose(found, expected, atol=0.006)


def test_copies_within_groups_do_not_narrow_it():
    copies, groups = mean_of(np.repeat(VALUES, 9)), np.repeat(np.arange(900), 9)
    assert metrics.interval(copies, groups=groups) == pytest.approx(
        metrics.interval(mean_of(VALUES))
    )


def test_pairing_cancels_what_two_figures_share():
    found = metrics.paired_interval(mean_of(VALUES + 0.01), mean_of(VALUES))
    assert found == pytest.approx((0.01, 0.01, 0.01))


def test_the_hierarchical_interval_widens_as_the_controls_spread():
    widths = []
    for spread in (0, 0.01, 0.1):
        controls = [mean_of(VALUES + spread * offset) for offset in (-2, -1, 0, 1, 2)]
        found = metrics.paired_interval(mean_of(1.1 * VALUES), *controls)
        assert found.estimate == pytest.approx(0.1 * VALUES.mean())
        widths.append(width(found))
    assert 4 * widths[0] < 2 * widths[1] < widths[2]


def test_rank_correlation_is_spearmans_with_ties_and_clusters():
    left, right = VALUES[:40].round(), (VALUES[:40] + VALUES[40:80]).round(1)
    found = metrics.rank_correlation(left, right)
    assert found.estimate == pytest.approx(spearmanr(left, right).statistic)
    assert found.low < found.estimate < found.high
    copies = [np.repeat(part, 3) for part in (left, right, np.arange(40))]
    assert metrics.rank_correlation(*copies[:2], groups=copies[2]) == pytest.approx(found)


def test_what_cannot_be_estimated_is_nan():
    assert np.isnan(metrics.interval(mean_of(VALUES[:3]))[1:]).all()
    assert np.isnan(metrics.rank_correlation([1, 1, 1, 1], [1, 2, 3, 4])).all()
    assert np.isnan(metrics.rank_correlation([1, 2, 3, 4], [1, 1, 1, 1])).all()


def test_bad_parts_are_refused():
    with pytest.raises(InputError, match="numerator and denominator"):
        metrics.interval(VALUES)
    with pytest.raises(InputError, match="at least two figures"):
        metrics.paired_interval(mean_of(VALUES))
