"""One task on the devices: from the roles of a chunk's rows to its tallies' counts."""

import zlib
from collections.abc import Mapping
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from compjax.concepts.design import Role
from compjax.readouts import Learner, Readout
from compjax.seeds import Stream, generator
from compjax.sweep.kernels import AXIS, Jobs, fit_chunk, tally_chunk
from compjax.sweep.plan import Plan, devices_for, padded_dim
from compjax.sweep.resident import is_resident
from compjax.sweep.schedule import Drawn
from compjax.sweep.tallies.outcomes import Accuracies
from compjax.sweep.tally import Chunk, Counts, Tally, Task
from compjax.sweep.tuning import choose


class Runner:
    def __init__(self, task: Task, plan: Plan, version: str, twin: "Runner | None" = None) -> None:
        """A `twin` with the same features shares its copy of them on the devices."""
        self.task, self.learner, self.version = task, task.learner, version
        self._dtype = np.dtype(task.learner.precision or task.features.values.dtype)
        self._mesh = Mesh(np.array(devices_for(self._dtype)), (AXIS,))
        self._options = {"sizes": task.sizes, "mesh": self._mesh, "version": version}
        rows, self._real_dim = task.features.values.shape
        self._padding = (0, max(plan.rows - rows, -rows % plan.block))
        self.dim = padded_dim(task.learner, self._real_dim)
        self.masked = bool(plan.sharing and task.learner.shares_rows)
        same = twin and twin.task.features is task.features
        if twin and same and (twin._mesh, twin.dim) == (self._mesh, self.dim):
            self._features: Any = twin._features
        else:
            self._features = self._put(
                np.pad(task.features.values, (self._padding, (0, self.dim - self._real_dim)))
            )
        self._labels = self._put(np.pad(task.labels, (self._padding, (0, 0))))
        self._fit_labels = self._labels
        self._context: tuple[int, ...] = ()
        if task.learner.joint and task.context is not None:
            self._fit_labels = self._put(
                np.pad(np.hstack([task.labels, task.context]), (self._padding, (0, 0)))
            )
            self._context = tuple((task.context.max(axis=0) + 1).tolist())

    def tuned(self, drawn: Drawn, plan: Plan) -> Drawn:
        """With the option that each support chooses, if there is one to choose."""
        if (tuning := self.task.tuning) is None:
            return drawn

        def score(trials: Drawn) -> np.ndarray:
            counts = self.run(range(len(trials.roles)), trials, {"": Accuracies()}, plan)[""]
            return counts.per_support[tuning.score].mean(axis=1)

        chosen = choose(tuning, drawn, score, plan.chunk, self.task.seed)
        return drawn._replace(options={tuning.option: chosen})

    def fit_each(self, learner: Learner, drawn: Drawn, plan: Plan) -> list[tuple[Any, ...]]:
        """For each support: its model, features, labels, row weights and `FitInfo`."""
        fits, (features, labels) = [], jax.device_get((self._features, self._labels))
        for start in range(0, len(drawn.roles), plan.chunk):
            part = jax.tree.map(itemgetter(slice(start, start + plan.chunk)), drawn)
            jobs = self._jobs(part, plan)
            fitted = jax.device_get(self._fit(learner, jobs, plan))
            for i in range(len(part.roles)):
                model, info = jax.tree.map(itemgetter(i), fitted)
                rows = slice(None) if jobs.rows is None else jobs.rows[i]
                label_rows = rows if jobs.label_rows is None else jobs.label_rows[i]
                inputs = features[rows], labels[label_rows], jobs.row_weights[i]
                fits.append((model, *inputs, info))
        return fits

    def unpadded(self, models: Any) -> Any:
        if self.dim == self._real_dim:
            return models
        return Readout(models.weights[..., : self._real_dim], models.bias)

    def run(
        self, supports: range, drawn: Drawn, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        (models, info), roles = self._fit(self.learner, self._jobs(drawn, plan), plan), drawn.roles
        counting = {n: t for n, t in tallies.items() if type(t).update is not Tally.update}
        # A linear readout is scored alike whichever learner made it, and by the same code.
        scorer = Learner() if self.learner.linear else self.learner
        padded = np.pad(roles, ((0, plan.chunk - len(roles)), self._padding))
        with self._precision():
            shared = self._put(scorer), self._features, self._labels, self._put(counting)
            fitted = models, info, self._put(padded, AXIS)
            counted = tally_chunk(shared, fitted, width=plan.block, **self._options)
            counted = {name: counted.get(name, Counts()) for name in tallies}
            staying = {n for n, t in tallies.items() if plan.resident and is_resident(t.collect)}
            small = {name: counts[:2] for name, counts in counted.items()}
            small, info = jax.device_get((small, info))

        def real(arrays: Any) -> Any:
            return jax.tree.map(lambda part: np.asarray(part)[: len(roles)], arrays)

        def collect(name: str, tally: Tally) -> Counts:
            passing, own = counted[name].passing, models
            if name not in staying:
                passing = {key: part[..., : roles.shape[1]] for key, part in real(passing).items()}
                own = self.unpadded(real(models))
            per_support, overall = small[name]
            counts = Counts(
                real(per_support), self._merged(tally, overall, roles.shape[1]), passing
            )
            chunk = Chunk(supports, roles, own, real(info), drawn.sources, drawn.options)
            return tally.collect(counts, chunk, self.task)

        return {name: collect(name, tally) for name, tally in tallies.items()}

    def _merged(self, tally: Tally, overall: Mapping[str, np.ndarray], rows: int) -> dict[str, Any]:
        """Over the devices, and without padding."""

        def merged(name: str, parts: np.ndarray) -> np.ndarray:
            merge = partial(tally.merge, name, task=self.task)
            return parts[0] if len(parts) == 1 else reduce(merge, parts[1:], parts[0].astype(float))

        return {name: merged(name, parts[..., :rows]) for name, parts in overall.items()}

    def _jobs(self, drawn: Drawn, plan: Plan) -> Jobs:
        trained, classes = drawn.roles == Role.TRAINED.value, self.task.classes
        filled = np.zeros(
            (plan.chunk, len(self._labels) if self.masked else plan.support_rows), bool
        )

        def laid_out(numbers: np.ndarray) -> np.ndarray:
            table = np.zeros(filled.shape, np.int32)
            table[filled] = numbers
            return table

        rows = None
        if self.masked:
            filled[: len(trained), : trained.shape[1]] = trained
        else:
            supports, places = np.divmod(np.flatnonzero(trained), trained.shape[1])
            counts = np.bincount(supports, minlength=plan.chunk)
            filled[:] = np.arange(plan.support_rows) < counts[:, None]
            rows = laid_out(places)
        label_rows = None if drawn.sources is None else laid_out(drawn.sources[trained])
        weights, seeds = filled.astype(self._dtype), np.zeros((plan.chunk, 2), np.uint32)
        if classes is not None:
            weights = np.zeros((*filled.shape, classes.shape[1]), self._dtype)
            for i, own in enumerate(trained):
                labelled = own if drawn.sources is None else drawn.sources[i, own]
                for column, codes in enumerate(classes[labelled].T):
                    weights[i, filled[i], column] = 1 / np.bincount(codes)[codes]
            weights = weights[..., 0] if classes.shape[1] == 1 else weights
        for i, own in enumerate(trained if self.learner.random else ()):
            # From the support itself, so that its readout is the same wherever it comes up.
            index = zlib.crc32(np.flatnonzero(own).astype("<i8").tobytes())
            seeds[i] = generator(self.task.seed, Stream.DESCENT, index).integers(2**32, size=2)
        options = {
            n: np.resize(v, plan.chunk).astype(self._dtype) for n, v in drawn.options.items()
        }
        return Jobs(rows, label_rows, weights, seeds, options)

    def _fit(self, learner: Learner, jobs: Jobs, plan: Plan) -> Any:
        width = plan.sharing if self.masked else plan.batch
        options = {"width": width, "context": self._context, **self._options}
        with self._precision():
            shared = self._put(learner), self._features, self._fit_labels
            return fit_chunk(shared, self._put(jobs, AXIS), **options)

    def _put(self, arrays: Any, *axes: str) -> Any:
        """On every device, or split among them along `AXIS`."""
        with self._precision():
            return jax.device_put(arrays, NamedSharding(self._mesh, PartitionSpec(*axes)))

    def _precision(self) -> Any:
        # JAX keeps this setting for each thread.
        return jax.enable_x64(self._dtype == np.float64)
