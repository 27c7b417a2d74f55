"""Does a good probe mean a linear representation? The diagnostics of Kutluozen et al."""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from compjax.arrays import (
    ArrayLike,
    Numbers,
    Scalar,
    floats,
    keep,
    like_numpy,
    safe_divide,
    scalar,
    traced,
)
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import Errors, pearson, probe_errors
from compjax.metrics.halves import Halves, halves_of, random_test_half
from compjax.numerics.blocks import Projection
from compjax.numerics.scaling import in_range, penalty_on_embeddings, penalty_on_values
from compjax.readouts.probe import Probe, Regression
from compjax.threads import blas_threads_for

FEWEST_ROWS = 2
# Whitening would blow up rounding error in components with less of the largest's variance.
_WHITENED_FLOOR = 1e-10


class Linearity(NamedTuple):
    """Probes fitted on the training rows and scored on the test rows. Every R² is pooled."""

    forward_r2: Scalar
    """Features to factors."""
    reverse_r2: Scalar
    """D1: factors to features."""
    ceiling: Scalar
    """The share of the test features' variance in their top r components. It bounds D1."""
    spectral_concentration: Scalar
    """D2: D1 on the top r whitened principal components."""
    unwhitened_concentration: Scalar
    """The variance predicted in the top r components, as a share of all the variance."""
    factor_rank: Scalar
    """r: the rank of the centred factors."""
    curve: Numbers
    """D2 on the top 1, 2, ... components. In the population it is at most min(1, r / k)."""
    predicted_curve: Numbers
    """The share of the reverse probe's predictions that lies in the top 1, 2, ... components."""
    spectrum: Numbers
    """Each principal component's share of the test features' variance."""
    factor_r2: Numbers
    factor_pearson: Numbers
    """The forward probe's score on each column of the factors."""
    alphas: dict[str, Scalar]
    """For 'forward', 'reverse' and 'spectral'."""
    at_edge: tuple[str, ...] | dict[str, Scalar]
    """The probes that an alpha below the grid might have improved. If traced, a flag for each."""
    row_parts: dict[str, Numbers]
    """For the three R², the (test rows, 2) terms whose sums have it as their ratio."""


class Measured(NamedTuple):
    """The diagnostics, with the forward probe that other domains and regions are scored by."""

    linearity: Linearity
    forward: Probe
    forward_errors: Errors


class _Probes(NamedTuple):
    forward: Probe
    reverse: Probe
    spectral: Probe
    """The reverse probe of the top whitened components."""


@like_numpy()
def linearity(
    features: ArrayLike,
    factors: ArrayLike,
    *,
    test: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    alpha: Scalar | None = None,
    seed: int = 0,
) -> Linearity:
    """Ridge in both directions between features and the factors that generated them.

    Args:
        features: (rows, dim).
        factors: (rows, columns) numbers. `encode_concepts` turns codes into them. Each column
            counts by its variance, so give columns of unlike units one scale first.
        test: Which rows are scored. By default a random half.
        groups: Rows of one group stay on one side of the random half, and in one fold.
        alpha: The penalty of every probe, in the units of its inputs. By default each is chosen
            by 5-fold cross-validation within the training rows.
        seed: Seeds the half and the folds.

    >>> factors = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    >>> curved = np.hstack([factors, np.cos(3 * factors), np.cos(6 * factors)])
    >>> result = linearity(curved, factors)
    >>> result.forward_r2 > 0.999, result.reverse_r2 < 0.3
    (True, True)
    """
    rows, unit = in_range(checks.real_matrix(features, "features"))
    targets = floats(checks.real_matrix(factors, "factors", len(rows)))
    units = checks.units(groups, len(rows))
    if test is None:
        test = random_test_half(units, seed)
    mask = checks.row_mask(test, "test", len(rows))
    if min(mask.sum(), np.sum(~mask)) < FEWEST_ROWS:
        raise InputError("Linearity needs at least two rows to train on, and two to score.")
    checks.squarable(targets, "factors")
    probing = Probing(rows, halves_of(np.arange(len(rows)), mask, units, seed), unit)
    return probing.measure(targets, checks.penalty(alpha)).linearity


class Probing:
    """The features' side of the diagnostics, which true and shuffled factors share.

    `features * unit` is what the user gave, up to a shift and a rotation. `narrow` is as in
    `Regression`.
    """

    def __init__(
        self, features: Numbers, halves: Halves, unit: float = 1.0, *, narrow: bool = False
    ) -> None:
        self._features = features
        self._halves = halves
        self._unit = unit
        self._narrow = narrow
        with self._threads():
            self._principal = Regression(features, halves.train, halves.folds, narrow=narrow)
            self._whitening = _whitening(self._principal)
            scored = Regression(features, halves.test)
        self._test_mean = scored.mean
        self._spectrum = safe_divide(scored.eigenvalues, scored.eigenvalues.sum())

    def measure(self, factors: Numbers, alpha: Scalar | None) -> Measured:
        """Fit the probes on the training half, and score them on the other."""
        with self._threads():
            return self._measure(factors, alpha)

    def refits(
        self, factors: np.ndarray, measured: Measured
    ) -> tuple[dict[str, np.ndarray], list[Probe]]:
        """The three R² and the forward probe, at the same alphas, without each fold in turn."""
        features, halves, found = self._features, self._halves, measured.linearity
        scores = defaultdict(list)
        forward_probes = []
        with self._threads():
            for fold in np.unique(halves.folds):
                rows = halves.train[halves.folds != fold]
                principal = Regression(features, rows)
                from_factors = Regression(factors, rows)
                top_axes = _whitening(principal)[:, : found.factor_rank]
                top = Projection(features, principal.mean, top_axes)
                probes = _Probes(
                    forward=principal.fit(factors, measured.forward.alpha),
                    reverse=from_factors.fit(features, found.alphas["reverse"]),
                    spectral=from_factors.fit(top, found.alphas["spectral"]),
                )
                forward_probes.append(probes.forward)
                for name, errors in self._errors(probes, factors, top).items():
                    scores[name].append(errors.r2)
        return {name: np.array(by_fold) for name, by_fold in scores.items()}, forward_probes

    def _threads(self) -> AbstractContextManager[None]:
        rows, dim = self._features.shape
        return blas_threads_for(rows * dim * min(rows, dim))

    def _errors(self, probes: _Probes, factors: Numbers, top: Projection) -> dict[str, Errors]:
        """Each probe's errors on the test rows, by the name of its R²."""
        features, test = self._features, self._halves.test
        return {
            "forward_r2": probe_errors(probes.forward, features, factors, test),
            "reverse_r2": probe_errors(probes.reverse, factors, features, test),
            "spectral_concentration": probe_errors(probes.spectral, factors, top, test),
        }

    def _measure(self, factors: Numbers, alpha: Scalar | None) -> Measured:
        features, principal, test = self._features, self._principal, self._halves.test
        train, folds = self._halves.train, self._halves.folds
        from_factors = Regression(factors, train, folds, narrow=self._narrow)

        def leading(components: Numbers) -> Numbers:
            """The first r along the last axis, where r is the factors' rank and may be traced."""
            most = components[..., : len(from_factors.eigenvalues)]
            return keep(most, np.arange(most.shape[-1]) < from_factors.rank)

        top = Projection(features, principal.mean, leading(self._whitening))
        forward_alpha = None if alpha is None else penalty_on_values(alpha, self._unit)
        probes = _Probes(
            forward=principal.fit(factors, forward_alpha),
            reverse=from_factors.fit(features, alpha),
            spectral=from_factors.fit(top, alpha),
        )
        errors = self._errors(probes, factors, top)
        forward_errors = errors["forward_r2"]

        # A ridge probe is linear in its targets, so whitening can follow the fit.
        unwhitened = from_factors.fit(features, probes.spectral.alpha)
        whitened = unwhitened._replace(
            weights=unwhitened.weights @ self._whitening, target_mean=np.zeros(())
        )
        components = Projection(features, principal.mean, self._whitening)
        by_component = probe_errors(whitened, factors, components, test)
        missed_share = safe_divide(
            by_component.column_errors.cumsum(), by_component.column_totals.cumsum()
        )

        scatter_root = Regression(factors, test).scaled_axes(0.5).T

        def predicted_squares(probe: Probe) -> Numbers:
            """Of a reverse probe's predictions for the test rows, along each principal axis."""
            return ((scatter_root @ probe.weights @ principal.axes) ** 2).sum(axis=0)

        predicted = predicted_squares(probes.reverse)
        in_top = leading(predicted_squares(unwhitened)).sum()
        drift = len(test) * ((self._test_mean - principal.mean) ** 2).sum()
        about_training_mean = errors["reverse_r2"].row_totals.sum() + drift

        edges = {name: probe.at_edge for name, probe in probes._asdict().items()}
        result = Linearity(
            forward_r2=forward_errors.r2,
            reverse_r2=errors["reverse_r2"].r2,
            ceiling=scalar(leading(self._spectrum).sum()),
            spectral_concentration=errors["spectral_concentration"].r2,
            unwhitened_concentration=scalar(safe_divide(in_top, about_training_mean)),
            factor_rank=from_factors.rank,
            curve=1 - missed_share,
            predicted_curve=safe_divide(predicted.cumsum(), predicted.sum()),
            spectrum=self._spectrum,
            factor_r2=1 - safe_divide(forward_errors.column_errors, forward_errors.column_totals),
            factor_pearson=pearson(probes.forward.predict(features, test), factors[test]),
            alphas={
                "forward": penalty_on_embeddings(probes.forward.alpha, self._unit),
                "reverse": probes.reverse.alpha,
                "spectral": probes.spectral.alpha,
            },
            at_edge=edges if traced(probes) else tuple(name for name in edges if edges[name]),
            row_parts={name: own.row_parts for name, own in errors.items()},
        )
        return Measured(result, probes.forward, forward_errors)


def _whitening(principal: Regression) -> Numbers:
    """The principal axes, each scaled so that the training rows' squares along it sum to 1."""
    variances = principal.eigenvalues
    return keep(principal.scaled_axes(-0.5), variances > _WHITENED_FLOOR * variances.max(initial=0))
