"""Kernels that fit linear readouts: pure functions of one support, for `jit` and `vmap`."""

from compjax.readouts.curvature import Curvature
from compjax.readouts.logistic import FitInfo, Status, fit_logistic, logistic_curvature
from compjax.readouts.max_margin import MarginInfo, MarginStatus, fit_max_margin
from compjax.readouts.readout import Readout, posteriors

__all__ = [
    "Curvature",
    "FitInfo",
    "MarginInfo",
    "MarginStatus",
    "Readout",
    "Status",
    "fit_logistic",
    "fit_max_margin",
    "logistic_curvature",
    "posteriors",
]
