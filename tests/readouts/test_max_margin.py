from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, minimize
from sklearn.svm import SVC

from compjax.messages import InputError
from compjax.readouts import Status, fit_max_margin

_fit = jax.jit(fit_max_margin, static_argnames="sizes")
ROWS, DIM, SIZES = 24, 4, (2, 3)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def fit(features, labels, support=None, sizes=SIZES, max_steps=10_000):
    """Always with the same arguments, so that most tests share one compilation."""
    support = np.ones(len(features), bool) if support is None else support
    result = _fit(features, labels, sizes=sizes, support=support, max_steps=max_steps)
    return jax.tree.map(np.asarray, result)


def separable(seed):
    rng = np.random.default_rng(seed)
    while True:
        features = rng.normal(size=(ROWS, DIM))
        labels = np.stack([(features @ rng.normal(size=(DIM, n))).argmax(1) for n in SIZES], 1)
        if all(len(set(column)) == n for column, n in zip(labels.T, SIZES, strict=True)):
            return features + rng.normal(size=DIM), labels


def constraint_matrix(features, codes, size):
    """A row for each row and rival, over the parameters (values, dim + 1), flattened."""
    unit, design = np.eye(size), np.column_stack([features, np.ones(len(features))])
    return np.array(
        [
            np.outer(unit[code] - unit[rival], row).ravel()
            for row, code in zip(design, codes, strict=True)
            for rival in range(size)
            if rival != code
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_two_values_match_libsvm(seed):
    features, labels = separable(seed)
    readout, info = fit(features, labels)
    peer = SVC(kernel="linear", C=1e9, tol=1e-10).fit(features, labels[:, 0])
    assert (info.status == Status.CONVERGED).all()
    # libsvm caches its kernel in float32.
    scale = np.linalg.norm(peer.coef_)
    assert readout.weights[1] - readout.weights[0] == pytest.approx(peer.coef_[0], abs=1e-3 * scale)
    assert readout.bias[1] - readout.bias[0] == pytest.approx(peer.intercept_[0], abs=1e-3 * scale)
    assert info.margin[0] == pytest.approx(1 / scale, rel=1e-3)
    assert set(np.flatnonzero(info.multipliers[:, :2].sum(axis=1))) == set(peer.support_)


@pytest.mark.parametrize("seed", range(8))
def test_three_values_match_a_general_quadratic_programme(seed):
    features, labels = separable(seed)
    readout, _ = fit(features, labels)
    matrix = constraint_matrix(features, labels[:, 1], 3)
    penalised = np.tile(np.arange(DIM + 1) < DIM, 3)
    peer = minimize(
        lambda p: (p @ (p * penalised) / 2, p * penalised),
        linprog(0 * matrix[0], -matrix, -np.ones(len(matrix)), bounds=(None, None)).x,
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(matrix, lb=1),
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x.reshape(3, DIM + 1)
    assert readout.weights[2:] == pytest.approx(peer[:, :-1], abs=1e-5)
    assert readout.bias[2:] == pytest.approx(peer[:, -1] - peer[:, -1].mean(), abs=1e-5)


@pytest.mark.parametrize("lattice", [False, True])
def test_status_agrees_with_a_linear_programme_and_multipliers_prove_it(lattice):
    """Lattice points repeat and tie, which makes the active sets degenerate."""
    rng, seen = np.random.default_rng(0), set()
    for _ in range(100):
        features = rng.integers(-1, 2, (ROWS, DIM)) * 1.0 if lattice else rng.normal(size=(24, DIM))
        labels = rng.integers(0, SIZES, (ROWS, 2))
        labels[:3] = [[0, 0], [1, 1], [0, 2]]
        support = np.arange(ROWS) < rng.integers(3, 14)
        readout, info = fit(features, labels, support)
        for i, values in enumerate([slice(0, 2), slice(2, 5)]):
            codes = labels[support, i]
            matrix = constraint_matrix(features[support], codes, SIZES[i])
            feasible = linprog(0 * matrix[0], -matrix, -np.ones(len(matrix)), bounds=(None, None))
            multipliers = info.multipliers[support, values][~np.eye(SIZES[i], dtype=bool)[codes]]
            combined = (multipliers @ matrix).reshape(SIZES[i], DIM + 1)
            assert multipliers.min() >= 0
            seen.add(info.status[i])
            if not feasible.success:
                assert info.status[i] == Status.INSEPARABLE
                assert np.isnan(readout.weights[values]).all()
                assert multipliers.sum() == pytest.approx(1)
                assert np.abs(combined).max() < 1e-8
                continue
            assert info.status[i] == Status.CONVERGED
            leads = matrix @ np.column_stack([readout.weights, readout.bias])[values].ravel()
            assert leads.min() > 1 - 1e-9
            assert leads[multipliers > 0] == pytest.approx(1)
            stationary = np.column_stack([readout.weights[values], np.zeros(SIZES[i])])
            assert combined == pytest.approx(stationary, abs=1e-9 * multipliers.sum())
    assert seen == {Status.CONVERGED, Status.INSEPARABLE}


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e5)])
def test_scores_ignore_units_offset_and_rotation(scale, offset):
    features, labels = separable(0)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(DIM, DIM)))[0]
    moved = scale * features @ rotation + offset
    (plain, plain_info), (other, info) = fit(features, labels), fit(moved, labels)
    assert (info.status == Status.CONVERGED).all()
    expected = features @ plain.weights.T + plain.bias
    assert moved @ other.weights.T + other.bias == pytest.approx(expected, abs=1e-7)
    assert info.margin == pytest.approx(scale * plain_info.margin, rel=1e-7, abs=0)


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("seed", range(8))
def test_a_thin_margin_is_found(gap, seed):
    features, labels = separable(seed)
    features[:, 0] = gap * (2 * labels[:, 0] - 1)
    features[1], labels[1, 0] = features[0] * [-1, 1, 1, 1], 1 - labels[0, 0]
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(DIM, DIM)))[0]
    _, info = fit(features @ rotation, labels)
    assert info.status[0] != Status.INSEPARABLE
    assert info.status[0] == Status.CONVERGED or gap < 1e-5
    assert info.margin[0] == pytest.approx(gap, rel=1e-6)


@pytest.mark.slow
def test_vmap_over_supports_equals_fits_on_their_rows():
    features, labels = separable(2)
    supports = np.arange(ROWS)[None, :] < np.array([[12], [18]])
    features[-1] = np.nan  # outside every support
    kernel = partial(fit_max_margin, jnp.asarray(features), jnp.asarray(labels), sizes=SIZES)
    batch, info = jax.jit(jax.vmap(lambda support: kernel(support=support)))(supports)
    assert (info.status == Status.CONVERGED).all()
    alone, _ = _fit(features[:12], labels[:12], sizes=SIZES)
    assert np.asarray(batch.weights[0]) == pytest.approx(np.asarray(alone.weights), abs=1e-10)
    masked, _ = fit(features, labels, supports[1])
    assert np.asarray(batch.bias[1]) == pytest.approx(masked.bias, abs=1e-10)


def test_absent_values_never_win():
    features, labels = separable(3)
    readout, info = fit(features, labels, (labels[:, 0] == 1) & (labels[:, 1] != 1))
    assert (info.status == Status.CONVERGED).all()
    assert np.isneginf(readout.bias).tolist() == [True, False, False, True, False]
    assert not readout.weights[[0, 1, 3]].any()
    assert info.margin[0] == np.inf


def test_bad_input_and_step_limits_are_statuses():
    features, labels = separable(4)
    assert (fit(features, labels, max_steps=0)[1].status == Status.STEP_LIMIT).all()
    assert (fit(features, labels, np.zeros(ROWS, bool))[1].status == Status.NOT_FINITE).all()
    assert (fit(0 * features, labels)[1].status == Status.INSEPARABLE).all()
    labels[0, 0] = 2
    assert fit(features, labels)[1].status.tolist() == [Status.NOT_FINITE, 0]
    features[0, 0] = np.inf
    assert (fit(features, labels)[1].status == Status.NOT_FINITE).all()


def test_float32_and_wrong_shapes_are_refused():
    with pytest.raises(InputError, match="enable_x64"):
        fit_max_margin(jnp.ones((2, 1), jnp.float32), jnp.array([[0], [1]]), sizes=(2,))
    with pytest.raises(InputError, match="2 sizes"):
        fit_max_margin(jnp.ones((2, 1)), jnp.array([[0], [1]]), sizes=(2, 2))


@pytest.mark.slow
def test_gradient_matches_finite_differences():
    features, labels = separable(5)
    direction = np.random.default_rng(0).normal(size=features.shape)

    def summary(readout):
        return jnp.sum(jnp.sin(readout.weights)) + jnp.sum(jnp.cos(readout.bias))

    gradient = jax.jit(jax.grad(lambda x: summary(_fit(x, labels, sizes=SIZES)[0])))(features)
    above, below = (summary(fit(features + h * direction, labels)[0]) for h in (1e-7, -1e-7))
    assert np.vdot(gradient, direction) == pytest.approx(float(above - below) / 2e-7, rel=1e-5)
