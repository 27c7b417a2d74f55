import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compjax.numerics.features import ConstantEmbeddings, FeatureViews
from tests.references import normalised

EMBEDDINGS = np.random.default_rng(0).normal(3, [1, 2, 5, 9], (40, 4))


def test_a_view_is_computed_once_however_many_threads_ask():
    views = FeatureViews(EMBEDDINGS)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(views.view, ["own", "principal"] * 8))
    assert all(features is views.view("own") for features in found[::2])
    assert all(features is views.principal for features in found[1::2])


def test_constant_embeddings_are_refused_when_a_view_is_first_needed():
    views = FeatureViews(np.ones((5, 3)))
    assert views.shape == (5, 3)
    with pytest.raises(ConstantEmbeddings, match="All 5 rows"):
        views.view("raw")


@pytest.mark.parametrize("axes", ["principal", "own", "raw"])
def test_some_rows_keep_the_scaling_of_all(axes):
    views = FeatureViews(EMBEDDINGS, standardize=True)
    rows = np.array([7, 2, 30])
    some = views.take(rows)
    assert some.shape == (3, 4)
    np.testing.assert_array_equal(some.view(axes).values, views.view(axes).values[rows])
    assert views.take(np.arange(40)) is views
    assert views.take(np.ones(40, bool)) is views


def test_other_values_keep_the_way_back():
    views = FeatureViews(EMBEDDINGS)
    doubled = views.with_values(2 * views.principal.values).principal
    centred = EMBEDDINGS - EMBEDDINGS.mean(axis=0)
    np.testing.assert_allclose(doubled.offsets_to_user(doubled.values), 2 * centred, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "dim", "rank", "width"),
    [
        (300, 40, 40, 40),
        (300, 40, 7, 7),
        (30, 400, 30, 29),
        # Only the leading axes are sought, unless the rank is low.
        (1030, 2050, 300, 2050),
        (1030, 2050, 9, 9),
        # The axes are too many numbers to hold.
        (70, 250_000, 12, 12),
    ],
)
def test_every_shape_is_turned_exactly_and_has_a_way_back(rows, dim, rank, width):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(rows, rank)) / (1 + np.arange(rank))
    embeddings = latent @ rng.normal(size=(rank, dim)) + 5
    scaled = normalised(embeddings)
    features = FeatureViews(embeddings, precision="float64").principal
    values = features.values
    assert values.shape == (rows, width)
    np.testing.assert_allclose(values @ values.T, scaled @ scaled.T, atol=1e-10)
    leading_variances = np.linalg.eigvalsh(scaled @ scaled.T)[:-3:-1]
    np.testing.assert_allclose(np.sum(values[:, :2] ** 2, axis=0), leading_variances, rtol=0.02)

    offsets = features.offsets_to_user(values[:3])
    np.testing.assert_allclose(offsets + features.mean, embeddings[:3], atol=1e-9)
    weights, bias = rng.normal(size=(2, width)), rng.normal(size=2)
    own_weights, own_bias = features.to_user(weights, bias)
    logits = values @ weights.T + bias
    np.testing.assert_allclose(embeddings @ own_weights.T + own_bias, logits, atol=1e-9)
    np.testing.assert_allclose(features.weights_from_user(own_weights), weights, atol=1e-9)


@pytest.mark.parametrize(
    "shape", [(100_000, 64), pytest.param((400, 200_000), marks=pytest.mark.slow)], ids=str
)
def test_principal_axes_take_little_more_than_one_float32_copy(shape):
    block = np.random.default_rng(0).normal(size=(200, shape[1] // 4)).astype(np.float16)
    embeddings = np.tile(block, (shape[0] // 200, 4))
    tracemalloc.start()
    try:
        FeatureViews(embeddings).view("principal")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 4 * embeddings.size
