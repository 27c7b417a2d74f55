from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from compjax.concepts import full_grid
from compjax.messages import InputError
from compjax.synthetic import train_embeddings
from compjax.synthetic.free_embeddings import loss_slope

SIZES = (2, 3)
CELLS = full_grid(SIZES)
TARGETS = np.hstack([np.eye(n, dtype=bool)[CELLS[:, i]] for i, n in enumerate(SIZES)])


def train(**options):
    kernel = jax.jit(partial(train_embeddings, sizes=SIZES, **options))
    return jax.tree.map(np.asarray, kernel(jax.random.key(0), CELLS))


@pytest.mark.parametrize("loss", ["ce", "bce"])
def test_the_slope_is_the_derivative_of_the_papers_loss(loss):
    def value(scores):
        total = 0
        for block in (slice(0, 2), slice(2, 5)):
            logits, targets = scores[:, block], TARGETS[:, block].astype(np.float32)
            if loss == "ce":
                total += optax.softmax_cross_entropy(logits, targets).mean()
            else:
                total += optax.sigmoid_binary_cross_entropy(logits, targets).mean()
        return total

    scores = jnp.asarray(3 * np.random.default_rng(0).normal(size=TARGETS.shape), jnp.float32)
    slope = jax.jit(partial(loss_slope, sizes=SIZES, loss=loss))(scores.T, TARGETS.T).T
    np.testing.assert_allclose(slope, jax.jit(jax.grad(value))(scores), atol=1e-7)


def test_padding_changes_nothing_and_the_sphere_is_kept():
    options = {"loss": "bce", "spherical": True, "epochs": 5}
    plain, padded = train(dim=2, **options), train(dim=4, used_dim=2, **options)
    np.testing.assert_allclose(padded.embeddings[:, :2], plain.embeddings, atol=1e-5)
    assert not padded.embeddings[:, 2:].any()
    np.testing.assert_allclose(np.linalg.norm(plain.embeddings, axis=1), 1, rtol=1e-5)
    assert np.ptp(np.linalg.norm(plain.readout.weights, axis=1)) < 1e-4

    scores = plain.embeddings @ plain.readout.weights.T + plain.readout.bias
    guesses = np.stack([scores[:, :2].argmax(axis=1), scores[:, 2:].argmax(axis=1)], axis=1)
    assert plain.accuracy.min() < 1
    np.testing.assert_allclose(plain.accuracy, (guesses == CELLS).mean(axis=0), atol=1e-6)


def test_an_unknown_loss_is_refused():
    with pytest.raises(InputError, match="Choose from: ce, bce"):
        train(dim=2, loss="hinge")
