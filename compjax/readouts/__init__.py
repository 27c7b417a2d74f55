"""Kernels that fit readouts, as pure functions of one support; and the learners that sweep them."""

from compjax.readouts.factor import Factor, fit_factor
from compjax.readouts.gradient_descent import Paper, fit_gradient_descent
from compjax.readouts.learner import Learner
from compjax.readouts.logistic.fit import fit_logistic, logistic_curvature
from compjax.readouts.logistic.learner import Logistic
from compjax.readouts.max_margin.fit import MarginInfo, fit_max_margin
from compjax.readouts.max_margin.learner import MaxMargin
from compjax.readouts.means import Means, fit_means
from compjax.readouts.mlp import MLP
from compjax.readouts.readout import Readout, posteriors
from compjax.readouts.ridge import fit_ridge
from compjax.readouts.status import FitInfo, Status

__all__ = [
    "MLP",
    "Factor",
    "FitInfo",
    "Learner",
    "Logistic",
    "MarginInfo",
    "MaxMargin",
    "Means",
    "Paper",
    "Readout",
    "Status",
    "fit_factor",
    "fit_gradient_descent",
    "fit_logistic",
    "fit_max_margin",
    "fit_means",
    "fit_ridge",
    "logistic_curvature",
    "posteriors",
]
