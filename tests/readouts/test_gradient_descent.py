from functools import partial

import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

from compjax.readouts import Readout, fit_gradient_descent
from compjax.readouts.gradient_descent import paper_optimizer
from tests.references import additive, full_grid, one_hot

SIZES = (3, 2)
LABELS = full_grid(SIZES, repeats=2).astype(np.int32)
FEATURES = additive(LABELS, 4, noise=1).astype(np.float32)
ZERO = Readout(np.zeros((5, 4), np.float32), np.zeros(5, np.float32))


def fit(features=FEATURES, labels=LABELS, seed=0, **options):
    kernel = jax.jit(partial(fit_gradient_descent, sizes=SIZES, **jax_arrays(options)))
    return jax.device_get(kernel(jax.random.key(seed), features, labels))


def jax_arrays(options):
    arrays = {key: options[key] for key in ("init", "row_weights") if key in options}
    return options | jax.device_put(arrays)


def test_the_papers_recipe_is_adam_with_a_cosine_schedule():
    design = np.column_stack([FEATURES, np.ones(len(FEATURES))])
    parameters, first, second = np.zeros((3, 5, 5))
    # Off the balanced grid, so that no gradient starts at 0, where Adam magnifies rounding.
    design, targets = design[1:], one_hot(LABELS)[1:]
    for step in range(1, 21):
        parts = np.split(design @ parameters.T, [3], axis=1)
        gradient = (np.hstack([softmax(p, axis=1) for p in parts]) - targets).T @ design / 11
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        rate = 0.05 * (1 + np.cos(np.pi * (step - 1) / 20)) / 2
        parameters -= rate * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    optimizer = paper_optimizer(0.05, 20, 1)
    readout = fit(FEATURES[1:], LABELS[1:], optimizer=optimizer, epochs=20, init=ZERO)
    np.testing.assert_allclose(np.column_stack(readout), parameters, atol=1e-4)


def test_an_epoch_of_batches_sees_each_row_once_and_no_padding():
    # At so small a rate, three steps on a third of the rows add up to three on all.
    options = {"optimizer": optax.sgd(1e-5), "init": ZERO}
    padded = (
        np.vstack([FEATURES, np.full((5, 4), 99, np.float32)]),
        np.pad(LABELS, ((0, 5), (0, 0))),
    )
    real = (np.arange(17) < 12).astype(np.float32)
    batched = fit(*padded, epochs=1, batch_size=4, row_weights=real, **options)
    np.testing.assert_allclose(batched.weights, fit(epochs=3, **options).weights, atol=1e-8)
    assert np.abs(batched.weights).max() > 1e-6


def test_the_start_is_uniform_like_pytorchs_and_follows_the_key():
    wide = np.zeros((len(LABELS), 400), np.float32)
    one, other = (fit(wide, seed=s, optimizer=optax.sgd(0.1), epochs=0).weights for s in (0, 1))
    assert np.abs(one).max() == pytest.approx(1 / 20, rel=0.01)
    assert one.std() == pytest.approx(1 / 20 / np.sqrt(3), rel=0.05)
    assert not np.allclose(one, other)


def test_a_value_that_the_support_lacks_gets_probability_zero():
    seen = (LABELS[:, 0] != 1).astype(np.float32)
    readout = fit(optimizer=optax.adam(0.1), epochs=5, row_weights=seen)
    assert np.isneginf(readout.bias).tolist() == [False, True, False, False, False]
    assert np.isfinite(readout.weights).all()
