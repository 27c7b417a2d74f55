import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from compjax.numerics import blocks
from compjax.readouts import fit_ridge
from compjax.readouts.probe import ALPHA_GRID, Regression

SHAPES = pytest.mark.parametrize(("rows", "dim"), [(60, 8), (20, 50)], ids=["primal", "dual"])


def problem(rows, dim, noise=1.0):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, dim)) * np.geomspace(1, 0.1, dim) + 3
    targets = features @ rng.normal(size=(dim, 3)) + noise * rng.normal(size=(rows, 3))
    return features, targets


@SHAPES
def test_the_kernel_batches_supports_and_penalties_like_scikit_learn(rows, dim):
    features, targets = problem(rows, dim)
    weights = np.random.default_rng(1).integers(0, 3, (2, rows)).astype(float)
    alphas = np.array([1e-2, 1.0, 100.0])

    def fit(row_weights, alpha):
        return fit_ridge(
            *map(jnp.asarray, (features, targets)), alpha=alpha, row_weights=row_weights
        )

    with jax.enable_x64(True):
        batched = jax.jit(jax.vmap(fit, (0, None)))
        several, single = jax.device_get([batched(weights, alphas), batched(weights, alphas[1])])
    for support, penalty in np.ndindex(2, 3):
        model = Ridge(alphas[penalty]).fit(features, targets, weights[support])
        np.testing.assert_allclose(several.weights[support, penalty], model.coef_, atol=1e-9)
        np.testing.assert_allclose(several.bias[support, penalty], model.intercept_, atol=1e-9)
    np.testing.assert_allclose(single.weights, several.weights[:, 1], atol=1e-9)


def test_the_kernel_keeps_float32_and_shows_bad_input_as_nan():
    features, targets = (part.astype(np.float32) for part in problem(60, 8))
    fit = jax.jit(fit_ridge)
    readout = fit(features, targets, alpha=1.0)
    assert readout.weights.dtype == np.float32
    np.testing.assert_allclose(readout.weights, Ridge(1.0).fit(features, targets).coef_, atol=1e-4)
    features[0, 0] = np.inf
    assert np.isnan(fit(features, targets, alpha=1.0).bias).all()


@SHAPES
def test_the_streamed_probe_is_scikit_learns(rows, dim, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_NUMBERS", 7 * dim)
    features, targets = problem(rows + 10, dim)
    probe = Regression(features, np.arange(rows)).fit(targets, 0.3)
    expected = Ridge(0.3).fit(features[:rows], targets[:rows]).predict(features)
    np.testing.assert_allclose(probe.predict(features, np.arange(rows + 10)), expected, atol=1e-9)


@SHAPES
@pytest.mark.parametrize("noise", [0.3, 3.0])
def test_cross_validation_chooses_what_refitting_each_fold_does(rows, dim, noise):
    features, targets = problem(rows, dim, noise)
    folds = np.arange(rows) % 5
    alphas = ALPHA_GRID * np.square(features - features.mean(axis=0)).sum()

    def error(alpha, out):
        model = Ridge(alpha, solver="svd").fit(features[~out], targets[~out])
        return np.square(model.predict(features[out]) - targets[out]).sum()

    errors = np.array([sum(error(alpha, folds == k) for k in range(5)) for alpha in alphas])
    chosen = Regression(features, np.arange(rows), folds).fit(targets).alpha
    assert errors[np.isclose(alphas, chosen, atol=0)] == pytest.approx([errors.min()], rel=1e-7)
