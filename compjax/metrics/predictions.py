"""What several readouts say about some rows: the input of accuracy and stability."""

import functools
from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, namespace
from compjax.numerics.stacking import concept_reduce, spread

# Logits this close are level but for rounding, in multiples of their type's precision.
_ROUNDING = 64
# Far beyond any logit, and far enough below the largest float32 that sums of it stay finite.
HUGE = 1e30
_FEW_VALUES = 8
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


class Predictions(NamedTuple):
    """For each concept, a posterior over its values and one vote."""

    posteriors: Numbers
    """(values, supports, rows)"""
    votes: Numbers
    """(values, supports, rows): 1 for the likeliest value, or 1 / k for each of k that tie."""
    leaders: Numbers
    """(concepts, supports, rows): that k. It is 0 where the scores are NaN."""
    entropy: Numbers
    """(concepts, supports, rows)"""


class Votes(NamedTuple):
    """The `votes` and `leaders` of `Predictions`."""

    shares: Numbers
    leaders: Numbers


def over_values(combine: str, stacked: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """Combine each concept's values by "add", "maximum" or "minimum".

    A few values are combined one by one. Unlike a reduction, that fuses with the work around it.
    """
    xp = namespace(stacked)
    pairwise, reduction = getattr(xp, combine), getattr(xp, _REDUCTIONS[combine])

    def reduce(runs: Numbers, axis: int) -> Numbers:
        if runs.shape[axis] > _FEW_VALUES:
            return reduction(runs, axis=axis)
        return functools.reduce(pairwise, xp.unstack(runs, axis=axis))

    return concept_reduce(reduce, stacked, sizes)


def votes_of(scores: Numbers, sizes: tuple[int, ...], least: Numbers | None = None) -> Votes:
    """Share each concept's vote equally among the values that have its highest score.

    Args:
        scores: (values, ...)
        sizes: Each concept's number of values.
        least: (concepts, ...) scores that are as good as the highest.
    """
    xp = namespace(scores)
    if least is None:
        least = over_values("maximum", scores, sizes)
    leads = scores >= spread(least, sizes)
    leaders = over_values("add", leads.astype(scores.dtype), sizes)
    share = 1 / xp.maximum(leaders, 1)
    return Votes(xp.where(leads, spread(share, sizes), 0), leaders)


def rounding(logits: Numbers) -> Numbers:
    """How far rounding can have moved each logit. It is finite even where they are not."""
    xp = namespace(logits)
    precision = float(np.finfo(logits.dtype).eps)
    return _ROUNDING * precision * (1 + xp.minimum(xp.abs(logits), HUGE))


def predict(logits: Numbers, sizes: tuple[int, ...], doubt: Numbers) -> Predictions:
    """Turn (values, supports, rows) logits into predictions.

    A value ties if it trails by at most rounding and the (concepts, supports, 1) `doubt`.
    """
    xp = namespace(logits)
    top = over_values("maximum", logits, sizes)
    margin = doubt.astype(logits.dtype) + rounding(top)
    votes = votes_of(logits, sizes, top - margin)

    below_top = logits - spread(top, sizes)
    odds = xp.exp(below_top)
    total = over_values("add", odds, sizes)
    surprise = over_values("add", xp.where(odds > 0, -odds * below_top, 0), sizes)
    return Predictions(
        posteriors=odds / spread(total, sizes),
        votes=votes.shares,
        leaders=votes.leaders,
        entropy=xp.log(total) + surprise / total,
    )


def binary_concepts(sizes: tuple[int, ...]) -> np.ndarray:
    """The places of the concepts that have two values."""
    return np.flatnonzero(np.array(sizes) == 2)
