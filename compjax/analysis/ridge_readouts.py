"""The spread over supports of ridge readouts of the continuous factors."""

from typing import Any

import numpy as np

from compjax.io.dataset import Dataset
from compjax.io.scenes import units_of
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import folds_of
from compjax.metrics.transfer import share
from compjax.readouts.features import Features
from compjax.readouts.probe import Regression
from compjax.results import Results
from compjax.settings import Settings
from compjax.sweep.ridge import Continuous
from compjax.sweep.totals import Totals

_UNDEFINED = "This takes two supports, a control, or held-out rows on which the factor varies."


def prepare(
    dataset: Dataset, features: Features, first_support: np.ndarray, settings: Settings
) -> Continuous | None:
    """One alpha serves all supports: the user's, or the best within the first support."""
    if not dataset.continuous:
        return None
    factors = np.column_stack([*dataset.continuous.values()])
    factors = factors - factors.mean(axis=0)
    if settings.alpha is not None:
        return Continuous(factors, settings.alpha / features.unit**2)
    folds = folds_of(units_of(dataset.row_ids, dataset.groups)[first_support], settings.seed)
    # A support whose rows are all equal has no scale, and any penalty will do.
    alpha = Regression(features.values, first_support, folds).fit(factors).alpha or 1.0
    return Continuous(factors, alpha)


def record(
    results: Results,
    dataset: Dataset,
    features: Features,
    continuous: Continuous,
    totals: Totals,
    control: Totals | None,
) -> None:
    count, rows = totals.supports, len(continuous.factors)
    scatter = totals.ridge_squares - np.square(totals.ridge_residuals).sum(axis=0) / count
    variances = share(np.maximum(scatter, 0) / rows, count - 1)
    cosines = totals.ridge_directions.mean_cosine()

    def r2(run: Totals, columns: Any) -> np.ndarray:
        errors, squares = (run.kept[f"ridge_{k}"][:, columns].sum(1) for k in ("errors", "totals"))
        return 1 - share(errors, squares)

    places: list[tuple[tuple[str, ...], slice]] = [((), slice(None))]
    places += [
        (("per_concept", name), slice(i, i + 1)) for i, name in enumerate(dataset.continuous)
    ]
    for place, columns in places:
        scores = r2(totals, columns)
        scores = scores[~np.isnan(scores)]
        figures = {
            "r2": defined_mean(scores),
            "r2_std": scores.std(ddof=1) if len(scores) > 1 else None,
            "worst_r2": scores.min() if len(scores) else None,
            "iid_r2": defined_mean(r2(control, columns)) if control else None,
            "prediction_variance": variances[columns].sum()
            / continuous.factors[:, columns].var(axis=0).sum(),
            "direction_cosine": defined_mean(cosines[columns]),
        }
        for key, value in figures.items():
            results.put(f"ridge.{key}", value, *place, undefined=_UNDEFINED)
    results.put("ridge.alpha", continuous.alpha * features.unit**2)
    results.arrays["ridge_r2"] = 1 - share(totals.kept["ridge_errors"], totals.kept["ridge_totals"])
