"""The large products against NumPy, in each form that they take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax import compiling
from compjax.numerics.products import relative_logits


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("sizes", [(3, 2), (70, 2)])
def test_logits_are_relative_to_each_concepts_first_value(platform, sizes):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, sum(sizes), 16)).astype(np.float32)
    features = rng.standard_normal((10_000, 16)).astype(np.float32)
    by_concept = np.split(weights @ features.T, [sizes[0]], axis=1)
    expected = np.concatenate([logits - logits[:, :1] for logits in by_concept], axis=1)

    def logits_of(own_weights):
        return relative_logits(own_weights, jnp.asarray(features), sizes)

    with compiling.as_if_on(platform):
        found = jax.jit(jax.vmap(logits_of))(weights)
    np.testing.assert_allclose(found, expected, atol=1e-5)
