"""The terms of the intervals of transfer, stability and ridge readouts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.design import Role
from compjax.concepts.splits import Splits
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import deal
from compjax.metrics.uncertainty import (
    Family,
    Sampling,
    Terms,
    combined,
    jackknife,
    scored_terms,
    training_deviations,
)
from compjax.results import Results
from compjax.sections import intervals
from compjax.sections.desiderata import Run
from compjax.sections.inputs import Inputs
from compjax.sections.ridge import support_r2
from compjax.sections.split import GivenSplit
from compjax.seeds import Stream
from compjax.sweep.schedule import Schedule
from compjax.sweep.tallies.stability import SAMPLED_SUPPORTS

# Fewer supports cannot show what their training rows do, so they are refitted without each fold.
_FEWEST_SUPPORTS, _FOLDS = 4, 8
_BY_CONCEPT = (
    "transfer.accuracy",
    "transfer.balanced_accuracy",
    "stability.heldout_disagreement",
    "split.seen_accuracy",
    "split.unseen_accuracy",
)


def record(
    results: Results,
    inputs: Inputs,
    splits: Splits,
    runs: dict[str, tuple[Schedule, Any]],
    run: Callable[[Schedule], Run],
    split: GivenSplit | None,
) -> None:
    """`runs` has the 'main' supports and the 'control', with their `Run` if there is one."""
    grid, schedule, families, figures = inputs.dataset.targets, runs["main"][0], {}, {}

    def figures_of(done: Run, sample: _Sample | None = None) -> dict[str, list[Terms]]:
        return _figures(done, grid.labels, sample) | (split.figures(done) if split else {})

    for name, (supports, done) in runs.items():
        if done is not None:
            families[name], scored = _family(inputs, supports, splits, main=name == "main")
            few = supports.total < _FEWEST_SUPPORTS
            figures[name] = figures_of(done, None if few else _Sample(name, scored))
    if schedule.total < _FEWEST_SUPPORTS:
        refitted = [figures_of(run(part)) for part in _folds(inputs, splits, schedule)]
        for key, each in figures["main"].items():
            estimates = np.array([[terms.estimate for terms in refit[key]] for refit in refitted])
            deviations = jackknife(estimates)
            each[:] = (replace(t, refits=d) for t, d in zip(each, deviations.T, strict=True))

    sampling = Sampling(inputs.sampling.codes, families)
    means = {key: combined(each) for key, each in figures["main"].items()}
    for key, terms in means.items():
        intervals.put(results, sampling, key, terms)
    for key in (key for key in _BY_CONCEPT if key in means):
        for name, terms in zip(grid.names, figures["main"][key], strict=True):
            intervals.put(results, sampling, key, terms, "per_concept", name)
    for kind in ("", "balanced_") if "control" in figures else ():
        control = combined(figures["control"][key := f"transfer.{kind}accuracy"])
        intervals.put(results, sampling, f"transfer.iid_{kind}accuracy", control)
        intervals.put(results, sampling, f"transfer.{kind}gap", control - means[key])


class _Sample(NamedTuple):
    family: str
    scored: np.ndarray
    """Which rows each of the first supports scores."""


def _family(
    inputs: Inputs, schedule: Schedule, splits: Splits, *, main: bool
) -> tuple[Family, np.ndarray]:
    codes = inputs.sampling.codes
    kinds = ["cells"] if main and splits.supports.whole_cells and "cells" in codes else []
    if not kinds or inputs.dataset.groups is not None:
        kinds.append("units")
    count = min(schedule.total, SAMPLED_SUPPORTS, max(32, intervals.MOST_HELD // len(inputs.units)))
    if main:
        trained, scored = np.array([splits.sides(j) for j in range(count)]).swapaxes(0, 1)
    else:
        roles = np.array([schedule.roles(j) for j in range(count)])
        trained, scored = roles == Role.TRAINED, roles >= Role.DETERMINED
    return Family.of(schedule.total, trained, {kind: codes[kind] for kind in kinds}), scored


def _folds(inputs: Inputs, splits: Splits, schedule: Schedule) -> list[Schedule]:
    """Whole cells are left out where supports have many to spare, and else rows or groups."""
    cells = splits.grid.row_cells
    spare = len(np.unique(cells[splits.sides(0)[0]])) >= 4 * splits.design.rank
    units = (
        cells if spare and splits.supports.whole_cells and splits.groups is None else inputs.units
    )
    folds = deal(units, _FOLDS, inputs.settings.seed, Stream.REFITS)

    def without(fold: int) -> Schedule:
        def roles(j: int) -> np.ndarray:
            whole = schedule.roles(j)
            fewer = np.where((whole == Role.TRAINED) & (folds == fold), np.int8(Role.UNUSED), whole)
            return fewer if np.any(fewer == Role.TRAINED) else whole

        return schedule._replace(roles=roles)

    return [without(fold) for fold in range(_FOLDS)]


def _figures(run: Run, labels: np.ndarray, sample: _Sample | None) -> dict[str, list[Terms]]:
    """For each key, the terms of each concept, or of all at once."""
    transfer, agreed = run.transfer, run.agreement
    table, weights = transfer.supports, transfer.accuracy_parts[:, 1]

    def scored(by_support: np.ndarray, by_row: np.ndarray, counts: np.ndarray | float = 1) -> Terms:
        terms = scored_terms(defined_mean(by_support), by_row, weights * counts)
        if sample is None:
            return terms
        deviations = training_deviations(
            by_support, by_row, sample.scored, counts, transfer.times_scored
        )
        return replace(terms, supports={sample.family: deviations})

    def agreement(by_row: np.ndarray, excess: np.ndarray) -> Terms:
        terms = scored_terms(defined_mean(by_row), by_row, np.ones(len(by_row)))
        if sample is None:
            return terms
        deviations = np.full(SAMPLED_SUPPORTS, np.nan)
        deviations[agreed.sampled] = excess
        return replace(terms, supports={sample.family: deviations[: len(sample.scored)]})

    right = safe_divide(transfer.hits, transfer.times_scored)
    rarity = [safe_divide(1, np.bincount(codes, weights), 0)[codes] for codes in labels.T]
    joint = safe_divide(transfer.joint_hits, transfer.times_scored)
    everywhere, heldout, diverging = agreed.by_support.swapaxes(1, 2)
    disagreement, divergence, _ = agreed.rows
    figures = {
        "transfer.accuracy": [*map(scored, table["accuracy"].T, right)],
        "transfer.balanced_accuracy": [*map(scored, table["balanced_accuracy"].T, right, rarity)],
        "transfer.joint_accuracy": [scored(table["joint_accuracy"][:, 0], joint)],
        "stability.heldout_disagreement": [*map(agreement, agreed.heldout_disagreement, heldout)],
        "stability.disagreement": [*map(agreement, disagreement, everywhere)],
        "stability.js_divergence": [*map(agreement, divergence, diverging)],
    }
    if run.ridge and "scored" in (sums := run.ridge["residuals"]):
        squares = np.square(run.factors).sum(axis=1)
        explained = 1 - safe_divide(sums["heldout_squares"], sums["scored"] * squares)
        figures["ridge.r2"] = [scored(support_r2(run), explained, squares)]
    return figures
