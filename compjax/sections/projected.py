"""Projected R², which geometry, zero-shot readouts and the paper's method each find on a span."""

import numpy as np

from compjax.metrics.factors import projected_errors
from compjax.metrics.fit_quality import Errors
from compjax.metrics.uncertainty import Terms
from compjax.results.estimates import Estimate
from compjax.sections.inputs import Inputs

NO_VARIANCE = "The scored rows do not vary along the readout's directions."


def projected_r2(
    inputs: Inputs,
    labels: np.ndarray,
    sizes: tuple[int, ...],
    weights: np.ndarray,
    shuffled_weights: np.ndarray,
    *,
    scored: np.ndarray | None = None,
    undefined: str = NO_VARIANCE,
) -> Estimate:
    """The additive model's R² within the span of some (values, dim) weights.

    Its baseline has shuffled labels, and the span of `shuffled_weights`. The weights are in the
    coordinates of the user's embeddings. `scored` is a mask, and by default all rows are scored.
    """
    features = inputs.features
    rows = np.arange(len(labels)) if scored is None else np.flatnonzero(scored)

    def errors_of(codes: np.ndarray, spanning: np.ndarray) -> Errors | None:
        if not len(rows) or not np.isfinite(spanning).all():
            return None
        span = features.weights_from_user(spanning)
        return projected_errors(features.values, codes, sizes, span, rows)

    errors = errors_of(labels, weights)
    shuffled = errors_of(labels[inputs.shuffle], shuffled_weights)
    return Estimate(
        value=np.nan if errors is None else float(errors.r2),
        baseline=np.nan if shuffled is None else float(shuffled.r2),
        terms=None if errors is None else r2_terms(errors, rows, len(labels)),
        undefined=undefined,
    )


def r2_terms(errors: Errors, scored: np.ndarray, rows: int) -> Terms:
    """The terms of an R² that scored these of so many rows."""
    parts = np.zeros((rows, 2))
    parts[scored] = errors.row_parts
    return Terms.of_ratio(parts)
