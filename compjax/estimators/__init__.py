"""The factor readout and the rule `combinations`, for use in scikit-learn."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError(
        'compjax.estimators needs the sklearn extra, for scikit-learn: pip install ".[sklearn]"'
    )

from compjax.estimators.combination_split import CombinationSplit
from compjax.estimators.factor_classifier import FactorClassifier

__all__ = ["CombinationSplit", "FactorClassifier"]
