"""A linear classifier of scikit-learn as a readout. This is imported only when one is given."""

import threading
import warnings
from dataclasses import field, replace
from typing import Any, ClassVar

import jax
import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from compjax.messages import InputError
from compjax.readouts.learner import Learner, Pilot
from compjax.readouts.linear_maps import linear_map_of, scoring_method
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status

# The filters of warnings belong to the process, and scikit-learn swaps them even to predict.
# liblinear's random generator is shared too.
_one_fit_at_a_time = threading.Lock()
_already_warned: set[str] = set()
_SEEDS = 2**31 - 1


def learner_of(classifier: Any) -> Learner:
    """The learner that fits copies of this classifier. The classifier itself stays as it is."""
    if hasattr(classifier, "_compjax_learner"):
        # FactorClassifier needs the labels of all concepts at once, as the factor readout does.
        return classifier._compjax_learner()
    name = _name_of(classifier)
    last_step = _last_step(classifier)
    if hasattr(last_step, "_compjax_learner"):
        raise InputError(
            f"In {name}, the last step would see one concept at a time. Give readout='factor', "
            "with standardize=True or unit_norm=True to scale the embeddings."
        )
    if not (isinstance(classifier, BaseEstimator) and is_classifier(classifier)):
        raise InputError(f"The readout {name} is no classifier of scikit-learn.")
    if scoring_method(classifier) is None or getattr(last_step, "kernel", "linear") != "linear":
        raise _not_linear(name)
    return ScikitLearn(
        parameters=" ".join(repr(sorted(classifier.get_params().items())).split()),
        version=sklearn.__version__,
        _classifier=clone(classifier),
    )


class ScikitLearn(Learner):
    """Fits a copy of a classifier to each concept of a support, as a plain loop would."""

    backends: ClassVar = ("numpy",)
    axes: ClassVar = "raw"
    # Far from the origin, scores in float32 would keep none of their digits.
    precision: ClassVar = "float64"
    advice: ClassVar = "Raise the classifier's max_iter, or put a StandardScaler before it."
    parameters: str
    """All of the classifier's, as text. With `version`, they tell two runs apart."""
    version: str
    """Of scikit-learn."""
    _classifier: Any = field(repr=False)
    _fitted_in: str = field(default="float64", repr=False)

    @property
    def name(self) -> str:
        return _name_of(self._classifier)

    def prepare(self, pilot: Pilot) -> Learner:
        """Give float32 embeddings back their type, since many solvers end elsewhere in it."""
        is_float32 = pilot.features.given_dtype == np.float32
        return replace(self, _fitted_in="float32" if is_float32 else "float64")

    def fit(
        self, key: Any, features: Any, labels: Any, *, sizes: tuple[int, ...], row_weights: Any
    ) -> tuple[Readout, FitInfo]:
        seed = int(np.random.default_rng(key).integers(_SEEDS))
        weights_by_concept = np.broadcast_to(row_weights.reshape(len(labels), -1), labels.shape)
        with _one_fit_at_a_time:
            fits = [
                self._fit_concept(features, codes, size, weights, seed)
                for codes, size, weights in zip(labels.T, sizes, weights_by_concept.T, strict=True)
            ]
        # Concept after concept, in each array of the readouts and of their `FitInfo`.
        return jax.tree.map(lambda *parts: np.concatenate(parts), *fits)

    def _fit_concept(
        self, features: np.ndarray, codes: np.ndarray, size: int, row_weights: np.ndarray, seed: int
    ) -> tuple[Readout, FitInfo]:
        """One concept's readout. A value that the support lacks is never predicted."""
        weights: Any = np.zeros((size, features.shape[1]))
        bias: Any = np.full(size, -np.inf)
        present = np.unique(codes)
        if len(present) == 1:
            # Most classifiers refuse a single value, and there is nothing to learn.
            bias[present] = 0
            return Readout(weights, bias), _info(Status.CONVERGED, steps=0)

        classifier = _seeded_copy(self._classifier, seed)
        keywords = _as_sample_weights(classifier, row_weights)
        try:
            # That is a copy, which a step such as StandardScaler(copy=False) may change.
            converged = _fit_quietly(classifier, features.astype(self._fitted_in), codes, keywords)
            found = linear_map_of(classifier, features)
        except (TypeError, ValueError) as error:
            weighted = ", weighted as --weight asks" if keywords else ""
            raise InputError(
                f"The readout {self.name} cannot fit {len(codes):,} rows with {len(present):,} "
                f"values{weighted}: {error}"
            ) from error
        if found is None:
            raise _not_linear(self.name)
        weights[classifier.classes_] = found.weights
        bias[classifier.classes_] = found.bias
        status = Status.CONVERGED if converged else Status.STEP_LIMIT
        return Readout(weights, bias), _info(status, _steps_of(classifier))


def _name_of(estimator: Any) -> str:
    """The estimator as one would type it, on one line."""
    if isinstance(estimator, Pipeline):
        return f"make_pipeline({', '.join(_name_of(step) for _, step in estimator.steps)})"
    with sklearn.config_context(print_changed_only=True):
        return " ".join(repr(estimator).split())


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _not_linear(name: str) -> InputError:
    message = f"The readout {name} is not linear: no weights and biases give its predictions."
    if "SVC(" in name or "OneVsOne" in name:
        message += (
            " A kernel is not linear, and nor are the votes among pairs by which SVC picks one of "
            "several values. Use LinearSVC(), or OneVsRestClassifier(SVC(kernel='linear'))."
        )
    return InputError(
        f"{message} To test any model on unseen combinations, give "
        "compjax.estimators.CombinationSplit to scikit-learn's cross_val_score."
    )


def _seeded_copy(classifier: Any, seed: int) -> Any:
    """An unfitted copy, in which each part that the user left unseeded has this seed."""
    seeded = clone(classifier)
    for part in (seeded, *seeded.get_params().values()):
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed
    return seeded


def _as_sample_weights(classifier: Any, row_weights: np.ndarray) -> dict[str, np.ndarray]:
    """The keywords of `fit`. Equal weights are left out, since not every classifier takes any."""
    if np.all(row_weights == row_weights[0]):
        return {}
    prefix = ""
    while isinstance(classifier, Pipeline):
        step_name, classifier = classifier.steps[-1]
        prefix += f"{step_name}__"
    # A mean of 1 leaves the penalty as strong as it is without weights.
    return {f"{prefix}sample_weight": row_weights / row_weights.mean()}


def _fit_quietly(
    classifier: Any, features: np.ndarray, codes: np.ndarray, keywords: dict[str, np.ndarray]
) -> bool:
    """Fit, and say whether that converged. Thousands of fits would repeat each warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        classifier.fit(features, codes, **keywords)
    others = [each for each in caught if not issubclass(each.category, ConvergenceWarning)]
    for warning in others:
        if str(warning.message) not in _already_warned:
            _already_warned.add(str(warning.message))
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    return len(others) == len(caught)


def _steps_of(classifier: Any) -> int:
    steps = getattr(_last_step(classifier), "n_iter_", None)
    return 0 if steps is None else int(np.max(steps))


def _info(status: Status, steps: int) -> FitInfo:
    """Of one concept. How far the classifier stopped from its optimum is not known."""
    columns: Any = np.array([status.value]), np.array([steps]), np.array([np.nan])
    return FitInfo(*columns)
