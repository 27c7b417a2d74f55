"""Every metric of an analysis, as a function of plain arrays.

They take NumPy or JAX arrays, and work on the host in float64. Those with a closed form also work
under `jit`, `vmap` and `grad`, where they stay on the device.
"""

from compjax.metrics.divisibility import divisible
from compjax.metrics.encoding import encode_concepts
from compjax.metrics.factors import Factors, factorization_r2, fit_factors, projected_r2
from compjax.metrics.geometry import (
    FactorSpectrum,
    Orthogonality,
    factor_ranks,
    factor_spectra,
    orthogonality,
    principal_angles,
)
from compjax.metrics.held_out import Additivity, held_out_additivity
from compjax.metrics.intervals import Interval, rank_correlation
from compjax.metrics.monitor import GeometryMonitor
from compjax.metrics.pair_score import PairAdditivity
from compjax.metrics.penalty import GeometryPenalty, geometry_penalty
from compjax.metrics.probes import Linearity, linearity
from compjax.metrics.shift import ProbeTransfer, probe_transfer
from compjax.metrics.stability import Stability, direction_cosine, readout_stability
from compjax.metrics.transfer import Accuracy, auroc, transfer_accuracy
from compjax.metrics.variance import Interaction, VarianceSplit, interactions, variance_split

__all__ = [
    "Accuracy",
    "Additivity",
    "FactorSpectrum",
    "Factors",
    "GeometryMonitor",
    "GeometryPenalty",
    "Interaction",
    "Interval",
    "Linearity",
    "Orthogonality",
    "PairAdditivity",
    "ProbeTransfer",
    "Stability",
    "VarianceSplit",
    "auroc",
    "direction_cosine",
    "divisible",
    "encode_concepts",
    "factor_ranks",
    "factor_spectra",
    "factorization_r2",
    "fit_factors",
    "geometry_penalty",
    "held_out_additivity",
    "interactions",
    "linearity",
    "orthogonality",
    "principal_angles",
    "probe_transfer",
    "projected_r2",
    "rank_correlation",
    "readout_stability",
    "transfer_accuracy",
    "variance_split",
]
