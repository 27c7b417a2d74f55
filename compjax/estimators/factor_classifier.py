"""The factor readout as a classifier of scikit-learn."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from compjax.estimators.labels import Coded, column_names, columns_of, concepts_of
from compjax.messages import InputError
from compjax.numerics.features import prepare_features
from compjax.readouts import Learner, fit_factor
from compjax.settings import Settings

_FLOATS = (np.float64, np.float32)


def _has_one_output(classifier: "FactorClassifier") -> bool:
    return getattr(classifier, "n_outputs_", 1) == 1


class FactorClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that is built for combinations of concepts that its training rows lack.

    It is the readout "factor" of `analyze`, fitted on all the rows that it is given. Give `y` a
    column for each concept, also for those that you do not need predicted: it learns to ignore
    a concept from that concept's labels. With one column, it is a linear discriminant analysis
    with shrinkage, in which all values are equally likely beforehand.

    For a table `y`, `predict` gives a table too. `predict_proba`, `classes_`, `coef_` and
    `intercept_` are then lists, with an entry for each concept. scikit-learn's own scorers, and a
    number as `cv`, fail on a table that mixes text and numbers: give them `y.astype(str)`.

    Args:
        shrinkage: As in `analyze`. By default it is chosen from the training rows.

    Attributes:
        classes_: The sorted values.
        coef_: (values, dim), so that the logits are `X @ coef_.T + intercept_`. As elsewhere in
            scikit-learn, two values have one row, which gives the lead of the second.
        intercept_: One for each row of `coef_`.
        n_outputs_: The number of concepts.

    >>> X = [[0, 0], [1, 0], [3, 1]]
    >>> y = [["red", "disc"], ["blue", "disc"], ["red", "star"]]
    >>> FactorClassifier().fit(X, y).predict([[4, 1]]).tolist()
    [['blue', 'star']]
    """

    def __init__(self, shrinkage: float | None = None) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: Any) -> Self:
        """Fit (rows, dim) embeddings to one column of labels, or to a table of concepts."""
        shrinkage = Settings(shrinkage=self.shrinkage).shrinkage
        if y is None:
            raise InputError("FactorClassifier requires y to be passed, but the target y is None.")
        embeddings = validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2)
        concepts = concepts_of(y, "y")
        check_consistent_length(embeddings, concepts[0].codes)
        weights, biases = _fitted(embeddings, concepts, shrinkage)

        self.n_outputs_ = len(concepts)
        self._concept_names = column_names(y)
        self.classes_ = self._one_or_all([concept.values for concept in concepts])
        self.coef_ = self._one_or_all([_as_lead_if_two(part) for part in weights])
        self.intercept_ = self._one_or_all([_as_lead_if_two(part) for part in biases])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest labels, as (rows,) or (rows, concepts)."""
        columns = self._predicted_columns(X)
        if self.n_outputs_ == 1:
            return columns[0]
        # NumPy would turn numbers into text, and booleans into numbers.
        is_mixed = len({column.dtype.kind for column in columns}) > 1
        return np.stack(columns, axis=1, dtype=object if is_mixed else None)

    def predict_proba(self, X: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """(rows, values) posteriors in the order of `classes_`; for a table, a list of those."""
        return self._one_or_all([softmax(logits, axis=1) for logits in self._logits(X)])

    @available_if(_has_one_output)  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The logits of a single concept. For two values, the (rows,) leads of the second."""
        (logits,) = self._logits(X)
        return logits[:, 1] if len(self.classes_) == 2 else logits

    def score(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows in which every concept is right."""
        predicted, true = self._predicted_columns(X), columns_of(y, "y")
        if len(true) != len(predicted):
            raise InputError(f"y has {len(true)} columns, and had {len(predicted)} in the fit.")
        self._check_order(column_names(y))
        check_consistent_length(predicted[0], true[0], sample_weight)
        is_right = [ours == theirs for ours, theirs in zip(predicted, true, strict=True)]
        row_weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(np.all(is_right, axis=0), weights=row_weights))

    def _check_order(self, names: list[Any] | None) -> None:
        """Columns match by position, so those of the fit in another order would score about 0."""
        fitted = self._concept_names
        if names and fitted and names != fitted and set(names) == set(fitted):
            raise InputError(f"The columns of y must be in the order of the fit: {fitted}.")

    def _compjax_learner(self) -> Learner:
        """What stands for it as the `readout` of an analysis, and is given all concepts there."""
        return Settings(shrinkage=self.shrinkage).learner("factor")

    def _predicted_columns(self, X: ArrayLike) -> list[np.ndarray]:
        codes = [logits.argmax(axis=1) for logits in self._logits(X)]
        classes = self._as_list(self.classes_)
        return [values[chosen] for values, chosen in zip(classes, codes, strict=True)]

    def _logits(self, X: ArrayLike) -> list[np.ndarray]:
        """(rows, values) for each concept."""
        check_is_fitted(self)
        embeddings = validate_data(self, X, dtype=_FLOATS, reset=False)
        fitted = map(self._as_list, (self.classes_, self.coef_, self.intercept_))
        by_concept = []
        for values, weights, bias in zip(*fitted, strict=True):
            logits = embeddings @ weights.T + bias[None, :]
            if len(values) == 2:
                logits = np.hstack([np.zeros_like(logits), logits])
            by_concept.append(logits)
        return by_concept

    def _one_or_all(self, by_concept: list[np.ndarray]) -> Any:
        return by_concept[0] if self.n_outputs_ == 1 else by_concept

    def _as_list(self, one_or_all: Any) -> list[np.ndarray]:
        return [one_or_all] if self.n_outputs_ == 1 else one_or_all

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _fitted(
    embeddings: np.ndarray, concepts: list[Coded], shrinkage: Any
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each concept's weights and biases, in the coordinates of the embeddings."""
    sizes = tuple(len(concept.values) for concept in concepts)
    labels = np.column_stack([concept.codes for concept in concepts])
    features = prepare_features(embeddings, dtype="float64")
    dim = embeddings.shape[1]
    readout = fit_factor(features.values, labels, sizes=sizes, shrinkage=shrinkage, dim=dim)
    weights, biases = features.to_user(np.asarray(readout.weights), np.asarray(readout.bias))
    if not np.isfinite(weights).all():
        raise InputError("The fit overflowed. Raise the shrinkage, or scale the embeddings.")
    ends = np.cumsum(sizes)[:-1]
    return np.split(weights, ends), np.split(biases, ends)


def _as_lead_if_two(by_value: np.ndarray) -> np.ndarray:
    return np.diff(by_value, axis=0) if len(by_value) == 2 else by_value
