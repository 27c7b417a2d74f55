"""Transfer: how often the supports' readouts are right on their held-out rows."""

from functools import partial

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.uncertainty import Terms, combined
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, estimates_of, record, record_by_concept
from compjax.sections.readouts.runs import NO_CONTROL, NOT_SCORED, ONE_SUPPORT, Figure, Run, Runs

# The kinds of held-out row, and why the accuracy on each may be undefined.
_KINDS_OF_ROW = {
    "determined": "No held-out cell was determined by its support.",
    "undetermined": "No held-out cell had all its values seen and yet was undetermined.",
    "unseen_value": "No held-out cell had a value that its support lacked.",
}


def record_transfer(results: Results, targets: Grid, runs: Runs) -> None:
    table, scored, names = runs.main.table, runs.main.scored_concepts, targets.names
    _record_accuracy(results, targets, runs, _accuracy, "accuracy", "gap")
    balanced = partial(_balanced_accuracy, labels=targets.labels)
    _record_accuracy(results, targets, runs, balanced, "balanced_accuracy", "balanced_gap")

    joint = Estimate.of(
        runs.find(_joint_accuracy).mean, baseline=table["baseline_joint_accuracy"].mean()
    )
    record(results, "transfer.joint_accuracy", joint, runs.sampling)
    results.put("transfer.joint_concepts", "all" if scored.all() else "pair")
    on_training_rows = estimates_of(names, runs.main.mean("train_accuracy"))
    runs.record(results, "transfer.train_accuracy", on_training_rows)
    _record_auroc(results, targets, runs)

    # At the top this is the spread of the mean over concepts, and not the mean of their spreads.
    _record_spread(results, table["accuracy"].mean(axis=1, where=scored), ())
    for name, accuracies in zip(names, table["accuracy"].T, strict=True):
        _record_spread(results, accuracies, ("per_concept", name))

    for kind, undefined in _KINDS_OF_ROW.items():
        rows = table[f"{kind}_rows"]
        hits = np.nansum(table[f"{kind}_accuracy"] * rows, axis=0)
        estimates = estimates_of(names, safe_divide(hits, (rows * scored).sum(axis=0)), undefined)
        runs.record(results, f"transfer.{kind}_accuracy", estimates)
        results.put(f"transfer.{kind}_share", rows.sum() / table["held_out_rows"].sum())


def _accuracy(run: Run) -> list[Terms]:
    by_row = safe_divide(run.transfer.hits, run.transfer.times_by_concept)
    return [
        run.held_out_terms(by_support, by_row[concept], concept=concept)
        for concept, by_support in enumerate(run.table["accuracy"].T)
    ]


def _balanced_accuracy(run: Run, labels: np.ndarray) -> list[Terms]:
    by_row = safe_divide(run.transfer.hits, run.transfer.times_by_concept)
    rarity = [
        safe_divide(1, np.bincount(codes, weights), 0)[codes]
        for codes, weights in zip(labels.T, run.transfer.weights_by_concept, strict=True)
    ]
    return [
        run.held_out_terms(by_support, by_row[concept], rarity[concept], concept=concept)
        for concept, by_support in enumerate(run.table["balanced_accuracy"].T)
    ]


def _joint_accuracy(run: Run) -> list[Terms]:
    by_row = safe_divide(run.transfer.joint_hits, run.transfer.times_scored)
    return [run.held_out_terms(run.table["joint_accuracy"][:, 0], by_row)]


def _record_accuracy(
    results: Results, targets: Grid, runs: Runs, figure: Figure, name: str, gap_name: str
) -> None:
    """One kind of accuracy: on the supports, on their controls, and the gap between the two."""
    names = targets.names
    main = runs.find(figure)
    baselines = runs.main.mean(f"baseline_{name}")
    estimates = {
        concept: Estimate.of(terms, baseline=baseline)
        for concept, terms, baseline in zip(names, main.each, baselines, strict=True)
    }
    runs.record(results, f"transfer.{name}", estimates, mean_terms=main.mean)

    control_key, gap_key = f"transfer.iid_{name}", f"transfer.{gap_name}"
    if runs.control is None:
        undefined = estimates_of(names, np.full(len(names), np.nan), NO_CONTROL)
        runs.record(results, control_key, undefined)
        runs.record(results, gap_key, undefined)
        return
    control = figure(runs.control)
    accuracies = np.array([terms.estimate for terms in control])
    control_mean = combined([control[place] for place in runs.main.concept_supports.nonzero()[0]])
    runs.record(results, control_key, estimates_of(names, accuracies), mean_terms=control_mean)
    gaps = accuracies - [terms.estimate for terms in main.each]
    runs.record(results, gap_key, estimates_of(names, gaps), mean_terms=control_mean - main.mean)


def _record_auroc(results: Results, targets: Grid, runs: Runs) -> None:
    undefined = "AUROC needs a concept of two values, with both among the held-out rows."
    binary = binary_concepts(targets.sizes)
    areas = np.array([defined_mean(runs.main.table["auroc"][:, concept]) for concept in binary])
    estimates = estimates_of([targets.names[concept] for concept in binary], areas, undefined)
    for concept in binary[runs.main.concept_supports[binary] == 0]:
        estimates[targets.names[concept]] = Estimate(np.nan, undefined=NOT_SCORED)
    overall = Estimate(defined_mean(areas), baseline=0.5, undefined=undefined)
    record_by_concept(results, "transfer.auroc", estimates, runs.sampling, overall=overall)


def _record_spread(results: Results, accuracies: np.ndarray, place: Place) -> None:
    """How the supports' accuracies differ. They are NaN where a support has none."""
    known = accuracies[~np.isnan(accuracies)]
    spread = known.std(ddof=1) if len(known) > 1 else None
    worst = np.nanargmin(accuracies) if len(known) else None
    results.put("transfer.accuracy_std", spread, *place, undefined="" if place else ONE_SUPPORT)
    results.put("transfer.worst_accuracy", None if worst is None else accuracies[worst], *place)
    results.put("transfer.worst_support", worst, *place)
