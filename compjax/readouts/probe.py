"""Ridge for one large training set, with a cross-validated alpha.

It is the kernel of `fit_ridge`, on sums that are streamed: on the host in float64, unless traced.
"""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from compjax.arrays import Numbers, Scalar, floats, keep, namespace, scalar, traced
from compjax.numerics.blocks import Matrix, Projection, centred, column_means, row_blocks
from compjax.numerics.spectra import Spectrum, decompose, negligible
from compjax.readouts.ridge import shrinkage, solve

# As shares of the inputs' sum of squares.
ALPHA_GRID = np.logspace(-10, 2, 25)
# Where a few loud directions hold that sum, even the grid's least alpha silences the others.
_BELOW_THE_GRID = np.logspace(-15, -10.5, 10)
# Variance below this share of the largest is rounding error of the sums.
_NEGLIGIBLE_VARIANCE = 1e-12
# A smaller alpha than the grid's least matters if it gains this much R².
_GAIN_AT_EDGE = 1e-3


class Probe(NamedTuple):
    """Predicts `(inputs - input_mean) @ weights + target_mean`."""

    weights: Numbers
    input_mean: Numbers
    target_mean: Numbers
    alpha: Scalar
    at_edge: Scalar

    def predict(self, inputs: Matrix, rows: np.ndarray) -> Numbers:
        """The predicted targets of these rows."""
        return Projection(inputs, self.input_mean, self.weights)[rows] + self.target_mean


class _Sums(NamedTuple):
    """Over some rows, of centred inputs and targets."""

    cross: Numbers
    """Of inputs times targets."""
    targets: Numbers
    squares: Scalar
    """Of the targets."""


class _Choice(NamedTuple):
    alpha: Scalar
    at_edge: Scalar
    """Whether a smaller alpha than any that was tried might be better."""


class _Fold(NamedTuple):
    """One fold of the training rows, and the inputs of the rest of them."""

    rows: np.ndarray
    rest_mean: Numbers
    rest: Spectrum
    scatter: Numbers
    """Of the fold's rows about the mean of the rest, in the rest's eigenvectors."""


class Regression:
    """The principal axes of the training inputs, which then serve any targets and any alpha.

    `folds` gives each of `rows` its fold, and is needed only to choose alpha. With `narrow`,
    that choice keeps to `ALPHA_GRID`. Axes without variance are left out; for traced inputs, they
    and their eigenvalues are 0.
    """

    def __init__(
        self,
        inputs: Matrix,
        rows: np.ndarray,
        folds: np.ndarray | None = None,
        *,
        narrow: bool = False,
    ) -> None:
        self._inputs = inputs
        self._rows = rows
        self._fold_of_row = folds
        self._narrow = narrow
        self.mean = column_means(inputs, rows)
        self._dual = len(rows) < inputs.shape[1]
        parts = [rows] if self._dual else row_blocks(rows, inputs)
        blocks = (centred(inputs, part, self.mean) for part in parts)
        scatter = sum(block @ block.T if self._dual else block.T @ block for block in blocks)
        spectrum = decompose(scatter)
        self._floor = negligible(spectrum.eigenvalues, _NEGLIGIBLE_VARIANCE)
        kept = ~(spectrum.eigenvalues <= self._floor)
        self.eigenvalues = keep(spectrum.eigenvalues, kept)
        self._vectors = keep(spectrum.vectors, kept)
        self.rank: Scalar = scalar(kept.sum())
        # Gradients need the whole system. The host saves its memory.
        self._scatter: Numbers = scatter if traced(scatter) else None
        self._spectrum = spectrum if traced(scatter) else Spectrum(self.eigenvalues, self._vectors)

    @cached_property
    def axes(self) -> Numbers:
        """The principal axes, as columns."""
        return self.scaled_axes(0.0)

    def scaled_axes(self, power: float) -> Numbers:
        """Each axis times its eigenvalue to this power: -0.5 whitens."""
        if self._dual:
            # The rows' eigenvectors give axes whose lengths are the roots of their eigenvalues.
            power -= 0.5
        values = self.eigenvalues + (self.eigenvalues == 0)
        vectors = self._vectors
        scaled = vectors * values**power if power else vectors
        if power and self._scatter is not None:
            # This adds 0, and the gradient that axes of equal variance pass to each other.
            coupling = vectors.T @ self._scatter @ vectors * (1 - np.eye(len(values)))
            scaled += power * (scaled / values) @ (coupling - jax.lax.stop_gradient(coupling))
        return centred(self._inputs, self._rows, self.mean).T @ scaled if self._dual else scaled

    def fit(self, targets: Matrix, alpha: Scalar = None) -> Probe:
        """Fit these targets. Alpha 0 gives the shortest least-squares solution.

        Without an alpha, it takes the best over the folds.
        """
        rows = self._rows
        mean = column_means(targets, rows)
        choice = _Choice(0 if alpha is None else alpha, at_edge=False)
        sums = None
        if alpha is None and len(self.eigenvalues):
            sums = [self._sums(targets, fold.rows, mean) for fold in self._folds]
            choice = self._cross_validate(sums)

        if self._dual:
            right: Numbers = centred(targets, rows, mean)
        elif sums is None:
            right = self._sums(targets, rows, mean).cross
        else:
            right = sum(own.cross for own in sums)
        alpha = floats(choice.alpha)
        weights = solve(self._scatter, self._spectrum, right.T, alpha, self._floor).T
        if self._dual:
            weights = centred(self._inputs, rows, self.mean).T @ weights
        return Probe(weights, self.mean, mean, scalar(alpha), choice.at_edge)

    def _sums(self, targets: Matrix, rows: np.ndarray, mean: Numbers) -> _Sums:
        cross = total = squares = 0
        for part in row_blocks(rows, self._inputs, targets):
            block = centred(targets, part, mean)
            cross += centred(self._inputs, part, self.mean).T @ block
            total += block.sum(axis=0)
            squares += namespace(block).vdot(block, block)
        return _Sums(cross, total, squares)

    def _cross_validate(self, sums: list[_Sums]) -> _Choice:
        """Choose the alpha that predicts best, from the sums of each fold."""
        along_axes = [self.axes.T @ own.cross for own in sums]
        whole = sum(along_axes)
        alphas = namespace(whole).asarray(
            np.r_[_BELOW_THE_GRID, ALPHA_GRID] * self.eigenvalues.sum()
        )
        # For each alpha, by how much fits to the other folds lower each fold's squared error.
        gains: Numbers = 0
        for fold, own, own_sums in zip(self._folds, along_axes, sums, strict=True):
            others = len(self._rows) - len(fold.rows)
            shift = fold.rest_mean[:, None] * (-own_sums.targets / others)
            trained = fold.rest.vectors.T @ (whole - own - others * shift)
            scored = fold.rest.vectors.T @ (own + (2 * others + len(fold.rows)) * shift)
            gain = shrinkage(fold.rest.eigenvalues, alphas)
            gains += 2 * gain @ (trained * scored).sum(axis=1)
            gains -= (gain @ (fold.scatter * (trained @ trained.T)) * gain).sum(axis=1)
        worthwhile = _GAIN_AT_EDGE * sum(own.squares for own in sums)
        below, on_grid = gains[: len(_BELOW_THE_GRID)], gains[len(_BELOW_THE_GRID) :]
        if self._narrow:
            at_edge = (on_grid.argmax() == 0) & (on_grid[0] - on_grid[1] > worthwhile)
            return _Choice(alphas[len(below) + on_grid.argmax()], scalar(at_edge))

        goes_below = (on_grid.argmax() == 0) & (below.max() - on_grid[0] > worthwhile)
        best = namespace(gains).where(goes_below, below.argmax(), len(below) + on_grid.argmax())
        at_edge = (best == 0) & (gains[0] - gains[1] > worthwhile)
        return _Choice(alphas[best], scalar(at_edge))

    @cached_property
    def _folds(self) -> list[_Fold]:
        labels = np.unique([] if self._fold_of_row is None else self._fold_of_row)
        if len(labels) < 2:
            raise ValueError("Choosing alpha takes at least two folds.")
        return [self._fold(self._rows[self._fold_of_row == label]) for label in labels]

    def _fold(self, rows: np.ndarray) -> _Fold:
        scatter: Numbers = 0
        total: Numbers = 0
        for part in row_blocks(rows, self._inputs):
            scores = centred(self._inputs, part, self.mean) @ self.axes
            scatter += scores.T @ scores
            total += scores.sum(axis=0)
        others = len(self._rows) - len(rows)
        shift = total[:, None] * total / others**2
        rest = decompose(namespace(total).diag(self.eigenvalues) - scatter - others * shift)
        scatter += (2 * others + len(rows)) * shift
        return _Fold(rows, -total / others, rest, rest.vectors.T @ scatter @ rest.vectors)
