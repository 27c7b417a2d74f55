import numpy as np
import pytest
from scipy.stats import spearmanr

from compjax import InputError, metrics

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
