"""Every figure of one analysis, as records of one shape."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from compjax.report.headlines import headline
from compjax.report.measures import KEYS, WORST_PARTS, Measure, Reading, Readings, parts_of
from compjax.results import Results
from compjax.results.keys import COMPARED, HEADLINES, WHOLE, Subject

_CHANCE = "chance"
_AUROC_BY_CHANCE = 0.5

_Found = Iterator[tuple[Measure, Reading]]


def readings_of(results: Results, methods: Mapping[str, str]) -> Readings:
    """All figures that are defined. `methods` says how those of some keys were measured."""
    readings = {}
    for source in (_of_summaries, _of_directions, _across_domains, _of_shifted_probes):
        for measure, reading in source(results):
            if reading.value is not None:
                chance = _chance(results, measure, reading)
                marked = measure._replace(method=methods.get(measure.key, ""))
                readings[marked] = reading._replace(chance=chance)
    return readings | dict(_worst_parts(readings))


def _worst_parts(readings: Readings) -> _Found:
    """The lowest of many is not covered by its own interval, so it gets none."""
    for mean in readings:
        if mean.subject == WHOLE and mean.key in WORST_PARTS:
            parts = [readings[part] for part in parts_of(mean, readings)]
            if len(parts) > 1:
                worst = min(parts, key=lambda part: part.value)
                key = WORST_PARTS[mean.key]
                yield mean._replace(key=key), Reading(worst.value, chance=worst.chance)


def _of_summaries(results: Results) -> _Found:
    """The figures of the whole, of each domain, and of each concept within those."""
    summaries = {WHOLE: results.summary}
    for domain, summary in results.summary.get("per_domain", {}).items():
        summaries[Subject(source=domain, target=domain)] = summary
    for subject, summary in list(summaries.items()):
        for concept, part in summary.get("per_concept", {}).items():
            summaries[subject._replace(concept=concept)] = part

    # Each is laid out as the whole summary is.
    for subject, summary in summaries.items():
        part = Results(summary)
        for key in COMPARED:
            if part.get(key) is not None and not _says_nothing(part, key):
                yield Measure(key, subject), _reading_at(part, key)


def _says_nothing(results: Results, key: str) -> bool:
    """No R² is above 1, so such a ceiling is not worth a column."""
    return key == "factorization.r2_projected_ceiling" and results.get(key) == 1


def _reading_at(results: Results, key: str) -> Reading:
    if key not in HEADLINES:
        return Reading(results.get(key), results.get(key, "intervals"))
    found = headline(results, key)
    return Reading(found.value, found.interval, found.baseline, found.baseline_name)


def _of_directions(results: Results) -> _Found:
    for entry in results.summary.get("composition", {}).get("directions", []):
        subject = Subject(entry["concept"], entry["other"])
        for key, reading in _of_entry("composition", entry):
            if KEYS[key].baseline == _CHANCE:
                reading = reading._replace(baseline=entry["chance"], baseline_name=_CHANCE)
            yield Measure(key, subject), reading._replace(verdict=entry["verdict"])


def _across_domains(results: Results) -> _Found:
    for entry in results.get("across") or []:
        subject = Subject(entry["concept"], source=entry["source"], target=entry["target"])
        for key, reading in _of_entry("across", entry):
            if key == "across.accuracy":
                guessing = entry["baseline_accuracy"]
                reading = reading._replace(baseline=guessing, baseline_name="guessing")
            elif key == "across.auroc":
                reading = reading._replace(baseline=_AUROC_BY_CHANCE, baseline_name=_CHANCE)
            yield Measure(key, subject), reading


def _of_shifted_probes(results: Results) -> _Found:
    key = "linearity.domain_pearson"
    for entry in results.get("linearity.ood") or []:
        if entry["kind"] == "domain":
            subject = Subject(source=entry["source"], target=entry["target"])
            reading = Reading(entry["pearson"], None, entry["control_pearson"], KEYS[key].baseline)
            yield Measure(key, subject), reading


def _of_entry(section: str, entry: Mapping[str, Any]) -> Iterator[tuple[str, Reading]]:
    """The figures of an entry in one of a section's lists, by their keys."""
    for name, value in entry.items():
        if f"{section}.{name}" in COMPARED:
            yield f"{section}.{name}", Reading(value, entry["intervals"].get(name))


def _chance(results: Results, measure: Measure, reading: Reading) -> float | None:
    if measure.key.endswith("auroc"):
        return _AUROC_BY_CHANCE
    if not measure.is_accuracy:
        return None
    if reading.baseline_name == _CHANCE or "joint" in measure.key:
        return reading.baseline

    concept = measure.subject.concept
    sizes = [
        len(entry["values"])
        for entry in results.get("data.concepts")
        if concept in (None, entry["name"])
    ]
    guessing = reading.baseline
    if measure.key in ("split.seen_accuracy", "split.unseen_accuracy"):
        # These have no baseline of their own, so that of all test rows stands in.
        place = () if concept is None else ("per_concept", concept)
        guessing = results.get("transfer.accuracy", *place, "baselines")
    if guessing is None:
        return None
    # On held-out combinations, the commonest training value can do worse than a blind guess.
    return max(guessing, float(np.mean(np.reciprocal(sizes, dtype=float))))
