"""Readouts over all supports and controls: checked first, then run."""

import hashlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from compjax.analysis import desiderata, readout_notices, readout_tables, ridge_readouts
from compjax.concepts.design import Design, Role
from compjax.concepts.splits import Splits
from compjax.concepts.supports import SupportPredicate, supports_of_masks, supports_of_rule
from compjax.io.checkpoint import Checkpoints
from compjax.io.dataset import Dataset
from compjax.io.sources import read_masks
from compjax.limits import check_memory
from compjax.messages import InputError, Notice, Occupied, byte_size
from compjax.readouts.features import Features, raw_features
from compjax.results import Results
from compjax.settings import Settings
from compjax.sweep import cluster
from compjax.sweep.plan import Plan, Workload, make_plan
from compjax.sweep.runner import RolesOf, Runner
from compjax.sweep.totals import Totals
from compjax.weights import Weights, weights_by_concept

Advance = Callable[[int], None]
_TABLE_BYTES_PER_FIT = 500
# Hosts exchange their totals after this many chunks on each thread.
_ROUND_CHUNKS = 16
# A finished sweep that took less is quicker to run again than to store and extend.
_WORTH_KEEPING_SECONDS = 5.0
_log = logging.getLogger("compjax")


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
        self._checkpoints: Checkpoints | None = None
        self._restored: cluster.State | None = None

        each = _TABLE_BYTES_PER_FIT * len(grid.sizes)
        if settings.keep_weights:
            each += 16 * sum(grid.sizes) * dataset.embeddings.shape[1] + len(dataset.rows) // 4
        what = f"The results of {supports.total:,} supports"
        check_memory(each * supports.total, what, "Ask for fewer, or go without --keep-weights.")

        self._support_rows = 0
        self._checksums = np.empty(supports.total, "<u8")
        for j in range(supports.total):
            trained, scored = self.splits.sides(j)
            digest = hashlib.blake2b(np.packbits([trained, scored]).tobytes(), digest_size=8)
            self._checksums[j] = int.from_bytes(digest.digest(), "little")
            self._support_rows = max(self._support_rows, int(np.count_nonzero(trained)))

    def fingerprint(self, count: int | None = None) -> str:
        """Of the first supports, or of all."""
        return hashlib.sha256(self._checksums[:count].tobytes()).hexdigest()

    def plan(self) -> tuple[Plan, list[jax.Device]]:
        settings, dataset, devices = self._settings, self._dataset, jax.local_devices()
        if settings.precision == "float64" and devices[0].platform == "tpu":
            devices = jax.local_devices(backend="cpu")
        rows, dim = dataset.embeddings.shape
        work = Workload(
            rows,
            dim if settings.recipe == "paper" else min(rows, dim),
            dataset.grid.sizes,
            self._support_rows,
            max(self.supports.total, settings.controls),
            np.dtype(settings.precision).itemsize,
        )
        budget = settings.memory_bytes()
        return make_plan(work, devices, budget=budget, chunk_size=settings.chunk_size), devices

    def resume(self, folder: Path, identity: dict[str, Any], *, restart: bool) -> None:
        """Keep checkpoints in this folder, and go on from the one that is there."""
        self._checkpoints = checkpoints = Checkpoints(folder, identity)

        def restore() -> cluster.State:
            state = {} if restart else checkpoints.restore(self.supports.total)
            # A predicate or a file of masks can change without its name changing.
            done = len(state.get("per_support.accuracy", ()))
            if done and state["supports"].item() != self.fingerprint(done):
                if state["unfinished"]:
                    raise Occupied(
                        f"{folder} holds an unfinished run on other supports. Choose another "
                        "folder, or discard that run with --restart."
                    )
                state = {}
            if not state:
                checkpoints.discard()
            return state

        self._restored = cluster.on_primary(restore)

    def run(self, features: Features, results: Results, advance: Advance) -> None:
        settings, dataset, grid = self._settings, self._dataset, self._dataset.grid
        if settings.recipe == "paper":
            scaling = {"unit_norm": settings.unit_norm, "standardize": settings.standardize}
            features = raw_features(dataset.embeddings, features, **scaling)
        first = np.flatnonzero(self.splits.sides(0)[0])
        continuous = ridge_readouts.prepare(dataset, features, first, settings)
        plan, devices = self.plan()
        _record_plan(results, plan, devices)
        self._features = features
        self._runner = Runner(features, grid, settings, plan, devices, continuous)

        totals = self._totals(range(self.supports.total), keep=settings.keep_weights)
        if self._restored:
            totals.absorb(self._restored)
            _log.info("Going on from a checkpoint of %s supports.", f"{totals.supports:,}")
            advance(totals.supports)
        results.put("settings.resumed_supports", totals.supports)
        self._restored = None
        control = self._totals(range(settings.controls), keep=False) if settings.controls else None
        # The host's matrices are small here, and idle BLAS threads would spin on XLA's cores.
        with threadpool_limits(1, "blas"):
            self._runner.share_curvature(self.splits.roles, self.supports.total)
            self._fill_with_checkpoints(totals, advance)
            if control:
                self._fill(control, self.splits.control_roles, settings.controls, advance)

        results.put("readouts.rule", self.supports.rule)
        results.put("readouts.fingerprint", self.fingerprint())
        desiderata.record(results, grid, totals, control, features.values.shape[1], settings)
        readout_tables.record(results, grid, totals, self.supports)
        results.note(*readout_notices.notices(grid, totals, control, settings))
        if continuous:
            ridge_readouts.record(results, dataset, features, continuous, totals, control)
        if settings.keep_weights:
            results.arrays |= {k: totals.kept[k] for k in ("weights", "biases", "support_masks")}

    def weights(self, j: int, labels: np.ndarray | None = None) -> Weights:
        """Support j's readouts, fitted to the data's labels or to others."""
        roles = np.where(self.splits.sides(j)[0], Role.TRAINED, Role.UNUSED)
        readout, info = self._runner.fit_one(roles, labels)
        weights, bias = self._features.to_user(*map(np.asarray, readout))
        values = {concept.name: concept.values for concept in self._dataset.grid.concepts}
        converged = np.asarray(info.converged)
        return weights_by_concept(values, weights, bias, converged, self._settings.unit_norm)

    def _totals(self, supports: range, *, keep: bool) -> Totals:
        dataset, seed = self._dataset, self._settings.seed
        factors = len(dataset.continuous)
        return Totals(dataset.grid, self._features, supports, factors=factors, seed=seed, keep=keep)

    def _fill_with_checkpoints(self, totals: Totals, advance: Advance) -> None:
        checkpoints, wanted = self._checkpoints, self.supports.total
        every = self._settings.checkpoint_every
        started = saved = time.monotonic()
        resumed = totals.supports > 0

        def save_if_due() -> None:
            nonlocal saved
            if checkpoints is None:
                return
            if totals.supports == wanted:
                due = resumed or time.monotonic() - started >= min(every, _WORTH_KEEPING_SECONDS)
            else:
                # Saving may take a twentieth of the time, unless it was asked for at every step.
                pause = every and max(every, 20 * checkpoints.seconds_to_save)
                due = time.monotonic() - saved >= pause
            if due:
                about = {
                    "supports": np.array(self.fingerprint(totals.supports)),
                    "unfinished": np.array(totals.supports < wanted),
                }
                checkpoints.save(totals.state() | about, totals.supports, wanted)
                saved = time.monotonic()

        def step(count: int) -> None:
            cluster.on_primary(save_if_due)
            advance(count)

        self._fill(totals, self.splits.roles, wanted, step, keep=self._settings.keep_weights)

    def _fill(
        self, totals: Totals, roles_of: RolesOf, wanted: int, step: Advance, *, keep: bool = False
    ) -> None:
        """Add the supports that are missing. `step` is called whenever `totals` has grown."""
        runner, hosts = self._runner, jax.process_count()
        if hosts == 1:
            for chunk in runner.chunks(roles_of, range(totals.supports, wanted)):
                totals.add(chunk)
                step(len(chunk.supports))
            return
        own = np.array(runner.plan.chunk * runner.plan.workers * _ROUND_CHUNKS)
        most = max(int(state["span"]) for state in cluster.gather({"span": own}))
        while left := range(before := totals.supports, wanted):
            span = min(most, -(-len(left) // hosts))
            share = left[jax.process_index() * span :][:span]
            part = self._totals(share, keep=keep)
            for chunk in runner.chunks(roles_of, share):
                part.add(chunk)
            for state in cluster.gather(part.state()):
                totals.absorb(state)
            step(totals.supports - before)


def _record_plan(results: Results, plan: Plan, devices: list[jax.Device]) -> None:
    everywhere = jax.devices(devices[0].platform)
    results.put("settings.devices", [f"{d.platform}: {d.device_kind}" for d in everywhere])
    results.put("settings.processes", jax.process_count())
    results.put("readouts.chunk_size", plan.chunk)
    if plan.bytes_needed > plan.budget:
        message = (
            f"The sweep needs about {byte_size(plan.bytes_needed)} in chunks of {plan.chunk}, "
            f"over the budget of {byte_size(plan.budget)}. Raise --memory, or use --max-rows."
        )
        results.note(Notice("over_budget", None, message))
