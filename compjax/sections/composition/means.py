"""The means over all directions. Pairs are added as they come, since their terms are large."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from compjax.metrics.uncertainty import Family, Sampling, Terms
from compjax.results.estimates import MOST_MASK_BITS

_FEWEST_KEPT_SUPPORTS = 4


@dataclass
class _Sum:
    """One figure's sums over the directions that have it."""

    rows: np.ndarray
    weights: np.ndarray
    by_pair: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    deviations: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    """By the kind of supports, and the pair."""


class Means:
    """All pairs' supports of one kind make one family.

    Args:
        pairs: How many will be added.
        sampled_from: How many pairs these are a random sample of.
    """

    def __init__(self, rows: int, pairs: int, sampled_from: int) -> None:
        self._rows = rows
        self._untested_share = 1 - pairs / sampled_from
        # Of very many rows, the first few supports of each pair stand for all.
        self._kept = max(_FEWEST_KEPT_SUPPORTS, MOST_MASK_BITS // (8 * pairs * rows))
        self._sums: dict[str, _Sum] = {}
        self._families: dict[str, list[Family]] = defaultdict(list)
        self._codes: Mapping[str, np.ndarray] = {}
        self._added = 0

    def add(self, directions: list[dict[str, Terms]], sampling: Sampling) -> None:
        """Add one pair, by the figures of its directions."""
        self._codes = sampling.codes
        for name, family in sampling.families.items():
            holds = {kind: masks[: self._kept].copy() for kind, masks in family.holds.items()}
            self._families[_kind_of(name)].append(Family(family.total, holds))
        for figures in directions:
            for name, terms in figures.items():
                if np.isfinite(terms.estimate):
                    self._add_figure(name, terms)
        self._added += 1

    def sampling(self) -> Sampling:
        """The sampling behind `terms`."""
        families = {}
        for name, parts in self._families.items():
            holds = {
                kind: np.concatenate([part.holds[kind] for part in parts])
                for kind in parts[0].holds
            }
            families[f"all_{name}"] = Family(sum(part.total for part in parts), holds)
        return Sampling(self._codes, families)

    def terms(self, name: str) -> Terms | None:
        """A figure's mean over the directions that have it, if any has."""
        if name not in self._sums:
            return None
        summed = self._sums[name]
        counts = np.array([len(values) for values in summed.by_pair.values()])
        totals = np.array([sum(values) for values in summed.by_pair.values()])
        directions = counts.sum()
        mean = totals.sum() / directions

        # Other pairs could have been drawn, without replacement.
        pairs = len(counts)
        scale = np.sqrt(self._untested_share * pairs / max(pairs - 1, 1)) / directions
        kinds = dict.fromkeys(kind for kind, _ in summed.deviations)
        return Terms(
            estimate=float(mean),
            rows=summed.rows / directions,
            weights=summed.weights,
            supports={
                f"all_{kind}": self._deviations(summed, kind) * self._added / directions
                for kind in kinds
            },
            refits=scale * (totals - mean * counts),
        )

    def _add_figure(self, name: str, terms: Terms) -> None:
        if name not in self._sums:
            self._sums[name] = _Sum(np.zeros(self._rows), np.zeros(self._rows))
        summed = self._sums[name]
        summed.rows += terms.rows
        summed.weights += terms.weights / terms.weights.sum()
        summed.by_pair[self._added].append(terms.estimate)
        for family, deviations in terms.supports.items():
            place = _kind_of(family), self._added
            summed.deviations[place] = summed.deviations.get(place, 0) + deviations[: self._kept]

    def _deviations(self, summed: _Sum, kind: str) -> np.ndarray:
        """Those of all pairs' supports of one kind. A pair that lacks the figure adds nothing."""
        by_pair = []
        for pair, family in enumerate(self._families[kind]):
            supports = len(next(iter(family.holds.values())))
            by_pair.append(summed.deviations.get((kind, pair), np.zeros(supports)))
        return np.concatenate(by_pair)


def _kind_of(family: str) -> str:
    """The name of a pair's family goes on with the pair."""
    return family.partition("_")[0]
