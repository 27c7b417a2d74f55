"""Readouts over all supports and controls: checked first, then run."""

import hashlib
from collections.abc import Callable

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from compjax.concepts.design import Design, Role
from compjax.concepts.splits import Splits
from compjax.concepts.supports import SupportPredicate, supports_of_masks, supports_of_rule
from compjax.io.dataset import Dataset
from compjax.io.sources import read_masks
from compjax.limits import check_memory
from compjax.messages import InputError, Notice, byte_size
from compjax.readouts.features import Features
from compjax.results import Results
from compjax.sections import desiderata, readout_notices, readout_tables
from compjax.settings import Settings
from compjax.sweep.plan import Workload, make_plan
from compjax.sweep.runner import Chunk, RolesOf, Runner
from compjax.sweep.totals import Totals
from compjax.weights import Weights, weights_by_concept

Advance = Callable[[int], None]
_TABLE_BYTES_PER_FIT = 500


class Sweep:
    def __init__(
        self, dataset: Dataset, design: Design, settings: Settings, accept: SupportPredicate | None
    ) -> None:
        """Draw the supports, and refuse what cannot be run. Nothing is fitted yet."""
        grid = dataset.grid
        if settings.supports_from is None:
            supports = supports_of_rule(
                settings.rule,
                grid,
                design,
                wanted=settings.supports,
                seed=settings.seed,
                accept=accept,
            )
        elif accept is not None:
            raise InputError("`accept` filters the supports of a rule. Filter masks yourself.")
        else:
            masks = read_masks(settings.supports_from, dataset.input_rows)
            kept = masks if len(dataset.rows) == dataset.input_rows else masks[:, dataset.rows]
            supports = supports_of_masks(kept, grid, wanted=settings.supports)
        self._dataset, self._settings, self.supports = dataset, settings, supports
        self.splits = Splits(grid, design, supports, dataset.groups, settings.seed)

        each = _TABLE_BYTES_PER_FIT * len(grid.sizes)
        if settings.keep_weights:
            each += 16 * sum(grid.sizes) * dataset.embeddings.shape[1] + len(dataset.rows) // 4
        what = f"The results of {supports.total:,} supports"
        check_memory(each * supports.total, what, "Ask for fewer, or go without --keep-weights.")

        digest, self._support_rows = hashlib.sha256(), 0
        for j in range(supports.total):
            trained, scored = self.splits.sides(j)
            digest.update(np.packbits([trained, scored]).tobytes())
            self._support_rows = max(self._support_rows, int(np.count_nonzero(trained)))
        self._fingerprint = digest.hexdigest()

    def run(self, features: Features, results: Results, advance: Advance) -> None:
        settings, grid, total = self._settings, self._dataset.grid, self.supports.total
        self._features, self._runner = features, self._make_runner(features, results)
        kept: list[tuple[np.ndarray, ...]] = []

        def sweep(roles_of: RolesOf, count: int, *, keep: bool = False) -> Totals:
            totals = Totals(grid, count, features.values.shape[1], features.radius, settings.seed)
            for chunk in self._runner.chunks(roles_of, count):
                totals.add(chunk)
                if keep:
                    kept.append(self._stored(chunk))
                advance(len(chunk.supports))
            return totals

        # The host's matrices are small here, and idle BLAS threads would spin on XLA's cores.
        with threadpool_limits(1, "blas"):
            self._runner.share_curvature(self.splits.roles, total)
            totals = sweep(self.splits.roles, total, keep=settings.keep_weights)
            control = (
                sweep(self.splits.control_roles, settings.controls) if settings.controls else None
            )

        results.put("readouts.rule", self.supports.rule)
        results.put("readouts.fingerprint", self._fingerprint)
        desiderata.record(results, grid, totals, control, features.values.shape[1], settings.seed)
        readout_tables.record(results, grid, totals, self.supports)
        results.note(*readout_notices.notices(grid, totals, control, settings))
        if kept:
            names = ("weights", "biases", "support_masks")
            results.arrays |= dict(
                zip(names, map(np.concatenate, zip(*kept, strict=True)), strict=True)
            )

    def weights(self, j: int) -> Weights:
        readout, info = self._runner.fit_one(self.splits.roles(j))
        weights, bias = self._features.to_user(
            np.asarray(readout.weights), np.asarray(readout.bias)
        )
        values = {concept.name: concept.values for concept in self._dataset.grid.concepts}
        converged = np.asarray(info.converged)
        return weights_by_concept(values, weights, bias, converged, self._settings.unit_norm)

    def _make_runner(self, features: Features, results: Results) -> Runner:
        settings, grid, devices = self._settings, self._dataset.grid, jax.local_devices()
        if settings.precision == "float64" and devices[0].platform == "tpu":
            devices = jax.local_devices(backend="cpu")
        rows, dim = features.values.shape
        most = max(self.supports.total, settings.controls)
        work = Workload(rows, dim, grid.sizes, self._support_rows, most, features.values.itemsize)
        plan = make_plan(
            work, devices, budget=settings.memory_bytes(), chunk_size=settings.chunk_size
        )
        results.put("settings.devices", [f"{d.platform}: {d.device_kind}" for d in devices])
        results.put("readouts.chunk_size", plan.chunk)
        if plan.bytes_needed > plan.budget:
            message = (
                f"The sweep needs about {byte_size(plan.bytes_needed)} in chunks of {plan.chunk}, "
                f"over the budget of {byte_size(plan.budget)}. Raise --memory, or use --max-rows."
            )
            results.note(Notice("over_budget", None, message))
        return Runner(features, grid, settings, plan, devices)

    def _stored(self, chunk: Chunk) -> tuple[np.ndarray, ...]:
        weights, biases = self._features.to_user(*map(np.asarray, chunk.readouts))
        return weights, biases, np.packbits(chunk.roles == Role.TRAINED, axis=1)
