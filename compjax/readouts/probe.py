"""Ridge for one large training set: on the host, in float64, with a cross-validated alpha.

It shares the kernel's decomposition and shrinkage, and streams the rows instead of holding them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from compjax.readouts.blocks import Matrix, centred, column_means, row_blocks
from compjax.readouts.ridge import Spectrum, decompose, shrinkage

# As shares of the inputs' sum of squares.
ALPHA_GRID = np.logspace(-10, 2, 25)
# Variance below this share of the largest is rounding error of the sums.
_NEGLIGIBLE_VARIANCE = 1e-12
# A best alpha at the grid's edge matters if the last step still gained this much R².
_GAIN_AT_EDGE = 1e-3


class Probe(NamedTuple):
    """Predicts `(inputs - input_mean) @ weights + target_mean`."""

    weights: np.ndarray
    input_mean: np.ndarray
    target_mean: np.ndarray
    alpha: float
    at_edge: bool

    def predict(self, inputs: Matrix, rows: np.ndarray) -> np.ndarray:
        parts = (centred(inputs, part, self.input_mean) for part in row_blocks(rows, inputs))
        return np.concatenate([part @ self.weights for part in parts]) + self.target_mean


class _Fold(NamedTuple):
    rows: np.ndarray
    rest_mean: np.ndarray
    rest: Spectrum
    scatter: np.ndarray
    """Of the fold's rows about the mean of the rest, in the rest's eigenvectors."""


class Regression:
    """The principal axes of the training inputs, which then serve any targets and any alpha.

    `folds` gives each of `rows` its fold, and is needed only to choose alpha.
    """

    def __init__(self, inputs: Matrix, rows: np.ndarray, folds: np.ndarray | None = None) -> None:
        self._inputs, self._rows, self._fold_of_row = inputs, rows, folds
        self.mean = column_means(inputs, rows)
        dual = len(rows) < inputs.shape[1]
        if dual:
            whole = centred(inputs, rows, self.mean)
            scatter = whole @ whole.T
        else:
            blocks = (centred(inputs, part, self.mean) for part in row_blocks(rows, inputs))
            scatter = sum(block.T @ block for block in blocks)
        eigenvalues, vectors = decompose(scatter)
        kept = eigenvalues > _NEGLIGIBLE_VARIANCE * eigenvalues[0]
        self.eigenvalues: np.ndarray = eigenvalues[kept]
        self.axes: np.ndarray = vectors[:, kept]
        if dual:
            self.axes = whole.T @ (self.axes / np.sqrt(self.eigenvalues))

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    def fit(self, targets: Matrix, alpha: float | None = None) -> Probe:
        """Alpha 0 gives the shortest least-squares solution; None, the best over the folds."""
        mean = column_means(targets, self._rows)
        at_edge = False
        if alpha is None and self.rank:
            sums = [self._sums(targets, fold.rows, mean) for fold in self._folds]
            cross, _, squares = (np.sum(parts, axis=0) for parts in zip(*sums, strict=True))
            alphas = ALPHA_GRID * self.eigenvalues.sum()
            gains = np.zeros(len(alphas))
            for fold, (fold_cross, fold_total, _) in zip(self._folds, sums, strict=True):
                gains += self._gains(fold, cross, fold_cross, fold_total, alphas)
            best = int(np.argmax(gains))
            alpha = alphas[best]
            at_edge = best == 0 and bool(gains[0] - gains[1] > _GAIN_AT_EDGE * squares)
        else:
            cross = self._sums(targets, self._rows, mean)[0]
        alpha = float(alpha or 0)
        weights = self.axes @ (cross / (self.eigenvalues + alpha)[:, None])
        return Probe(weights, self.mean, mean, alpha, at_edge)

    def _sums(
        self, targets: Matrix, rows: np.ndarray, mean: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Of inputs times targets, along the axes; of the targets; and of their squares."""
        cross, total, squares = np.zeros((len(self.mean), len(mean))), np.zeros(len(mean)), 0.0
        for part in row_blocks(rows, self._inputs, targets):
            block = centred(targets, part, mean)
            cross += centred(self._inputs, part, self.mean).T @ block
            total += block.sum(axis=0)
            squares += float(np.vdot(block, block))
        return self.axes.T @ cross, total, squares

    @cached_property
    def _folds(self) -> list[_Fold]:
        if self._fold_of_row is None or len(labels := np.unique(self._fold_of_row)) < 2:
            raise ValueError("Choosing alpha takes at least two folds.")
        return [self._fold(self._rows[self._fold_of_row == label]) for label in labels]

    def _fold(self, rows: np.ndarray) -> _Fold:
        scatter, total = np.zeros((self.rank, self.rank)), np.zeros(self.rank)
        for part in row_blocks(rows, self._inputs):
            scores = centred(self._inputs, part, self.mean) @ self.axes
            scatter += scores.T @ scores
            total += scores.sum(axis=0)
        others = len(self._rows) - len(rows)
        shift = np.outer(total, total) / others**2
        rest = decompose(np.diag(self.eigenvalues) - scatter - others * shift)
        scatter += (2 * others + len(rows)) * shift
        return _Fold(rows, -total / others, rest, rest.vectors.T @ scatter @ rest.vectors)

    def _gains(
        self,
        fold: _Fold,
        cross: np.ndarray,
        fold_cross: np.ndarray,
        fold_total: np.ndarray,
        alphas: np.ndarray,
    ) -> np.ndarray:
        """For each alpha, by how much a fit to the other folds lowers this fold's squared error."""
        others = len(self._rows) - len(fold.rows)
        shift = np.outer(fold.rest_mean, -fold_total / others)
        trained = fold.rest.vectors.T @ (cross - fold_cross - others * shift)
        scored = fold.rest.vectors.T @ (fold_cross + (2 * others + len(fold.rows)) * shift)
        gain = shrinkage(fold.rest.eigenvalues, alphas)
        quadratic = np.sum(gain @ (fold.scatter * (trained @ trained.T)) * gain, axis=1)
        return 2 * gain @ np.sum(trained * scored, axis=1) - quadratic
