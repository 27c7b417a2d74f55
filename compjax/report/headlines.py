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
    extremes: tuple[float, float] | None
    """The lowest and the highest figure of one concept, if there are several."""


def headline(results: Results, key: str) -> Headline:
    """Collect what the results hold of one figure."""
    return Headline(
        key=key,
        name=HEADLINES[key].label,
        value=results.get(key),
        interval=results.get(key, "intervals"),
        baseline=_baseline(results, key),
        baseline_name=HEADLINES[key].baseline,
        extremes=_extremes(results, key),
    )


def headlines(results: Results) -> list[Headline]:
    """Those that are defined, in the order of the table of keys."""
    keys = [key for key, row in HEADLINES.items() if row.headline and results.get(key) is not None]
    # No R² is above 1, so such a ceiling says nothing.
    if results.get("factorization.r2_projected_ceiling") == 1:
        keys.remove("factorization.r2_projected_ceiling")
    return [headline(results, key) for key in keys]


def _extremes(results: Results, key: str) -> tuple[float, float] | None:
    each = [
        results.get(key, "per_concept", name) for name in results.summary.get("per_concept", ())
    ]
    defined = [figure for figure in each if figure is not None]
    return (min(defined), max(defined)) if len(defined) > 1 else None


def _baseline(results: Results, key: str) -> float | None:
    kind = HEADLINES[key].baseline
    if not kind:
        return None
    section, name = key.split(".")
    path = BASELINES[kind].format(section=section, name=name)
    if path.startswith("baselines."):
        return results.get(path.removeprefix("baselines."), "baselines")
    return results.get(path)
