"""The loop: it feeds chunks of supports to the devices, on every host, and adds them up."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache, partial
from threading import Event
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from compjax.messages import InputError
from compjax.readouts import FitInfo
from compjax.readouts.learner import Pilot
from compjax.sweep import cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.plan import Plan, narrowed
from compjax.sweep.runner import Runner
from compjax.sweep.schedule import Drawn, Schedule
from compjax.sweep.tally import Task
from compjax.sweep.totals import State, Tallies, Totals, state_of
from compjax.threads import ahead

Advance = Callable[[int], None]
# Hosts exchange their totals after this many chunks on each thread.
_ROUND_CHUNKS = 2
_log = logging.getLogger("compjax")


class Sweep:
    """Some tasks on the same rows, ready to run on any supports that fit the plan."""

    def __init__(
        self, tasks: Mapping[str, Task], schedule: Schedule, plan: Plan, version: str = ""
    ) -> None:
        """Learners prepare themselves on `schedule`. `version` comes from `vetting.vet`."""
        self.tasks, self.plan = tasks, plan
        self._runners: dict[str, Runner] = {}
        runner = None
        for name, task in tasks.items():
            self._runners[name] = runner = Runner(task, plan, version, runner)

            def fit_first(learner: Any, count: int, runner: Runner = runner) -> Any:
                return runner.fit_each(learner, schedule.draw(range(count)), plan)

            # Supports with options of their own have nothing to share. Nor have those that all
            # step together on one matrix, where a pilot takes as long as the sweep.
            at_once = runner.masked and schedule.total <= plan.sharing
            sharing = 1 if task.tuning or at_once else schedule.total
            shapes = runner.dim, runner.masked
            pilot = Pilot(task.features, task.sizes, sharing, plan.support_rows, fit_first, *shapes)
            with jax.enable_x64(task.features.values.dtype == np.float64):
                runner.learner = task.learner.prepare(pilot)

    def fit_one(self, task: str, roles: np.ndarray, labels: Any = None) -> tuple[Any, FitInfo]:
        """One support's model, for the task's labels or for others."""
        runner = own = self._runners[task]
        if labels is not None:
            runner = Runner(own.task._replace(labels=labels), self.plan, own.version, own)
        runner.learner = own.learner
        drawn = runner.tuned(Drawn(roles[None]), self.plan)
        ((model, *_, info),) = runner.fit_each(own.learner, drawn, self.plan)
        return runner.unpadded(model), info

    def run(
        self,
        schedule: Schedule,
        tallies: Tallies,
        advance: Advance = lambda _: None,
        checkpoints: Checkpoints | None = None,
    ) -> Totals:
        totals = Totals(self.tasks, tallies, schedule.total)
        if checkpoints and checkpoints.resume(totals):
            _log.info("Going on from a checkpoint of %s supports.", f"{totals.supports:,}")
            advance(totals.supports)
        # The host's matrices are small here, and idle BLAS threads would spin on XLA's cores.
        with threadpool_limits(1, "blas"), ExitStack() as held:
            ending = held.enter_context(cluster.noting_termination()) if checkpoints else Event()
            for state in self._states(schedule, tallies, range(totals.supports, schedule.total)):
                totals.absorb(state)
                advance(int(state["done"]))
                if checkpoints:
                    _secure(totals, checkpoints, ending.is_set())
        return totals

    def _states(self, schedule: Schedule, tallies: Tallies, left: range) -> Iterator[State]:
        """The totals of all hosts' supports, in order."""
        hosts = jax.process_count()
        if hosts == 1:
            yield from self._chunks(schedule, tallies, left)
            return
        own = np.array(self.plan.chunk * self.plan.workers * _ROUND_CHUNKS)
        most = max(int(state["span"]) for state in cluster.gather({"span": own}))
        while left:
            span = min(most, -(-len(left) // hosts))
            part = Totals(self.tasks, tallies, span)
            for state in self._chunks(schedule, tallies, left[jax.process_index() * span :][:span]):
                part.absorb(state)
            yield from cluster.gather(part.state())
            left = left[span * hosts :]

    def _chunks(self, schedule: Schedule, tallies: Tallies, left: range) -> Iterator[State]:
        """In order, so that sums never depend on which thread finished first.

        When memory runs out, the plan narrows and the supports that are left go on.
        """

        def work(supports: range, plan: Plan) -> Iterator[Callable[[], State]]:
            for start in range(0, len(supports), plan.chunk):
                part = supports[start : start + plan.chunk]
                drawn = cache(partial(schedule.draw, part))
                yield from (partial(run, task, part, drawn, plan) for task in tallies)

        def run(task: str, part: range, drawn: Callable[[], Drawn], plan: Plan) -> State:
            runner = self._runners[task]
            return state_of(
                task, runner.run(part, runner.tuned(drawn(), plan), tallies[task], plan)
            )

        while left:
            try:
                with closing(
                    ahead(lambda job: job(), work(left, self.plan), self.plan.workers)
                ) as done:
                    for states in zip(*[done] * len(tallies), strict=True):
                        count, left = len(left[: self.plan.chunk]), left[self.plan.chunk :]
                        yield {k: a for s in states for k, a in s.items()} | {
                            "done": np.array(count)
                        }
            except (jax.errors.JaxRuntimeError, MemoryError) as error:
                self._narrow(error)

    def _narrow(self, error: Exception) -> None:
        signs = ("resource_exhausted", "out of memory")
        if not isinstance(error, MemoryError) and not any(s in str(error).lower() for s in signs):
            raise error
        narrower = narrowed(self.plan)
        if narrower is None:
            raise InputError(
                "Memory ran out even with one support at a time. Use fewer rows with --max-rows, "
                "or smaller supports."
            ) from error
        self.plan = narrower
        _log.warning("Memory ran out. Going on in chunks of %d supports.", narrower.chunk)


def _secure(totals: Totals, checkpoints: Checkpoints, ending: bool) -> None:
    """Save if it is time. If any process was asked to end, all do, once the totals are saved."""
    ending = any(state["ending"] for state in cluster.gather({"ending": np.array(ending)}))
    cluster.on_primary(partial(checkpoints.save_if_due, totals, at_once=ending))
    if ending:
        message = "Asked to end. %s supports are saved, and the same command goes on from them."
        _log.warning(message, f"{totals.supports:,}")
        raise SystemExit(cluster.TERMINATED)
