"""Ridge readouts of the continuous labels, on the same supports as the concepts' readouts."""

from dataclasses import replace

import numpy as np

from compjax.arrays import safe_divide
from compjax.metrics import checks
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import folds_of
from compjax.metrics.uncertainty import Terms, combined
from compjax.numerics.features import Features, unit_rows
from compjax.numerics.scaling import penalty_on_embeddings, penalty_on_values, standardised
from compjax.readouts.probe import Regression
from compjax.readouts.ridge import Ridge
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, record
from compjax.sections.inputs import Inputs
from compjax.sections.near_rows import NearRows, near_rows
from compjax.sections.readouts.runs import Run, Runs
from compjax.sweep import Directions, Tally, Task
from compjax.sweep.tallies.residuals import Residuals

TASK = "ridge"
OPTIONS = frozenset({"alpha", "label_scale", "far_rows"})
TALLIES: dict[str, Tally] = {"residuals": Residuals(), "directions": Directions()}
_UNDEFINED = "This takes two supports, a control, or held-out rows on which the label varies."
_ALL = slice(None)


def stand_in(inputs: Inputs) -> Task:
    """A task of the right shapes, for the checks that come before any work."""
    factors = np.zeros((len(inputs.dataset.rows), len(inputs.dataset.continuous)))
    if inputs.settings.label_scale == "raw":
        for name, label in inputs.dataset.continuous.items():
            checks.squarable(label, repr(name))
    return _task(inputs, factors, alpha=1.0)


def task(inputs: Inputs) -> Task:
    """Predicting the continuous labels, with one alpha for all supports."""
    near = near_rows(inputs)
    labels = np.column_stack(list(near.inputs.dataset.continuous.values()))
    is_raw = inputs.settings.label_scale == "raw"
    # A far row stays in its supports, but lies at the centre, where it neither pulls nor counts.
    factors = np.zeros((len(near.mask), labels.shape[1]))
    factors[near.mask] = labels - labels.mean(axis=0) if is_raw else standardised(labels)
    fitted = inputs if near.mask.all() else _with_far_rows_centred(inputs, near)
    features = _task(fitted, factors, alpha=1.0).features
    return _task(fitted, factors, _chosen_alpha(inputs, features, factors))


def _task(inputs: Inputs, factors: np.ndarray, alpha: float) -> Task:
    return Task(
        learner=Ridge(alpha=alpha),
        embeddings=inputs.embeddings,
        labels=factors,
        sizes=(1,) * factors.shape[1],
        features_of=inputs.settings.learner(),
    )


def _with_far_rows_centred(inputs: Inputs, near: NearRows) -> Inputs:
    dataset, settings = inputs.dataset, inputs.settings
    rows = dataset.embeddings.astype(float)
    if settings.unit_norm:
        rows = unit_rows(rows)
    rows[~near.mask] = rows[near.mask].mean(axis=0)
    return Inputs(replace(dataset, embeddings=rows), replace(settings, unit_norm=False))


def _chosen_alpha(inputs: Inputs, features: Features, factors: np.ndarray) -> float:
    """The user's, or the best within the first support."""
    settings = inputs.settings
    if settings.given_alpha is not None:
        return float(penalty_on_values(settings.given_alpha, features.unit))
    rows = np.flatnonzero(inputs.splits.sides(0).trained)
    folds = folds_of(inputs.units[rows], settings.seed)
    regression = Regression(features.values, rows, folds, narrow=settings.alpha == "narrow")
    alpha = regression.fit(factors).alpha
    # A support whose rows are all equal has no scale, and any penalty will do.
    return float(alpha or 1.0)


def record_ridge(results: Results, inputs: Inputs, ridge: Task, runs: Runs) -> None:
    terms = combined(runs.terms(lambda run: [_r2_terms(run, ridge.labels)]))
    _record(results, runs, ridge.labels, _ALL, (), terms)
    for column, name in enumerate(inputs.dataset.continuous):
        _record(results, runs, ridge.labels, slice(column, column + 1), ("per_concept", name))
    alpha = penalty_on_embeddings(ridge.learner.options["alpha"], ridge.features.unit)
    results.put("ridge.alpha", alpha, undefined="In the embeddings' units, it is beyond float64.")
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
