"""Tallies of linear readouts' weights."""

import math
from typing import ClassVar, NamedTuple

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
from compjax.readouts.status import weight_doubt
from compjax.seeds import Stream, generator
from compjax.sweep.resident import fetch, resident
from compjax.sweep.tally import Chunk, Counts, Tally
from compjax.sweep.task import Task

_CELLS_PER_SUPPORT = 90
# The columns of a support's entry in the sample of `Divisibility`, which has a row for each value.
_TICKET, _SUPPORT, _NOISE, _BIAS, _WEIGHTS = range(5)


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
        return Counts({"support_masks": np.packbits(chunk.roles == Role.TRAINED.value, axis=1)})


class Directions(Tally):
    """For each concept, the mean cosine between the weights of two supports that score it."""

    reads_unscored: ClassVar = False

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        known = _known(chunk, task)
        total, count = fetch(
            _directions,
            chunk.models.weights,
            known.present,
            # Only weights that are longer than their error have a direction.
            chunk.where_scored(known.errors, np.inf),
            sizes=task.sizes,
            softmax=not task.needs.regresses,
        )
        dim = task.features.values.shape[1]
        return Counts({}, {"total": total.sum(axis=0)[:, :dim], "count": count.sum(axis=0)})

    def finish(self, counts: Counts, task: Task) -> np.ndarray:
        return np.asarray(mean_cosine(counts.overall["total"], counts.overall["count"], task.sizes))


class Divided(NamedTuple):
    """The result of `Divisibility`."""

    fraction: float
    by_rank: int
    """Supports settled by the rank of their weights."""
    sampled_supports: int
    sampled_cells: int
    programmes: int


class Divisibility(Tally):
    """The share of cells that have a region. It gives a `Divided`.

    It is exact where the rank settles it, and a seeded sample stands for the other supports. It
    looks at no row, so it takes in all concepts, whichever a support scores.
    """

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        weights, sizes = chunk.models.weights, task.sizes
        bias, present, errors = _known(chunk, task)
        fractions, noise = fetch(_settled_early, weights, bias, present, errors, sizes=sizes)
        fractions = np.array(fractions[: len(bias)])
        noise = noise[: len(bias)]

        sample = []
        left = np.flatnonzero(np.isnan(fractions) & np.isfinite(noise))
        if len(left):
            centred = _centred(np.asarray(weights)[left], present[left], sizes)
            fractions[left] = fractions_by_rank(centred, bias[left], noise[left], sizes)
            sample = [
                sampled(task.seed, chunk.supports[place], noise[place], bias[place], own)
                for place, own in zip(left, centred, strict=True)
                if np.isnan(fractions[place])
            ]
        settled = fractions[~np.isnan(fractions)]
        totals = {"counts": np.array([len(settled), settled.sum(), len(sample)], float)}
        if sample:
            totals["sample"] = _thinned(sample, task)
        return Counts({}, totals)

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        return _thinned([*held, *new], task) if name == "sample" else held + new

    def finish(self, counts: Counts, task: Task) -> Divided:
        settled, settled_sum, unsettled = counts.overall["counts"]
        sample = counts.overall.get("sample", ())
        tests = []
        for entry in with_progress(sample, len(sample), "Supports tested for divisibility"):
            boundaries = boundaries_of(entry[:, _WEIGHTS:], entry[:, _BIAS], entry[0, _NOISE])
            rng = _generator(task.seed, int(entry[0, _SUPPORT]))
            tests.append(sampled_fraction(boundaries, task.sizes, PROGRAMMES // len(sample), rng))
        sampled_mean = safe_divide(sum(test.fraction for test in tests), len(tests), 0)
        fraction = safe_divide(settled_sum + unsettled * sampled_mean, settled + unsettled)
        return Divided(
            fraction=float(fraction),
            by_rank=int(settled),
            sampled_supports=len(tests),
            sampled_cells=sum(test.cells for test in tests),
            programmes=sum(test.programmes for test in tests),
        )


def sampled(seed: int, j: int, noise: float, bias: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Make support j's entry in the sample: one array, so that a checkpoint can hold it."""
    ticket = _generator(seed, j).random()
    return np.column_stack([np.tile([ticket, j, noise], (len(bias), 1)), bias, weights])


def _generator(seed: int, j: int) -> np.random.Generator:
    # The stream's first two indices serve the baseline.
    return generator(seed, Stream.DIVISIBILITY, 2 + j)


def _thinned(sample: list[np.ndarray], task: Task) -> np.ndarray:
    """Keep the lowest tickets, so that the sample is the same in whatever order supports arrive."""
    capacity = PROGRAMMES // min(math.prod(task.sizes), _CELLS_PER_SUPPORT)
    winners = sorted(sample, key=lambda entry: entry[0, _TICKET])[:capacity]
    # Weights that stayed on a device have its columns of padding.
    width = max(entry.shape[1] for entry in winners)
    return np.array([np.pad(entry, ((0, 0), (0, width - entry.shape[1]))) for entry in winners])


class _Known(NamedTuple):
    """What the host knows of a chunk's readouts, with supports first."""

    bias: np.ndarray
    present: np.ndarray
    """Whether each value has weights from a sound fit."""
    errors: np.ndarray
    """How far each concept's weights may lie from the optimum. Infinite, if the fit failed."""


def _known(chunk: Chunk, task: Task) -> _Known:
    bias = np.asarray(chunk.models.bias)[: len(chunk.supports)]
    usable = np.isin(chunk.info.status, (Status.CONVERGED, Status.FINISHED))
    errors = weight_doubt(chunk.info.error, task.features.radius)
    return _Known(
        bias=bias,
        present=np.isfinite(bias) & spread(usable.T, task.sizes).T,
        errors=np.where(usable, errors, np.inf),
    )


def _directions(
    weights: Numbers, present: Numbers, errors: Numbers, *, sizes: tuple[int, ...], softmax: bool
) -> tuple[Numbers, Numbers]:
    """The `direction_totals` of some supports, with a leading axis for the devices."""
    own = _centred(weights, present, sizes) if softmax else _zeroed(weights, present)
    total, count = direction_totals(own.swapaxes(0, 1), _noise(weights, present, errors).T, sizes)
    return total[None], count[None]


def _settled_early(
    weights: Numbers, bias: Numbers, present: Numbers, errors: Numbers, *, sizes: tuple[int, ...]
) -> tuple[Numbers, Numbers]:
    """Find the fractions that the first columns of the weights settle, and each support's noise.

    Weights that are independent in their first columns are so in all, and that is quicker to tell.
    """
    xp = namespace(weights)
    noise = xp.linalg.norm(_noise(weights, present, errors), axis=1)
    sound = xp.isfinite(noise)
    leading = _centred(weights[:, :, : 2 * sum(sizes)], present, sizes)
    fractions = fractions_by_rank(leading, bias, xp.where(sound, noise, 0), sizes)
    return xp.where(sound, fractions, np.nan), noise


def _zeroed(weights: Numbers, present: Numbers) -> Numbers:
    zero = np.zeros((), np.promote_types(weights.dtype, np.float32))
    return namespace(weights).where(present[:, :, None], weights, zero)


def _centred(weights: Numbers, present: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """(supports, values, dim) weights, less what a concept's present values share."""
    weights = _zeroed(weights, present)
    members = present[:, None, :] & (concept_of_value(sizes) == np.arange(len(sizes))[:, None])
    shares = safe_divide(members, members.sum(axis=2, keepdims=True), 0)
    means = shares.astype(weights.dtype) @ weights
    return weights - members.astype(weights.dtype).mT @ means


def _noise(weights: Numbers, present: Numbers, errors: Numbers) -> Numbers:
    """The errors, and what rounding adds to them."""
    xp = namespace(weights)
    squares = floats(xp.where(present, xp.vecdot(weights, weights), 0).sum(axis=1, keepdims=True))
    return errors + 16 * np.finfo(weights.dtype).eps * xp.sqrt(squares)
