"""Tallies of linear readouts' weights, on the host."""

import math
from typing import NamedTuple

import numpy as np

from compjax.arrays import share
from compjax.concepts.design import Role
from compjax.metrics.divisibility import (
    PROGRAMMES,
    boundaries_of,
    fractions_by_rank,
    sampled_fraction,
)
from compjax.metrics.stability import direction_totals, mean_cosine
from compjax.readouts import Readout, Status
from compjax.readouts.logistic.descent import SOFTMAX_SLOPE
from compjax.readouts.stacking import first_values, spread
from compjax.seeds import Stream, generator
from compjax.sweep.progress import with_progress
from compjax.sweep.tally import Chunk, Counts, Tally, Task

_CELLS_PER_SUPPORT = 90


class Readouts(Tally):
    """Every support's `Readout`, in the coordinates of the embeddings."""

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        weights, biases = task.features.to_user(*chunk.models)
        return Counts({"weights": weights, "biases": biases})

    def finish(self, counts: Counts, task: Task) -> Readout:
        return Readout(counts.per_support["weights"], counts.per_support["biases"])


class Masks(Tally):
    """Every support's rows, as packed bits."""

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        return Counts({"support_masks": np.packbits(chunk.roles == Role.TRAINED, axis=1)})


class Directions(Tally):
    """For each concept, the mean cosine between two supports' weights."""

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        weights = _centred(chunk.models.weights, _present(chunk, task), task).swapaxes(0, 1)
        total, count = direction_totals(weights, _noise(chunk, task), task.sizes)
        return Counts({}, {"total": total, "count": count})

    def finish(self, counts: Counts, task: Task) -> np.ndarray:
        return mean_cosine(counts.overall["total"], counts.overall["count"], task.sizes)


class Divided(NamedTuple):
    fraction: float
    by_rank: int
    """Supports settled by the rank of their weights."""
    sampled_supports: int
    sampled_cells: int
    programmes: int


class Divisibility(Tally):
    """The share of cells that have a region. It gives a `Divided`.

    It is exact where the rank settles it, and a seeded sample stands for the other supports. Each
    sampled one is a (values, 4 + dim) array: its ticket, index, noise, bias and weights.
    """

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        (weights, bias), present = chunk.models, _present(chunk, task)
        noise = np.linalg.norm(_noise(chunk, task), axis=0)
        fractions, left = np.full(len(bias), np.nan), np.flatnonzero(np.isfinite(noise))
        # Weights that are independent in their first columns are so in all, and that is quicker.
        for columns in dict.fromkeys([min(2 * bias.shape[1], weights.shape[2]), weights.shape[2]]):
            own = _centred(weights[left, :, :columns], present[left], task)
            fractions[left] = fractions_by_rank(own, bias[left], noise[left], task.sizes)
            unsettled = np.isnan(fractions[left])
            left, own = left[unsettled], own[unsettled]
        sample = [
            sampled(task.seed, chunk.supports[i], noise[i], bias[i], rows)
            for i, rows in zip(left, own, strict=True)
        ]
        settled = fractions[~np.isnan(fractions)]
        totals = {"counts": np.array([len(settled), settled.sum(), len(sample)], float)}
        return Counts({}, totals | ({"sample": _thinned(sample, task)} if sample else {}))

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        return _thinned([*held, *new], task) if name == "sample" else held + new

    def finish(self, counts: Counts, task: Task) -> Divided:
        settled, settled_sum, unsettled = counts.overall["counts"]
        sample = counts.overall.get("sample", ())
        outcomes = []
        for entry in with_progress(sample, len(sample), "Supports tested for divisibility"):
            boundaries = boundaries_of(entry[:, 4:], entry[:, 3], entry[0, 2])
            rng = generator(task.seed, Stream.DIVISIBILITY, 2 + int(entry[0, 1]))
            outcomes.append(
                sampled_fraction(boundaries, task.sizes, PROGRAMMES // len(sample), rng)
            )
        fractions, cells, programmes = np.reshape(outcomes, (-1, 3)).sum(axis=0)
        fraction = share(
            settled_sum + unsettled * share(fractions, len(sample), 0), settled + unsettled
        )
        return Divided(float(fraction), int(settled), len(sample), int(cells), int(programmes))


def sampled(seed: int, j: int, noise: float, bias: np.ndarray, weights: np.ndarray) -> np.ndarray:
    ticket = generator(seed, Stream.DIVISIBILITY, 2 + j).random()
    return np.column_stack([np.tile([ticket, j, noise], (len(bias), 1)), bias, weights])


def _thinned(sample: list[np.ndarray], task: Task) -> np.ndarray:
    """The lowest tickets win, so the sample is the same in whatever order supports arrive."""
    capacity = PROGRAMMES // min(math.prod(task.sizes), _CELLS_PER_SUPPORT)
    kept = sorted(sample, key=lambda entry: entry[0, 0])[:capacity]
    width = max(entry.shape[1] for entry in kept)
    return np.array([np.pad(entry, ((0, 0), (0, width - entry.shape[1]))) for entry in kept])


def _usable(chunk: Chunk) -> np.ndarray:
    return np.isin(chunk.info.status, (Status.CONVERGED, Status.FINISHED)).T


def _present(chunk: Chunk, task: Task) -> np.ndarray:
    """(supports, values): whether a value has weights, from a fit that did not fail."""
    return np.isfinite(chunk.models.bias) & spread(_usable(chunk), task.sizes).T


def _centred(weights: np.ndarray, present: np.ndarray, task: Task) -> np.ndarray:
    """(supports, values, dim) weights, less what a concept's present values share."""
    weights = np.array(weights, np.promote_types(weights.dtype, np.float32))
    weights[~present] = 0
    if task.labels.dtype.kind != "f":
        for start, size in zip(first_values(task.sizes), task.sizes, strict=True):
            own, counted = weights[:, start : start + size], present[:, None, start : start + size]
            own -= share(counted, counted.sum(axis=2, keepdims=True), 0).astype(own.dtype) @ own
        weights[~present] = 0
    return weights


def _noise(chunk: Chunk, task: Task) -> np.ndarray:
    """(concepts, supports): how far weights may lie from the optimum; infinite if a fit failed."""
    weights = chunk.models.weights
    squares = np.where(_present(chunk, task), np.vecdot(weights, weights), 0).sum(axis=1)
    rounding = 16 * np.finfo(weights.dtype).eps * np.sqrt(squares, dtype=float)
    noise = np.nan_to_num(chunk.info.error).T / (SOFTMAX_SLOPE * task.features.radius) + rounding
    return np.where(_usable(chunk), noise, np.inf)
