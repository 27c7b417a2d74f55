from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx

from compjax.synthetic import MLP, fourier_features, train_mlp


@pytest.fixture(scope="module")
def model():
    return MLP(16, 16, 16, rngs=nnx.Rngs(0))


def parameters(model):
    layers = (model.hidden, model.output, model.head)
    return [np.asarray(part[...], float) for layer in layers for part in (layer.kernel, layer.bias)]


def test_fourier_features_have_the_gaussian_kernel():
    latents = np.array([[0.2, 0.1], [0.4, 0.1], [0.2, 0.5]], np.float32)
    lifted = np.asarray(
        jax.jit(partial(fourier_features, count=50_000))(jax.random.key(0), latents)
    )
    squares = np.square(latents[:, None] - latents[None]).sum(axis=2)
    np.testing.assert_allclose(lifted @ lifted.T / 50_000, np.exp(-9 * squares / 2) / 2, atol=0.01)


def test_weights_and_biases_start_uniform(model):
    values = np.concatenate([part.ravel() for part in parameters(model)])
    assert values.all()
    assert 0.24 < np.abs(values).max() <= 0.25
    assert values.std() == pytest.approx(0.25 / 3**0.5, rel=0.1)


def test_training_is_adamw_on_the_unfused_network(model):
    # With one row, every batch is the same, and NumPy can follow.
    x, y = np.random.default_rng(0).normal(size=(2, 1, 16)).astype(np.float32)
    expected = parameters(model)
    first, second = [0 * p for p in expected], [0 * p for p in expected]
    for step in range(1, 11):
        w1, b1, w2, b2, w3, b3 = expected
        hidden = np.maximum(x @ w1 + b1, 0)
        features = hidden @ w2 + b2
        d3 = 2 * (features @ w3 + b3 - y) / y.size
        d2 = d3 @ w3.T
        d1 = d2 @ w2.T * (hidden > 0)
        for i, slope in enumerate([x.T @ d1, d1[0], hidden.T @ d2, d2[0], features.T @ d3, d3[0]]):
            first[i], second[i] = 0.9 * first[i] + 0.1 * slope, 0.999 * second[i] + 1e-3 * slope**2
            pace = first[i] / (1 - 0.9**step) / (np.sqrt(second[i] / (1 - 0.999**step)) + 1e-8)
            expected[i] = expected[i] - 2e-3 * (pace + expected[i])
    train = jax.jit(partial(train_mlp, weight_decay=1.0, steps=10, batch_size=4))
    trained = train(jax.random.key(0), model, x, y)
    for found, wanted in zip(parameters(trained), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    w1, b1, w2, b2, *_ = expected
    np.testing.assert_allclose(trained(x), np.maximum(x @ w1 + b1, 0) @ w2 + b2, atol=1e-4)
