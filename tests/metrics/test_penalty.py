from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from compjax import InputError, metrics
from compjax.concepts import full_grid
from compjax.metrics import GeometryMonitor, geometry_penalty
from tests.gradients import quickly, slope

SIZES, DIM = (4, 3, 2), 12
GRID = full_grid(SIZES)
IDEAL = np.eye(DIM)[GRID + np.array([0, 4, 7])].sum(axis=1)
LOOKUP = np.random.default_rng(0).normal(size=IDEAL.shape)
BATCH = GRID[np.random.default_rng(0).integers(len(GRID), size=len(GRID))]


@quickly
def traced(x, labels):
    """One compilation for each type serves all tests: both terms, and the total's gradient."""

    def total(x):
        penalty = geometry_penalty(x, labels, sizes=SIZES)
        return penalty.total, penalty

    return jax.grad(total, has_aux=True)(x)[::-1]


@pytest.fixture(params=["host", "float32"])
def penalty(request):
    def on_the_device(x, labels):
        terms, gradient = traced(np.float32(x), labels)
        assert np.isfinite(gradient).all()
        return jax.tree.map(float, terms)

    if request.param == "host":
        return lambda x, labels: geometry_penalty(x, labels, sizes=SIZES)
    return on_the_device


def by_definition(x, labels):
    cells, of_row = np.unique(labels, axis=0, return_inverse=True)
    means = np.array([x[of_row == cell].mean(axis=0) for cell in of_row])
    design = np.hstack([np.eye(size)[codes] for size, codes in zip(SIZES, labels.T, strict=True)])
    solver, rank = np.linalg.pinv(design, 1e-10), np.linalg.matrix_rank(design)
    error = np.sum((means - design @ solver @ means) ** 2) / (len(cells) - rank)
    misfits, directions = [], []
    for values in np.split(np.eye(sum(SIZES)), np.cumsum(SIZES)[:-1]):
        steps = np.array([a - b for a, b in combinations(values, 2)])
        steps = steps[np.isclose(steps @ solver @ design, steps).all(axis=1)] @ solver
        if len(steps):
            misfit = error * (2 * len(cells) / len(x) + np.sum(steps**2, axis=1))
            lengths = np.linalg.norm(steps @ means, axis=1)
            misfits.append(np.mean(misfit / (misfit + lengths**2)))
            directions.append(steps @ means / lengths[:, None])
    cosines = [np.mean((a @ b.T) ** 2) ** 0.5 for a, b in combinations(directions, 2)]
    return np.mean(misfits), np.mean(cosines)


@pytest.mark.parametrize(
    "labels",
    [
        GRID,
        BATCH,
        BATCH.clip(1),
        BATCH * [1, 1, 0],
        np.where(BATCH[:, :1] == 3, [3, 2, 0], BATCH % [3, 2, 2]),
    ],
    ids=["grid", "repeats", "absent values", "absent concept", "confounded values"],
)
def test_the_terms_follow_their_definition(labels, penalty):
    x = IDEAL[np.ravel_multi_index(labels.T, SIZES)] + 0.3 * LOOKUP
    assert penalty(x, labels) == pytest.approx(by_definition(x, labels), rel=1e-4)


def test_each_term_sees_its_own_fault(penalty):
    assert penalty(IDEAL, GRID) == pytest.approx((0, 0), abs=2e-3)
    sheared = penalty(IDEAL @ LOOKUP[:DIM], GRID)
    assert sheared.additivity < 1e-5
    assert sheared.orthogonality > 0.15
    interacting = IDEAL + np.outer(np.isin(GRID[:, 0], (0, 1)) ^ GRID[:, 2], np.eye(DIM)[-1])
    assert penalty(interacting, GRID).additivity > 0.2
    assert penalty(interacting, GRID).orthogonality < 2e-3


def test_variation_within_cells_is_free():
    both_ways = np.vstack([IDEAL + LOOKUP, IDEAL - LOOKUP])
    assert geometry_penalty(both_ways, np.vstack([GRID, GRID])).total < 1e-6


def test_on_two_valued_concepts_orthogonality_is_the_metric():
    labels = GRID % 2
    across = metrics.orthogonality(metrics.fit_factors(LOOKUP, labels)).across
    assert geometry_penalty(LOOKUP, labels).orthogonality == pytest.approx(across)


@pytest.mark.parametrize("level", [0, 0.1, 1e6])
def test_collapse_scores_worst(level, penalty):
    assert penalty(np.full(IDEAL.shape, level), BATCH) == (1, 1)


def test_cells_that_vanish_beside_the_variation_within_them_have_collapsed(penalty):
    x = np.vstack([1e-6 * IDEAL[:12] + sign * LOOKUP[:12] for sign in (1, -1)])
    assert penalty(x, np.vstack([GRID[:12]] * 2)) == pytest.approx((1, 1), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-25, 1e-3, 1e25])
def test_rescaling_changes_nothing(scale, penalty):
    x, rotation = IDEAL + LOOKUP, np.linalg.qr(LOOKUP[:DIM])[0]
    assert penalty(scale * (x @ rotation + 10), GRID) == pytest.approx(penalty(x, GRID), rel=1e-4)


@pytest.mark.parametrize("gain", [10, 100, 1e4, 1e8])
@pytest.mark.parametrize("columns", [4, 1], ids=["concept", "value"])
def test_what_dominates_does_not_excuse_the_rest(columns, gain, penalty):
    x = LOOKUP + gain * IDEAL * (np.arange(DIM) < columns)
    assert gain < 100 or metrics.factorization_r2(x, GRID) > 0.99
    # Two of the three concepts are still a lookup table.
    assert penalty(x, GRID).additivity > 0.55
    parallel = np.outer(GRID[:, 1] + 3 * GRID[:, 2], np.eye(DIM)[-1])
    assert penalty(parallel + x - LOOKUP, GRID).orthogonality > 0.33


def test_dropping_a_concept_or_folding_all_into_one_line_fails(penalty):
    assert penalty(IDEAL * (np.arange(DIM) < 7), GRID) == pytest.approx((1 / 3, 2 / 3), abs=2e-3)
    line = np.outer(np.arange(len(GRID)), np.ones(DIM))
    assert penalty(line, GRID).orthogonality == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("cells", [[0], [0, 23], [0, 1, 2, 4, 6, 12, 18]])
def test_a_batch_that_any_fit_matches_scores_worst_however_often_it_repeats(cells, penalty):
    rows = np.resize(cells, len(GRID))
    assert len(cells) == 1 or metrics.factorization_r2(LOOKUP[rows], GRID[rows]) > 1 - 1e-9
    assert penalty(LOOKUP[rows], GRID[rows]).additivity == 1
    assert geometry_penalty(LOOKUP[cells], GRID[cells], sizes=SIZES).additivity == 1


def test_a_batch_with_few_cells_to_spare_does_not_flatter_a_lookup_table():
    rng = np.random.default_rng(0)
    for count in (8, 9, 12):
        batches = [rng.permutation(len(GRID))[:count] for _ in range(20)]
        terms = [geometry_penalty(LOOKUP[b], GRID[b], sizes=SIZES).additivity for b in batches]
        assert np.mean(terms) > 0.65


def test_the_gradient_is_the_slope():
    x, labels = (IDEAL + LOOKUP), BATCH.clip(max=[2, 2, 1])
    gradient = np.asarray(traced(np.float32(x), labels)[1])
    for direction in np.random.default_rng(1).normal(size=(4, *x.shape)):
        expected = slope(lambda y: sum(by_definition(y, labels)), [x], [direction])
        assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-3)


def test_descent_on_the_penalty_alone_reaches_the_geometry():
    x, optimiser = jnp.float32(LOOKUP), optax.adam(optax.cosine_decay_schedule(0.05, 200))
    state, update = optimiser.init(x), quickly(optimiser.update)
    for _ in range(200):
        change, state = update(traced(x, GRID)[1], state)
        x += change
    assert metrics.factorization_r2(x, GRID) > 0.999
    factors = metrics.fit_factors(x, GRID)
    assert metrics.orthogonality(factors).across < 0.01
    assert min(np.linalg.norm(part) for part in factors.factors) > 0.2 * factors.spread


def test_bad_input_is_refused_or_shows_as_nan():
    with pytest.raises(InputError, match="two concepts"):
        geometry_penalty(LOOKUP, GRID[:, 0])
    diverged = np.float32(np.where(np.arange(len(GRID))[:, None] == 5, np.nan, LOOKUP))
    assert np.isnan(traced(diverged, GRID)[0]).all()
    assert np.isnan(traced(np.float32(LOOKUP), GRID + 1)[0]).all()


@pytest.mark.parametrize("jitted", [False, True])
def test_the_monitor_has_the_metrics_of_all_its_batches(jitted):
    rng = np.random.default_rng(0)
    # Sorted, so that each batch lacks values. The last value never comes.
    rows = np.sort(rng.integers(18, size=600))
    x, labels = 100 + IDEAL[rows] + 0.5 * rng.normal(size=(600, DIM)), GRID[rows]
    monitor = GeometryMonitor.empty(sizes=SIZES, dim=DIM)
    assert np.isnan(list(monitor.read().values())).all()
    if jitted:
        batches = x.reshape(60, 10, -1), labels.reshape(60, 10, -1)
        scan = quickly(lambda m: jax.lax.scan(lambda m, b: (m.update(*b), None), m, batches)[0])
        monitor = scan(monitor)
    else:
        for part in np.split(np.arange(600), [1, 50]):
            monitor = monitor.update(x[part], labels[part])
    factors = metrics.fit_factors(x, labels)
    variances = [
        u[codes].var(axis=0).sum() for u, codes in zip(factors.factors, labels.T, strict=True)
    ]
    expected = {
        "r2": 1 - (1 - metrics.factorization_r2(x, labels)) * 599 / (600 - 6),
        "cosine_across": metrics.orthogonality(factors).across,
        "weakest_share": min(variances) / factors.spread**2,
        "spread": factors.spread,
    }
    assert monitor.read() == pytest.approx(expected, rel=1e-3 if jitted else 1e-9)


def test_the_monitor_shows_noise_collapse_and_an_exact_fit():
    def read(x, labels):
        return GeometryMonitor.empty(sizes=SIZES, dim=x.shape[1]).update(x, labels).read()

    assert abs(read(np.random.default_rng(0).normal(size=(24, 2000)), GRID)["r2"]) < 0.01
    assert np.isnan(read(LOOKUP[:3], GRID[:3])["r2"])
    assert read(np.ones((24, 2)), GRID)["spread"] == 0
    assert read(IDEAL[:, :7], GRID)["weakest_share"] < 1e-12
    with pytest.raises(InputError, match="12 columns, and the monitor 3"):
        GeometryMonitor.empty(sizes=SIZES, dim=3).update(LOOKUP, GRID)
