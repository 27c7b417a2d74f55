import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from compjax.readouts import fit_logistic, fit_ridge, posteriors
from tests.gradients import quickly, slope
from tests.references import additive, full_grid, sklearn_posteriors

pytestmark = pytest.mark.slow


def directions(point):
    """One for each argument. They raise every weight, that of padding too."""
    rng = np.random.default_rng(1)
    for moved in range(len(point)):
        yield [rng.random(np.shape(part)) * (i == moved) for i, part in enumerate(point)]


def assert_slopes(gradients, reference, point, **step):
    for direction in directions(point):
        found = sum(
            np.sum(g * d) for g, d in zip(jax.device_get(gradients), direction, strict=True)
        )
        assert found == pytest.approx(slope(reference, point, direction, **step), rel=1e-5)


@pytest.mark.parametrize("alpha", [0.3, np.array([0.1, 2.0])], ids=["one", "several"])
@pytest.mark.parametrize(("rows", "dim"), [(10, 3), (6, 8)], ids=["primal", "dual"])
def test_ridges_gradients_are_scikit_learns_finite_differences(rows, dim, alpha):
    rng = np.random.default_rng(0)
    features, targets, fresh = (rng.normal(size=s) for s in ((rows, dim), (rows, 2), (dim, 4)))
    weights = np.append(np.ones(rows - 2), [0, 0])
    # All singular values of the rows that count are equal.
    left, _, right = np.linalg.svd(features[:-2] - features[:-2].mean(axis=0))
    features[:-2] = left[:, :3] @ right[:3]

    def loss(features, targets, alpha, weights):
        readout = fit_ridge(features, targets, alpha=alpha, row_weights=weights)
        return jnp.sin(readout.weights @ fresh + readout.bias[..., None]).sum()

    def reference(features, targets, alphas, weights):
        models = (Ridge(alpha).fit(features, targets, weights) for alpha in np.ravel(alphas))
        return sum(np.sin(model.predict(fresh.T)).sum() for model in models)

    point = features, targets, alpha, weights
    with jax.enable_x64(True):
        assert_slopes(quickly(jax.grad(loss, (0, 1, 2, 3)))(*point), reference, point)


@pytest.mark.filterwarnings("ignore:.*(line search|Line Search|newton-cg|Rounding)")
def test_logistic_gradients_are_scikit_learns_finite_differences():
    labels = full_grid((3, 2), repeats=3)
    features, weights = additive(labels, 4, noise=1.5), (np.arange(18) % 5 > 0) * 1.0
    scores = np.random.default_rng(0).normal(size=(18, 5))

    def loss(rows, l2, weights):
        # The first concept's last value is absent.
        readout, _ = fit_logistic(
            rows, jnp.asarray(labels), sizes=(4, 2), l2=l2, row_weights=weights, tolerance=1e-10
        )
        found = posteriors(readout, jnp.asarray(features), sizes=(4, 2))
        return (found * np.insert(scores, 3, 1, axis=1)).sum()

    def reference(rows, l2, weights):
        both, trained = np.vstack([rows, features]), np.arange(36) < 18
        found = sklearn_posteriors(both, np.tile(labels, (2, 1)), trained, l2, [weights] * 2)
        return (np.hstack(found)[18:] * scores).sum()

    point = features, 0.1, weights
    with jax.enable_x64(True):
        assert_slopes(quickly(jax.grad(loss, (0, 1, 2)))(*point), reference, point, step=1e-4)
