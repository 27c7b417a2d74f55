"""Fitting only the two concepts that a support scores, by one compiled program for all pairs.

That program fits the sizes of the two largest concepts. To it, a smaller concept is one of whose
values some do not occur.
"""

import numpy as np

from compjax.arrays import Numbers
from compjax.numerics.stacking import first_values
from compjax.readouts import FitInfo, Readout, Status
from compjax.sweep.kernels import Fits


def pair_sizes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes of the two largest concepts, the larger first."""
    return tuple(sorted(sizes, reverse=True)[:2])


def concepts_to_fit(scored_concepts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """(supports, 2) positions, the larger concept first. The smallest other joins a lone one."""
    assert scored_concepts.sum(axis=1).max() <= 2
    all_sizes = np.broadcast_to(sizes, scored_concepts.shape)
    chosen = np.lexsort((all_sizes, ~scored_concepts), axis=1)[:, :2]
    larger_first = np.argsort(-np.take(sizes, chosen), axis=1, kind="stable")
    return np.take_along_axis(chosen, larger_first, axis=1).astype(np.int32)


def among_all(fits: Fits, concepts: np.ndarray, sizes: tuple[int, ...]) -> Fits:
    """Put each support's two readouts in their places. The other concepts get zeros."""
    supports, dim = len(concepts), fits.models.weights.shape[-1]
    weights = np.zeros((supports, sum(sizes), dim), fits.models.weights.dtype)
    bias = np.zeros((supports, sum(sizes)), weights.dtype)
    starts, starts_in_pair = first_values(sizes), first_values(pair_sizes(sizes))
    for (support, side), concept in np.ndenumerate(concepts):
        values = np.arange(sizes[concept])
        place, place_in_pair = starts[concept] + values, starts_in_pair[side] + values
        weights[support, place] = fits.models.weights[support, place_in_pair]
        bias[support, place] = fits.models.bias[support, place_in_pair]

    def by_concept(of_pair: Numbers, otherwise: int) -> Numbers:
        whole = np.full((supports, len(sizes)), otherwise, of_pair.dtype)
        np.put_along_axis(whole, concepts, of_pair, axis=1)
        return whole

    info = FitInfo(
        status=by_concept(fits.info.status, Status.SKIPPED),
        steps=by_concept(fits.info.steps, 0),
        error=by_concept(fits.info.error, 0),
    )
    return Fits(Readout._make((weights, bias)), info)
