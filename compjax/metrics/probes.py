"""Does a good probe mean a linear representation? The diagnostics of Kutluozen et al."""

from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, floats, keep, like_numpy, safe_divide, scalar, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import Errors, pearson, probe_errors
from compjax.metrics.halves import Halves, halves_of, random_test_half
from compjax.numerics.blocks import Projection
from compjax.readouts.probe import Probe, Regression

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
    """For the three R², the (test rows, 2) terms that `interval` resamples."""


class Measured(NamedTuple):
    linearity: Linearity
    forward: Probe
    forward_errors: Errors


@like_numpy()
def linearity(
    features: Any,
    factors: Any,
    *,
    test: Any = None,
    groups: Any = None,
    alpha: Scalar = None,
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
    targets = floats(checks.real_matrix(factors, "factors", len(rows)))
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

    def __init__(self, features: Numbers, halves: Halves, unit: float = 1.0) -> None:
        self._features, self._halves, self._unit = features, halves, unit
        self._principal = Regression(features, halves.train, halves.folds)
        scored = Regression(features, halves.test)
        self._test_mean = scored.mean
        self._spectrum = safe_divide(scored.eigenvalues, scored.eigenvalues.sum())
        self._whitening = _whitening(self._principal)

    def refits(
        self, factors: np.ndarray, found: Linearity
    ) -> tuple[dict[str, np.ndarray], list[Probe]]:
        """The three R² and the forward probe, at the same alphas, without each fold in turn."""
        features, (train, test, folds), alphas = self._features, self._halves, found.alphas
        scores, forwards = [], []
        for rest in (train[folds != fold] for fold in np.unique(folds)):
            principal, from_factors = Regression(features, rest), Regression(factors, rest)
            leading = _whitening(principal)[:, : found.factor_rank]
            top = Projection(features, principal.mean, leading)
            forwards.append(principal.fit(factors, alphas["forward"] / self._unit**2))
            fits = (
                (forwards[-1], features, factors),
                (from_factors.fit(features, alphas["reverse"]), factors, features),
                (from_factors.fit(top, alphas["spectral"]), factors, top),
            )
            scores.append([probe_errors(probe, x, y, test).r2 for probe, x, y in fits])
        return dict(zip(found.row_parts, np.transpose(scores), strict=True)), forwards

    def measure(self, factors: Numbers, alpha: Scalar) -> Measured:
        features, (train, test, folds), principal = self._features, self._halves, self._principal
        from_factors = Regression(factors, train, folds)
        rank = from_factors.rank
        forward = principal.fit(factors, None if alpha is None else alpha / self._unit**2)
        reverse = from_factors.fit(features, alpha)

        def leading(components: Numbers) -> Numbers:
            most = components[..., : len(from_factors.eigenvalues)]
            return keep(most, np.arange(most.shape[-1]) < rank)

        whitening = self._whitening
        top = Projection(features, principal.mean, leading(whitening))
        every = Projection(features, principal.mean, whitening)
        spectral = from_factors.fit(top, alpha)
        # A ridge probe is linear in its targets, so whitening can follow the fit.
        raw = from_factors.fit(features, spectral.alpha)
        whitened = raw._replace(weights=raw.weights @ whitening, target_mean=0.0)
        by_component = probe_errors(whitened, factors, every, test)
        errors = {
            "forward_r2": probe_errors(forward, features, factors, test),
            "reverse_r2": probe_errors(reverse, factors, features, test),
            "spectral_concentration": probe_errors(spectral, factors, top, test),
        }

        scatter_root = Regression(factors, test).scaled_axes(0.5).T
        predicted, unwhitened = (
            ((scatter_root @ probe.weights @ principal.axes) ** 2).sum(axis=0)
            for probe in (reverse, raw)
        )
        drift = len(test) * ((self._test_mean - principal.mean) ** 2).sum()
        about_training_mean = errors["reverse_r2"].row_totals.sum() + drift
        probes = {"forward": forward, "reverse": reverse, "spectral": spectral}
        alphas = {name: probe.alpha for name, probe in probes.items()}
        edges = {name: probe.at_edge for name, probe in probes.items()}
        scored = errors["forward_r2"]
        result = Linearity(
            **{name: part.r2 for name, part in errors.items()},
            ceiling=scalar(leading(self._spectrum).sum()),
            unwhitened_concentration=scalar(
                safe_divide(leading(unwhitened).sum(), about_training_mean)
            ),
            factor_rank=rank,
            curve=1 - safe_divide(*(part.cumsum() for part in by_component[2:])),
            predicted_curve=safe_divide(predicted.cumsum(), predicted.sum()),
            spectrum=self._spectrum,
            factor_r2=1 - safe_divide(scored.column_errors, scored.column_totals),
            factor_pearson=pearson(forward.predict(features, test), factors[test]),
            alphas=alphas | {"forward": forward.alpha * self._unit**2},
            at_edge=edges if traced(probes) else tuple(name for name in edges if edges[name]),
            row_parts={name: part.row_parts for name, part in errors.items()},
        )
        return Measured(result, forward, scored)


def _whitening(principal: Regression) -> Numbers:
    variances = principal.eigenvalues
    return keep(principal.scaled_axes(-0.5), variances > _WHITENED_FLOOR * variances.max(initial=0))
