"""Proposition 4 beyond two values, on two ideal grids of 3 by 3."""

import numpy as np

from compjax import metrics
from compjax.concepts import draw_supports, full_grid
from theory_checks.check import EXACT, Check, Finding, Trial
from theory_checks.max_margin_sweep import Sweep, sweep

# Three values spaced evenly on a circle are the corners of a regular simplex.
_ENCODINGS = {"line": "ordinal", "simplex": "cyclic"}
_SUPPORTS = "all 81 identifying supports of five cells"


def _sweep(shape: str, rule: str = "identifying:5") -> Sweep:
    cells = full_grid((3, 3))
    embeddings = np.asarray(metrics.encode_concepts(cells, _ENCODINGS[shape]), float)
    return sweep(embeddings, cells, draw_supports(cells, rule))


def _stability(trial: Trial) -> Finding:
    fits = {
        shape: _sweep(shape, "cross") if trial.broken else _sweep(shape) for shape in _ENCODINGS
    }
    details = {
        shape: {"max_gap": f.max_gap, "error_rate": f.error_rate} for shape, f in fits.items()
    }
    return Finding(
        [fitted.max_gap for fitted in fits.values()],
        f"3 by 3, with each concept's values on a line and on a simplex, over {_SUPPORTS}",
        {"error_rate": fits["line"].error_rate, **details},
    )


def _transfer(trial: Trial) -> Finding:
    fitted = _sweep("line" if trial.broken else "simplex")
    return Finding(fitted.error_rate, f"3 by 3, over {_SUPPORTS}", {"max_gap": fitted.max_gap})


CHECKS = {
    "many-values": Check(
        _stability,
        claim="Against Proposition 4's stability beyond two values: an additive, orthogonal grid "
        "need not be stable over the supports that identify it.",
        residual="the smaller posterior gap",
        control="the nine crosses of each grid",
        tolerance=EXACT,
        above=True,
    ),
    "many-values-simplex": Check(
        _transfer,
        claim="Transfer need not go with it: with each concept's three values on a regular "
        "simplex, those supports label every cell rightly.",
        residual="the held-out error rate",
        control="the values on a line",
        tolerance=0.0,
    ),
}
