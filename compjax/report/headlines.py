"""The headline figures of an analysis, each with its interval and its baseline."""

from typing import NamedTuple

from compjax.results import Results
from compjax.results.keys import BASELINES, HEADLINES


class Headline(NamedTuple):
    key: str
    name: str
    value: float
    interval: list[float] | None
    baseline: float | None
    baseline_name: str


def headline(results: Results, path: str) -> Headline:
    key, (section, name) = HEADLINES[path], path.split(".")
    baseline = None
    if key.baseline:
        place = BASELINES[key.baseline].format(section=section, name=name)
        own = place.removeprefix("baselines.")
        baseline = results.get(own) if own == place else results.get(own, "baselines")
    interval = results.get(path, "intervals")
    return Headline(path, key.label, results.get(path), interval, baseline, key.baseline)


def headlines(results: Results) -> list[Headline]:
    found = (headline(results, path) for path in HEADLINES)
    # A ceiling of 1 is none.
    return [h for h in found if h.value is not None and not ("d_ceiling" in h.key and h.value == 1)]
