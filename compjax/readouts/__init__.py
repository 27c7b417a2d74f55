"""Kernels that fit linear readouts: pure functions of one support, for `jit` and `vmap`."""

from compjax.readouts.gradient_descent import fit_gradient_descent
from compjax.readouts.logistic.fit import FitInfo, Status, fit_logistic, logistic_curvature
from compjax.readouts.max_margin.fit import MarginInfo, MarginStatus, fit_max_margin
from compjax.readouts.readout import Readout, posteriors
from compjax.readouts.ridge import fit_ridge

__all__ = [
    "FitInfo",
    "MarginInfo",
    "MarginStatus",
    "Readout",
    "Status",
    "fit_gradient_descent",
    "fit_logistic",
    "fit_max_margin",
    "fit_ridge",
    "logistic_curvature",
    "posteriors",
]
