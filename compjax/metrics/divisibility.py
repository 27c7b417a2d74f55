"""Divisibility: does each cell of the grid have points that the readouts assign to it?"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lstsq
from scipy.linalg.lapack import dpotrf

from compjax.arrays import Numbers, namespace, traced
from compjax.metrics import checks
from compjax.metrics.factors import centre_within_concepts
from compjax.numerics.scaling import in_range
from compjax.numerics.stacking import concept_of_value, concept_reduce, first_values
from compjax.seeds import Stream, generator

# Together they stay within 2,000 programmes.
PROGRAMMES, _BASELINE_PROGRAMMES = 1800, 200
# "Well above noise": below this the rank is left to the programmes.
_CLEAR_OF_NOISE = 10


class Boundaries(NamedTuple):
    """A readout in coordinates of its weights' span, less what solver noise could explain.

    The optimum lies in the span of the support, so anything outside it is noise and goes too.
    """

    weights: np.ndarray
    bias: np.ndarray
    noise: float


def fractions_by_rank(
    weights: Numbers, bias: Numbers, noise: Numbers, sizes: tuple[int, ...]
) -> Numbers:
    """Find each support's share of cells with a region, where the rank of its weights settles it.

    The weights are (supports, values, dim), and centred within each concept.
    With independent weights, just the cells of present values have regions. Else it is NaN.
    """
    xp = namespace(weights)
    concepts = concept_of_value(sizes)
    values = sum(sizes)
    present = xp.isfinite(bias)
    weights = weights.astype(float)
    counts = concept_reduce(xp.sum, present.T, sizes).T
    grams = weights @ weights.mT
    traces = xp.trace(grams, axis1=1, axis2=2)
    floors = (_CLEAR_OF_NOISE * noise) ** 2 + 4 * np.finfo(grams.dtype).eps * values * traces
    # Centring and absent values leave directions empty, which are filled to well above the floor.
    filling = xp.where(floors > 0, traces / values + 2 * floors, 1)[:, None]
    siblings = present[:, None] & (concepts[:, None] == concepts)
    grams += (filling * present)[:, :, None] * siblings
    grams += (filling * ~present - floors[:, None])[:, :, None] * np.eye(values)
    if traced(grams):
        definite = xp.isfinite(xp.linalg.cholesky(grams)).all(axis=(1, 2))
    else:
        definite = np.array([_is_definite(gram) for gram in grams])
    independent = definite & (counts.sum(axis=1) - len(sizes) <= weights.shape[2])
    return xp.where(independent, xp.prod(counts / np.array(sizes), axis=1), np.nan)


def _is_definite(gram: np.ndarray) -> bool:
    _, failed_at = dpotrf(gram.T, clean=0, overwrite_a=1)
    return not failed_at


def boundaries_of(weights: np.ndarray, bias: np.ndarray, noise: float) -> Boundaries:
    """Reduce a readout to the directions in which its weights are longer than noise."""
    left, singular, _ = np.linalg.svd(weights.astype(float), full_matrices=False)
    return Boundaries((left * singular)[:, singular > noise], bias.astype(float), noise)


class Region(NamedTuple):
    """The result of `has_region`."""

    found: bool
    took_programme: bool = False


def has_region(boundaries: Boundaries, cell: np.ndarray, sizes: tuple[int, ...]) -> Region:
    """Find whether the cell wins somewhere by more than noise."""
    from scipy.optimize import nnls  # slow to import, seldom needed

    weights, bias, noise = boundaries
    winners = np.repeat(first_values(sizes) + cell, sizes)
    if not np.isfinite(bias[winners]).all():
        return Region(found=False)
    rivals = np.isfinite(bias) & (winners != np.arange(len(bias)))
    stacked = np.column_stack([weights, bias])
    margins = stacked[winners[rivals]] - stacked[rivals]

    def wins(point: np.ndarray) -> bool:
        # The last coordinate multiplies the bias; at 0 the point is a direction to infinity.
        return bool(np.all(margins @ point > 2 * noise * np.linalg.norm(point)))

    witness = lstsq(margins[:, :-1], 1 - margins[:, -1], 1e-12, lapack_driver="gelsy")[0]
    if wins(np.append(witness, 1)):
        return Region(found=True)
    # The point with the widest margins is the nearest point of their convex hull, if the bias's
    # coordinate is free to grow. Lawson and Hanson (1974) find it by non-negative least squares.
    scale = np.abs(margins).max(initial=0) or 1
    rising = np.eye(margins.shape[1])[-1]
    sums_to_one = [1] * len(margins) + [0]
    system = np.vstack([np.column_stack([margins.T / scale, rising]), sums_to_one])
    mixture, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(margins))
    point = system[:-1] @ mixture
    return Region(wins(np.append(point[:-1], max(point[-1], 0))), took_programme=True)


class Tested(NamedTuple):
    """The result of `sampled_fraction`."""

    fraction: float
    """The share of the tested cells that have a region."""
    cells: int
    programmes: int


def sampled_fraction(
    boundaries: Boundaries, sizes: tuple[int, ...], most: int, rng: np.random.Generator
) -> Tested:
    """Test all cells for a region, or a sample of `most` if there are more."""
    if math.prod(sizes) <= most:
        cells = np.array(list(np.ndindex(sizes)))
    else:
        cells = rng.integers(0, sizes, (most, len(sizes)))
    verdicts = [has_region(boundaries, cell, sizes) for cell in cells]
    return Tested(
        fraction=float(np.mean([verdict.found for verdict in verdicts])),
        cells=len(cells),
        programmes=sum(verdict.took_programme for verdict in verdicts),
    )


def random_baseline(sizes: tuple[int, ...], dim: int, seed: int) -> float:
    """What a readout of random weights scores: 1 as soon as there are q dimensions."""
    if dim >= sum(sizes) - len(sizes):
        return 1.0
    rng = generator(seed, Stream.DIVISIBILITY, 1)
    readout = Boundaries(rng.normal(size=(sum(sizes), dim)), rng.normal(size=sum(sizes)), 1e-9)
    return sampled_fraction(readout, sizes, _BASELINE_PROGRAMMES, rng).fraction


def divisible(
    weights: Any, bias: Any, cells: Any, *, sizes: tuple[int, ...], noise: float = 1e-9
) -> np.ndarray:
    """For each of the (cells, concepts) codes, whether the readout assigns any point to it.

    A witness point or a quadratic programme decides. Margins within `noise`, as a share of the
    weights' norm, do not count.

    >>> same_line = [[-1], [1], [-1], [1]]
    >>> divisible(same_line, [0, 0, 0, 0], [[0, 0], [0, 1]], sizes=(2, 2)).tolist()
    [True, False]
    """
    rows, _ = in_range(checks.real_matrix(weights, "weights", sum(sizes)))
    rows = centre_within_concepts(rows, sizes)
    offsets = checks.stacked(bias, "bias", sizes, axis=0, ndim=1)
    boundaries = boundaries_of(rows, offsets, float(noise * np.linalg.norm(rows)))
    codes = checks.cells(cells, sizes)
    return np.array([has_region(boundaries, cell, sizes).found for cell in codes])
