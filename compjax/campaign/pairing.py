"""Which analyses measured a figure on the same rows and supports, and how far apart they are."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, product

from compjax.metrics.intervals import Interval
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.report.comparison_tables import Difference
from compjax.report.measures import NEGLIGIBLE, Measure, Reading, Readings
from compjax.results import Results
from compjax.results.estimates import (
    ON_SUPPORTS,
    stored_sampling,
    stored_terms,
    stored_units,
    suited,
)

_SAMPLINGS_HELD = 8


@dataclass(frozen=True)
class Alike:
    """Analyses that took one measure on the same rows, supports and targets."""

    measure: Measure
    readings: dict[str, Reading]
    """By the analysis's name."""
    results: Mapping[str, Results]
    sampling_of: Callable[[Results], Sampling]

    @cached_property
    def terms(self) -> dict[str, Terms]:
        """Those of the analyses that stored them."""
        key, subject, _ = self.measure
        stored = {
            name: stored_terms(self.results[name], key, reading.value, subject)
            for name, reading in self.readings.items()
        }
        return {name: terms for name, terms in stored.items() if terms is not None}

    def sampling(self, name: str) -> Sampling:
        """What is behind the terms of an analysis, and of those that are paired with it."""
        key, subject, _ = self.measure
        # One analysis stands for all of those, since a sampling is large and slow to make.
        first = next(other for other in self.terms if self.are_paired(name, other))
        results = self.results[first]
        units = stored_units(results, key, subject)
        if units is not None:
            return Sampling({"units": units})
        return suited(self.sampling_of(results), results, key)

    def are_paired(self, name: str, other: str) -> bool:
        has_terms = name in self.terms and other in self.terms
        return has_terms and self._layout(name) == self._layout(other)

    def difference(self, name: str, reference: str, tests: int = 1) -> Difference | None:
        """One analysis's figure less another's, or None if their errors are of unlike kinds.

        A paired interval holds at 95% for this many `tests` at once.
        """
        is_paired = self.are_paired(name, reference)
        if is_paired:
            terms = self.terms[name] - self.terms[reference]
            found = self.sampling(reference).interval(terms, tests)
        elif name in self.terms and reference in self.terms:
            return None
        else:
            found = _unpaired(self.readings[name], self.readings[reference])
        return Difference(name, reference, self.measure, *_beyond_rounding(found), is_paired)

    def _layout(self, name: str) -> list[object]:
        """What two analyses' terms must have in common, so that they subtract."""
        key, subject, _ = self.measure
        terms, results = self.terms[name], self.results[name]
        layout: list[object] = [len(terms.rows), len(terms.refits)]
        layout += sorted((family, len(own)) for family, own in terms.supports.items())
        if "control" in terms.supports:
            layout += [results.get("settings.seed"), results.get("settings.controls")]
        units = stored_units(results, key, subject)
        return layout if units is None else [*layout, zlib.crc32(units.tobytes())]


def alike(
    named: Mapping[str, Results], readings: Mapping[str, Readings], measures: list[Measure]
) -> Iterator[Alike]:
    """For each measure, the groups of two or more analyses whose difference has an interval."""
    groups: dict[tuple[Measure, str], dict[str, Reading]] = defaultdict(dict)
    for measure, (name, results) in product(measures, named.items()):
        reading = readings[name].get(measure)
        if reading is not None and reading.interval is not None:
            groups[measure, _measured_on(results, measure.key)][name] = reading

    # Groups that begin with the same analysis follow each other, and so reuse its sampling.
    by_first = defaultdict(list)
    for (measure, _), group in groups.items():
        if len(group) > 1:
            by_first[next(iter(group))].append((measure, group))
    sampling_of = lru_cache(_SAMPLINGS_HELD)(stored_sampling)
    for measure, group in chain.from_iterable(by_first.values()):
        yield Alike(measure, group, named, sampling_of)


def _measured_on(results: Results, key: str) -> str:
    """The rows and supports of a figure, as text."""
    section = key.partition(".")[0]
    shared = [results.get("data.fingerprint")]
    if section == "composition":
        shared.append(results.get("composition.fingerprint"))
    elif section in ON_SUPPORTS:
        shared.append(results.get("readouts.fingerprint"))
    elif section == "across":
        shared.append(results.get("settings.seed"))  # It deals the folds.
    elif section == "linearity" or key.endswith("heldout"):
        shared.append(zlib.crc32(results.arrays["test_mask"].tobytes()))
        if section == "linearity":
            shared.append(results.get("linearity.encoding"))
    return json.dumps(shared)


def _unpaired(own: Reading, reference: Reading) -> Interval:
    """Take the two errors to be independent, and add them in squares, as Newcombe does.

    On the same rows, errors mostly go together, so this is wider than a paired interval.
    """
    assert own.interval is not None
    assert reference.interval is not None
    (own_low, own_high), (reference_low, reference_high) = own.interval, reference.interval
    difference = own.value - reference.value
    below = math.hypot(own.value - own_low, reference_high - reference.value)
    above = math.hypot(own_high - own.value, reference.value - reference_low)
    return Interval(difference, difference - below, difference + above)


def _beyond_rounding(found: Interval) -> Interval:
    """Extend the interval of a negligible difference to 0. Its terms know nothing of rounding."""
    if abs(found.estimate) >= NEGLIGIBLE or math.isnan(found.low):
        return found
    return Interval(found.estimate, min(found.low, 0.0), max(found.high, 0.0))
