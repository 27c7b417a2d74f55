"""Divisibility: does each cell of the grid have points that the readouts assign to it?"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from compjax.metrics.transfer import share
from compjax.readouts.stacking import first_values
from compjax.seeds import Stream, generator

# Together they stay within 2,000 linear programmes.
_PROGRAMMES, _BASELINE_PROGRAMMES = 1800, 200
_CELLS_PER_SUPPORT = 90
# "Well above noise": below this the rank is left to the linear programmes.
_CLEAR_OF_NOISE = 10


class Boundaries(NamedTuple):
    """A readout in coordinates of its weights' span, less what solver noise could explain.

    The optimum lies in the span of the support, so anything outside it is noise and goes too.
    """

    weights: np.ndarray
    bias: np.ndarray
    noise: float


class Divisibility(NamedTuple):
    fraction: float
    by_rank: int
    """Supports settled by the rank of their weights."""
    sampled_supports: int
    sampled_cells: int
    programmes: int


def fraction_by_rank(
    weights: np.ndarray, bias: np.ndarray, noise: float, sizes: tuple[int, ...]
) -> float | None:
    """With independent weights, just the cells of present values have regions. Else None."""
    present = np.add.reduceat(np.isfinite(bias), first_values(sizes), dtype=int)
    needed = int(np.sum(present - 1))
    if needed > weights.shape[1]:
        return None
    weights = weights.astype(float)
    if (
        needed
        and np.linalg.eigvalsh(weights @ weights.T)[-needed] <= (_CLEAR_OF_NOISE * noise) ** 2
    ):
        return None
    return float(np.prod(present / np.array(sizes)))


def boundaries_of(weights: np.ndarray, bias: np.ndarray, noise: float) -> Boundaries:
    left, singular, _ = np.linalg.svd(weights.astype(float), full_matrices=False)
    return Boundaries((left * singular)[:, singular > noise], bias.astype(float), noise)


def has_region(
    boundaries: Boundaries, cell: np.ndarray, sizes: tuple[int, ...]
) -> tuple[bool, bool]:
    """Whether the cell wins somewhere by more than noise, and whether that took a programme."""
    from scipy.optimize import linprog  # slow to import, seldom needed

    weights, bias, noise = boundaries
    winners = np.repeat(first_values(sizes) + cell, sizes)
    if not np.isfinite(bias[winners]).all():
        return False, False
    rivals = np.isfinite(bias) & (winners != np.arange(len(bias)))
    stacked = np.column_stack([weights, bias])
    margins = stacked[winners[rivals]] - stacked[rivals]

    def wins(point: np.ndarray) -> bool:
        # The last coordinate multiplies the bias; at 0 the point is a direction to infinity.
        return bool(np.all(margins @ point > 2 * noise * np.linalg.norm(point)))

    witness = np.linalg.lstsq(margins[:, :-1], 1 - margins[:, -1], rcond=None)[0]
    if wins(np.append(witness, 1)):
        return True, False
    columns = margins.shape[1]
    best = linprog(
        np.append(np.zeros(columns), -1),
        A_ub=np.column_stack([-margins, np.ones(len(margins))]),
        b_ub=np.zeros(len(margins)),
        bounds=[(-1, 1)] * (columns - 1) + [(0, 1), (0, None)],
    )
    if best.x is None:
        raise ArithmeticError(f"A linear programme for divisibility failed: {best.message}")
    return wins(best.x[:-1]), True


def sampled_fraction(
    boundaries: Boundaries, sizes: tuple[int, ...], most: int, rng: np.random.Generator
) -> tuple[float, int, int]:
    """The share of cells with a region, the cells tested, and the programmes solved."""
    if math.prod(sizes) <= most:
        cells = np.array(list(np.ndindex(sizes)))
    else:
        cells = rng.integers(0, sizes, (most, len(sizes)))
    found, solved = np.array([has_region(boundaries, cell, sizes) for cell in cells]).T
    return float(found.mean()), len(cells), int(solved.sum())


def random_baseline(sizes: tuple[int, ...], dim: int, seed: int) -> float:
    """What a readout of random weights scores: 1 as soon as there are q dimensions."""
    if dim >= sum(sizes) - len(sizes):
        return 1.0
    rng = generator(seed, Stream.DIVISIBILITY, 1)
    readout = Boundaries(rng.normal(size=(sum(sizes), dim)), rng.normal(size=sum(sizes)), 1e-9)
    return sampled_fraction(readout, sizes, _BASELINE_PROGRAMMES, rng)[0]


class DivisibilityTotals:
    """Exact shares where the rank settles them, and a seeded sample of the other supports."""

    def __init__(self, sizes: tuple[int, ...], seed: int) -> None:
        self._sizes, self._seed = sizes, seed
        self._capacity = _PROGRAMMES // min(math.prod(sizes), _CELLS_PER_SUPPORT)
        self._settled, self._settled_sum, self._open = 0, 0.0, 0
        self._sample: dict[tuple[float, int], Boundaries] = {}

    def add(self, j: int, weights: np.ndarray, bias: np.ndarray, noise: float) -> None:
        fraction = fraction_by_rank(weights, bias, noise, self._sizes)
        if fraction is not None:
            self._settled += 1
            self._settled_sum += fraction
            return
        self._open += 1
        self._offer(j, lambda: boundaries_of(weights, bias, noise))

    def state(self) -> dict[str, np.ndarray]:
        sample = [(j, *boundaries) for (_, j), boundaries in sorted(self._sample.items())]
        widest = max((entry[1].shape[1] for entry in sample), default=0)
        padded = [np.pad(entry[1], ((0, 0), (0, widest - entry[1].shape[1]))) for entry in sample]
        return {
            "counts": np.array([self._settled, self._settled_sum, self._open], float),
            "supports": np.array([entry[0] for entry in sample], np.int64),
            "weights": np.array(padded),
            "bias": np.array([entry[2] for entry in sample]),
            "noise": np.array([entry[3] for entry in sample]),
        }

    def absorb(self, state: Mapping[str, np.ndarray]) -> None:
        settled, settled_sum, unsettled = state["counts"].tolist()
        self._settled += int(settled)
        self._settled_sum += settled_sum
        self._open += int(unsettled)
        for i, j in enumerate(state["supports"].tolist()):
            weights = state["weights"][i][:, state["weights"][i].any(axis=0)]
            self._offer(j, partial(Boundaries, weights, state["bias"][i], float(state["noise"][i])))

    def _offer(self, j: int, boundaries: Callable[[], Boundaries]) -> None:
        # The lowest tickets win, so the sample is the same in whatever order supports arrive.
        ticket = (self._generator(j).random(), j)
        if len(self._sample) == self._capacity:
            if ticket > max(self._sample):
                return
            del self._sample[max(self._sample)]
        self._sample[ticket] = boundaries()

    def result(self) -> Divisibility:
        most = _PROGRAMMES // max(len(self._sample), 1)
        outcomes = [
            sampled_fraction(boundaries, self._sizes, most, self._generator(j))
            for (_, j), boundaries in sorted(self._sample.items())
        ]
        fractions, cells, programmes = np.reshape(outcomes, (-1, 3)).T
        estimated = self._open * fractions.mean() if outcomes else 0.0
        return Divisibility(
            fraction=float(share(self._settled_sum + estimated, self._settled + self._open)),
            by_rank=self._settled,
            sampled_supports=len(outcomes),
            sampled_cells=int(cells.sum()),
            programmes=int(programmes.sum()),
        )

    def _generator(self, j: int) -> np.random.Generator:
        return generator(self._seed, Stream.DIVISIBILITY, 2 + j)
