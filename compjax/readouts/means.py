"""The nearest class mean, which work on language models calls mass-mean probing."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.numerics.stacking import concept_sum, matmul, one_hot, row_shares, spread
from compjax.readouts.learner import Learner
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status, ended

# Of the total variance. A support with one row for each value shows none about its means.
_LEAST_VARIANCE = 1e-4


def fit_means(
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    row_weights: Float[Array, " rows"] | Float[Array, "rows #concepts"] | None = None,
) -> Readout:
    """For each concept, choose the value whose mean is nearest.

    The posteriors are those of equally likely, spherical Gaussians about the means, with the
    variance that the support shows about them.

    >>> readout = fit_means(jnp.array([[-3.0], [-1], [1], [3]]), jnp.array([[0], [0], [1], [1]]),
    ...                     sizes=(2,))
    >>> readout.weights.tolist()
    [[-2.0], [2.0]]
    """
    shares = row_shares(row_weights, labels.shape, features.dtype)
    centre = matmul(shares.mean(axis=0), features)
    rows = features - centre[None, :]
    members = one_hot(labels, sizes) * spread(shares, sizes)
    mass = members.sum(axis=1)
    means = matmul(members, rows) / jnp.where(mass > 0, mass, 1)[:, None]
    squared_lengths = jnp.sum(means**2, axis=1)
    total = matmul(shares, jnp.sum(rows**2, axis=1))
    within = jnp.maximum(
        total - concept_sum(mass * squared_lengths, sizes), _LEAST_VARIANCE * total
    )
    precision = spread(features.shape[1] / jnp.where(within > 0, within, 1), sizes)
    bias = -precision * (squared_lengths / 2 + matmul(means, centre))
    return Readout(precision[:, None] * means, jnp.where(mass > 0, bias, -jnp.inf))


class Means(Learner):
    """`fit_means`: the nearest class mean."""

    axes: ClassVar = "principal"
    random: ClassVar = False

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Readout, FitInfo]:
        readout = fit_means(features, labels, sizes=sizes, row_weights=row_weights)
        return readout, ended(readout, sizes, Status.CONVERGED)
