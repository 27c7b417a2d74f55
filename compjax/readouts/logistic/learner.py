"""The logistic readout in a sweep, whose supports share their curvature."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from compjax.readouts.learner import Learner, Pilot
from compjax.readouts.logistic.curvature import Curvature, unknown_curvature
from compjax.readouts.logistic.fit import fit_logistic, logistic_curvature
from compjax.readouts.logistic.sketch import is_dual

_PILOTS = 4
# With fewer, supports curve so differently that each does better to measure its own.
_ROWS_A_VALUE_TO_SHARE = 12
_curvature = jax.jit(logistic_curvature, static_argnames=("sizes", "centred"))


class Logistic(Learner):
    """`fit_logistic`: the optimum of a penalised softmax, to within `tolerance`."""

    axes: ClassVar = "principal"
    shares_rows: ClassVar = True
    random: ClassVar = False
    advice: ClassVar = "Raise --max-steps or --l2, or use --precision float64."
    l2: Any = 1e-4
    tolerance: Any = 1e-3
    max_steps: Any = 5000
    _shared: Any = None
    _centred: bool = False

    def fit(self, key: Array, features: Array, labels: Array, **options: Any) -> Any:
        radius, curvature = self._shared or (None, None)
        options |= {"l2": self.l2, "tolerance": self.tolerance, "max_steps": self.max_steps}
        options |= {"radius": radius, "curvature": curvature, "centred": self._centred}
        return fit_logistic(features, labels, **options)

    def prepare(self, pilot: Pilot) -> Learner:
        """Measure the curvature on the first few supports, for all later fits to use.

        Their weights would make a warm start too. But what is left of that start decides tied
        predictions, and it has seen labels that later supports hold out.
        """
        features, sizes, supports, rows, fit_first, dim, masked = pilot
        columns, dtype = dim + 1, features.values.dtype
        shapes = jax.eval_shape(lambda: unknown_curvature(sum(sizes), columns, dtype))
        unknown = jax.tree.map(lambda part: np.zeros(part.shape, dtype), shapes)
        alone = replace(
            self,
            l2=float(self.l2),
            max_steps=np.int32(self.max_steps),
            _shared=(features.radius, unknown),
            _centred=masked,
        )
        unlike = is_dual(rows, columns, sizes) or rows < _ROWS_A_VALUE_TO_SHARE * max(sizes)
        if supports < 4 * _PILOTS or unlike:
            return alone
        fits = fit_first(alone, _PILOTS)
        options = {"sizes": sizes, "l2": np.asarray(self.l2, dtype), "centred": masked}
        curvatures = [_curvature(*fit[:3], row_weights=fit[3], **options) for fit in fits]
        # A pilot that lacks a value knows nothing of its curvature.
        shares = np.array([np.isfinite(fit[0].bias) for fit in fits]) + 1e-9
        shares = (shares / shares.sum(axis=0)).astype(dtype)
        parts = zip(*jax.device_get(curvatures), strict=True)
        mean = Curvature(*(np.einsum("pv,pv...->v...", shares, np.stack(p)) for p in parts))
        return replace(alone, _shared=(features.radius, mean))
