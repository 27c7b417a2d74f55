"""The means over all directions. Pairs are added as they come, since their terms are large."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from compjax.metrics.uncertainty import Sampling, Terms, combined


class Means:
    """Each figure's mean over the directions that have it.

    Args:
        untested_share: Of the pairs that could have been tested, if these are a random sample.
    """

    def __init__(self, untested_share: float) -> None:
        self._untested_share = untested_share
        self._sums: dict[str, Terms] = {}
        self._by_pair: dict[str, list[list[float]]] = defaultdict(list)
        self.sampling = Sampling({})
        """With the supports of all pairs."""

    def add(self, directions: list[dict[str, Terms]], sampling: Sampling) -> None:
        """Add one pair, by the figures of its directions."""
        self.sampling = replace(sampling, families={**self.sampling.families, **sampling.families})
        for name in directions[0]:
            defined = [own[name] for own in directions if np.isfinite(own[name].estimate)]
            if not defined:
                continue
            self._by_pair[name].append([terms.estimate for terms in defined])
            parts = [self._sums[name], *defined] if name in self._sums else defined
            weights = np.sum([terms.weights for terms in parts], axis=0)
            self._sums[name] = replace(combined(parts, [1.0] * len(parts)), weights=weights)

    def terms(self, name: str) -> Terms | None:
        """A figure's mean, if any direction has it."""
        if name not in self._sums:
            return None
        counts = np.array([len(values) for values in self._by_pair[name]])
        totals = np.array([sum(values) for values in self._by_pair[name]])
        mean = combined([self._sums[name]], [1 / counts.sum()])
        # Other pairs could have been drawn, without replacement.
        pairs = len(counts)
        scale = np.sqrt(self._untested_share * pairs / max(pairs - 1, 1)) / counts.sum()
        estimate = float(totals.sum() / counts.sum())
        return replace(mean, estimate=estimate, refits=scale * (totals - estimate * counts))
