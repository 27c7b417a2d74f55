"""The additive model of embeddings: a mean, plus one factor for each concept's value."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from compjax.arrays import (
    ArrayLike,
    Numbers,
    Scalar,
    floats,
    keep,
    like_numpy,
    namespace,
    root,
    scalar,
    traced,
)
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import Errors, probe_errors
from compjax.numerics.blocks import Matrix, Projection, column_means, sums_by
from compjax.numerics.scaling import in_range
from compjax.numerics.spectra import negligible, svd
from compjax.numerics.stacking import concept_of_value, first_values, one_hot
from compjax.readouts.probe import Probe, Regression
from compjax.threads import blas_threads_for

# Directions of a readout, or of the rows within them, this much shorter than the longest are noise.
_CUT_OFF = 1e-6


class Factors(NamedTuple):
    """An embedding is about `mean + sum(factors[i][label[i]])`."""

    mean: Numbers
    factors: tuple[Numbers, ...]
    """For each concept, (values, dim), summing to 0."""
    spread: Scalar
    """The embeddings' root mean squared distance from their mean."""
    ambiguous: Numbers
    """(values + 1, n): shifts of confounded factors, and what they add to every observed cell."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each concept's number of values."""
        return tuple(map(len, self.factors))

    @property
    def design_rank(self) -> Scalar:
        """1 + q, unless concepts are confounded. The factors are then the shortest that fit."""
        lost = (self.ambiguous[:-1] ** 2).sum().round().astype(int)
        return scalar(1 + sum(self.sizes) - len(self.sizes) - lost)

    @like_numpy()
    def predict(self, labels: ArrayLike) -> Numbers:
        """The embeddings of (cells, concepts) codes, seen or not. NaN for an undetermined cell."""
        xp = namespace(self, labels)
        cells = namespace(labels).asarray(labels)
        if cells.ndim < 2:
            cells = cells.reshape(1, -1)
        design = one_hot_design(xp.asarray(checks.cells(cells, self.sizes)), self.sizes)
        factors = xp.concatenate([floats(vectors) for vectors in self.factors])

        # A cell is determined if no shift that confounding leaves open would move it.
        shifts, added = floats(self.ambiguous[:-1]), floats(self.ambiguous[-1])
        moved = xp.linalg.norm(design @ shifts - added, axis=1, keepdims=True)
        rounding = max(_CUT_OFF, 10 * float(np.finfo(self.ambiguous.dtype).eps) ** 0.5)
        return xp.where(moved > rounding, np.nan, floats(self.mean) + design @ factors)


class AdditiveFit(NamedTuple):
    """A least-squares fit of the embeddings to their one-hot labels."""

    design: Numbers
    regression: Regression
    probe: Probe
    """Its weights are the factors, and its input mean is each value's frequency."""
    errors: Errors
    sizes: tuple[int, ...]


def one_hot_design(labels: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """The (rows, values) matrix with a 1 for each of a row's values.

    It is sparse on the host. For traced labels it is dense, and NaN where a code is out of range.
    """
    if traced(labels):
        valid = (labels < np.array([sizes])).all(axis=1, keepdims=True)
        return jax.numpy.where(valid, one_hot(labels, sizes).T, np.nan).astype(float)
    columns = (labels + first_values(sizes)).ravel()
    starts = np.arange(len(labels) + 1) * len(sizes)
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(labels), sum(sizes)))


def fit_additive(embeddings: Matrix, labels: Numbers, sizes: tuple[int, ...]) -> AdditiveFit:
    """The reverse probe of `linearity`, from one-hot factors, unpenalised and on all rows."""
    design = one_hot_design(labels, sizes)
    rows = np.arange(len(labels))
    with blas_threads_for(len(rows) * sum(sizes) * (sum(sizes) + embeddings.shape[1])):
        regression = Regression(design, rows)
        probe = regression.fit(embeddings, 0.0)
    errors = probe_errors(probe, design, embeddings, rows)
    return AdditiveFit(design, regression, probe, errors, sizes)


def factors_of(fit: AdditiveFit) -> Factors:
    """Read the factors off a fit, with the shifts of them that its labels leave open."""
    sizes = fit.sizes
    # The shortest solution has no part that a concept's values share, so it is centred already.
    weights = fit.probe.weights
    frequencies = fit.probe.input_mean
    xp = namespace(frequencies)
    # Centring settles what a concept's values share, and the design settles its own span.
    shared = np.repeat(np.eye(len(sizes)) / np.sqrt(sizes), sizes, axis=0)
    known = xp.hstack([fit.regression.axes, shared])
    if traced(known):
        # The projector on these shifts serves as well as a basis, and has a fixed shape.
        ambiguous = xp.eye(sum(sizes)) - known @ known.T
    elif known.shape[1] < sum(sizes):
        ambiguous = np.linalg.qr(known, "complete").Q[:, known.shape[1] :]
    else:
        ambiguous = np.zeros((sum(sizes), 0))
    return Factors(
        mean=fit.probe.target_mean - frequencies @ weights,
        factors=tuple(namespace(weights).split(weights, first_values(sizes)[1:])),
        spread=scalar(root(fit.errors.row_totals.mean())),
        ambiguous=xp.vstack([ambiguous, frequencies @ ambiguous]),
    )


@like_numpy()
def fit_factors(
    embeddings: ArrayLike, labels: ArrayLike, *, sizes: ArrayLike | None = None
) -> Factors:
    """Least-squares factors. They equal the per-value means only on a balanced grid.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0, none skipped.
        sizes: Each concept's number of values, which traced labels need. With it, a value may be
            absent: its factor is 0, and its cells are undetermined.

    >>> cross = np.array([[0, 0], [1, 0], [0, 1]])
    >>> fit_factors(cross * [2.0, 5.0], cross).predict([1, 1]).round(6).tolist()
    [[2.0, 5.0]]
    """
    rows, unit = in_range(checks.real_matrix(embeddings, "embeddings"))
    found = factors_of(fit_additive(rows, *checks.complete_codes(labels, len(rows), sizes)))
    return found._replace(
        mean=found.mean * unit,
        factors=tuple(vectors * unit for vectors in found.factors),
        spread=found.spread * unit,
    )


@like_numpy()
def factorization_r2(
    embeddings: ArrayLike, labels: ArrayLike, *, sizes: ArrayLike | None = None
) -> Scalar:
    """1 - SSE / SST of the additive fit, over all rows. Pure noise scores q / (rows - 1).

    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(factorization_r2(cells[:, 0] * cells[:, 1], cells), 3)
    0.667
    """
    rows, _ = in_range(checks.real_matrix(embeddings, "embeddings"))
    return fit_additive(rows, *checks.codes(labels, len(rows), sizes)).errors.r2


@like_numpy()
def projected_r2(
    embeddings: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike,
    *,
    centre: bool = True,
    sizes: ArrayLike | None = None,
) -> Scalar:
    """`factorization_r2` after projecting on the span of a readout, and whitening there.

    For the held-out form, pass rows that the readout was not fitted on.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0.
        weights: The readout's (values, dim) rows, concept after concept.
        centre: Whether to centre the rows within each concept. The softmax ignores what they
            share. Uselis et al. keep it, which caps the score at q / values.
        sizes: Each concept's number of values, which traced labels need.
    """
    rows, _ = in_range(checks.real_matrix(embeddings, "embeddings"))
    codes, sizes = checks.codes(labels, len(rows), sizes)
    directions = checks.real_matrix(weights, "weights", sum(sizes) if centre else None)
    if directions.shape[1] != rows.shape[1]:
        raise InputError(f"weights has {directions.shape[1]} columns, not {rows.shape[1]}.")
    span = centre_within_concepts(directions, sizes) if centre else directions
    return projected_errors(rows, codes, sizes, span, np.arange(len(rows))).r2


def centre_within_concepts(
    weights: Numbers, sizes: tuple[int, ...], present: Numbers | None = None
) -> Numbers:
    """Remove what the rows of a concept's present values share. The other rows become 0."""
    mask = np.ones((len(weights), 1)) if present is None else floats(present[:, None])
    weights = floats(weights)
    concepts = concept_of_value(sizes)
    sums = sums_by(concepts, weights * mask, len(sizes))
    counts = sums_by(concepts, mask, len(sizes))
    return (weights - (sums / counts.clip(1))[concepts]) * mask


def projected_errors(
    embeddings: Matrix, labels: Numbers, sizes: tuple[int, ...], span: Numbers, rows: np.ndarray
) -> Errors:
    """The additive fit's errors on some rows, projected on the span of these and whitened."""
    with blas_threads_for(len(rows) * span.size):
        projection = Projection(embeddings, column_means(embeddings, rows), _basis(floats(span).T))
        whitened = _basis(projection[rows])
    return fit_additive(whitened, labels[rows], sizes).errors


def _basis(columns: Numbers) -> Numbers:
    """Orthonormal columns with the same span."""
    left, lengths, _ = svd(columns)
    return keep(left, lengths > negligible(lengths, _CUT_OFF))
