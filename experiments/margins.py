"""The 95% intervals that verdicts rest on: an analysis's own, and what is built from them."""

from collections.abc import Mapping, Sequence
from math import hypot, nan
from typing import Any

import numpy as np
from scipy.special import stdtrit

import compjax
from compjax import Analysis, InputError
from compjax.metrics import Interval
from experiments.lab import Features


def point(value: float | None) -> Interval:
    return Interval(nan if value is None else float(value), nan, nan)


def figure_of(analysis: Analysis, key: str) -> Interval:
    """NaN stands for a figure or a bound that the analysis lacks."""

    def entry(key: str) -> Any:
        try:
            return analysis[key]
        except KeyError:
            return None

    low, high = entry(f"intervals.{key}") or (nan, nan)
    return point(entry(key))._replace(low=float(low), high=float(high))


def figure_in(entry: Mapping[str, Any], key: str) -> Interval:
    """Like `figure_of`, for one pair or direction of the test of composition."""
    low, high = entry["intervals"].get(key) or (nan, nan)
    return point(entry[key])._replace(low=float(low), high=float(high))


def above(interval: Interval, level: float) -> Interval:
    return Interval(*(value - level for value in interval))


def negated(interval: Interval) -> Interval:
    return Interval(-interval.estimate, -interval.high, -interval.low)


def minus(first: Interval, second: Interval) -> Interval:
    """For figures that cannot be paired. Adding the reaches allows for any correlation."""
    return Interval(
        first.estimate - second.estimate, first.low - second.high, first.high - second.low
    )


def paired(analysis: Analysis, other: Analysis, key: str) -> Interval:
    """One's figure minus the other's, as `compjax.compare` gives it."""
    if np.isnan([figure_of(each, key).low for each in (analysis, other)]).any():
        return minus(figure_of(analysis, key), figure_of(other, key))
    table = compjax.compare({"other": other, "own": analysis}, reference="other").differences
    rows = table.loc[table["key"] == key, ["difference", "low", "high"]].to_numpy(float)
    if not len(rows):
        sources = " and ".join(each["data.source"] for each in (analysis, other))
        raise InputError(f"The analyses of {sources} differ in their rows or supports.")
    return Interval(*rows[0].tolist())


def over_seeds(intervals: Sequence[Interval]) -> Interval:
    """The mean over a control's seeds, with their spread. One seed gives no interval.

    The seeds share their rows and supports, so averaging them is not taken to narrow that part.
    """
    if len(intervals) < 2:
        return point(intervals[0].estimate if intervals else None)
    figures, count = np.array(intervals, float), len(intervals)
    estimate, low, high = figures.mean(axis=0).tolist()
    seeds = stdtrit(count - 1, 0.975) * figures[:, 0].std(ddof=1) / np.sqrt(count)
    return Interval(
        estimate, estimate - hypot(estimate - low, seeds), estimate + hypot(high - estimate, seeds)
    )


def gap(features: Features, analyses: Mapping[Features, Analysis], key: str) -> Interval:
    """A pretrained encoder's figure minus its control's."""
    controls = features.controls(analyses)
    return over_seeds([paired(analyses[features], analyses[each], key) for each in controls])


def by_encoder(figures: Mapping[Features, Mapping[str, Interval]]) -> list[dict[str, Any]]:
    """A table's rows. The seeds of a control share one."""
    alike: dict[Features, list[Mapping[str, Interval]]] = {}
    for features, own in figures.items():
        alike.setdefault(features._replace(seed=features.seed and 0), []).append(own)
    return [
        features.about()
        | {
            name: over_seeds([each[name] for each in seeds]) if features.kind == "random" else own
            for name, own in seeds[0].items()
        }
        for features, seeds in alike.items()
    ]


def of_pretrained(rows: Sequence[Mapping[str, Any]], figure: str) -> dict[str, Interval]:
    """One figure of a table's pretrained encoders, by name."""
    return {row["encoder"]: row[figure] for row in rows if row["kind"] == "pretrained"}


def jackknife(values: np.ndarray, freedom: int | None = None) -> Interval:
    """From a figure of all the data, followed by its values without each part in turn."""
    estimate, left_out = float(values[0]), values[1:]
    if len(left_out) < 2:
        return point(estimate)
    error = np.sqrt((len(left_out) - 1) * left_out.var())
    reach = float(stdtrit(freedom or len(left_out) - 1, 0.975) * error)
    return Interval(estimate, estimate - reach, estimate + reach)


def leaving_out(units: np.ndarray, parts: int) -> np.ndarray:
    """Masks of the rows for `jackknife`: all, and then all but each random part of the units."""
    distinct, codes = np.unique(units, axis=0, return_inverse=True)
    dealt = np.random.default_rng(0).permutation(len(distinct)) % parts
    return dealt[codes.ravel()][None] != np.arange(-1, min(parts, len(distinct)))[:, None]
