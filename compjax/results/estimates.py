"""An estimate, how it is stored with its interval, and how its terms are read back."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from compjax.arrays import row_codes
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.intervals import FEWEST_UNITS
from compjax.metrics.uncertainty import Family, Sampling, Terms, combined
from compjax.results.keys import FIGURES, HEADLINES, WHOLE, Limits, Subject
from compjax.results.store import TERMS, Results

# The most bits in the masks of a family of supports. A longer family is known by its first ones.
MOST_MASK_BITS = 2**24
# The most bytes that one section spends on the terms of figures that are not about the whole.
_MOST_BYTES_OF_SUBJECTS = 2**24
_OF_SUBJECTS = "of."
# The parts of the results whose figures rest on the supports of the rule.
ON_SUPPORTS = ("transfer", "stability", "ridge")
_ACCURACIES_ON_SUPPORTS = (
    "transfer.accuracy",
    "transfer.balanced_accuracy",
    "transfer.joint_accuracy",
)
# The kinds of split in which the same cells train and are scored.
_SPLITS_OF_ROWS = ("folds", "given")
_TOO_FEW_UNITS = f"An interval takes at least {FEWEST_UNITS} scored rows or groups."

Place = tuple[str, ...]
"""Where in the results a key lies: () at the top, or below as ("per_concept", "color")."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """One figure, with all that is known of it."""

    value: float
    """NaN where the figure is undefined."""
    baseline: float | None = None
    """What guessing or shuffled labels get, if the figure has such a baseline."""
    terms: Terms | None = None
    """The deviations that make up its error, if it has an interval."""
    undefined: str = ""
    """The reason to give if the value or the baseline is NaN."""
    lowest_of: int = 1
    """Of how many figures it was picked as the lowest, which may be so by chance."""

    @classmethod
    def of(cls, terms: Terms, *, baseline: float | None = None, undefined: str = "") -> Self:
        """The figure that these terms belong to."""
        return cls(terms.estimate, baseline, terms, undefined)


def record(
    results: Results, key: str, estimate: Estimate, sampling: Sampling, place: Place = ()
) -> None:
    """Store an estimate's value, baseline and interval, and a headline's terms."""
    results.put(key, estimate.value, *place, undefined=estimate.undefined)
    if estimate.baseline is not None:
        results.put(key, estimate.baseline, *place, "baselines", undefined=estimate.undefined)
    terms = estimate.terms
    if terms is None or not math.isfinite(terms.estimate):
        return
    interval = bounds(suited(sampling, results, key), key, terms, estimate.lowest_of)
    results.put(key, interval, *place, "intervals", undefined=_TOO_FEW_UNITS)
    match place:
        case () if key in HEADLINES:
            store_terms(results, key, terms, sampling)
        case ("per_concept", concept) if key in HEADLINES:
            store_terms(results, key, terms, sampling, Subject(concept))


def record_by_concept(
    results: Results,
    key: str,
    estimates: Mapping[str, Estimate],
    sampling: Sampling,
    *,
    overall: Estimate | None = None,
    intervals: bool = True,
) -> None:
    """Store each concept's estimate, and their mean unless `overall` takes its place.

    Without `intervals`, only the mean gets one.
    """
    overall = overall or mean_of(list(estimates.values()))
    record(results, key, overall, sampling)
    for name, estimate in estimates.items():
        if math.isnan(overall.value):
            estimate = replace(estimate, undefined="")  # The reason was given once already.
        if not intervals:
            estimate = replace(estimate, terms=None)
        record(results, key, estimate, sampling, ("per_concept", name))


def estimates_of(
    names: Iterable[str], values: Iterable[float], undefined: str = ""
) -> dict[str, Estimate]:
    """Figures that have neither a baseline nor an interval, by their concepts' names."""
    return {
        name: Estimate(value, undefined=undefined)
        for name, value in zip(names, values, strict=True)
    }


def mean_of(estimates: list[Estimate]) -> Estimate:
    """The mean of those that are defined. It has an interval only if all of them are."""
    baselines = [estimate.baseline for estimate in estimates if estimate.baseline is not None]
    terms = [estimate.terms for estimate in estimates if estimate.terms is not None]
    return Estimate(
        value=defined_mean(np.array([estimate.value for estimate in estimates], float)),
        baseline=float(np.mean(baselines)) if baselines else None,
        terms=combined(terms) if terms else None,
        undefined=estimates[0].undefined,
    )


def bounds(sampling: Sampling, key: str, terms: Terms, lowest_of: int = 1) -> list[float] | None:
    """The 95% interval of a figure, within the limits that the table of keys gives it."""
    _, low, high = sampling.interval(terms)
    if np.isnan(low):
        return None
    if lowest_of > 1:
        high = sampling.interval(terms, tests=lowest_of).high
    match FIGURES[key].limits:
        case Limits.RATE:
            reach = sampling.unnoticed_share(terms)
            return [max(min(low, 1 - reach), 0), min(max(high, reach), 1)]
        case Limits.SHARE:
            return [max(low, 0), min(high, 1)]
        case Limits.SIGNED:
            return [max(low, -1), min(high, 1)]
        case Limits.NOT_NEGATIVE:
            return [max(low, 0), high]
        case Limits.AT_MOST_ONE:
            return [low, min(high, max(terms.estimate, 1))]
        case Limits.NONE:
            return [low, high]


def suited(sampling: Sampling, results: Results, key: str) -> Sampling:
    """The sampling as it applies to one key."""
    section = key.partition(".")[0]
    if section == "composition":
        cells_are_fixed = results.get("composition.fixed_cells")
    else:
        # Where the same cells train and are scored, only the rows are a sample.
        splits_rows = results.get("readouts.kind") in _SPLITS_OF_ROWS
        cells_are_fixed = splits_rows and section in (*ON_SUPPORTS, "split")
    if cells_are_fixed:
        sampling = replace(sampling, codes={"units": sampling.codes["units"]})
    if key in _ACCURACIES_ON_SUPPORTS and results.get("readouts.kind") == "combinations":
        # These supports differ mostly by design, as those of composition do. See `Family`.
        families = {name: Family(family.total) for name, family in sampling.families.items()}
        sampling = replace(sampling, families=families)
    return replace(sampling, training=FIGURES[key].training)


def codes_of(labels: np.ndarray, units: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's unit and cell, which are what a `Sampling` takes to be drawn."""
    if labels.shape[1] < 2:
        # With one concept, a cell's own effect is its value's factor, which stays fixed.
        return {"units": units}
    return {"units": units, "cells": row_codes(labels)}


def stored_sampling(results: Results) -> Sampling:
    """The sampling behind the stored terms."""
    codes = codes_of(results.cell_labels, results.arrays["row_units"])
    families = {}
    for name, total in _arrays_below(results, "total").items():
        holds = {
            kind: np.unpackbits(bits, axis=1, count=int(codes[kind].max()) + 1).view(bool)
            for kind, bits in _arrays_below(results, f"holds.{name}").items()
        }
        families[name] = Family(int(total), holds)
    return Sampling(codes, families)


def store_terms(
    results: Results,
    key: str,
    terms: Terms,
    sampling: Sampling,
    subject: Subject = WHOLE,
    *,
    own_rows: bool = False,
) -> None:
    """Keep a figure's terms, by which it is paired with another analysis's.

    Those of a subject other than the whole are kept only while the section has room for them.
    `own_rows` says that the sampling is not that of the data set, but only units of its own.
    """
    if subject != WHOLE and _bytes_of_subjects(results) >= _MOST_BYTES_OF_SUBJECTS:
        return
    arrays, start = results.arrays, TERMS + _name_of(key, subject)
    arrays[f"{start}.rows"] = np.array([terms.rows, terms.weights], np.float32)
    arrays[f"{start}.refits"] = np.asarray(terms.refits, np.float32)
    if own_rows:
        arrays[f"{start}.units"] = np.asarray(sampling.codes["units"], np.int32)
    for name, deviations in terms.supports.items():
        family = sampling.families[name]
        arrays[f"{start}.supports.{name}"] = np.asarray(deviations, np.float32)
        arrays[f"{TERMS}total.{name}"] = np.array(family.total)
        for kind, masks in family.holds.items():
            arrays[f"{TERMS}holds.{name}.{kind}"] = np.packbits(masks, axis=1)


def stored_terms(
    results: Results, key: str, value: float, subject: Subject = WHOLE
) -> Terms | None:
    """The terms of a figure that has this value, if they were kept."""
    name = _name_of(key, subject)
    if f"{TERMS}{name}.rows" not in results.arrays:
        return None
    rows, weights = results.arrays[f"{TERMS}{name}.rows"].astype(float)
    supports = {
        family: deviations.astype(float)
        for family, deviations in _arrays_below(results, f"{name}.supports").items()
    }
    return Terms(value, rows, weights, supports, results.arrays[f"{TERMS}{name}.refits"])


def stored_units(results: Results, key: str, subject: Subject) -> np.ndarray | None:
    """The unit of each of a figure's own rows. None where it has those of the data set."""
    return results.arrays.get(f"{TERMS}{_name_of(key, subject)}.units")


def _name_of(key: str, subject: Subject) -> str:
    """What a figure's arrays are called. Users' names may hold anything, so they are hashed."""
    if subject == WHOLE:
        return key
    digest = hashlib.sha256(json.dumps(subject).encode()).hexdigest()
    return f"{_OF_SUBJECTS}{digest[:16]}.{key}"


def _bytes_of_subjects(results: Results) -> int:
    start = TERMS + _OF_SUBJECTS
    return sum(array.nbytes for name, array in results.arrays.items() if name.startswith(start))


def _arrays_below(results: Results, path: str) -> dict[str, np.ndarray]:
    start = f"{TERMS}{path}."
    return {
        name.removeprefix(start): array
        for name, array in results.arrays.items()
        if name.startswith(start)
    }
