"""Does a good probe mean a linear representation? The diagnostics of Kutluozen et al."""

from typing import Any, NamedTuple

import numpy as np

from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import Errors, pearson, probe_errors
from compjax.metrics.halves import Halves, halves_of, random_test_half
from compjax.metrics.transfer import share
from compjax.readouts.blocks import Projection
from compjax.readouts.probe import Probe, Regression

FEWEST_ROWS = 2
# Whitening would blow up rounding error in components with less of the largest's variance.
_WHITENED_FLOOR = 1e-10


class Linearity(NamedTuple):
    """Probes fitted on the training rows and scored on the test rows. Every R² is pooled."""

    forward_r2: float
    """Features to factors."""
    reverse_r2: float
    """D1: factors to features."""
    ceiling: float
    """The share of the test features' variance in their top r components. It bounds D1."""
    spectral_concentration: float
    """D2: D1 on the top r whitened principal components."""
    unwhitened_concentration: float
    """The variance predicted in the top r components, as a share of all the variance."""
    factor_rank: int
    """r: the rank of the centred factors."""
    curve: np.ndarray
    """D2 on the top 1, 2, ... components. In the population it is at most min(1, r / k)."""
    predicted_curve: np.ndarray
    """The share of the reverse probe's predictions that lies in the top 1, 2, ... components."""
    spectrum: np.ndarray
    """Each principal component's share of the test features' variance."""
    factor_r2: np.ndarray
    factor_pearson: np.ndarray
    """The forward probe's score on each column of the factors."""
    alphas: dict[str, float]
    """For 'forward', 'reverse' and 'spectral'."""
    at_edge: tuple[str, ...]
    """The probes that an alpha below the grid might have improved."""
    row_parts: dict[str, np.ndarray]
    """For the three R², the (test rows, 2) terms that `interval` resamples."""


class Measured(NamedTuple):
    linearity: Linearity
    forward: Probe
    forward_errors: Errors


def linearity(
    features: Any,
    factors: Any,
    *,
    test: Any = None,
    groups: Any = None,
    alpha: float | None = None,
    seed: int = 0,
) -> Linearity:
    """Ridge in both directions between features and the factors that generated them.

    Args:
        features: (rows, dim).
        factors: (rows, columns) numbers. `encode_concepts` turns codes into them.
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
    rows = checks.real_matrix(features, "features")
    targets = checks.real_matrix(factors, "factors", len(rows)).astype(float)
    units = checks.units(groups, len(rows))
    mask = random_test_half(units, seed) if test is None else test
    mask = checks.row_mask(mask, "test", len(rows))
    if min(mask.sum(), np.sum(~mask)) < FEWEST_ROWS:
        raise InputError("Linearity needs at least two rows to train on, and two to score.")
    probing = Probing(rows, halves_of(np.arange(len(rows)), mask, units, seed))
    return probing.measure(targets, checks.penalty(alpha)).linearity


class Probing:
    """The features' side of the diagnostics, which true and shuffled factors share.

    `features * unit` is what the user gave, up to a shift and a rotation.
    """

    def __init__(self, features: np.ndarray, halves: Halves, unit: float = 1.0) -> None:
        self._features, self._halves, self._unit = features, halves, unit
        self._principal = Regression(features, halves.train, halves.folds)
        variances = Regression(features, halves.test).eigenvalues
        self._spectrum = share(variances, variances.sum())

    def measure(self, factors: np.ndarray, alpha: float | None) -> Measured:
        features, (train, test, folds), principal = self._features, self._halves, self._principal
        from_factors = Regression(factors, train, folds)
        rank = from_factors.rank
        forward = principal.fit(factors, alpha and alpha / self._unit**2)
        reverse = from_factors.fit(features, alpha)

        variances = principal.eigenvalues
        variances = variances[variances > _WHITENED_FLOOR * variances.max(initial=0)]
        whitening = principal.axes[:, : len(variances)] / np.sqrt(variances)
        top = Projection(features, principal.mean, whitening[:, :rank])
        every = Projection(features, principal.mean, whitening)
        spectral = from_factors.fit(top, alpha)
        # A ridge probe is linear in its targets, so whitening can follow the fit.
        raw = from_factors.fit(features, spectral.alpha)
        whitened = raw._replace(
            weights=raw.weights @ whitening, target_mean=np.zeros(len(variances))
        )
        by_component = probe_errors(whitened, factors, every, test)
        errors = {
            "forward_r2": probe_errors(forward, features, factors, test),
            "reverse_r2": probe_errors(reverse, factors, features, test),
            "spectral_concentration": probe_errors(spectral, factors, top, test),
        }

        test_factors = Regression(factors, test)
        scatter_root = (test_factors.axes * np.sqrt(test_factors.eigenvalues)).T

        def predicted_variance(probe: Probe) -> np.ndarray:
            return np.square(scatter_root @ probe.weights @ principal.axes).sum(axis=0)

        constant = reverse._replace(weights=np.zeros_like(reverse.weights))
        about_training_mean = probe_errors(constant, factors, features, test).row_errors.sum()
        predicted = predicted_variance(reverse)
        probes = {"forward": forward, "reverse": reverse, "spectral": spectral}
        alphas = {name: probe.alpha for name, probe in probes.items()}
        scored = errors["forward_r2"]
        result = Linearity(
            forward_r2=scored.r2,
            reverse_r2=errors["reverse_r2"].r2,
            ceiling=float(self._spectrum[:rank].sum()),
            spectral_concentration=errors["spectral_concentration"].r2,
            unwhitened_concentration=float(
                share(predicted_variance(raw)[:rank].sum(), about_training_mean)
            ),
            factor_rank=rank,
            curve=1 - share(*(np.cumsum(part) for part in by_component[2:])),
            predicted_curve=share(np.cumsum(predicted), predicted.sum()),
            spectrum=self._spectrum,
            factor_r2=1 - share(scored.column_errors, scored.column_totals),
            factor_pearson=pearson(forward.predict(features, test), factors[test]),
            alphas=alphas | {"forward": forward.alpha * self._unit**2},
            at_edge=tuple(name for name, probe in probes.items() if probe.at_edge),
            row_parts={name: part.row_parts for name, part in errors.items()},
        )
        return Measured(result, forward, scored)
