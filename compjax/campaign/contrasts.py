"""What a comparison finds between analyses: differences, the best, and rank correlations."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product

import numpy as np
import pandas as pd

from compjax.campaign.pairing import Alike
from compjax.metrics.intervals import rank_correlation
from compjax.metrics.selection import optimism
from compjax.report.comparison_tables import MEASURED_BY, Best, Difference
from compjax.report.measures import NEGLIGIBLE, Measure
from compjax.results.keys import DIAGNOSTICS, OUTCOMES

# Without a reference, and of more analyses, each is set against the first alone.
_MOST_FOR_ALL_PAIRS = 5
_FEWEST_TO_CORRELATE = 3
_MOST_TO_CHOOSE_FROM = 130
_MOST_RANKED = 12
# Figures that agree in this many decimals share a rank.
_RANKED_DECIMALS = 6


def differences(group: Alike, references: Mapping[str, str] | None) -> Iterator[Difference]:
    for reference, name in _pairs(list(group.readings), references):
        if difference := group.difference(name, reference):
            yield difference


def ranked_by(measures: list[Measure]) -> list[Measure]:
    """The accuracies by which the best layer is sought."""
    outcomes = [
        measure
        for measure in measures
        if measure.is_main and measure.is_accuracy and measure.key in OUTCOMES
    ]
    across = [
        measure
        for measure in measures
        if measure.key == "across.accuracy" and measure.subject.source != measure.subject.target
    ]
    return outcomes + across[:_MOST_RANKED]


def best(group: Alike) -> Iterator[Best]:
    """The highest of a group, if its analyses are paired, and not too many."""
    winner = max(group.readings, key=lambda name: group.readings[name].value)
    names = [name for name in group.readings if group.are_paired(name, winner)]
    count = len(names)
    if not 2 <= count <= _MOST_TO_CHOOSE_FROM:
        return

    # Any two might have come out first and last, so the intervals hold for all pairs at once.
    leads = {
        name: group.difference(winner, name, tests=math.comb(count, 2))
        for name in names
        if name != winner
    }
    level = [name for name, lead in leads.items() if lead is None or not lead.is_clear]
    beats_chance = any(_beats_chance(group, name, count) for name in names)
    stands_out = beats_chance and len(level) < len(leads)

    value = group.readings[winner].value
    excess = optimism(group.sampling(winner), [group.terms[name] for name in names])
    yield Best(
        measure=group.measure,
        name=winner if stands_out else None,
        value=value,
        optimism=excess,
        corrected=value - excess,
        among=names,
        beats_chance=beats_chance,
        level_with=level,
    )


def correlations(table: pd.DataFrame, clusters: np.ndarray) -> pd.DataFrame:
    """The table `Comparison.correlations`.

    They are taken within each rule and each way of measuring, which move an outcome and leave the
    diagnostics as they are.
    """
    by = ["rule", MEASURED_BY]
    kinds = table.reindex(columns=by).astype(object).where(pd.notna, "")
    rows = []
    for (rule, method), members in kinds.groupby(by, sort=False):
        for diagnostic, outcome in product(DIAGNOSTICS, OUTCOMES):
            both = table.reindex(members.index, columns=[diagnostic, outcome]).dropna()
            if len(both) < _FEWEST_TO_CORRELATE:
                continue
            groups = clusters[both.index]
            found = rank_correlation(
                _beyond_rounding(both[diagnostic]), _beyond_rounding(both[outcome]), groups=groups
            )
            rows.append((diagnostic, outcome, *found, len(both), len(set(groups)), rule, method))
    heads = ["diagnostic", "outcome", "correlation", "low", "high", "analyses", "clusters", *by]
    return pd.DataFrame(rows, columns=heads)


def _pairs(names: list[str], references: Mapping[str, str] | None) -> list[tuple[str, str]]:
    """Each pair of a reference and an analysis from which it is subtracted."""
    if references is not None:
        present = set(names)
        return [(references[name], name) for name in names if references.get(name) in present]
    if len(names) <= _MOST_FOR_ALL_PAIRS:
        return list(combinations(names, 2))
    first, *others = names
    return [(first, name) for name in others]


def _beats_chance(group: Alike, name: str, tests: int) -> bool:
    """Whether an analysis is clearly above chance, given that this many had a try."""
    reading = group.readings[name]
    widened = group.sampling(name).interval(group.terms[name], tests)
    # The stored interval can be the wider one: it allows for rows that all agree.
    return min(widened.low, reading.low) > (reading.chance or 0) + NEGLIGIBLE


def _beyond_rounding(values: pd.Series) -> np.ndarray:
    """The values, without an order that only rounding gave them."""
    if values.max() - values.min() < NEGLIGIBLE:
        return np.zeros(len(values))
    return values.to_numpy(float).round(_RANKED_DECIMALS)
