"""The additive model of embeddings: a mean, plus one factor for each concept's value."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import Errors, probe_errors
from compjax.readouts.blocks import Matrix, Projection, column_means
from compjax.readouts.probe import Probe, Regression
from compjax.readouts.stacking import first_values

# Directions of a readout, or of the rows within them, this much shorter than the longest are noise.
_CUT_OFF = 1e-6


class Factors(NamedTuple):
    """An embedding is about `mean + sum(factors[i][label[i]])`."""

    mean: np.ndarray
    factors: tuple[np.ndarray, ...]
    """For each concept, (values, dim), summing to 0."""
    spread: float
    """The embeddings' root mean squared distance from their mean."""
    ambiguous: np.ndarray
    """(values + 1, n): shifts of confounded factors, and what they add to every observed cell."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.factors))

    @property
    def design_rank(self) -> int:
        """1 + q, unless concepts are confounded. The factors are then the shortest that fit."""
        return int(1 + sum(self.sizes) - len(self.sizes) - self.ambiguous.shape[1])

    def predict(self, labels: Any) -> np.ndarray:
        """The embeddings of (cells, concepts) codes, seen or not. NaN for an undetermined cell."""
        design = one_hot_design(checks.cells(np.atleast_2d(labels), self.sizes), self.sizes)
        predicted = self.mean + design @ np.concatenate(self.factors)
        moved = design @ self.ambiguous[:-1] - self.ambiguous[-1]
        predicted[np.linalg.norm(moved, axis=1) > _CUT_OFF] = np.nan
        return predicted


class AdditiveFit(NamedTuple):
    design: sparse.csr_array
    regression: Regression
    probe: Probe
    errors: Errors


def one_hot_design(labels: np.ndarray, sizes: tuple[int, ...]) -> sparse.csr_array:
    columns = (labels + first_values(sizes)).ravel()
    starts = np.arange(len(labels) + 1) * len(sizes)
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(labels), sum(sizes)))


def fit_additive(embeddings: Matrix, labels: np.ndarray, sizes: tuple[int, ...]) -> AdditiveFit:
    """The reverse probe of `linearity`, from one-hot factors, unpenalised and on all rows."""
    design, rows = one_hot_design(labels, sizes), np.arange(len(labels))
    regression = Regression(design, rows)
    probe = regression.fit(embeddings, 0.0)
    return AdditiveFit(design, regression, probe, probe_errors(probe, design, embeddings, rows))


def factors_of(fit: AdditiveFit, sizes: tuple[int, ...]) -> Factors:
    # The shortest solution has no part that a concept's values share, so it is centred already.
    weights, frequencies, mean, *_ = fit.probe
    shared = np.repeat(np.eye(len(sizes)) / np.sqrt(sizes), sizes, axis=0)
    known = np.hstack([fit.regression.axes, shared])
    ambiguous = np.zeros((sum(sizes), 0))
    if known.shape[1] < sum(sizes):
        ambiguous = np.linalg.qr(known, "complete")[0][:, known.shape[1] :]
    return Factors(
        mean - frequencies @ weights,
        tuple(np.split(weights, first_values(sizes)[1:])),
        float(np.sqrt(fit.errors.row_totals.mean())),
        np.vstack([ambiguous, frequencies @ ambiguous]),
    )


def fit_factors(embeddings: Any, labels: Any) -> Factors:
    """Least-squares factors. They equal the per-value means only on a balanced grid.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0, none skipped.

    >>> cross = np.array([[0, 0], [1, 0], [0, 1]])
    >>> fit_factors(cross * [2.0, 5.0], cross).predict([1, 1]).round(6).tolist()
    [[2.0, 5.0]]
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.complete_codes(labels, len(rows))
    return factors_of(fit_additive(rows, codes, sizes), sizes)


def factorization_r2(embeddings: Any, labels: Any) -> float:
    """1 - SSE / SST of the additive fit, over all rows. Pure noise scores q / (rows - 1).

    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(factorization_r2(cells[:, 0] * cells[:, 1], cells), 3)
    0.667
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    return fit_additive(rows, *checks.codes(labels, len(rows))).errors.r2


def projected_r2(embeddings: Any, labels: Any, weights: Any, *, centre: bool = True) -> float:
    """`factorization_r2` after projecting on the span of a readout, and whitening there.

    For the held-out form, pass rows that the readout was not fitted on.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0.
        weights: The readout's (values, dim) rows, concept after concept.
        centre: Whether to centre the rows within each concept. The softmax ignores what they
            share. Uselis et al. keep it, which caps the score at q / values.
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    directions = checks.real_matrix(weights, "weights", sum(sizes) if centre else None)
    if directions.shape[1] != rows.shape[1]:
        raise InputError(f"weights has {directions.shape[1]} columns, not {rows.shape[1]}.")
    span = centre_within_concepts(directions, sizes) if centre else directions
    return projected_errors(rows, codes, sizes, span, np.arange(len(rows))).r2


def centre_within_concepts(
    weights: np.ndarray, sizes: tuple[int, ...], present: np.ndarray | None = None
) -> np.ndarray:
    """Remove what the rows of a concept's present values share. The other rows become 0."""
    mask = np.ones((len(weights), 1)) if present is None else present[:, None].astype(float)
    sums, counts = (np.add.reduceat(part, first_values(sizes)) for part in (weights * mask, mask))
    return (weights - np.repeat(sums / np.maximum(counts, 1), sizes, axis=0)) * mask


def projected_errors(
    embeddings: Matrix,
    labels: np.ndarray,
    sizes: tuple[int, ...],
    span: np.ndarray,
    rows: np.ndarray,
) -> Errors:
    _, lengths, basis = np.linalg.svd(span.astype(float), full_matrices=False)
    basis = basis[lengths > _CUT_OFF * lengths[0]]
    projected = Projection(embeddings, column_means(embeddings, rows), basis.T)[rows]
    left, lengths, _ = np.linalg.svd(projected, full_matrices=False)
    whitened = left[:, lengths > _CUT_OFF * lengths.max(initial=0)]
    return fit_additive(whitened, labels[rows], sizes).errors
