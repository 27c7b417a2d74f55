"""Embeddings of two concepts, with an interaction or an overlap that costs a known accuracy.

The truth comes from a plain loop over embeddings that are built with and without each fault. It
uses the factor readout and the rule's supports, but no twin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from compjax.concepts import full_grid
from compjax.concepts.combinations import Combinations, PairSupports
from compjax.readouts import fit_factor

CLEAN_ACCURACY = 0.85
"""Without a fault. It stays below 1, since a ceiling would hide a twin's bias."""
PLANTED_LOSS = 0.3
_DEGREES_OF_HEAVY_TAILS = 3
# The seeds of the data sets that set the strengths, and of those that then measure the truth.
_TUNING = range(10**6, 10**6 + 12)
_TRUTH = range(2 * 10**6, 2 * 10**6 + 100)
_SUPPORTS_OF_A_DATA_SET = 4


class Strengths(NamedTuple):
    signal: float
    interaction: float = 0.0
    overlap: float = 0.0
    """The cosine between the two concepts' subspaces."""


@dataclass(frozen=True)
class Planted:
    """Fixed labels and factors. Each data set has new noise."""

    values: int = 5
    width: int = 16
    rows_in_a_cell: int = 24
    second_strength: float = 1.5
    """The length of the second concept's factors, over that of the first's."""
    heavy_tails: bool = False
    unbalanced: bool = False
    groups: str | None = None
    """'nested' in the cells, with unequal sizes; or 'crossed' with them."""

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        cells = full_grid((self.values, self.values))
        counts = np.full(len(cells), self.rows_in_a_cell)
        if self.unbalanced:
            counts = rng.geometric(1 / self.rows_in_a_cell, len(cells))
        row_cells = np.repeat(np.arange(len(cells)), counts)
        labels = {"a": cells[row_cells, 0], "b": cells[row_cells, 1]}
        if self.groups == "nested":
            within = rng.choice(8, len(row_cells), p=np.arange(1, 9) / 36)
            labels["group"] = np.unique_inverse(8 * row_cells + within).inverse_indices
        elif self.groups == "crossed":
            labels["group"] = rng.integers(30, size=len(row_cells))
        return labels

    def embeddings(self, strengths: Strengths, seed: int) -> np.ndarray:
        """One data set. Its noise depends on the seed alone."""
        first, second = self.labels["a"], self.labels["b"]
        corners, free = self._corners, self.values - 1
        apart = np.sqrt(1 - strengths.overlap**2)
        signal = np.zeros((len(first), self.width))
        of_second = self.second_strength * corners[second]
        signal[:, :free] = corners[first] + strengths.overlap * of_second
        signal[:, free : 2 * free] = apart * of_second
        signal[:, :free] += strengths.interaction * self._interaction[first, second]
        return strengths.signal * signal + self._noise(np.random.default_rng(seed))

    def strengths(self, fault: str) -> Strengths:
        """Those at which a fault ('none', 'interaction' or 'overlap') costs what it should."""
        clean = Strengths(self._signal)
        if fault == "none":
            return clean
        goal = CLEAN_ACCURACY - PLANTED_LOSS
        most = 1.0 if fault == "overlap" else 8.0
        found = self._solve(lambda size: clean._replace(**{fault: size}), goal, most)
        return clean._replace(**{fault: found})

    def true_figures(self, strengths: Strengths) -> dict[str, float]:
        """What the test should find for the first concept, read across the second."""
        additive = strengths._replace(interaction=0.0)
        steps = (strengths, additive, additive._replace(overlap=0.0))
        accuracies = {step: self._accuracy(step, _TRUTH) for step in set(steps)}
        factor, twin, orthogonal = (accuracies[step] for step in steps)
        return {
            "factor_accuracy": factor,
            "interaction_loss": twin - factor,
            "overlap_loss": orthogonal - twin,
            "noise_loss": 1 - orthogonal,
        }

    @cached_property
    def _signal(self) -> float:
        return self._solve(Strengths, CLEAN_ACCURACY, 16.0)

    @cached_property
    def _corners(self) -> np.ndarray:
        """(values, values - 1): a regular simplex."""
        return np.linalg.eigh(np.eye(self.values) - 1 / self.values)[1][:, 1:]

    @cached_property
    def _interaction(self) -> np.ndarray:
        """A vector for each cell, in the first concept's subspace. Each value's sum to 0."""
        term = np.random.default_rng(1).normal(size=(self.values, self.values, self.values - 1))
        term -= term.mean(axis=0)
        term -= term.mean(axis=1, keepdims=True)
        return np.asarray(term / np.sqrt(np.square(term).sum(axis=2).mean()))

    def _noise(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(size=(len(self.labels["a"]), self.width))
        if self.heavy_tails:
            # Student's t, by whole rows
            degrees = _DEGREES_OF_HEAVY_TAILS
            noise *= np.sqrt(degrees / rng.chisquare(degrees, (len(noise), 1)))
        if self.groups:
            groups = self.labels["group"]
            noise += rng.normal(size=(groups.max() + 1, self.width))[groups]
        return noise

    def _solve(self, strengths_at: Callable[[float], Strengths], goal: float, most: float) -> float:
        def excess(size: float) -> float:
            return self._accuracy(strengths_at(size), _TUNING) - goal

        return float(brentq(excess, 0, most, xtol=0.005 * most))

    def _accuracy(self, strengths: Strengths, seeds: range) -> float:
        """The factor readout's, on unseen combinations that count equally."""
        codes = np.column_stack([self.labels["a"], self.labels["b"]])
        observed = Combinations.of(codes)
        units = self.labels.get("group", np.arange(len(codes)))
        accuracies = []
        for seed in seeds:
            rows = self.embeddings(strengths, seed)
            supports = PairSupports(observed, units, seed=seed)
            for trained, scored in map(supports.sides, range(_SUPPORTS_OF_A_DATA_SET)):
                readout = fit_factor(rows[trained], codes[trained], sizes=(self.values,) * 2)
                logits = rows[scored] @ readout.weights.T + readout.bias
                right = logits[:, : self.values].argmax(axis=1) == codes[scored, 0]
                cells = np.unique_inverse(observed.of_row[scored]).inverse_indices
                accuracies.append(np.mean(np.bincount(cells, right) / np.bincount(cells)))
        return float(np.mean(accuracies))
