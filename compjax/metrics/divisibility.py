"""Divisibility: does each cell of the grid have points that the readouts assign to it?"""

import math
from typing import Any, NamedTuple

import numpy as np

from compjax.metrics import checks
from compjax.metrics.factors import centre_within_concepts
from compjax.readouts.stacking import first_values
from compjax.seeds import Stream, generator

# Together they stay within 2,000 linear programmes.
PROGRAMMES, _BASELINE_PROGRAMMES = 1800, 200
# "Well above noise": below this the rank is left to the linear programmes.
_CLEAR_OF_NOISE = 10


class Boundaries(NamedTuple):
    """A readout in coordinates of its weights' span, less what solver noise could explain.

    The optimum lies in the span of the support, so anything outside it is noise and goes too.
    """

    weights: np.ndarray
    bias: np.ndarray
    noise: float


def fraction_by_rank(
    weights: np.ndarray, bias: np.ndarray, noise: float, sizes: tuple[int, ...]
) -> float | None:
    """With independent weights, just the cells of present values have regions. Else None."""
    present = np.add.reduceat(np.isfinite(bias), first_values(sizes), dtype=int)
    needed = int(np.sum(present - 1))
    if needed > weights.shape[1]:
        return None
    weights = weights.astype(float)
    floor = (_CLEAR_OF_NOISE * noise) ** 2
    if needed and np.linalg.eigvalsh(weights @ weights.T)[-needed] <= floor:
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


def divisible(
    weights: Any, bias: Any, cells: Any, *, sizes: tuple[int, ...], noise: float = 1e-9
) -> np.ndarray:
    """For each of the (cells, concepts) codes, whether the readout assigns any point to it.

    A witness point or a linear programme decides. Margins within `noise`, as a share of the
    weights' norm, do not count.

    >>> same_line = [[-1], [1], [-1], [1]]
    >>> divisible(same_line, [0, 0, 0, 0], [[0, 0], [0, 1]], sizes=(2, 2)).tolist()
    [True, False]
    """
    rows = centre_within_concepts(checks.real_matrix(weights, "weights", sum(sizes)), sizes)
    offsets = checks.stacked(bias, "bias", sizes, axis=0, ndim=1)
    boundaries = boundaries_of(rows, offsets, float(noise * np.linalg.norm(rows)))
    return np.array([has_region(boundaries, c, sizes)[0] for c in checks.cells(cells, sizes)])
