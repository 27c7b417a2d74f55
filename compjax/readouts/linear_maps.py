"""The weights and biases that give a fitted classifier's predictions, if there are any.

`coef_` alone cannot be trusted for that. A pipeline or a search has none, and that of SVC has a row
for each pair of values. So whatever is found is checked against the classifier itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_CHECKED_ROWS = 64
_PROBED_COLUMNS = 256
# Scores may differ by this share of their spread, and still count as equal.
_ROUNDING = 1e-6


class LinearMap(NamedTuple):
    """A row of weights and a bias for each of a classifier's `classes_`; for two, maybe one."""

    weights: np.ndarray
    bias: np.ndarray


def scoring_method(classifier: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """What gives the scores from which a classifier predicts. Trees and neighbours have none."""
    of_naive_bayes = getattr(classifier, "predict_joint_log_proba", None)
    return getattr(classifier, "decision_function", of_naive_bayes)


def linear_map_of(classifier: Any, rows: np.ndarray) -> LinearMap | None:
    """The map with a row for each class, for a classifier that was fitted on these rows."""
    trial_rows = _among_and_beyond(rows)
    for find in (_from_coefficients, _from_probes):
        found = find(classifier, rows)
        if found is not None and _agrees(classifier, found, trial_rows):
            return _for_each_class(found)
    return None


def _scores(classifier: Any, rows: np.ndarray) -> np.ndarray:
    """(rows, classes), or (rows, 1) for two classes."""
    method = scoring_method(classifier)
    assert method is not None
    return np.reshape(method(rows.copy()), (len(rows), -1))


def _from_coefficients(classifier: Any, rows: np.ndarray) -> LinearMap | None:
    if not (hasattr(classifier, "coef_") and hasattr(classifier, "intercept_")):
        return None
    weights = np.atleast_2d(classifier.coef_)
    if weights.shape[1] != rows.shape[1]:
        return None
    return LinearMap(weights, np.broadcast_to(classifier.intercept_, len(weights)))


def _from_probes(classifier: Any, rows: np.ndarray) -> LinearMap:
    """See how the scores change with a step along each column, from the rows' centre."""
    centre = rows.mean(axis=0)
    spans = np.ptp(rows, axis=0)
    steps = np.where(spans > 0, spans, spans.max() or 1)
    (at_centre,) = _scores(classifier, centre[None, :])
    changes = []
    for start in range(0, len(centre), _PROBED_COLUMNS):
        count = min(_PROBED_COLUMNS, len(centre) - start)
        probes = centre + steps * np.eye(count, len(centre), start)
        changes.append(_scores(classifier, probes) - at_centre)
    weights = np.vstack(changes).T / steps
    return LinearMap(weights, at_centre - weights @ centre)


def _among_and_beyond(rows: np.ndarray) -> np.ndarray:
    """Points on the lines through pairs of rows. Unlike the rows, some lie near a boundary."""
    rng = np.random.default_rng(0)
    starts, ends = rows[rng.integers(len(rows), size=(2, _CHECKED_ROWS))]
    return starts + rng.uniform(-0.5, 1.5, (_CHECKED_ROWS, 1)) * (ends - starts)


def _agrees(classifier: Any, found: LinearMap, rows: np.ndarray) -> bool:
    """Whether the map gives both the classifier's scores and its predictions."""
    theirs = _scores(classifier, rows)
    ours = rows @ found.weights.T + found.bias
    if ours.shape != theirs.shape:
        return False
    # Rows far from the origin make large terms, of which the scores keep only some digits.
    terms = np.abs(rows).max(axis=0) @ np.abs(found.weights).max(axis=0) + np.abs(theirs).max()
    allowed = _ROUNDING * np.ptp(theirs) + len(rows.T) * 16 * np.finfo(float).eps * terms
    if not np.all(np.abs(ours - theirs) <= allowed):
        return False

    by_class = _for_each_class(found)
    if len(by_class.bias) != len(classifier.classes_):
        return False
    logits = rows @ by_class.weights.T + by_class.bias
    is_predicted = classifier.predict(rows.copy())[:, None] == classifier.classes_[None, :]
    return bool(np.all(logits[is_predicted] >= logits.max(axis=1) - 2 * allowed))


def _for_each_class(found: LinearMap) -> LinearMap:
    """Share the one score of two classes between them, so that their softmax is its sigmoid."""
    if len(found.bias) > 1:
        return found
    halves = np.array([-0.5, 0.5])
    return LinearMap(halves[:, None] * found.weights, halves * found.bias)
