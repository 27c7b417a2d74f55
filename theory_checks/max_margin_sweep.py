"""The max-margin readouts of many supports, judged on the whole grid."""

from typing import ClassVar, NamedTuple

import numpy as np

from compjax.readouts import MaxMargin
from compjax.sweep import Agreement, Readouts, Transfer, run


class OnTheGrid(MaxMargin):
    """The claims are about these very coordinates."""

    axes: ClassVar = "raw"


class Sweep(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    error_rate: float
    """On held-out cells. This and `max_gap` are NaN unless every fit is certified optimal."""
    max_gap: float
    """Between posteriors, at the scale that puts support vectors at ±1."""


def sweep(embeddings: np.ndarray, cells: np.ndarray, supports: np.ndarray) -> Sweep:
    # Columns of zeros change no readout, and let narrow grids share the usual width's compilation.
    dim = embeddings.shape[1]
    padded = np.pad(embeddings, ((0, 0), (0, max(cells.shape[1] + 2 - dim, 0))))
    tallies = {"readouts": Readouts(), "transfer": Transfer(), "agreement": Agreement()}
    found = run(OnTheGrid(), padded, cells, supports, tallies)
    (weights, bias), table = found["readouts"], found["transfer"].supports
    if not table["converged"].all():
        return Sweep(weights[..., :dim], bias, np.nan, np.nan)
    errors = np.average(1 - table["accuracy"].mean(axis=1), weights=table["held_out_rows"][:, 0])
    return Sweep(
        weights[..., :dim], bias, float(errors), float(found["agreement"].rows.max_gap.max())
    )
