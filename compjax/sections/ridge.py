"""The spread over supports of ridge readouts of the continuous factors."""

from typing import Any, ClassVar

import numpy as np
from jax import Array

from compjax.arrays import safe_divide
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import folds_of
from compjax.numerics.features import Features
from compjax.readouts import Learner, fit_ridge
from compjax.readouts.probe import Regression
from compjax.results import Results
from compjax.sections.desiderata import Run
from compjax.sections.inputs import Inputs
from compjax.sweep import Directions, Tally
from compjax.sweep.tallies.residuals import Residuals
from compjax.sweep.tally import Task

TALLIES: dict[str, Tally] = {"residuals": Residuals(), "directions": Directions()}
_UNDEFINED = "This takes two supports, a control, or held-out rows on which the factor varies."


class Ridge(Learner):
    precision: ClassVar = "float64"
    alpha: float

    def fit(self, key: Array, features: Array, labels: Array, **options: Any) -> Any:
        return fit_ridge(features, labels, alpha=self.alpha, row_weights=options["row_weights"])

    def logits(self, model: Any, features: Array, *, sizes: tuple[int, ...]) -> Array:
        """The predictions themselves, which a softmax's shortcuts would shift."""
        return super().logits(model, features, sizes=sizes)


def task(inputs: Inputs, features: Features, first_support: np.ndarray) -> Task:
    """One alpha serves all supports: the user's, or the best within the first support."""
    factors, settings = np.column_stack([*inputs.dataset.continuous.values()]), inputs.settings
    factors, rows = factors - factors.mean(axis=0, dtype=float), np.flatnonzero(first_support)
    if settings.alpha is None:
        folds = folds_of(inputs.units[rows], settings.seed)
        # A support whose rows are all equal has no scale, and any penalty will do.
        alpha = Regression(features.values, rows, folds).fit(factors).alpha or 1.0
    else:
        alpha = settings.alpha / features.unit**2
    return Task(Ridge(alpha=float(alpha)), features, factors, (1,) * factors.shape[1])


def support_r2(run: Run, columns: slice = slice(None)) -> np.ndarray:
    return 1 - safe_divide(
        *(run.ridge["residuals"][k][:, columns].sum(1) for k in ("errors", "totals"))
    )


def record(results: Results, inputs: Inputs, task: Task, main: Run, control: Run | None) -> None:
    sums, count = main.ridge["residuals"], main.supports
    scatter = (sums["squares"] - np.square(sums["residuals"]) / count).mean(axis=1)
    variances = safe_divide(np.maximum(scatter, 0), count - 1)
    places: list[tuple[tuple[str, ...], slice]] = [((), slice(None))]
    places += [
        (("per_concept", name), slice(i, i + 1)) for i, name in enumerate(inputs.dataset.continuous)
    ]
    for place, columns in places:
        scores = support_r2(main, columns)
        scores = scores[~np.isnan(scores)]
        figures = {
            "r2": defined_mean(scores),
            "r2_std": scores.std(ddof=1) if len(scores) > 1 else None,
            "worst_r2": scores.min() if len(scores) else None,
            "iid_r2": defined_mean(support_r2(control, columns)) if control else None,
            "prediction_variance": variances[columns].sum()
            / task.labels[:, columns].var(axis=0).sum(),
            "direction_cosine": defined_mean(main.ridge["directions"][columns]),
        }
        for key, value in figures.items():
            results.put(f"ridge.{key}", value, *place, undefined=_UNDEFINED)
    results.put("ridge.alpha", vars(task.learner)["alpha"] * task.features.unit**2)
    results.arrays["ridge_r2"] = 1 - safe_divide(sums["errors"], sums["totals"])
