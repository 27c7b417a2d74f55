"""The logistic readout in a sweep, whose supports share a start."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from compjax.readouts.learner import Learner, Pilot, PilotFit
from compjax.readouts.logistic.fit import fit_logistic
from compjax.readouts.penalty import USUAL_L2
from compjax.readouts.readout import Readout
from compjax.readouts.status import LARGEST_DOUBTED_ERROR, FitInfo

_PILOTS = 4
_LEAST_SUPPORTS_TO_SHARE = 16
# With fewer, supports differ so much that a cold start is quicker.
_LEAST_ROWS_A_VALUE = 32
# A fit that stops short keeps more of its start, so the step limit must be this far off.
_STEPS_TO_SPARE = 8


class Logistic(Learner):
    """`fit_logistic`: the optimum of a penalised softmax, to within `tolerance`."""

    axes: ClassVar = "principal"
    separable: ClassVar = True
    shares_rows: ClassVar = True
    random: ClassVar = False
    advice: ClassVar = "Raise --max-steps or --l2, or use --precision float64."
    l2: ArrayLike = USUAL_L2
    tolerance: ArrayLike = 1e-3
    max_steps: ArrayLike = 5000
    _start: Readout | None = None
    _radius: ArrayLike | None = None
    _centred: bool = False

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Readout, FitInfo]:
        return fit_logistic(
            features,
            labels,
            sizes=sizes,
            l2=self.l2,
            row_weights=row_weights,
            init=self._start,
            radius=self._radius,
            tolerance=self.tolerance,
            max_steps=self.max_steps,
            centred=self._centred,
        )

    def prepare(self, pilot: Pilot) -> Learner:
        """Start all supports from the mean readout of the first few, where they are alike.

        That start has seen labels that later supports hold out. What is left of it lies within a
        fit's error, and a prediction whose lead is no larger counts as a tie.
        """
        values = sum(pilot.sizes)
        dtype = pilot.features.values.dtype
        zeros = np.zeros((values, pilot.dim), dtype), np.zeros(values, dtype)
        # A cold start is an array too, and no number is static, so one compiled fit serves all.
        cold = replace(
            self,
            l2=np.asarray(self.l2, dtype),
            tolerance=np.asarray(self.tolerance, dtype),
            max_steps=np.asarray(self.max_steps, np.int32),
            _start=Readout._make(zeros),
            _radius=np.asarray(pilot.features.radius, dtype),
            _centred=pilot.masked,
        )
        many = pilot.supports >= _LEAST_SUPPORTS_TO_SHARE
        alike = pilot.support_rows >= _LEAST_ROWS_A_VALUE * max(pilot.sizes)
        tight = np.asarray(self.tolerance) <= LARGEST_DOUBTED_ERROR
        if not (many and alike and tight):
            return cold
        fits = pilot.fit_first(cold, _PILOTS)
        if not all(self._converged_easily(fit.info) for fit in fits):
            return cold
        return replace(cold, _start=_mean_readout(fits))

    def _converged_easily(self, info: FitInfo) -> bool:
        quickly = _STEPS_TO_SPARE * np.asarray(info.steps) <= np.asarray(self.max_steps)
        return bool(np.all(info.converged & quickly))


def _mean_readout(fits: list[PilotFit]) -> Readout:
    """Each value's mean weights and bias, over the fits whose supports have that value."""
    weights = np.stack([fit.model.weights for fit in fits])
    biases = np.stack([fit.model.bias for fit in fits])
    present = np.isfinite(biases)
    counts = np.maximum(present.sum(axis=0), 1).astype(weights.dtype)
    return Readout(
        weights=weights.sum(axis=0) / counts[:, None],
        bias=np.where(present, biases, 0).sum(axis=0) / counts,
    )
