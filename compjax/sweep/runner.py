"""The host's side of a sweep: it feeds chunks of supports to the devices, from several threads."""

import logging
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from compjax.concepts.design import Role
from compjax.concepts.grid import Grid
from compjax.messages import InputError
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.transfer import auroc
from compjax.readouts import FitInfo, Readout
from compjax.readouts.features import Features
from compjax.readouts.logistic.curvature import Curvature, unknown_curvature
from compjax.readouts.logistic.sketch import is_dual
from compjax.seeds import Stream, generator
from compjax.settings import Settings
from compjax.sweep.kernels import (
    AXIS,
    Data,
    Jobs,
    Scores,
    curvature_at,
    descend_chunk,
    fit_chunk,
    put,
    score_chunk,
)
from compjax.sweep.plan import Plan, narrowed
from compjax.sweep.ridge import Continuous, RidgeScores, RidgeSweep

RolesOf = Callable[[int], np.ndarray]

_PILOTS = 4
# With fewer, supports curve so differently that each does better to measure its own.
_ROWS_A_VALUE_TO_SHARE = 12
_log = logging.getLogger("compjax")


class Chunk(NamedTuple):
    """Finished supports, on the host. Only `scores` still has its padding."""

    supports: range
    roles: np.ndarray
    readouts: Readout
    info: FitInfo
    scores: Scores
    auroc: np.ndarray
    ridge: RidgeScores | None


class Runner:
    """Fits and scores supports of one data set on all given devices."""

    def __init__(
        self,
        features: Features,
        grid: Grid,
        settings: Settings,
        plan: Plan,
        devices: Sequence[jax.Device],
        continuous: Continuous | None = None,
    ) -> None:
        self._grid, self._labels, self._settings, self.plan = grid, grid.labels, settings, plan
        self._mesh = Mesh(np.array(devices), (AXIS,))
        self._dtype = features.values.dtype
        self._row_padding = ((0, -len(self._labels) % plan.block), (0, 0))
        scalars = np.array(
            [settings.l2, features.radius, settings.tolerance, settings.learning_rate], self._dtype
        )
        padded = [np.pad(part, self._row_padding) for part in (features.values, self._labels)]
        with self._precision():
            self._data = Data(*self._put([*padded, *scalars]))
            columns = features.values.shape[1] + 1
            self._curvature = self._put(unknown_curvature(sum(grid.sizes), columns, self._dtype))
        self._ridge = None
        if continuous:
            self._ridge = RidgeSweep(self._data.features, continuous, self._mesh)

    def share_curvature(self, roles_of: RolesOf, total: int) -> None:
        """Measure the curvature on the first few supports, for all later fits to use.

        Their weights would make a warm start too. But what is left of that start decides tied
        predictions, and it has seen labels that later supports hold out.
        """
        sizes, most_rows = self._grid.sizes, self.plan.support_rows
        dual = is_dual(most_rows, self._data.features.shape[1] + 1, sizes)
        unlike = dual or most_rows < _ROWS_A_VALUE_TO_SHARE * max(sizes)
        if total < 4 * _PILOTS or unlike or self._settings.recipe == "paper":
            return
        curvatures, informed = [], []
        with self._precision():
            for start in range(0, _PILOTS, self.plan.chunk):
                pilots = range(_PILOTS)[start : start + self.plan.chunk]
                jobs = self._jobs(np.stack([roles_of(j) for j in pilots]))
                readouts, _ = jax.device_get(self._fit(jobs))
                for i in range(len(pilots)):
                    readout = Readout(readouts.weights[i], readouts.bias[i])
                    rows, weights = jobs.rows[i], jobs.row_weights[i]
                    curvatures.append(curvature_at(self._data, readout, rows, weights, sizes=sizes))
                    informed.append(np.isfinite(readout.bias))
            # A pilot that lacks a value knows nothing of its curvature.
            shares = np.array(informed) + 1e-9
            shares = (shares / shares.sum(axis=0)).astype(self._dtype)
            parts = zip(*jax.device_get(curvatures), strict=True)
            mean = Curvature(*(np.einsum("pv,pv...->v...", shares, np.stack(p)) for p in parts))
            self._curvature = self._put(mean)

    def fit_one(self, roles: np.ndarray, labels: np.ndarray | None) -> tuple[Readout, FitInfo]:
        data = self._data
        with self._precision():
            if labels is not None:
                data = data._replace(labels=self._put(np.pad(labels, self._row_padding)))
            fitted = jax.device_get(self._fit(self._jobs(roles[None]), data))
        return jax.tree.map(lambda part: part[0].copy(), fitted)

    def chunks(self, roles_of: RolesOf, supports: range) -> Iterator[Chunk]:
        """In order, so that sums never depend on which thread finished first.

        When memory runs out, the plan narrows and the supports that are left go on.
        """
        while supports:
            try:
                for chunk in self._pipeline(roles_of, supports):
                    supports = supports[len(chunk.supports) :]
                    yield chunk
            except (jax.errors.JaxRuntimeError, MemoryError) as error:
                self._narrow(error)

    def _narrow(self, error: Exception) -> None:
        signs = ("resource_exhausted", "out of memory")
        if not isinstance(error, MemoryError) and not any(s in str(error).lower() for s in signs):
            raise error
        narrower = narrowed(self.plan, self._mesh.size)
        if narrower is None:
            raise InputError(
                "Memory ran out even with one support at a time. Use fewer rows with --max-rows, "
                "or smaller supports."
            ) from error
        self.plan = narrower
        _log.warning("Memory ran out. Going on in chunks of %d supports.", narrower.chunk)

    def _pipeline(self, roles_of: RolesOf, supports: range) -> Iterator[Chunk]:
        pending: deque[Future[Chunk]] = deque()
        pool = ThreadPoolExecutor(self.plan.workers, "compjax")
        try:
            for start in range(0, len(supports), self.plan.chunk):
                part = supports[start : start + self.plan.chunk]
                pending.append(pool.submit(self._run, roles_of, part))
                if len(pending) >= 2 * self.plan.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _run(self, roles_of: RolesOf, supports: range) -> Chunk:
        roles = np.stack([roles_of(j) for j in supports])
        padded = np.pad(roles, ((0, self.plan.chunk - len(roles)), self._row_padding[0]))
        sizes = self._grid.sizes
        jobs = self._jobs(roles)
        with self._precision():
            readouts, info = self._fit(jobs)
            scores = score_chunk(
                self._data,
                readouts,
                self._put(padded, AXIS),
                sizes=sizes,
                block=self.plan.block,
                mesh=self._mesh,
            )
            fitted, scores = jax.device_get(((readouts, info), scores))
        readouts, info = jax.tree.map(lambda part: part[: len(roles)], fitted)
        ridge = self._ridge.run(jobs, padded, len(roles), self.plan) if self._ridge else None
        return Chunk(supports, roles, readouts, info, scores, self._auroc(scores, roles), ridge)

    def _auroc(self, scores: Scores, roles: np.ndarray) -> np.ndarray:
        # On the host: NumPy sorts many times faster than XLA does on a CPU.
        areas = np.full((len(roles), len(self._grid.sizes)), np.nan)
        binary = binary_concepts(self._grid.sizes)
        positive = np.ascontiguousarray(self._labels[:, binary].T == 1)
        for i in range(len(roles) if len(binary) else 0):
            rows = np.flatnonzero(roles[i] >= Role.DETERMINED)
            odds = np.asarray(scores.log_odds[i])
            areas[i, binary] = [
                auroc(o[rows], p[rows]) for o, p in zip(odds, positive, strict=True)
            ]
        return areas

    def _jobs(self, roles: np.ndarray) -> Jobs:
        shape = (self.plan.chunk, self.plan.support_rows)
        per_concept = len(self._grid.sizes) if self._settings.weight == "classes" else 1
        rows = np.zeros(shape, np.int32)
        weights = np.zeros((*shape, per_concept), self._dtype)
        steps = np.zeros(self.plan.chunk, np.int32)
        seeds = np.zeros((self.plan.chunk, 2), np.uint32)
        weights[:, 0] = 1
        for i, support in enumerate(roles):
            trained = np.flatnonzero(support == Role.TRAINED)
            rows[i, : len(trained)] = trained
            weights[i, : len(trained)] = self._row_weights(trained)
            steps[i] = self._settings.max_steps
            if self._settings.recipe == "paper":
                steps[i] = self._settings.epochs
                # From the support itself, so that its readout is the same wherever it comes up.
                index = zlib.crc32(trained.astype("<i8").tobytes())
                seeds[i] = generator(self._settings.seed, Stream.DESCENT, index).integers(
                    2**32, size=2
                )
        return Jobs(rows, weights, steps, seeds)

    def _row_weights(self, trained: np.ndarray) -> np.ndarray | float:
        if self._settings.weight == "rows":
            return 1.0
        by_cell = self._settings.weight == "cells"
        classes = [self._grid.row_cells[trained]] if by_cell else self._labels[trained].T
        return np.stack([1 / np.bincount(codes)[codes] for codes in classes], axis=1)

    def _fit(self, jobs: Jobs, data: Data | None = None) -> tuple[Readout, FitInfo]:
        shapes = {"sizes": self._grid.sizes, "batch": self.plan.batch, "mesh": self._mesh}
        data, jobs = data or self._data, self._put(jobs, AXIS)
        if self._settings.recipe == "paper":
            return descend_chunk(data, jobs, batch_size=self._settings.batch_size, **shapes)
        return fit_chunk(data, self._curvature, jobs, **shapes)

    def _put(self, arrays: Any, *axes: str) -> Any:
        return put(arrays, self._mesh, *axes)

    def _precision(self) -> AbstractContextManager[object]:
        # JAX keeps this setting for each thread.
        return jax.enable_x64(self._dtype == np.float64)
