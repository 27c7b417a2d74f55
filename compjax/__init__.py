"""Do linear readouts of frozen embeddings transfer to unseen combinations of concepts?"""

from compjax import concepts, metrics, readouts, sweep
from compjax.analysis.analysis import Analysis, analyze, load
from compjax.campaign.comparison import Comparison, compare
from compjax.campaign.jobs import run_sweep
from compjax.campaign.layers import analyze_layers
from compjax.data import demo_path
from compjax.embedding import embed
from compjax.messages import InputError
from compjax.planning import Plan, plan
from compjax.settings import Settings
from compjax.version import __version__
from compjax.weights import Weights

__all__ = [
    "Analysis",
    "Comparison",
    "InputError",
    "Plan",
    "Settings",
    "Weights",
    "__version__",
    "analyze",
    "analyze_layers",
    "compare",
    "concepts",
    "demo_path",
    "embed",
    "load",
    "metrics",
    "plan",
    "readouts",
    "run_sweep",
    "sweep",
]
