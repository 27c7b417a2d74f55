"""Kernels that fit linear readouts: pure functions of one support, for `jit` and `vmap`."""

from compjax.readouts.curvature import Curvature
from compjax.readouts.logistic import FitInfo, Status, fit_logistic, logistic_curvature
from compjax.readouts.readout import Readout, posteriors

__all__ = [
    "Curvature",
    "FitInfo",
    "Readout",
    "Status",
    "fit_logistic",
    "logistic_curvature",
    "posteriors",
]
