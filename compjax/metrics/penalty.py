"""A loss for a minibatch, which is 0 only for additive embeddings with orthogonal concepts.

Both terms are means over steps: the differences between two factors of one concept. Each step is
judged by its own length, so that a long one cannot make up for the others.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.arrays import (
    Numbers,
    Scalar,
    floats,
    like_numpy,
    namespace,
    root,
    row_codes,
    safe_divide,
    scalar,
    traced,
)
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.factors import fit_additive
from compjax.numerics.blocks import sums_by
from compjax.numerics.stacking import concept_of_value

# A step whose squared length is under this share of the batch's variance is fading away.
_COLLAPSED = 1e-4
# A step lies in the span of a batch's design or well outside it, also in float32.
_IN_SPAN = 1e-3


class GeometryPenalty(NamedTuple):
    """The result of `geometry_penalty`. Each term runs from 0, the ideal, to 1."""

    additivity: Scalar
    orthogonality: Scalar

    @property
    def total(self) -> Scalar:
        """The sum of the two terms, to add to a loss."""
        return self.additivity + self.orthogonality


@like_numpy()
def geometry_penalty(embeddings: Any, labels: Any, *, sizes: Any = None) -> GeometryPenalty:
    """How far a batch is from additive, and its concepts from orthogonal.

    The additive model is fitted to the means of the batch's cells. Let s² be its squared error
    for a cell, on its true degrees of freedom. A step has the squared length D, of which c·s² is
    expected from that error alone.

    - `additivity` is the mean of (2 + c)s² / ((2 + c)s² + D) over each concept's steps, and then
      over concepts. It is 1 where the batch has so few cells that any fit is exact.
    - `orthogonality` is the root mean squared cosine between the steps of two concepts, averaged
      over all pairs of concepts.

    Steps that the batch does not determine are left out, and a term with none left is 1. A step
    under a hundredth of the batch's spread fades towards 1 in both terms. Offset, scale and
    rotation change nothing.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0, for two concepts or more. Values may be absent.
        sizes: Each concept's number of values, which traced labels need.

    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> np.round(geometry_penalty(cells @ [[1, 0], [0.6, 0.8]], cells), 6).tolist()
    [0.0, 0.6]
    >>> geometry_penalty(np.ones((4, 2)), cells).total
    2.0
    """
    rows = floats(checks.real_matrix(embeddings, "embeddings"))
    codes, sizes = checks.codes(labels, len(rows), sizes)
    if len(sizes) < 2:
        raise InputError("The penalty needs labels of two concepts or more: (rows, concepts).")
    xp, concepts = namespace(rows, codes), concept_of_value(sizes)
    rows = _rescaled(rows)
    means, cells = _cell_means(rows, codes)
    fit = fit_additive(means, codes, sizes)
    axes, whitened = fit.regression.axes, fit.regression.scaled_axes(-0.5)
    factors = fit.probe.weights

    # Matrices over two values, of which only the determined steps within a concept have a weight.
    within = (concepts[:, None] == concepts) & ~np.eye(len(concepts), dtype=bool)
    steps = floats(within & (_distances(axes @ axes.T) > 2 - _IN_SPAN))
    counts = sums_by(concepts, steps.sum(axis=1), len(sizes))
    weights = safe_divide(steps, counts[concepts][:, None], 0)
    products = factors @ factors.T
    lengths = _distances(products)
    clipped = xp.maximum(lengths, _COLLAPSED * rows.var(axis=0).sum())
    intact = weights * safe_divide(lengths, clipped, 0)

    freedom = cells - 1 - fit.regression.rank
    error = safe_divide(fit.errors.row_errors.sum(), freedom, 0)
    misfit = error * (2 * cells / len(rows) + _distances(whitened @ whitened.T))
    clear = (intact * safe_divide(clipped, clipped + misfit, 0)).sum() * (freedom > 0)
    additive = safe_divide(clear, (counts > 0).sum(), 0)

    # With L the Laplacian of these weights, two concepts' mean squared cosine is tr(LᵢKLⱼK).
    unit = safe_divide(weights, clipped, 0)
    overlaps = 2 * (xp.diag(unit.sum(axis=1)) - unit) @ products
    squares = sums_by(concepts, sums_by(concepts, overlaps * overlaps.T, len(sizes)).T, len(sizes))
    kept = sums_by(concepts, intact.sum(axis=1), len(sizes))
    both = xp.triu(xp.outer(kept, kept), 1)
    apart = both * (1 - root((squares / both.clip(_COLLAPSED**2)).clip(0, 1)))
    orthogonal = safe_divide(apart.sum(), (xp.triu(xp.outer(counts, counts), 1) > 0).sum(), 0)

    # `share` would hide NaN, which a diverged encoder or a code out of range must show.
    worst = 1 + 0 * (rows.sum() + fit.design.sum())
    return GeometryPenalty(scalar(worst - additive), scalar(worst - orthogonal))


def _rescaled(rows: Numbers) -> Numbers:
    """Equal rows become exactly 0, and no square leaves the range of its type."""
    moved = rows - rows[:1]
    largest = jax.lax.stop_gradient(abs(moved).max()) if traced(rows) else abs(moved).max()
    return moved / (largest + (largest == 0))


def _cell_means(rows: Numbers, codes: Numbers) -> tuple[Numbers, Scalar]:
    """For each row its cell's mean, and the number of cells."""
    cells = row_codes(codes)
    sums, counts = (sums_by(cells, part, len(rows)) for part in (rows, np.ones((len(rows), 1))))
    return sums[cells] / counts[cells], cells.max() + 1


def _distances(products: Numbers) -> Numbers:
    """Squared distances between vectors, from their inner products."""
    squares = products.diagonal()
    return (squares[:, None] + squares - 2 * products).clip(0)
