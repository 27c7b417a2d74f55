"""Accuracies in which each combination counts equally, and the terms of their intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.combinations import Combinations, PairSupports
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.uncertainty import Terms, training_deviations

LEAST_SUPPORTS = 8
"""Of each pair. Fewer would not hold each of its combinations out a few times."""
UNSEEN, SEEN, HINT = range(3)
"""The rows of `scores_of`."""


def scores_of(
    supports: PairSupports, trained: np.ndarray, unseen: np.ndarray, credit: np.ndarray
) -> np.ndarray:
    """One support's (3, 2) accuracies, from its masks and its (2, rows) credit."""
    observed = supports.combinations
    seen = observed.seen_rows(trained, supports.units)
    scores = np.full((3, 2), np.nan)
    scores[UNSEEN] = credit @ _weights(observed, unseen)
    if seen.any():
        scores[SEEN] = credit @ _weights(observed, seen)
        # At each value of the other concept, a guess is right for one of the seen combinations.
        values = observed.values[np.bincount(observed.of_row[seen]).nonzero()]
        for side in (0, 1):
            scores[HINT, side] = np.count_nonzero(np.bincount(values[:, 1 - side])) / len(values)
    return scores


def hint_credit(observed: Combinations, seen: np.ndarray, side: int) -> np.ndarray:
    """(supports, rows): how often one concept is guessed rightly from the other one's label."""
    others = observed.values[:, 1 - side]
    by_support = []
    for rows in seen:
        is_seen = np.bincount(observed.of_row[rows], minlength=len(observed)) > 0
        by_value = 1 / np.maximum(np.bincount(others, is_seen), 1)
        by_support.append(by_value[others][observed.of_row])
    return np.array(by_support)


def chance_of(observed: Combinations, side: int) -> float:
    """The accuracy of guessing the value that most combinations have."""
    return float(np.bincount(observed.values[:, side]).max() / len(observed))


def _weights(observed: Combinations, scored: np.ndarray) -> np.ndarray:
    """Each row's weight in a mean over the scored combinations."""
    counts = np.bincount(observed.of_row, scored)
    by_combination = 1 / np.maximum(counts * np.count_nonzero(counts), 1, dtype=np.float32)
    return np.asarray(scored * by_combination.take(observed.of_row))


@dataclass(frozen=True, eq=False)
class Scoring:
    """The rows that some supports score.

    A pair's combinations are all there, and no sample of others. So a row deviates from its own
    combination's mean, unless it is alone in it.
    """

    family: str
    """The supports' name in a `Sampling`."""
    observed: Combinations
    repeats: np.ndarray
    """For each combination, how many of its rows, groups or cells vary apart."""
    scored: np.ndarray
    """(supports, rows)"""

    def accuracy(self, credit: np.ndarray, by_support: np.ndarray | None = None) -> Terms:
        """The mean accuracy, from the supports' (supports, rows) credit.

        If they are the first of more supports, `by_support` has the accuracies of all.
        """
        weights = self._weights
        hits = weights * credit
        if by_support is None:
            by_support = safe_divide(
                hits.sum(axis=1, dtype=float), weights.sum(axis=1, dtype=float)
            )
        row_weights = weights.sum(axis=0, dtype=float)
        by_row = safe_divide(hits.sum(axis=0, dtype=float), row_weights)
        deviations = training_deviations(by_support, by_row, weights, 1, self.scored.sum(axis=0))
        deviations[~self.scored.any(axis=1)] = np.nan
        return Terms(
            estimate=float(np.clip(defined_mean(by_support), 0, 1)),
            rows=self._row_deviations(np.nan_to_num(by_row), row_weights),
            weights=row_weights,
            supports={self.family: deviations},
        )

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array([_weights(self.observed, scored) for scored in self.scored])

    def _row_deviations(self, by_row: np.ndarray, weights: np.ndarray) -> np.ndarray:
        of_row, repeats = self.observed.of_row, self.repeats
        shares = safe_divide(weights, weights.sum(), 0)
        means = safe_divide(np.bincount(of_row, shares * by_row), np.bincount(of_row, shares), 0)
        centres = np.where(repeats > 1, means, shares @ by_row)
        bessel = np.sqrt(repeats / np.maximum(repeats - 1, 1))
        return np.asarray(shares * (by_row - centres[of_row]) * bessel[of_row])
