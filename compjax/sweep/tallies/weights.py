"""Tallies of linear readouts' weights, on the host."""

import math
from typing import NamedTuple

import numpy as np

from compjax.arrays import share
from compjax.concepts.design import Role
from compjax.metrics.divisibility import (
    PROGRAMMES,
    boundaries_of,
    fraction_by_rank,
    sampled_fraction,
)
from compjax.metrics.stability import direction_totals, mean_cosine
from compjax.readouts import Readout, Status
from compjax.readouts.logistic.descent import SOFTMAX_SLOPE
from compjax.readouts.stacking import concept_reduce, spread
from compjax.seeds import Stream, generator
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
        total, count = direction_totals(*_centred(chunk, task), task.sizes)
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
        weights, noises = _centred(chunk, task)
        settled, sample = [], []
        for i, j in enumerate(chunk.supports):
            if np.isfinite(noise := float(np.linalg.norm(noises[:, i]))):
                own, bias = weights[:, i], chunk.models.bias[i]
                if (fraction := fraction_by_rank(own, bias, noise, task.sizes)) is None:
                    sample.append(sampled(task.seed, j, noise, bias, own))
                else:
                    settled.append(fraction)
        totals = {"counts": np.array([len(settled), sum(settled), len(sample)], float)}
        return Counts({}, totals | ({"sample": _thinned(sample, task)} if sample else {}))

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        return _thinned([*held, *new], task) if name == "sample" else held + new

    def finish(self, counts: Counts, task: Task) -> Divided:
        settled, settled_sum, unsettled = counts.overall["counts"]
        sample = counts.overall.get("sample", ())
        outcomes = [
            sampled_fraction(
                boundaries_of(entry[:, 4:], entry[:, 3], entry[0, 2]),
                task.sizes,
                PROGRAMMES // len(sample),
                generator(task.seed, Stream.DIVISIBILITY, 2 + int(entry[0, 1])),
            )
            for entry in sample
        ]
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


def _centred(chunk: Chunk, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """(values, supports, dim) weights less what a concept's present values share, and how far
    each concept's may lie from the optimum: infinitely far where its fit failed."""
    (weights, bias), info, sizes = chunk.models, chunk.info, task.sizes
    usable = np.isin(info.status, (Status.CONVERGED, Status.FINISHED)).T
    present = np.isfinite(bias).T & spread(usable, sizes)
    stacked = np.where(present[:, :, None], weights.transpose(1, 0, 2), 0).astype(float)
    rounding = 16 * np.finfo(weights.dtype).eps * np.sqrt(np.einsum("vsd,vsd->s", stacked, stacked))
    if task.labels.dtype.kind != "f":
        sums, counts = (concept_reduce(np.sum, part, sizes) for part in (stacked, present))
        stacked -= spread(share(sums, counts[:, :, None], 0), sizes) * present[:, :, None]
    noise = np.nan_to_num(info.error).T / (SOFTMAX_SLOPE * task.features.radius) + rounding
    return stacked, np.where(usable, noise, np.inf)
