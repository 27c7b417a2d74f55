"""A loss for a minibatch, which is 0 only for additive embeddings with orthogonal concepts.

Both terms are means over steps: the differences between two factors of one concept. Each step is
judged by its own length, so that a long one cannot make up for the others.
"""

from typing import NamedTuple

import jax
import numpy as np

from compjax.arrays import (
    ArrayLike,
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
from compjax.metrics.factors import AdditiveFit, fit_additive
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


class _Steps(NamedTuple):
    """Matrices over two values, in which only determined steps within a concept have a weight."""

    products: Numbers
    """Of the two values' factors."""
    lengths: Numbers
    """Squared, and no less than that of a step that is fading away."""
    weights: Numbers
    """They sum to 1 within each concept that has a step."""
    intact: Numbers
    """The same, less as far as a step has faded."""
    has_steps: Numbers
    """For each concept."""


@like_numpy()
def geometry_penalty(
    embeddings: ArrayLike, labels: ArrayLike, *, sizes: ArrayLike | None = None
) -> GeometryPenalty:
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
    rows = _rescaled(rows)
    means, cell_count = _cell_means(rows, codes)
    fit = fit_additive(means, codes, sizes)
    steps = _steps(fit, variance=rows.var(axis=0).sum())
    # `safe_divide` would hide NaN, which a diverged encoder or a code out of range must show.
    worst = 1 + 0 * (rows.sum() + fit.design.sum())
    return GeometryPenalty(
        additivity=scalar(worst - _how_additive(fit, steps, cell_count)),
        orthogonality=scalar(worst - _how_orthogonal(steps, sizes)),
    )


def _steps(fit: AdditiveFit, variance: Numbers) -> _Steps:
    concepts = concept_of_value(fit.sizes)
    is_step = (concepts[:, None] == concepts) & ~np.eye(len(concepts), dtype=bool)
    # Two one-hot vectors differ by a squared length of 2, all of which the design must span.
    axes = fit.regression.axes
    is_determined = floats(is_step & (_distances(axes @ axes.T) > 2 - _IN_SPAN))
    counts = sums_by(concepts, is_determined.sum(axis=1), len(fit.sizes))
    weights = safe_divide(is_determined, counts[concepts][:, None], 0)

    products = fit.probe.weights @ fit.probe.weights.T
    true_lengths = _distances(products)
    lengths = namespace(products).maximum(true_lengths, _COLLAPSED * variance)
    intact = weights * safe_divide(true_lengths, lengths, 0)
    return _Steps(products, lengths, weights, intact, has_steps=counts > 0)


def _how_additive(fit: AdditiveFit, steps: _Steps, cell_count: Scalar) -> Numbers:
    """The mean share of a step in itself plus the misfit around it."""
    rows = len(fit.errors.row_errors)
    freedom = cell_count - 1 - fit.regression.rank
    error = safe_divide(fit.errors.row_errors.sum(), freedom, 0)
    whitened = fit.regression.scaled_axes(-0.5)
    misfit = error * (2 * cell_count / rows + _distances(whitened @ whitened.T))
    shares = safe_divide(steps.lengths, steps.lengths + misfit, 0)
    # Where any fit would be exact, none counts.
    total = (steps.intact * shares).sum() * (freedom > 0)
    return safe_divide(total, steps.has_steps.sum(), 0)


def _how_orthogonal(steps: _Steps, sizes: tuple[int, ...]) -> Numbers:
    """The mean over pairs of concepts of 1 less the root mean squared cosine of their steps."""
    xp = namespace(steps)
    concepts = concept_of_value(sizes)

    def by_concept(by_value: Numbers) -> Numbers:
        return sums_by(concepts, by_value, len(sizes))

    # With L the Laplacian of these weights, two concepts' mean squared cosine is tr(LᵢKLⱼK).
    weights = safe_divide(steps.weights, steps.lengths, 0)
    overlaps = 2 * (xp.diag(weights.sum(axis=1)) - weights) @ steps.products
    squared_cosines = by_concept(by_concept(overlaps * overlaps.T).T)

    intact = by_concept(steps.intact.sum(axis=1))
    both_intact = xp.triu(xp.outer(intact, intact), 1)
    cosines = root((squared_cosines / both_intact.clip(_COLLAPSED**2)).clip(0, 1))
    pair_count = xp.triu(xp.outer(steps.has_steps, steps.has_steps), 1).sum()
    return safe_divide((both_intact * (1 - cosines)).sum(), pair_count, 0)


def _rescaled(rows: Numbers) -> Numbers:
    """Shift and scale, so that equal rows become exactly 0 and no square leaves its range."""
    moved = rows - rows[:1]
    largest = abs(moved).max()
    if traced(rows):
        largest = jax.lax.stop_gradient(largest)
    return moved / (largest + (largest == 0))


def _cell_means(rows: Numbers, codes: Numbers) -> tuple[Numbers, Scalar]:
    """For each row its cell's mean, and the number of cells."""
    cells = row_codes(codes)
    sums = sums_by(cells, rows, len(rows))
    counts = sums_by(cells, np.ones((len(rows), 1)), len(rows))
    return sums[cells] / counts[cells], cells.max() + 1


def _distances(products: Numbers) -> Numbers:
    """Squared distances between vectors, from their inner products."""
    squares = products.diagonal()
    return (squares[:, None] + squares - 2 * products).clip(0)
