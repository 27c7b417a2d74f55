"""The factor readout's default shrinkage, on planted embeddings that mislead simpler rules."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax.readouts import fit_factor
from tests.gradients import quickly, slope
from tests.references import additive, full_grid, rotation

SIZES = (6, 6)
LABELS = full_grid(SIZES, repeats=20)
CELLS = LABELS @ [6, 1]
TRACED = jax.jit(partial(fit_factor, sizes=SIZES))
ON_HOST = partial(fit_factor, sizes=SIZES)


def is_trained(labels):
    """Half of the combinations."""
    return (labels[:, 0] - labels[:, 1]) % 6 < 3


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def unseen_accuracy(features, labels=LABELS, fit=ON_HOST, **options):
    """Of the first concept."""
    features, trained = features.astype(np.float32), is_trained(labels)
    weights, bias = jax.device_get(fit(features[trained], labels[trained], **options))
    assert np.isfinite(weights).all()
    logits = features[~trained] @ weights[:6].T + bias[:6]
    return np.mean(logits.argmax(axis=1) == labels[~trained, 0])


def with_loud_columns(labels, dim):
    return np.hstack([1000 * normal(len(labels), 3), additive(labels, dim - 3, noise=1)])


@pytest.mark.parametrize("fit", [ON_HOST, TRACED], ids=["numpy", "jax"])
@pytest.mark.parametrize("turn", [np.eye(64), rotation(64)], ids=["columns", "directions"])
def test_loud_noise_does_not_drown_the_factors(turn, fit):
    features = with_loud_columns(LABELS, 64) @ turn
    assert unseen_accuracy(features, fit=fit) > 0.98
    assert unseen_accuracy(features, shrinkage="oracle") < 0.6


def test_nor_does_it_with_fewer_rows_than_columns():
    labels = full_grid(SIZES, repeats=4)
    assert unseen_accuracy(with_loud_columns(labels, 300) @ rotation(300), labels) > 0.98


def test_an_interaction_in_columns_of_its_own_is_harmless():
    features = np.hstack([additive(LABELS, 32), 100 * normal(36, 4)[CELLS]]) + 0.1 * normal(720, 36)
    assert unseen_accuracy(features) == 1
    assert unseen_accuracy(features, shrinkage="oracle") < 0.9


@pytest.mark.parametrize("length", [30, 1000])
def test_a_few_long_rows_cost_little(length):
    features = additive(LABELS, 64, noise=2)
    lengths = np.where(np.arange(720) % 100 == 7, length, 1)
    assert unseen_accuracy(features * lengths[:, None]) > unseen_accuracy(features) - 0.03


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_copies_do_not_pass_for_more_rows(jitter):
    """With about as many distinct rows as columns, too little shrinkage does the most harm."""
    labels = full_grid(SIZES, repeats=4)
    features = additive(labels, 64, noise=2.5)
    copies = np.repeat(features, 8, axis=0) + jitter * normal(8 * len(labels), 64)
    wanted = unseen_accuracy(features, labels, shrinkage=1.0)
    assert unseen_accuracy(copies, np.repeat(labels, 8, axis=0)) > wanted - 0.05
    assert unseen_accuracy(features, labels, shrinkage=1e-7) < wanted - 0.2


@pytest.mark.parametrize("fit", [ON_HOST, TRACED], ids=["numpy", "jax"])
def test_rows_without_noise_are_read_as_well_as_can_be(fit):
    assert unseen_accuracy(additive(LABELS, 64), fit=fit) == 1
    # Both concepts have the same factors, so a row's two values tie for the lead.
    features, trained = normal(6, 64)[LABELS].sum(axis=1).astype(np.float32), is_trained(LABELS)
    weights, bias = jax.device_get(fit(features[trained], LABELS[trained]))
    leaders = np.argsort(features[~trained] @ weights[:6].T + bias[:6])[:, -2:]
    np.testing.assert_equal(np.sort(leaders), np.sort(LABELS[~trained]))


def test_the_fewest_cells_that_span_the_grid_rebuild_it():
    cells = full_grid(SIZES)
    features, cross = additive(cells, 12), (cells == 0).any(axis=1)
    weights, bias = ON_HOST(features[cross], cells[cross])
    chosen = (features @ weights.T + bias).reshape(36, 2, 6).argmax(axis=2)
    np.testing.assert_equal(chosen, cells)


def test_axes_order_and_padding_make_no_difference():
    features = additive(LABELS, 40, noise=np.linspace(1, 4, 40))
    trained = is_trained(LABELS)
    expected = ON_HOST(features[trained], LABELS[trained])

    turn = rotation(64)
    padded = (np.pad(features, ((0, 0), (0, 24))) @ turn)[::-1].astype(np.float32)
    for fit in ON_HOST, TRACED:
        found = fit(padded, LABELS[::-1], row_weights=trained[::-1] * np.float32(1), dim=40.0)
        weights = np.asarray(found.weights) @ turn.T
        np.testing.assert_allclose(weights[:, :40], expected.weights, atol=1e-4)
        np.testing.assert_allclose(found.bias, expected.bias, atol=1e-3)


def test_columns_of_zeros_do_not_ask_for_less_shrinkage():
    labels = full_grid(SIZES, repeats=4)
    features = additive(labels, 64, noise=2.5)
    padded = np.pad(features, ((0, 0), (0, 64)))
    assert unseen_accuracy(padded, labels) > unseen_accuracy(features, labels) - 0.05


def test_numpy_gives_numpy_and_reports_what_is_not_finite():
    features = additive(LABELS, 8, noise=1).astype(np.float32)
    weights = ON_HOST(features, LABELS).weights
    assert (type(weights), weights.dtype) == (np.ndarray, np.float32)
    features[3, 2] = np.nan
    assert np.isnan(ON_HOST(features, LABELS).weights).all()


@pytest.mark.slow
def test_gradients_are_numpys_finite_differences():
    labels = full_grid((3, 2), repeats=6)
    features = additive(labels, 4, noise=1)
    features[5] *= 20

    def loss(rows):
        weights, bias = fit_factor(rows, labels, sizes=(3, 2))
        return (weights * normal(5, 4)).sum() + (bias**2).sum()

    direction = normal(36, 4, seed=2)
    with jax.enable_x64(True):
        gradient = np.asarray(quickly(jax.grad(loss))(jnp.asarray(features)))
    assert np.sum(gradient * direction) == pytest.approx(slope(loss, [features], [direction]))
