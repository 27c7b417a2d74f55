import math

import numpy as np
import pytest

from compjax.numerics.features import FeatureViews
from compjax.readouts import FitInfo, Means, Readout, Status
from compjax.readouts.status import SOFTMAX_SLOPE
from compjax.sweep import Counts, Divisibility, Task
from compjax.sweep.tally import Chunk


def divisibility(weights, bias, sizes, supports=1, noise=1e-9):
    """Of so many supports that all gave this readout, with weights known to within `noise`."""
    shape = (supports, len(sizes))
    task = Task(Means(), FeatureViews(np.eye(2)), np.zeros((2, len(sizes)), int), sizes)
    error = np.full(shape, noise * SOFTMAX_SLOPE * task.features.radius / len(sizes) ** 0.5)
    info = FitInfo(np.full(shape, Status.CONVERGED), np.zeros(shape), error)
    models = Readout(np.stack([weights] * supports), np.stack([bias] * supports))
    tally = Divisibility()
    return tally.finish(
        tally.collect(Counts(), Chunk(range(supports), None, models, info), task), task
    )


def two_sided(directions):
    return np.stack([directions, -directions], axis=1).reshape(-1, *directions.shape[1:])


@pytest.mark.parametrize(("concepts", "dim"), [(3, 2), (4, 2), (5, 3), (3, 3)])
def test_generic_hyperplanes_cut_as_many_regions_as_theory_says(concepts, dim):
    rng = np.random.default_rng(concepts)
    weights, bias = rng.normal(size=(concepts, dim)), rng.normal(size=concepts)
    result = divisibility(two_sided(weights), two_sided(bias), (2,) * concepts)
    regions = sum(math.comb(concepts, r) for r in range(dim + 1))
    assert result.fraction == pytest.approx(regions / 2**concepts)
    assert result.by_rank == (dim >= concepts)


def test_one_dimension_for_each_concept_can_suffice():
    values = np.arange(5.0)
    weights = np.kron(np.eye(2), 2 * values[:, None])
    assert divisibility(weights, np.tile(-(values**2), 2), (5, 5)).fraction == 1


def test_rank_within_solver_noise_does_not_count():
    weights = two_sided(np.array([[1, 0], [1, 1e-6]]))
    assert divisibility(weights, np.zeros(4), (2, 2), noise=1e-4).fraction == 0.5


def test_an_absent_value_has_no_region():
    weights = np.array([[1.0, 0], [-1, 0], [0, 0], [0, 1], [0, -1]])
    bias = np.array([0, 0, -np.inf, 0, 0])
    assert divisibility(weights, bias, (3, 2)).fraction == pytest.approx(2 / 3)


def test_programmes_are_capped():
    rng = np.random.default_rng(0)
    weights, bias = two_sided(rng.normal(size=(4, 3))), two_sided(rng.normal(size=4))
    result = divisibility(weights, bias, (2,) * 4, supports=300)
    assert result.programmes <= result.sampled_cells <= 2000
    assert result.sampled_supports < 300
