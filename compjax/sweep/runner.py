"""One task on the devices: from the roles of a chunk's rows to its tallies' counts."""

import threading
import zlib
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from compjax import compiling
from compjax.arrays import Numbers
from compjax.concepts.design import Role
from compjax.concepts.splits import Splits
from compjax.numerics.features import Features
from compjax.readouts import Learner, Readout
from compjax.readouts.learner import Pilot, PilotFit
from compjax.seeds import Stream, generator
from compjax.sweep.drawn import Drawn, draw
from compjax.sweep.kernels import AXIS, Data, Fits, Fitted, Fitting, Jobs, fit_chunk, tally_chunk
from compjax.sweep.on_host import fit_on_host, fits_on_host, tally_on_host
from compjax.sweep.plan import Plan, devices_for, padded_dim
from compjax.sweep.resident import is_resident
from compjax.sweep.tallies.outcomes import Accuracies
from compjax.sweep.tally import Chunk, Counts, Tally
from compjax.sweep.task import Task
from compjax.sweep.tuning import choose
from compjax.sweep.vetting import is_own

# All tasks and sweeps on the same features share one copy on the devices, while those live.
_placed: WeakKeyDictionary[Features, dict[Hashable, jax.Array]] = WeakKeyDictionary()
_placing = threading.Lock()


class Runner:
    """Holds a task's arrays on the devices, and launches its programs.

    Its methods take the plan, since running out of memory narrows that.
    """

    def __init__(self, task: Task, plan: Plan, own_code: str) -> None:
        self._task = task
        self._own_code = own_code
        self._mesh = Mesh(np.array(devices_for(task.dtype)), (AXIS,))
        self._rows, self._dim = task.features.values.shape
        self._padded_rows = plan.rows
        self._padded_dim = padded_dim(task.view, self._dim, plan)
        self._on_host = fits_on_host(task.needs, compiling.platform())
        self._masked = plan.masked_batch > 0 and task.needs.shares_rows and not self._on_host

        self._scored_data = Data(self._place_features(), self._place_rows(task.labels))
        self._fitted_data = self._scored_data
        if task.context_sizes:
            labels = self._place_rows(task.labels_with_context)
            self._fitted_data = self._fitted_data._replace(labels=labels)
        if task.classes is not None:
            self._fitted_data = self._fitted_data._replace(classes=self._place_rows(task.classes))
        self._class_codes = 0 if task.classes is None else int(task.classes.max()) + 1
        self._learner = self._place_options(task.learner)

    def prepare(self, splits: Splits, plan: Plan, *, shares: bool) -> None:
        """Let the learner find what these supports can share."""
        task = self._task
        # Supports with options of their own have nothing to share. Nor have those that all step
        # together on one matrix, where a pilot takes as long as the sweep.
        at_once = self._masked and splits.total <= plan.masked_batch
        alone = not shares or task.tuning is not None or at_once
        pilot = Pilot(
            features=task.features,
            sizes=task.sizes,
            supports=1 if alone else splits.total,
            support_rows=plan.support_rows,
            fit_first=partial(self._fit_first, splits, plan),
            dim=self._dim if self._on_host else self._padded_dim,
            masked=self._masked,
        )
        with self._precision():
            self._learner = self._place_options(task.learner.prepare(pilot))

    def run(
        self, supports: range, drawn: Drawn, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        """Fit and tally up to a chunk of supports, each with the option that it chooses."""
        if self._task.needs.regresses:
            # Pairs are pairs of concepts, so every support scores all continuous factors.
            drawn = drawn._replace(scored_concepts=None)
        tuning = self._task.tuning
        if tuning is None:
            return self._run_as_given(supports, drawn, tallies, plan)

        def score(trials: Drawn) -> np.ndarray:
            numbers = range(len(trials.roles))
            counts = self._run_as_given(numbers, trials, {"scores": Accuracies()}, plan)
            # Concepts that a support does not score have no say in its choice.
            counted = True if trials.scored_concepts is None else trials.scored_concepts
            return np.asarray(np.mean(counts["scores"].per_support[tuning.score], 1, where=counted))

        chosen = choose(tuning, drawn, score, plan.chunk, self._task.seed)
        tuned = drawn._replace(options={tuning.option: chosen})
        return self._run_as_given(supports, tuned, tallies, plan)

    def _run_as_given(
        self, supports: range, drawn: Drawn, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        jobs = self._jobs(drawn, plan)
        fits = self._fit(self._learner, drawn, jobs, plan)
        sources = None if drawn.sources is None else jobs.sources
        fitted = Fitted(fits.models, fits.info, jobs.roles, sources, self._scored(drawn, plan))
        counted = self._count(fitted, len(supports), tallies, plan)

        real = partial(_first_on_host, len(supports))
        info = real(fits.info)
        # Fetched once, and only if a tally wants them on the host.
        host_models = cache(lambda: self._without_added_columns(real(fits.models)))
        collected = {}
        for name, tally in tallies.items():
            counts = counted.get(name, Counts())
            passing, models = counts.passing, fits.models
            if not (plan.resident and is_resident(tally.collect)):
                passing = {key: part[..., : self._rows] for key, part in real(passing).items()}
                models = host_models()
            overall = self._over_devices(tally, counts.overall)
            chunk = Chunk(
                supports=supports,
                roles=drawn.roles,
                models=models,
                info=info,
                sources=drawn.sources,
                options=drawn.options,
                scored_concepts=drawn.scored_concepts,
            )
            counts = Counts(real(counts.per_support), overall, passing)
            collected[name] = tally.collect(counts, chunk, self._task)
        return collected

    def _fit_first(
        self, splits: Splits, plan: Plan, learner: Learner, count: int
    ) -> list[PilotFit]:
        learner = self._place_options(learner)
        # Those that step together with them cost nothing more.
        count = min(max(count, self._lockstep(plan)), splits.total)
        pilots = []
        for start in range(0, count, plan.chunk):
            drawn = draw(splits, range(start, min(start + plan.chunk, count)))
            fits = jax.device_get(self._fit(learner, drawn, self._jobs(drawn, plan), plan))
            if self._on_host:
                fits = fits._replace(models=self._without_added_columns(fits.models))
            for place in range(len(drawn.roles)):
                fit = jax.tree.map(itemgetter(place), fits)
                pilots.append(PilotFit(fit.models, fit.info))
        return pilots

    def _lockstep(self, plan: Plan) -> int:
        """How many supports a device fits together."""
        return plan.masked_batch if self._masked else plan.batch

    def _jobs(self, drawn: Drawn, plan: Plan) -> Jobs:
        """Pad some supports to a chunk, and put it on the devices."""
        shape = plan.chunk, self._padded_rows
        sources = drawn.sources
        if sources is not None:
            sources = _padded(sources.astype(np.int32, copy=False), shape)
        elif plan.always_shuffles and self._masked:
            sources = np.broadcast_to(np.arange(self._padded_rows, dtype=np.int32), shape)
        options = {
            name: np.resize(values, plan.chunk).astype(self._task.dtype)
            for name, values in drawn.options.items()
        }
        roles = _padded(drawn.roles, shape)
        jobs: Jobs = self._place(Jobs(roles, sources, self._seeds(drawn, plan), options), AXIS)
        return jobs

    def _scored(self, drawn: Drawn, plan: Plan) -> jax.Array:
        """Which concepts each support of a chunk scores, on the devices."""
        scored = np.ones((plan.chunk, len(self._task.sizes)), bool)
        if drawn.scored_concepts is not None:
            scored[: len(drawn.roles)] = drawn.scored_concepts
        placed: jax.Array = self._place(scored, AXIS)
        return placed

    def _seeds(self, drawn: Drawn, plan: Plan) -> np.ndarray:
        """From each support's own rows, so that its readout is the same wherever it comes up."""
        seeds = np.zeros((plan.chunk, 2), np.uint32)
        if self._task.needs.random:
            for place, roles in enumerate(drawn.roles):
                rows = np.flatnonzero(roles == Role.TRAINED.value).astype("<i8")
                rng = generator(self._task.seed, Stream.DESCENT, zlib.crc32(rows.tobytes()))
                seeds[place] = rng.integers(2**32, size=2)
        return seeds

    def _fit(self, learner: Learner, drawn: Drawn, jobs: Jobs, plan: Plan) -> Fits:
        """A whole chunk's fits, on the devices, wherever they were computed."""
        if self._on_host:
            return self._fit_on_host(learner, drawn, plan)
        fitting = Fitting(
            sizes=self._task.sizes,
            context=self._task.context_sizes,
            dtype=self._task.dtype,
            gathered_rows=None if self._masked else plan.support_rows,
            class_codes=self._class_codes,
            width=self._lockstep(plan),
        )
        own_code = self._own_code if is_own(learner) else ""
        with self._precision():
            return fit_chunk(
                learner,
                self._fitted_data,
                jobs,
                fitting=fitting,
                mesh=self._mesh,
                own_code=own_code,
            )

    def _fit_on_host(self, learner: Learner, drawn: Drawn, plan: Plan) -> Fits:
        models, info = fit_on_host(learner, self._task, drawn, self._seeds(drawn, plan))
        values, concepts = sum(self._task.sizes), len(self._task.sizes)
        padded_models = Readout(
            weights=_padded(models.weights, (plan.chunk, values, self._padded_dim)),
            bias=_padded(models.bias, (plan.chunk, values)),
        )
        padded_info = jax.tree.map(partial(_padded, shape=(plan.chunk, concepts)), info)
        fits: Fits = self._place(Fits(padded_models, padded_info), AXIS)
        return fits

    def _count(
        self, fitted: Fitted, supports: int, tallies: Mapping[str, Tally], plan: Plan
    ) -> dict[str, Counts]:
        """Score all rows, for those tallies that look at them."""
        counting = {
            name: tally for name, tally in tallies.items() if type(tally).update is not Tally.update
        }
        if not counting:
            return {}
        # A linear readout is scored alike whichever learner made it, and by the same code.
        needs = self._task.needs
        is_linear = needs.linear and not needs.regresses
        scorer = Learner() if is_linear else self._learner
        has_own_code = is_own(scorer) or any(map(is_own, counting.values()))
        if plan.scores_on_host and is_linear and not has_own_code:
            data = jax.tree.map(np.asarray, self._scored_data)
            return tally_on_host(data, counting, _first_on_host(supports, fitted), self._task.sizes)
        with self._precision():
            return tally_chunk(
                scorer,
                self._scored_data,
                self._place(counting),
                fitted,
                sizes=self._task.sizes,
                block_rows=plan.block_rows,
                mesh=self._mesh,
                own_code=self._own_code if has_own_code else "",
            )

    def _over_devices(self, tally: Tally, overall: Mapping[str, Numbers]) -> dict[str, np.ndarray]:
        """Merge each device's totals, and drop the rows of padding."""
        merged = {}
        for name, padded in overall.items():
            first, *others = np.asarray(padded)[..., : self._rows]
            total = first.astype(float) if others else first
            for other in others:
                total = tally.merge(name, total, other, self._task)
            merged[name] = total
        return merged

    def _without_added_columns(self, models: PyTree) -> PyTree:
        if self._padded_dim == self._dim:
            return models
        return Readout(models.weights[..., : self._dim], models.bias)

    def _place_features(self) -> jax.Array:
        features = self._task.features
        shape = self._padded_rows, self._padded_dim
        with _placing:
            copies = _placed.setdefault(features, {})
            if (shape, self._mesh) not in copies:
                # Whatever this task computes in, another that shares them needs all their digits.
                with jax.enable_x64(True):
                    everywhere = NamedSharding(self._mesh, PartitionSpec())
                    padded = _padded(features.values, shape)
                    copies[shape, self._mesh] = jax.device_put(padded, everywhere)
            return copies[shape, self._mesh]

    def _place_rows(self, columns: np.ndarray) -> jax.Array:
        if columns.dtype.kind != "f":
            columns = columns.astype(np.int32, copy=False)
        placed: jax.Array = self._place(_padded(columns, (self._padded_rows, columns.shape[1])))
        return placed

    def _place_options(self, learner: Learner) -> Learner:
        """Give floats one type, since a Python float and NumPy's would compile apart."""
        if self._on_host:
            return learner

        def typed(leaf: Any) -> Any:
            is_number = isinstance(leaf, float | np.floating)
            return np.asarray(leaf, self._task.dtype) if is_number else leaf

        placed: Learner = self._place(jax.tree.map(typed, learner))
        return placed

    def _place(self, arrays: PyTree, *axes: str) -> PyTree:
        """Put arrays on every device, or split them among the devices along `AXIS`."""
        with self._precision():
            return jax.device_put(arrays, NamedSharding(self._mesh, PartitionSpec(*axes)))

    def _precision(self) -> AbstractContextManager[Any]:
        # JAX keeps this setting for each thread.
        return jax.enable_x64(self._task.dtype == np.float64)


def _first_on_host(supports: int, arrays: PyTree) -> PyTree:
    """Fetch arrays, without the supports that only fill the chunk."""
    return jax.tree.map(lambda part: np.asarray(part)[:supports], arrays)


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Add zeros up to a shape. An array that has it already is not copied."""
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
