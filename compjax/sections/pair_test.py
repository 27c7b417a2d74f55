"""The test of one pair of concepts: hold out combinations, and split the fall in accuracy."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.combinations import Combinations, Sides, evenly
from compjax.concepts.design import Role
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.twin import pair_model, parallelism, twin
from compjax.metrics.uncertainty import (
    Family,
    Sampling,
    Terms,
    combined,
    scored_terms,
    training_deviations,
)
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator
from compjax.sweep import Block, Counts, Tally
from compjax.sweep.loop import Sweep
from compjax.sweep.plan import Plan
from compjax.sweep.schedule import Schedule
from compjax.sweep.tally import Chunk, Task

SUPPORTS, FAMILY = 16, "composition"
LOSSES = ("readout", "interaction", "noise")
# A fall that is clearly smaller than this counts as transfer.
SMALL_FALL = 0.05


class PairHits(Tally):
    """Whether each support is right on each row, for two concepts; and how its fits ended."""

    concepts: Any

    def update(self, block: Block) -> Counts:
        return Counts(passing={"right": block.right[self.concepts].swapaxes(0, 1) > 0})

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        return Counts({**counts.passing, "status": chunk.info.status[:, self.concepts]})


class Setup(NamedTuple):
    """What all pairs share, so that they share compiled code too."""

    rows: int
    """Of more, a sample takes part."""
    support_rows: int
    plan: Plan
    version: str


class PairFindings(NamedTuple):
    figures: dict[str, Terms]
    """By their keys under `composition`. Their rows are the data's."""
    readable: list[Terms]
    """How far each concept lies above chance on seen rows."""
    chance: float
    parallelism: float
    trained: np.ndarray
    """(supports, rows)"""
    status: np.ndarray


def run_test(inputs: Inputs, pair: tuple[int, int], setup: Setup) -> PairFindings:
    grid, settings, domain = inputs.dataset.grid, inputs.settings, inputs.dataset.domain
    number = pair[0] * len(grid.sizes) + pair[1]
    rng, noise = (
        generator(settings.seed, stream, number) for stream in (Stream.COMPOSITION, Stream.TWIN)
    )
    # Where only one of the two is a target, it is scored twice over.
    targets = inputs.dataset.targets.names
    sides_scored = np.resize([i for i in (0, 1) if grid.names[pair[i]] in targets], 2)
    concepts = np.array([targets.index(grid.names[pair[i]]) for i in sides_scored])
    labels = grid.labels
    rows = evenly(Combinations.of(labels[:, pair]).of_row, setup.rows, rng)
    labels, units = labels[rows], inputs.units[rows]
    observed = Combinations.of(labels[:, pair])
    drawn = observed.supports(units, setup.support_rows, rng)
    sides = Sides(*np.array([*islice(drawn, SUPPORTS)]).swapaxes(0, 1))

    tasks = {"factor": _on_rows(inputs.task(settings.learner("factor")), rows)}
    if settings.readout_name != "factor":
        tasks = {"chosen": _on_rows(inputs.task(settings.learner()), rows)} | tasks
    features = tasks["factor"].features
    design = np.column_stack([labels, domain.codes[rows]]) if domain else labels
    model = pair_model(observed.of_row, design, features.values.dtype)
    if (values := twin(features.values, model, units, noise)) is not None:
        tasks["twin"] = tasks["factor"]._replace(features=replace(features, values=values))

    scored = np.where(sides.seen | sides.unseen, Role.DETERMINED, Role.UNUSED)
    roles = np.where(sides.trained, Role.TRAINED, scored).astype(np.int8)
    schedule = Schedule(SUPPORTS, roles.__getitem__, setup.support_rows)
    # So few supports are not worth a learner's pilots.
    sweep = Sweep(tasks, schedule._replace(total=1), setup.plan, setup.version)
    totals = sweep.run(schedule, {name: {"hits": PairHits(concepts=concepts)} for name in tasks})
    hits = {name: totals.finish(name)["hits"] for name in tasks}
    hits.setdefault("chosen", hits["factor"])
    right = {name: found["right"] for name, found in hits.items()}

    on_seen, on_unseen = (_Scoring(side, observed, rows, len(inputs.units)) for side in sides[1:])
    seen = {name: on_seen.by_concept(right[name]) for name in ("chosen", "factor")}
    nothing = np.full(right["factor"].shape, np.nan)
    unseen, factor, twinned = (
        combined(on_unseen.by_concept(right.get(name, nothing)))
        for name in ("chosen", "factor", "twin")
    )
    chances = [np.bincount(codes).max() / len(codes) for codes in observed.values.T[sides_scored]]
    trained = np.zeros((SUPPORTS, len(inputs.units)), bool)
    trained[:, rows] = sides.trained
    return PairFindings(
        _split(combined(seen["chosen"]), unseen, factor, twinned),
        [
            replace(t, estimate=t.estimate - c)
            for each in seen.values()
            for t, c in zip(each, chances, strict=True)
        ],
        float(np.mean(chances)),
        parallelism(features.values, model, observed.values, design, noise),
        trained,
        np.concatenate([found["status"] for found in hits.values()]),
    )


def verdict(tested: PairFindings, sampling: Sampling, tests: int) -> str:
    """The first that applies, by intervals that are widened for this many pairs."""
    lows = [sampling.interval(terms, tests).low for terms in tested.readable]
    if np.isnan(lows).any():
        return "inconclusive"
    if min(lows) <= 0:
        return "unreadable"
    if sampling.interval(tested.figures["fall"], tests).high < SMALL_FALL:
        return "transfers"
    losses = {name: sampling.interval(tested.figures[f"{name}_loss"], tests) for name in LOSSES}
    clear = {name: loss.estimate for name, loss in losses.items() if loss.low > 0}
    return max(clear, key=clear.__getitem__, default="inconclusive")


def sampling_of(inputs: Inputs, trained: np.ndarray) -> Sampling:
    codes: Mapping[str, np.ndarray] = inputs.sampling.codes
    # Where each cell is one unit, the two kinds are the same.
    kinds = (
        {"cells": codes["cells"]}
        if inputs.dataset.grid.cell_rows.max() == 1 and inputs.dataset.groups is None
        else codes
    )
    return Sampling(codes, {FAMILY: Family.of(len(trained), trained, kinds)})


def _split(seen: Terms, unseen: Terms, factor: Terms, twinned: Terms) -> dict[str, Terms]:
    return {
        "seen_accuracy": seen,
        "unseen_accuracy": unseen,
        "factor_accuracy": factor,
        "twin_accuracy": twinned,
        "fall": seen - unseen,
        "readout_loss": factor - unseen,
        "interaction_loss": twinned - factor,
        "noise_loss": seen - twinned,
    }


def _on_rows(task: Task, rows: np.ndarray) -> Task:
    task = task._replace(tuning=task.tuning and task.tuning._replace(validation=None))
    if len(rows) == len(task.labels):
        return task
    features = replace(task.features, values=task.features.values[rows])
    by_row = {n: getattr(task, n) for n in ("labels", "classes", "context")}
    kept: dict[str, Any] = {
        name: None if array is None else array[rows] for name, array in by_row.items()
    }
    tuning = task.tuning and task.tuning._replace(units=task.tuning.units[rows])
    return task._replace(features=features, tuning=tuning, **kept)


class _Scoring:
    """Accuracy on one side of each support, in which its combinations count equally."""

    def __init__(
        self, side: np.ndarray, observed: Combinations, rows: np.ndarray, total: int
    ) -> None:
        counts = np.array([np.bincount(observed.of_row, mask) for mask in side])
        whole = counts[:, observed.of_row] * np.count_nonzero(counts, axis=1)[:, None]
        self._weights, self._rows, self._total = safe_divide(side, whole, 0), rows, total

    def by_concept(self, right: np.ndarray) -> list[Terms]:
        return [self._terms(own) for own in right.swapaxes(0, 1)]

    def _terms(self, right: np.ndarray) -> Terms:
        weights, hits = self._weights, self._weights * right
        by_support, by_row = (safe_divide(hits.sum(axis), weights.sum(axis)) for axis in (1, 0))
        deviations = training_deviations(
            by_support, by_row, weights, 1, np.count_nonzero(weights, axis=0)
        )
        everywhere = np.zeros((2, self._total))
        everywhere[:, self._rows] = by_row, weights.sum(axis=0)
        return replace(
            scored_terms(defined_mean(by_support), *everywhere), supports={FAMILY: deviations}
        )
