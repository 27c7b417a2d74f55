"""What every readout in `LEARNERS` must do. A new one is tested by being listed there."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from compjax.readouts import Status
from compjax.readouts.learner import with_info
from compjax.readouts.learners import LEARNERS, as_learner, options_of
from tests.references import additive, full_grid, normalised

SIZES = (3, 2)
LABELS = full_grid(SIZES, repeats=4)
FEATURES = normalised(additive(LABELS, 6, noise=0.1))
TRAINED = np.arange(len(LABELS)) % 4 > 0

pytestmark = pytest.mark.parametrize("name", LEARNERS)


@cache
def compiled(name):
    """Gives the logits of all rows, and how the fit ended."""

    @jax.jit
    def fit(learner, key, features, labels, row_weights):
        fitted = learner.fit(key, features, labels, sizes=SIZES, row_weights=row_weights)
        model, info = with_info(fitted, SIZES)
        return learner.logits(model, jnp.asarray(FEATURES, features.dtype), sizes=SIZES), info

    return fit


def fitted(name, features=FEATURES, labels=LABELS, trained=TRAINED, seed=0):
    learner = as_learner(name)
    dtype = learner.needs.precision or "float32"
    with jax.enable_x64(dtype == "float64"):
        arrays = features.astype(dtype), labels.astype(np.int32), trained.astype(dtype)
        return jax.device_get(compiled(name)(learner, jax.random.key(seed), *arrays))


def posteriors(logits):
    return np.hstack([softmax(part, axis=1) for part in np.split(logits, [SIZES[0]], axis=1)])


def test_it_labels_the_held_out_rows_of_clean_data(name):
    logits, info = fitted(name)
    chosen = np.column_stack([logits[:, :3].argmax(axis=1), logits[:, 3:].argmax(axis=1)])
    np.testing.assert_equal(chosen, LABELS)
    assert set(info.status.tolist()) <= {Status.CONVERGED, Status.FINISHED}
    assert info.status.shape == info.steps.shape == info.error.shape == (len(SIZES),)


def test_rows_without_weight_do_not_count(name):
    features = np.where(TRAINED[:, None], FEATURES, -FEATURES)
    labels = np.where(TRAINED[:, None], LABELS, 0)
    changed, _ = fitted(name, features, labels)
    np.testing.assert_allclose(posteriors(changed), posteriors(fitted(name)[0]), atol=1e-4)


@pytest.mark.parametrize("absent", [0, 2])
def test_a_value_that_the_support_lacks_gets_no_probability(name, absent):
    logits, info = fitted(name, trained=TRAINED & (LABELS[:, 0] != absent))
    assert not posteriors(logits)[:, absent].any()
    assert Status.NOT_FINITE not in info.status


def test_features_that_are_not_finite_are_a_status(name):
    features = FEATURES.copy()
    features[1, 0] = np.nan
    _, info = fitted(name, features)
    assert np.all(info.status == Status.NOT_FINITE)


def test_it_uses_its_key_just_if_it_says_so(name):
    same = np.array_equal(fitted(name, seed=1)[0], fitted(name)[0])
    assert same != as_learner(name).needs.random


def test_its_options_rebuild_it(name):
    learner = as_learner(name)
    assert set(learner.options) == options_of(name)
    assert LEARNERS[name](**learner.options).options == learner.options
    assert jax.tree.map(lambda leaf: leaf, learner).options == learner.options
