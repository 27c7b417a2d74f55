"""Rank correlations over networks and their layers, with intervals for new networks.

A network's layers are not independent, and networks are few, where a bootstrap is too narrow. So
the intervals are a jackknife that leaves out one network at a time.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from compjax.metrics import Interval
from experiments.margins import jackknife, point

# The fewest that leave three points to rank where each network has one.
_FEWEST_NETWORKS = 4


class Correlations:
    """Each table has a row for each point, and its network in the column 'model'.

    Several tables are ranked apart, and their correlations averaged.
    """

    def __init__(self, tables: Sequence[pd.DataFrame]) -> None:
        networks = dict.fromkeys(name for table in tables for name in table["model"])
        self._points = sum(len(table) - 3 for table in tables) + 3
        self._freedom = min(table["model"].nunique() for table in tables) - 1
        self._matrices = [
            [
                table[table["model"] != name].drop(columns="model").corr("spearman")
                for table in tables
            ]
            for name in (None, *networks)
        ]

    def of(self, first: str, second: str) -> Interval:
        """On Fisher's scale, and never narrower than if every point were independent."""
        values = self._values(first, second)
        if self._freedom + 1 < _FEWEST_NETWORKS or self._points <= 3:
            return point(float(values[0]))
        # Half the effect of swapping two neighbours, so that a perfect ranking has an interval.
        most = 1 - 6 / (self._points**3 - self._points)
        centre, _, high = jackknife(np.arctanh(values.clip(-most, most)), self._freedom)
        # The variance of Fieller, Hartley and Pearson (Biometrika, 1957).
        least = stdtrit(self._points - 3, 0.975) * np.sqrt(1.06 / (self._points - 3))
        low, high = np.tanh(centre + np.array([-1, 1]) * np.maximum(high - centre, least))
        return Interval(
            *map(float, (values[0], np.minimum(low, values[0]), np.maximum(high, values[0])))
        )

    def lead(self, first: str, second: str, outcome: str) -> Interval:
        """How much higher the first's correlation with the outcome is, on the same networks."""
        values = self._values(first, outcome) - self._values(second, outcome)
        if self._freedom + 1 < _FEWEST_NETWORKS:
            return point(float(values[0]))
        return jackknife(values, self._freedom)

    def _values(self, first: str, second: str) -> np.ndarray:
        each = [[matrix.at[first, second] for matrix in matrices] for matrices in self._matrices]
        return np.array(each, float).mean(axis=1)
