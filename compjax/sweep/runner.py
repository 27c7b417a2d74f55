"""One task on the devices: from the roles of a chunk's rows to its tallies' counts."""

import zlib
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from compjax.concepts.design import Role
from compjax.readouts import Learner
from compjax.seeds import Stream, generator
from compjax.sweep.kernels import AXIS, Jobs, fit_chunk, tally_chunk
from compjax.sweep.plan import Plan, devices_for
from compjax.sweep.tally import Chunk, Counts, Tally, Task


class Runner:
    def __init__(self, task: Task, plan: Plan, version: str, twin: "Runner | None" = None) -> None:
        """A `twin` with the same features shares its copy of them on the devices."""
        self.task, self.learner, self.version = task, task.learner, version
        self._dtype = np.dtype(task.learner.precision or task.features.values.dtype)
        self._mesh = Mesh(np.array(devices_for(self._dtype)), (AXIS,))
        self._options = {"sizes": task.sizes, "mesh": self._mesh, "version": version}
        self._padding = (0, -len(task.labels) % plan.block)
        if twin and twin.task.features is task.features and twin._mesh == self._mesh:
            self._features: Any = twin._features
        else:
            self._features = self._put(np.pad(task.features.values, (self._padding, (0, 0))))
        self._labels = self._put(np.pad(task.labels, (self._padding, (0, 0))))

    def fit_each(self, learner: Learner, roles: np.ndarray, plan: Plan) -> list[tuple[Any, ...]]:
        """For each support: its model, features, labels, row weights and `FitInfo`."""
        fits = []
        for start in range(0, len(roles), plan.chunk):
            jobs = self._jobs(roles[start : start + plan.chunk], plan)
            fitted = jax.device_get(self._fit(learner, jobs, plan))
            for i, rows in enumerate(jobs.rows[: len(roles) - start]):
                model, info = jax.tree.map(partial(np.take, indices=i, axis=0), fitted)
                features, labels = self.task.features.values[rows], self.task.labels[rows]
                fits.append((model, features, labels, jobs.row_weights[i], info))
        return fits

    def run(
        self, supports: range, roles: np.ndarray, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        models, info = self._fit(self.learner, self._jobs(roles, plan), plan)
        counting = {n: t for n, t in tallies.items() if type(t).update is not Tally.update}
        # A linear readout is scored alike whichever learner made it, and by the same code.
        scorer = Learner() if self.learner.linear else self.learner
        padded = np.pad(roles, ((0, plan.chunk - len(roles)), self._padding))
        with self._precision():
            shared = self._put(scorer), self._features, self._labels, self._put(counting)
            fitted = models, info, self._put(padded, AXIS)
            counted = tally_chunk(shared, fitted, width=plan.block, **self._options)
            counted, *fitted = jax.device_get((counted, models, info))
        chunk = Chunk(supports, roles, *jax.tree.map(lambda part: part[: len(roles)], fitted))
        return {
            name: tally.collect(
                self._trim(tally, counted.get(name, Counts()), roles), chunk, self.task
            )
            for name, tally in tallies.items()
        }

    def _trim(self, tally: Tally, counts: Counts, roles: np.ndarray) -> Counts:
        """Without padding, and merged over the devices."""
        supports, rows = roles.shape

        def merged(name: str, parts: np.ndarray) -> np.ndarray:
            merge = partial(tally.merge, name, task=self.task)
            return parts[0] if len(parts) == 1 else reduce(merge, parts[1:], parts[0].astype(float))

        return Counts(
            {name: part[:supports] for name, part in counts.per_support.items()},
            {name: merged(name, parts[..., :rows]) for name, parts in counts.overall.items()},
            {name: part[:supports, ..., :rows] for name, part in counts.passing.items()},
        )

    def _jobs(self, roles: np.ndarray, plan: Plan) -> Jobs:
        classes, shape = self.task.classes, (plan.chunk, plan.support_rows)
        weights = np.zeros((*shape, 1 if classes is None else classes.shape[1]), self._dtype)
        rows, seeds = np.zeros(shape, np.int32), np.zeros((plan.chunk, 2), np.uint32)
        for i, support in enumerate(roles):
            trained = np.flatnonzero(support == Role.TRAINED)
            rows[i, : len(trained)] = trained
            weights[i, : len(trained)] = 1
            for column, codes in enumerate(() if classes is None else classes[trained].T):
                weights[i, : len(trained), column] = 1 / np.bincount(codes)[codes]
            # From the support itself, so that its readout is the same wherever it comes up.
            index = zlib.crc32(trained.astype("<i8").tobytes())
            seeds[i] = generator(self.task.seed, Stream.DESCENT, index).integers(2**32, size=2)
        return Jobs(rows, weights[..., 0] if weights.shape[2] == 1 else weights, seeds)

    def _fit(self, learner: Learner, jobs: Jobs, plan: Plan) -> Any:
        with self._precision():
            shared = self._put(learner), self._features, self._labels
            return fit_chunk(shared, self._put(jobs, AXIS), width=plan.batch, **self._options)

    def _put(self, arrays: Any, *axes: str) -> Any:
        """On every device, or split among them along `AXIS`."""
        with self._precision():
            return jax.device_put(arrays, NamedSharding(self._mesh, PartitionSpec(*axes)))

    def _precision(self) -> Any:
        # JAX keeps this setting for each thread.
        return jax.enable_x64(self._dtype == np.float64)
