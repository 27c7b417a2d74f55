"""Ridge readouts of the continuous factors, on the same supports as the concepts' readouts."""

import numpy as np

from compjax.arrays import safe_divide
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import folds_of
from compjax.metrics.uncertainty import Terms, combined
from compjax.readouts.probe import Regression
from compjax.readouts.ridge import Ridge
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, record
from compjax.sections.inputs import Inputs
from compjax.sections.readouts.runs import Run, Runs
from compjax.sweep import Directions, Tally, Task
from compjax.sweep.tallies.residuals import Residuals

TASK = "ridge"
TALLIES: dict[str, Tally] = {"residuals": Residuals(), "directions": Directions()}
_UNDEFINED = "This takes two supports, a control, or held-out rows on which the factor varies."
_ALL = slice(None)


def task(inputs: Inputs, alpha: float) -> Task:
    """Predicting the centred factors."""
    factors = _centred_factors(inputs)
    return Task(
        learner=Ridge(alpha=alpha),
        embeddings=inputs.embeddings,
        labels=factors,
        sizes=(1,) * factors.shape[1],
        features_of=inputs.settings.learner(),
    )


def chosen_alpha(inputs: Inputs) -> float:
    """One alpha serves all supports: the user's, or the best within the first support."""
    settings, features = inputs.settings, inputs.task(inputs.settings.learner()).features
    if settings.alpha is not None:
        return settings.alpha / features.unit**2
    rows = np.flatnonzero(inputs.splits.sides(0).trained)
    folds = folds_of(inputs.units[rows], settings.seed)
    alpha = Regression(features.values, rows, folds).fit(_centred_factors(inputs)).alpha
    # A support whose rows are all equal has no scale, and any penalty will do.
    return float(alpha or 1.0)


def _centred_factors(inputs: Inputs) -> np.ndarray:
    factors = np.column_stack(list(inputs.dataset.continuous.values()))
    return factors - factors.mean(axis=0, dtype=float)


def record_ridge(results: Results, inputs: Inputs, ridge: Task, runs: Runs) -> None:
    terms = combined(runs.terms(lambda run: [_r2_terms(run, ridge.labels)]))
    _record(results, runs, ridge.labels, _ALL, (), terms)
    for column, name in enumerate(inputs.dataset.continuous):
        _record(results, runs, ridge.labels, slice(column, column + 1), ("per_concept", name))
    results.put("ridge.alpha", ridge.learner.options["alpha"] * ridge.features.unit**2)
    sums = runs.main.found[TASK]["residuals"]
    results.arrays["ridge_r2"] = 1 - safe_divide(sums["errors"], sums["totals"])


def _record(
    results: Results,
    runs: Runs,
    factors: np.ndarray,
    columns: slice,
    place: Place,
    terms: Terms | None = None,
) -> None:
    """The figures of these columns of the factors, pooled."""
    main, sums = runs.main, runs.main.found[TASK]["residuals"]
    scores = _support_r2(main, columns)
    scores = scores[~np.isnan(scores)]
    r2 = Estimate(defined_mean(scores), terms=terms, undefined=_UNDEFINED)
    record(results, "ridge.r2", r2, runs.sampling, place)

    scatter = (sums["squares"] - np.square(sums["residuals"]) / main.supports).mean(axis=1)
    variances = safe_divide(np.maximum(scatter, 0), main.supports - 1)
    figures = {
        "ridge.r2_std": scores.std(ddof=1) if len(scores) > 1 else None,
        "ridge.worst_r2": scores.min() if len(scores) else None,
        "ridge.iid_r2": defined_mean(_support_r2(runs.control, columns)) if runs.control else None,
        "ridge.prediction_variance": (
            variances[columns].sum() / factors[:, columns].var(axis=0).sum()
        ),
        "ridge.direction_cosine": defined_mean(main.found[TASK]["directions"][columns]),
    }
    for key, value in figures.items():
        results.put(key, value, *place, undefined=_UNDEFINED)


def _support_r2(run: Run, columns: slice) -> np.ndarray:
    sums = run.found[TASK]["residuals"]
    errors = sums["errors"][:, columns].sum(axis=1)
    totals = sums["totals"][:, columns].sum(axis=1)
    return 1 - safe_divide(errors, totals)


def _r2_terms(run: Run, factors: np.ndarray) -> Terms:
    sums, squares = run.found[TASK]["residuals"], np.square(factors).sum(axis=1)
    explained = 1 - safe_divide(sums["heldout_squares"], sums["scored"] * squares)
    return run.held_out_terms(_support_r2(run, _ALL), explained, squares)
