"""A sweep's set-up: its tasks, supports and tallies, checked and planned before any work starts."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from compjax.concepts.splits import Splits
from compjax.progress import Advance
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.loop import Loop
from compjax.sweep.plan import Plan, Resources
from compjax.sweep.sizing import devices_for, plan_here
from compjax.sweep.task import Task
from compjax.sweep.totals import Tallies
from compjax.sweep.vetting import is_own, read_unscored, vet_tasks
from compjax.sweep.workload import workload_of


class Setup:
    """A sweep that is known to be possible. `run` carries it out.

    Building one looks at shapes alone, and raises `InputError` for what cannot run. The features
    are computed and put on the devices when it first runs.

    Args:
        tasks: What is learnt, by name. All have the same rows.
        splits: The supports.
        tallies: For each task that is to run, what to count.
        resources: The user's limits.
        shares: Whether the supports are alike enough to share a start or a curvature.
        most_supports: Plan for at least so many supports, as later calls of `on` may bring.
    """

    def __init__(
        self,
        tasks: Mapping[str, Task],
        splits: Splits,
        tallies: Tallies,
        resources: Resources = Resources(),  # noqa: B008  # It is immutable.
        *,
        shares: bool = True,
        most_supports: int = 0,
    ) -> None:
        self.splits = splits
        self.tallies = tallies
        self._workers: int | None = None
        own_code = vet_tasks(tasks, tallies, splits.most_rows)
        work = workload_of(tasks.values(), splits.most_rows, max(splits.total, most_supports))
        if _needs_only_pairs(tasks, splits, tallies):
            work = work._replace(whole_supports=most_supports)
        self._loop = Loop(dict(tasks), splits, plan_here(work, resources), own_code, shares=shares)

    @property
    def tasks(self) -> Mapping[str, Task]:
        """The tasks, by name."""
        return self._loop.tasks

    @property
    def plan(self) -> Plan:
        """The shapes of the sweep. They narrow if a run finds that memory is short."""
        plan = self._loop.plan
        return plan._replace(workers=min(plan.workers, self._workers or plan.workers))

    @property
    def own_code(self) -> str:
        """A hash of what the user's own learners and tallies compute; empty, without any."""
        return self._loop.own_code

    @property
    def devices(self) -> list[str]:
        """The kind of each device, over all hosts, that fits the first task."""
        first = next(iter(self.tasks.values()))
        platform = devices_for(first.dtype)[0].platform
        return [f"{device.platform}: {device.device_kind}" for device in jax.devices(platform)]

    def on(
        self,
        splits: Splits | None = None,
        tallies: Tallies | None = None,
        labels: Mapping[str, np.ndarray] | None = None,
        workers: int | None = None,
    ) -> Self:
        """The same plan, device arrays and prepared learners, with something changed.

        Args:
            splits: Other supports, none of which is larger than this set-up's largest.
            tallies: Other tallies. A task that has none here does not run.
            labels: Other labels for some tasks. The supports then share no start.
            workers: The most threads to run on.
        """
        other = copy.copy(self)
        other.splits = self.splits if splits is None else splits
        other.tallies = self.tallies if tallies is None else tallies
        other._workers = self._workers if workers is None else max(workers, 1)
        if other.splits.most_rows > self.plan.support_rows:
            raise ValueError("These supports have more rows than the set-up was planned for.")

        own_code = self.own_code
        if tallies is not None and any(
            is_own(tally) for named in tallies.values() for tally in named.values()
        ):
            own_code = vet_tasks(self.tasks, tallies, self.splits.most_rows)
        if labels is not None or own_code != self.own_code:
            tasks = {
                name: replace(task, labels=labels[name]) if labels and name in labels else task
                for name, task in self.tasks.items()
            }
            other._loop = Loop(tasks, other.splits, self._loop.plan, own_code, shares=False)
        return other


def _needs_only_pairs(tasks: Mapping[str, Task], splits: Splits, tallies: Tallies) -> bool:
    """Whether fits may leave out the concepts that their supports do not score."""
    return splits.scores_pairs and all(
        task.needs.separable and not read_unscored(tallies.get(name, {}))
        for name, task in tasks.items()
        if not task.needs.regresses
    )


def run_setup(
    setup: Setup, *, advance: Advance | None = None, checkpoints: Checkpoints | None = None
) -> dict[str, dict[str, Any]]:
    """Run a sweep, and return each tally's result by the names of its task and of itself."""
    totals = setup._loop.run(
        setup.splits,
        setup.tallies,
        workers=setup._workers,
        advance=advance,
        checkpoints=checkpoints,
    )
    return {task: totals.finish(task) for task in setup.tallies}
