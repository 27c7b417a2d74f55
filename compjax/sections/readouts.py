"""The readouts section: a sweep over the rule's supports and their controls."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from compjax.concepts.design import Design, Role
from compjax.concepts.splits import Splits
from compjax.concepts.supports import (
    SupportPredicate,
    Supports,
    supports_of_masks,
    supports_of_rule,
)
from compjax.inputs.sources import read_masks
from compjax.limits import check_memory
from compjax.messages import InputError, Notice, byte_size
from compjax.results import Results
from compjax.sections import desiderata, readout_intervals, readout_notices, readout_tables, ridge
from compjax.sections.inputs import Inputs
from compjax.sections.split import GivenSplit
from compjax.sweep import Agreement, Directions, Divisibility, Readouts, Tally, Transfer, cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.loop import Advance, Sweep
from compjax.sweep.plan import Plan, devices_for, plan_for, workload
from compjax.sweep.schedule import Schedule, schedule_of
from compjax.sweep.tallies.weights import Masks
from compjax.sweep.vetting import vet
from compjax.weights import Weights, weights_by_concept

_TABLE_BYTES_PER_FIT = 500
_OWN = "own_"


@dataclass(frozen=True, eq=False)
class ReadoutSweep:
    """A sweep that is known to be possible. It is put on the devices when it is first needed."""

    inputs: Inputs
    splits: Splits
    schedule: Schedule
    plan: Plan
    own_tallies: dict[str, Tally]
    version: str
    """A hash of the user's own readout and tallies, if there are any."""
    split: GivenSplit | None

    @property
    def controls(self) -> int:
        """A random split would train on a given split's test rows."""
        return 0 if self.split else self.inputs.settings.controls

    @cached_property
    def sweep(self) -> Sweep:
        tasks = {"readouts": (task := self.inputs.task(self.inputs.settings.learner()))}
        if self.inputs.dataset.continuous:
            tasks["ridge"] = ridge.task(self.inputs, task.features, self.splits.sides(0)[0])
        return Sweep(tasks, self.schedule, self.plan, self.version)

    def weights(self, j: int, labels: np.ndarray | None = None) -> Weights:
        """Support j's readouts, fitted to the data's labels or to others."""
        task, settings = self.sweep.tasks["readouts"], self.inputs.settings
        if not task.learner.linear:
            raise InputError(
                f"The readout {settings.readout_name} is not linear, so it has no weights."
            )
        roles = np.where(self.splits.sides(j)[0], Role.TRAINED, Role.UNUSED)
        readout, info = self.sweep.fit_one("readouts", roles, labels)
        values = {concept.name: concept.values for concept in self.inputs.dataset.targets.concepts}
        return weights_by_concept(
            values, *task.features.to_user(*readout), info.converged, settings.unit_norm
        )


def check(
    inputs: Inputs, design: Design, accept: SupportPredicate | None, tallies: Mapping[str, Tally]
) -> ReadoutSweep:
    """Draw the supports, and refuse what cannot be run."""
    dataset, settings, grid = inputs.dataset, inputs.settings, inputs.dataset.targets
    learner, each = settings.learner(), _TABLE_BYTES_PER_FIT * len(grid.sizes)
    if settings.keep_weights:
        if not learner.linear:
            raise InputError(
                f"--keep-weights needs a linear readout, which {settings.readout_name} is not."
            )
        each += 16 * sum(grid.sizes) * dataset.embeddings.shape[1] + len(dataset.rows) // 4

    def check_count(count: int) -> None:
        what = f"The results of {count:,} supports"
        check_memory(each * count, what, "Ask for fewer, or go without --keep-weights.")

    split = None if dataset.parts is None else GivenSplit(inputs)
    supports = split.supports if split else _supports(inputs, design, accept, check_count)
    splits = Splits(dataset.grid, design, supports, dataset.groups, settings.seed)
    if split and accept:
        raise InputError("`accept` filters the supports of a rule, and a split has one.")
    if settings.deals > 1:
        if dataset.groups is None or split:
            raise InputError("--deals needs --group, and a rule in place of --split.")
        splits = splits.dealt(settings.deals)
    check_count(max(splits.supports.total, settings.controls))
    schedule = schedule_of(splits)
    work = workload(learner, dataset.embeddings.shape, grid.sizes, schedule, settings.precision)
    version = vet(learner, tallies, work, inputs.weight_columns)
    work = work._replace(
        supports=max(work.supports, settings.controls), targets=len(dataset.continuous)
    )
    plan = plan_for(work, settings.memory_bytes(), settings.chunk_size)
    return ReadoutSweep(inputs, splits, schedule, plan, dict(tallies), version, split)


def _supports(
    inputs: Inputs, design: Design, accept: SupportPredicate | None, check_count: Advance
) -> Supports:
    dataset, settings = inputs.dataset, inputs.settings
    if settings.supports_from is None:
        return supports_of_rule(
            settings.rule,
            dataset.grid,
            design,
            wanted=settings.supports,
            seed=settings.seed,
            accept=accept,
            check_count=check_count,
            units=inputs.units,
            strata=dataset.targets.labels,
            pooled=cluster.pooled,
        )
    if accept is not None:
        raise InputError("`accept` filters the supports of a rule. Filter masks yourself.")
    masks = read_masks(settings.supports_from, dataset.input_rows)
    check_count(len(masks[: settings.supports]))
    kept = masks if len(dataset.rows) == dataset.input_rows else masks[:, dataset.rows]
    return supports_of_masks(kept, dataset.grid, wanted=settings.supports)


def measure(checked: ReadoutSweep, checkpoints: Checkpoints | None, advance: Advance) -> Results:
    inputs, sweep, schedule, split = checked.inputs, checked.sweep, checked.schedule, checked.split
    splits, dataset = checked.splits, inputs.dataset
    settings, learner = inputs.settings, sweep.tasks["readouts"].learner
    shared: dict[str, dict[str, Tally]] = {
        "readouts": {"transfer": Transfer(), "agreement": Agreement()}
    }
    shared["readouts"] |= split.tallies if split else {}
    further = {_OWN + name: tally for name, tally in checked.own_tallies.items()}
    if learner.linear:
        shared["readouts"]["directions"], further["divisibility"] = Directions(), Divisibility()
    if settings.keep_weights:
        further |= {"weights": Readouts(), "masks": Masks()}
    if "ridge" in sweep.tasks:
        shared["ridge"] = ridge.TALLIES

    def run(supports: Schedule, advance: Advance = lambda _: None) -> desiderata.Run:
        return desiderata.run_of(sweep.run(supports, shared, advance))

    totals = sweep.run(
        schedule, shared | {"readouts": shared["readouts"] | further}, advance, checkpoints
    )
    main, control = desiderata.run_of(totals), None
    controls = Schedule(checked.controls, splits.control_roles, schedule.most_rows)
    if controls.total:
        control = run(controls, advance)

    results = _about(checked, checkpoints)
    desiderata.record(
        results, inputs, main, control, sweep.tasks["readouts"].features.values.shape[1]
    )
    readout_tables.record(results, dataset, main, splits.supports)
    results.note(*readout_notices.notices(dataset.targets, main, control, settings))
    if main.ridge:
        ridge.record(results, inputs, sweep.tasks["ridge"], main, control)
    if split:
        split.record(results, main)
    runs = {"main": (schedule, main), "control": (controls, control)}
    readout_intervals.record(results, inputs, splits, runs, run, split)
    if settings.keep_weights:
        weights, biases = main.others["weights"]
        results.arrays |= {"weights": weights, "biases": biases, **main.others["masks"]}
    for name in checked.own_tallies:
        results.put_own(name, main.others[_OWN + name])
    return results


def _about(checked: ReadoutSweep, checkpoints: Checkpoints | None) -> Results:
    results, plan, settings = Results(), checked.plan, checked.inputs.settings
    devices = jax.devices(
        devices_for(settings.learner().precision or settings.precision)[0].platform
    )
    results.put("settings.devices", [f"{d.platform}: {d.device_kind}" for d in devices])
    results.put("settings.processes", jax.process_count())
    results.put("settings.resumed_supports", checkpoints.resumed if checkpoints else 0)
    results.put("readouts.chunk_size", plan.chunk)
    results.put("readouts.rule", checked.splits.supports.rule)
    results.put("readouts.fingerprint", checked.schedule.fingerprint())
    if plan.bytes_needed > plan.budget:
        message = (
            f"The sweep needs about {byte_size(plan.bytes_needed)} in chunks of {plan.chunk}, "
            f"over the budget of {byte_size(plan.budget)}. Raise --memory, or use --max-rows."
        )
        results.note(Notice("over_budget", None, message))
    return results
