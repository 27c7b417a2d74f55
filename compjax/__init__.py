"""Do linear readouts of frozen embeddings transfer to unseen combinations of concepts?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from compjax import concepts, metrics, readouts, sweep
from compjax.analysis import Analysis, analyze, load
from compjax.campaign.comparison import Comparison, compare
from compjax.campaign.layers import analyze_layers
from compjax.campaign.running import run_sweep
from compjax.data import demo_path
from compjax.messages import InputError
from compjax.settings import Settings
from compjax.version import __version__
from compjax.weights import Weights

if TYPE_CHECKING:
    from compjax.embedding import embed
    from compjax.planning import Plan, plan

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


def __getattr__(name: str) -> Any:
    """What needs scikit-learn or the packages for pictures is imported when it is used."""
    if name in ("datasets", "embedding", "encoders", "estimators"):
        return import_module(f"compjax.{name}")
    if module := {"embed": "embedding", "plan": "planning", "Plan": "planning"}.get(name):
        return getattr(import_module(f"compjax.{module}"), name)
    raise AttributeError(f"module 'compjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
