"""Do linear readouts of frozen embeddings transfer to unseen combinations of concepts?"""

from compjax import readouts
from compjax.analysis import Analysis, analyze, load
from compjax.data import demo_path
from compjax.messages import InputError
from compjax.settings import Settings
from compjax.version import __version__
from compjax.weights import Weights

__all__ = [
    "Analysis",
    "InputError",
    "Settings",
    "Weights",
    "__version__",
    "analyze",
    "demo_path",
    "load",
    "readouts",
]
