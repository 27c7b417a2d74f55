"""The loop: it feeds chunks of supports to the devices, on every host, and adds them up."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial

import jax
import numpy as np

from compjax import compiling
from compjax.concepts.splits import Splits
from compjax.messages import InputError
from compjax.progress import Advance
from compjax.sweep import cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.drawn import draw
from compjax.sweep.plan import Plan, narrowed
from compjax.sweep.runner import Runner
from compjax.sweep.task import Task
from compjax.sweep.totals import State, Tallies, Totals, state_of
from compjax.threads import ahead, one_blas_thread

# Hosts exchange their totals after this many chunks on each thread.
_ROUND_CHUNKS = 2
# The first call of a compiled function raises JAX's own error, and later calls a ValueError.
_MEMORY_ERRORS = (jax.errors.JaxRuntimeError, ValueError, MemoryError)
_SIGNS_OF_NO_MEMORY = ("resource_exhausted", "out of memory")
_log = logging.getLogger("compjax")


class Loop:
    """Some tasks on the same rows, ready to run on any supports that fit the plan.

    The first run puts the tasks on the devices. Several threads may run at the same time.
    """

    def __init__(
        self, tasks: Mapping[str, Task], splits: Splits, plan: Plan, own_code: str, *, shares: bool
    ) -> None:
        """If their supports share anything, learners prepare themselves on those of `splits`."""
        self.tasks = tasks
        self.plan = plan
        self.own_code = own_code
        self._splits = splits
        self._shares = shares
        self._runners: dict[str, Runner] = {}
        self._lock = threading.RLock()

    def run(
        self,
        splits: Splits,
        tallies: Tallies,
        *,
        workers: int | None = None,
        advance: Advance | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> Totals:
        """Tally all supports, on at most `workers` threads."""
        advance = advance or (lambda _: None)
        totals = Totals(self.tasks, tallies, splits.total)
        if checkpoints and checkpoints.resume(totals):
            _log.info("Going on from a checkpoint of %s supports.", f"{totals.supports:,}")
            advance(totals.supports)
        left = range(totals.supports, splits.total)
        chunks = partial(self._chunks, splits, tallies, workers)
        # One support is fitted by each host alone, so that any may ask for it without the others.
        alone = jax.process_count() == 1 or splits.total == 1

        with ExitStack() as held:
            held.enter_context(compiling.as_one_run())
            # The host's matrices are small here, and idle BLAS threads would spin on XLA's cores.
            held.enter_context(one_blas_thread())
            ending = held.enter_context(cluster.noting_termination()) if checkpoints else None
            for state in chunks(left) if alone else self._of_all_hosts(chunks, tallies, left):
                totals.absorb(state)
                advance(int(state["done"]))
                if checkpoints and ending:
                    _secure(totals, checkpoints, ending.is_set())
        return totals

    def _of_all_hosts(
        self, chunks: Callable[[range], Iterator[State]], tallies: Tallies, left: range
    ) -> Iterator[State]:
        """Share the supports out in rounds, and give every host the totals of all, in order."""
        hosts = jax.process_count()
        wanted = np.array(self.plan.chunk * self.plan.workers * _ROUND_CHUNKS)
        most = max(int(state["span"]) for state in cluster.gather({"span": wanted}))
        while left:
            span = min(most, -(-len(left) // hosts))
            start = jax.process_index() * span
            own = Totals(self.tasks, tallies, span)
            for state in chunks(left[start : start + span]):
                own.absorb(state)
            yield from cluster.gather(own.state())
            left = left[span * hosts :]

    def _chunks(
        self, splits: Splits, tallies: Tallies, workers: int | None, left: range
    ) -> Iterator[State]:
        """Run chunks on threads, and yield them in order, so that sums are always the same.

        When memory runs out, the plan narrows and the supports that are left go on.
        """
        while left:
            plan = self.plan
            try:
                runners = {name: self._runner(name, plan) for name in tallies}
                parts = _in_parts(left, plan.chunk)
                run_chunk = partial(_run_chunk, runners, splits, tallies, plan)
                threads = min(plan.workers, workers or plan.workers)
                with closing(ahead(run_chunk, parts, threads)) as states:
                    for state in states:
                        left = left[int(state["done"]) :]
                        yield state
            except _MEMORY_ERRORS as error:
                if not _lacks_memory(error):
                    raise
                self._narrow(plan, error)

    def _runner(self, name: str, plan: Plan) -> Runner:
        with self._lock:
            if name not in self._runners:
                runner = Runner(self.tasks[name], plan, self.own_code)
                with _counting_on(plan):
                    runner.prepare(self._splits, plan, shares=self._shares)
                self._runners[name] = runner
            return self._runners[name]

    def _narrow(self, failed: Plan, error: Exception) -> None:
        with self._lock:
            if self.plan is not failed:
                return  # Another run has narrowed it since.
            narrower = narrowed(failed)
            if narrower is None:
                raise InputError(
                    "Memory ran out even with one support at a time. Use fewer rows with "
                    "--max-rows, or smaller supports."
                ) from error
            self.plan = narrower
        _log.warning("Memory ran out. Going on in chunks of %d supports.", narrower.chunk)


def _in_parts(supports: range, size: int) -> Iterator[range]:
    for start in range(0, len(supports), size):
        yield supports[start : start + size]


def _run_chunk(
    runners: Mapping[str, Runner], splits: Splits, tallies: Tallies, plan: Plan, supports: range
) -> State:
    drawn = draw(splits, supports)
    state = {"done": np.array(len(supports))}
    with _counting_on(plan):
        for task, runner in runners.items():
            state |= state_of(task, runner.run(supports, drawn, tallies[task], plan))
    return state


def _counting_on(plan: Plan) -> AbstractContextManager[None]:
    """Say how much memory the plan allows the programs that this thread launches."""
    return compiling.counting_on(plan.shared_bytes + plan.worker_bytes)


def _lacks_memory(error: Exception) -> bool:
    if isinstance(error, InputError):
        return False
    message = str(error).lower()
    return isinstance(error, MemoryError) or any(sign in message for sign in _SIGNS_OF_NO_MEMORY)


def _secure(totals: Totals, checkpoints: Checkpoints, ending: bool) -> None:
    """Save if it is time. If any process was asked to end, all do, once the totals are saved."""
    ending = any(state["ending"] for state in cluster.gather({"ending": np.array(ending)}))
    cluster.on_primary(partial(checkpoints.save_if_due, totals, at_once=ending))
    if ending:
        message = "Asked to end. %s supports are saved, and the same command goes on from them."
        _log.warning(message, f"{totals.supports:,}")
        raise SystemExit(cluster.TERMINATED)
