"""A logistic fit that claims to have converged has, however hard its problem."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from compjax.readouts import Readout, fit_logistic
from compjax.readouts.status import lead_doubt
from tests.readouts.hard_cases import COLUMNS, ROWS, SIZES, hard_case, optimal_logits

TOLERANCE = 1e-3
fit = jax.jit(partial(fit_logistic, sizes=SIZES, tolerance=TOLERANCE))
seeds = st.integers(0, 10**6)
# The solver takes more care with few dimensions, and the other has more of them than rows.
dims = st.sampled_from([2, 120])


def fitted(features, labels, row_weights, l2, *, warm):
    """Each concept's logits on all rows, and the `FitInfo`. A warm start has seen all labels."""
    features = features.astype(np.float32)
    values = sum(SIZES)
    start = Readout(np.zeros((values, features.shape[1])), np.zeros(values))
    start = jax.tree.map(jax.numpy.float32, start)
    if warm:
        start, _ = fit(features, labels, l2=l2, row_weights=np.ones_like(row_weights), init=start)
    readout, info = jax.device_get(
        fit(features, labels, l2=l2, row_weights=row_weights, init=start)
    )
    logits = features.astype(float) @ readout.weights.T + readout.bias
    return np.split(logits, np.cumsum(SIZES)[:-1], axis=1), info


def real_errors(case, logits):
    pairs = zip(logits, optimal_logits(*case), strict=True)
    return np.array([np.abs(softmax(a, axis=1) - softmax(b, axis=1)).max() for a, b in pairs])


@settings(max_examples=40)
@given(seeds, dims, st.sampled_from(COLUMNS), st.sampled_from([1e-6, 1e-4, 1, 100]), st.booleans())
# One value lies so far from the others that rounding decides its bias.
@example(0, 2, "plain", 1e-8, False)
def test_a_converged_fit_is_within_the_tolerance(seed, dim, columns, l2, warm):
    case = hard_case(seed, dim, columns, l2)
    logits, info = fitted(*case, warm=warm)
    assert np.all(real_errors(case, logits)[info.converged] <= TOLERANCE)


def test_the_error_is_not_understated_along_a_loud_column():
    case = hard_case(445, 120, "loud", 1e-2)
    logits, info = fitted(*case, warm=False)
    assert np.all(real_errors(case, logits) <= info.error)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "columns"), [(194, "plain"), (360, "offset")])
def test_a_row_that_was_certain_at_the_start_is_not_forgotten(seed, columns):
    """Its other posteriors have rounded to 0, from where no increment moves them."""
    case = hard_case(seed, 24, columns, 1e-8)
    logits, info = fitted(*case, warm=True)
    assert info.converged.all()
    assert real_errors(case, logits).max() <= TOLERANCE


@given(seeds, dims, st.sampled_from(["plain", "power law"]), st.sampled_from([1e-6, 1e-4, 1e-2]))
@example(2005, 2, "plain", 1e-6)
def test_fits_on_well_scaled_features_converge(seed, dim, columns, l2):
    _, info = fitted(*hard_case(seed, dim, columns, l2), warm=False)
    assert info.converged.all()


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("l2", [1e-6, 1e-4, 1])
@pytest.mark.parametrize("absent", [None, 0, 4])
@pytest.mark.parametrize("rows", [61, 64, ROWS])
def test_on_symmetric_embeddings_every_lead_is_within_the_doubt(warm, l2, absent, rows):
    """Each row has its own direction, and the support has each value equally often."""
    cells = np.arange(ROWS)
    labels = cells[:, None] % np.array(SIZES)
    trained = (cells < 60) & (labels[:, 0] != absent)
    turn, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(120, 120)))
    # With few held-out rows, all that is left of a warm start falls on those.
    features = turn[:ROWS] * (cells < rows)[:, None]
    weights = np.repeat(trained[:, None], len(SIZES), axis=1).astype(np.float32)
    logits, info = fitted(features, labels, weights, l2, warm=warm)
    assert info.converged.all()
    for own, doubt in zip(logits, lead_doubt(info.error), strict=True):
        held_out = own[~trained][:, np.isfinite(own[0])]
        assert np.ptp(held_out, axis=1).max() <= doubt + 64 * np.finfo(np.float32).eps


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("l2", [1e-4, 1, 100])
def test_leads_that_are_small_only_as_all_are_lie_beyond_the_doubt(warm, l2):
    labels = np.arange(ROWS)[:, None] % np.array(SIZES)
    features = np.random.default_rng(0).normal(size=(ROWS, 120)) / np.sqrt(120)
    weights = np.repeat(np.arange(ROWS)[:, None] < 60, len(SIZES), axis=1).astype(np.float32)
    logits, info = fitted(features, labels, weights, l2, warm=warm)
    for own, doubt in zip(logits, lead_doubt(info.error), strict=True):
        runner_up, best = np.sort(own[60:], axis=1).T[-2:]
        assert doubt < np.median(best - runner_up) / 20
