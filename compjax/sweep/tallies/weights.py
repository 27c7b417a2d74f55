"""Tallies of linear readouts' weights."""

import math
from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, floats, namespace, safe_divide
from compjax.concepts.design import Role
from compjax.metrics.divisibility import (
    PROGRAMMES,
    boundaries_of,
    fractions_by_rank,
    sampled_fraction,
)
from compjax.metrics.stability import direction_totals, mean_cosine
from compjax.numerics.stacking import concept_of_value, spread
from compjax.progress import with_progress
from compjax.readouts import Readout, Status
from compjax.readouts.logistic.descent import SOFTMAX_SLOPE
from compjax.seeds import Stream, generator
from compjax.sweep.resident import fetch, resident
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

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        _, present, errors = _known(chunk, task)
        options = {"sizes": task.sizes, "softmax": task.labels.dtype.kind != "f"}
        total, count = fetch(_directions, chunk.models.weights, present, errors, **options)
        dim = task.features.values.shape[1]
        return Counts({}, {"total": total.sum(axis=0)[:, :dim], "count": count.sum(axis=0)})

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

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        weights, (bias, present, errors) = chunk.models.weights, _known(chunk, task)
        found = fetch(_settled_early, weights, bias, present, errors, sizes=task.sizes)
        fractions, noise = (np.array(part[: len(bias)]) for part in found)
        sample = []
        if len(left := np.flatnonzero(np.isnan(fractions) & np.isfinite(noise))):
            own = _centred(np.asarray(weights)[left], present[left], task.sizes)
            fractions[left] = fractions_by_rank(own, bias[left], noise[left], task.sizes)
            sample = [
                sampled(task.seed, chunk.supports[i], noise[i], bias[i], rows)
                for i, rows in zip(left, own, strict=True)
                if np.isnan(fractions[i])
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
        fraction = safe_divide(
            settled_sum + unsettled * safe_divide(fractions, len(sample), 0), settled + unsettled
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


def _known(chunk: Chunk, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The biases; whether each value has weights from a sound fit; and for each concept, how far
    its weights may lie from the optimum, which is infinite if the fit failed."""
    bias = np.asarray(chunk.models.bias)[: len(chunk.supports)]
    usable = np.isin(chunk.info.status, (Status.CONVERGED, Status.FINISHED))
    errors = np.nan_to_num(chunk.info.error) / (SOFTMAX_SLOPE * task.features.radius)
    return (
        bias,
        np.isfinite(bias) & spread(usable.T, task.sizes).T,
        np.where(usable, errors, np.inf),
    )


def _directions(
    weights: Numbers, present: Numbers, errors: Numbers, *, sizes: tuple[int, ...], softmax: bool
) -> tuple[Numbers, Numbers]:
    own = _centred(weights, present, sizes) if softmax else _zeroed(weights, present)
    total, count = direction_totals(own.swapaxes(0, 1), _noise(weights, present, errors).T, sizes)
    return total[None], count[None]


def _settled_early(
    weights: Numbers, bias: Numbers, present: Numbers, errors: Numbers, *, sizes: tuple[int, ...]
) -> tuple[Numbers, Numbers]:
    """Weights that are independent in their first columns are so in all, and that is quicker."""
    xp = namespace(weights)
    noise = xp.linalg.norm(_noise(weights, present, errors), axis=1)
    leading, sound = _centred(weights[:, :, : 2 * sum(sizes)], present, sizes), xp.isfinite(noise)
    fractions = fractions_by_rank(leading, bias, xp.where(sound, noise, 0), sizes)
    return xp.where(sound, fractions, np.nan), noise


def _zeroed(weights: Numbers, present: Numbers) -> Numbers:
    zero = np.zeros((), np.promote_types(weights.dtype, np.float32))
    return namespace(weights).where(present[:, :, None], weights, zero)


def _centred(weights: Numbers, present: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """(supports, values, dim) weights, less what a concept's present values share."""
    weights = _zeroed(weights, present)
    members = present[:, None, :] & (concept_of_value(sizes) == np.arange(len(sizes))[:, None])
    means = (
        safe_divide(members, members.sum(axis=2, keepdims=True), 0).astype(weights.dtype) @ weights
    )
    return weights - members.astype(weights.dtype).mT @ means


def _noise(weights: Numbers, present: Numbers, errors: Numbers) -> Numbers:
    """The errors, and what rounding adds to them."""
    xp = namespace(weights)
    squares = floats(xp.where(present, xp.vecdot(weights, weights), 0).sum(axis=1, keepdims=True))
    return errors + 16 * np.finfo(weights.dtype).eps * xp.sqrt(squares)
