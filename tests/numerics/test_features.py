from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compjax.numerics.features import ConstantEmbeddings, FeatureViews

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
