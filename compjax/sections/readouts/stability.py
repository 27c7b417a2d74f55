"""Stability: how far the supports' readouts agree with each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compjax.concepts.grid import Grid
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.stability import over_rows
from compjax.metrics.uncertainty import Terms
from compjax.results import Results
from compjax.results.estimates import Estimate, estimates_of
from compjax.sections.fitting import TASK
from compjax.sections.readouts.runs import NO_CONTROL, NOT_LINEAR, ONE_SUPPORT, Figure, Run, Runs

_NAMES = ("heldout_disagreement", "disagreement", "js_divergence", "max_gap", "direction_cosine")
_NOT_FINITE = "Some fits are not finite."
_SCORED_ONCE = "One support scores this concept, and this compares several. Raise --supports."
_NO_DIRECTIONS = "Fewer than two supports gave converged weights that differ from zero."

ByConcept = dict[str, Estimate]


def _disagreement(run: Run) -> list[Terms]:
    influence, _, _ = run.agreement.by_support
    return list(map(run.agreement_terms, run.agreement.rows.disagreement, influence.T))


def _heldout_disagreement(run: Run) -> list[Terms]:
    _, influence, _ = run.agreement.by_support
    return list(map(run.agreement_terms, run.agreement.heldout_disagreement, influence.T))


def _divergence(run: Run) -> list[Terms]:
    _, _, influence = run.agreement.by_support
    return list(map(run.agreement_terms, run.agreement.rows.js_divergence, influence.T))


_WITH_INTERVALS: dict[str, Figure] = {
    "heldout_disagreement": _heldout_disagreement,
    "disagreement": _disagreement,
    "js_divergence": _divergence,
}


def record_stability(results: Results, targets: Grid, runs: Runs) -> None:
    for name, estimates in _estimates(runs.main, targets.names).items():
        mean_terms = None
        if name in _WITH_INTERVALS:
            terms, mean_terms = runs.find(_WITH_INTERVALS[name])
            estimates = {
                concept: replace(estimates[concept], terms=own)
                for concept, own in zip(targets.names, terms, strict=True)
            }
        _record(results, f"stability.{name}", estimates, runs, mean_terms)
    for name, estimates in _estimates(runs.control, targets.names).items():
        _record(results, f"stability.iid_{name}", estimates, runs)


def _record(
    results: Results, key: str, estimates: ByConcept, runs: Runs, mean_terms: Terms | None = None
) -> None:
    intervals = key == "stability.heldout_disagreement"
    runs.record(results, key, estimates, mean_terms=mean_terms, intervals=intervals)
    if key.endswith("max_gap"):
        # The largest gap of any concept takes the place of their mean.
        gaps = np.array([gap.value for gap in estimates.values()])
        results.put(key, np.fmax.reduce(gaps[runs.main.concept_supports > 0]))


def _estimates(run: Run | None, concepts: Sequence[str]) -> dict[str, ByConcept]:
    """Each figure of stability, by its name."""
    nothing = np.full(len(concepts), np.nan)
    if run is None or run.supports == 1:
        undefined = NO_CONTROL if run is None else ONE_SUPPORT
        return dict.fromkeys(_NAMES, estimates_of(concepts, nothing, undefined))

    held_out = [defined_mean(by_row) for by_row in run.agreement.heldout_disagreement]
    overall = over_rows(run.agreement.rows)
    if "directions" in run.found[TASK]:
        cosines = estimates_of(concepts, run.found[TASK]["directions"], _NO_DIRECTIONS)
    else:
        cosines = estimates_of(concepts, nothing, NOT_LINEAR)
    figures = {
        "heldout_disagreement": estimates_of(
            concepts, held_out, "No row is held out by two supports."
        ),
        "disagreement": estimates_of(concepts, overall.disagreement, _NOT_FINITE),
        "js_divergence": estimates_of(concepts, overall.js_divergence, _NOT_FINITE),
        "max_gap": estimates_of(concepts, overall.max_gap, _NOT_FINITE),
        "direction_cosine": cosines,
    }
    for concept in np.flatnonzero(run.concept_supports == 1).tolist():
        for estimates in figures.values():
            estimates[concepts[concept]] = Estimate(np.nan, undefined=_SCORED_ONCE)
    return figures
