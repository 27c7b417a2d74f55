"""Stability: do the readouts of different supports say the same?

Each figure follows from totals that merge, so memory does not grow with the number of supports.
"""

from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import Numbers, namespace, root, safe_divide, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.predictions import Predictions, votes_of
from compjax.numerics.scaling import in_range
from compjax.numerics.stacking import concept_reduce, spread


class Stability(NamedTuple):
    """Each field has a figure for each concept. They are NaN with fewer than two supports."""

    disagreement: Numbers
    """The chance that two distinct supports give a row different labels, mean over rows."""
    js_divergence: Numbers
    """The entropy of the mean posterior minus the mean entropy, in nats, mean over rows."""
    max_gap: Numbers
    """The largest difference between two supports' posteriors."""


def readout_stability(posteriors: Any, *, sizes: tuple[int, ...]) -> Stability:
    """How far the supports' readouts agree, from their (supports, rows, values) posteriors.

    Read it beside accuracy, because a constant readout is perfectly stable. A support that gives
    several values its highest posterior counts as choosing among them at random.

    >>> readout_stability([[[0.75, 0.25]], [[0.25, 0.75]]], sizes=(2,)).max_gap.tolist()
    [0.5]
    """
    table = checks.stacked(posteriors, "posteriors", sizes, axis=2, ndim=3).transpose(2, 0, 1)
    if not traced(table) and not _are_probabilities(table, sizes):
        raise InputError("posteriors needs probabilities that sum to 1 within each concept.")
    supports = table.shape[1]
    votes = votes_of(table, sizes)
    predictions = Predictions(table, votes.shares, votes.leaders, _entropy(table, sizes))
    totals = row_totals(predictions, np.ones((len(sizes), supports), bool), sizes)
    return over_rows(row_stability(totals, supports, sizes))


def _are_probabilities(table: np.ndarray, sizes: tuple[int, ...]) -> bool:
    return bool(np.allclose(_sum(table, sizes), 1, atol=1e-3) and table.min() >= 0)


def row_totals(
    predictions: Predictions, counted: Numbers, sizes: tuple[int, ...]
) -> dict[str, Numbers]:
    """For each row, the totals over supports from which its stability follows.

    `counted` is a (concepts, supports) mask.
    """
    xp = namespace(predictions)
    posteriors = predictions.posteriors
    mask = spread(counted, sizes)[:, :, None]
    votes, undecided = vote_totals(predictions, counted, sizes)
    return {
        "votes": votes,
        "undecided": undecided,
        "posteriors": xp.where(mask, posteriors, 0).sum(axis=1),
        "entropy": xp.where(counted[:, :, None], predictions.entropy, 0).sum(axis=1),
        "lowest": xp.where(mask, posteriors, 1).min(axis=1),
        "highest": xp.where(mask, posteriors, 0).max(axis=1),
    }


def vote_totals(
    predictions: Predictions, counted: Numbers, sizes: tuple[int, ...], rows: Numbers | None = None
) -> tuple[Numbers, Numbers]:
    """Sum over supports: each value's votes, and how undecided each concept's are.

    A support that is torn between k values is undecided by 1 - 1 / k, which is the chance that it
    would disagree with a copy of itself.

    Args:
        counted: A (concepts, supports) mask.
        rows: A (supports, rows) mask, if a support votes on only some.
    """
    xp = namespace(predictions)
    undecided = 1 - 1 / xp.maximum(predictions.leaders, 1)
    voting = True if rows is None else rows[None]
    votes = xp.where(spread(counted, sizes)[:, :, None] & voting, predictions.votes, 0)
    return votes.sum(axis=1), xp.where(counted[:, :, None] & voting, undecided, 0).sum(axis=1)


def row_stability(
    totals: dict[str, Numbers], supports: np.ndarray | int, sizes: tuple[int, ...]
) -> Stability:
    """Each figure as (concepts, rows), from `row_totals` over so many supports for each concept."""
    xp = namespace(totals)
    supports = np.broadcast_to(supports, len(sizes))[:, None]
    voters = np.maximum(supports, 2).astype(totals["entropy"].dtype)
    agreeing = agreeing_pairs(totals["votes"], totals["undecided"], sizes)
    mean_posteriors = totals["posteriors"] / spread(voters, sizes)
    divergence = _entropy(mean_posteriors, sizes) - totals["entropy"] / voters
    figures = Stability(
        disagreement=xp.clip(1 - agreeing / (voters * (voters - 1)), 0, 1),
        js_divergence=xp.maximum(divergence, 0),
        max_gap=concept_reduce(xp.max, totals["highest"] - totals["lowest"], sizes),
    )
    return Stability._make(xp.where(supports < 2, np.nan, figure) for figure in figures)


def agreeing_pairs(votes: Numbers, undecided: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """How many ordered pairs of distinct supports agree, if each breaks its ties at random."""
    return _sum(votes * (votes - 1), sizes) + undecided


def over_rows(rows: Stability) -> Stability:
    """From figures for each concept and row to figures for each concept."""
    return Stability(
        disagreement=rows.disagreement.mean(axis=1),
        js_divergence=rows.js_divergence.mean(axis=1),
        max_gap=rows.max_gap.max(axis=1),
    )


def direction_cosine(weights: Any, *, sizes: tuple[int, ...]) -> Numbers:
    """For each concept, the mean cosine between two supports' (supports, values, dim) weights."""
    table, _ = in_range(checks.stacked(weights, "weights", sizes, axis=1, ndim=3))
    table = table.transpose(1, 0, 2)
    noise = 1e-12 * root((table**2).sum(axis=(0, 2)))[None, :]
    centred = table - spread(concept_reduce(namespace(table).mean, table, sizes), sizes)
    return mean_cosine(*direction_totals(centred, noise, sizes), sizes)


def direction_totals(
    weights: Numbers, noise: Numbers, sizes: tuple[int, ...]
) -> tuple[Numbers, Numbers]:
    """The sum and the count of unit (values, supports, dim) weights that are longer than noise."""
    xp = namespace(weights)
    lengths = root(_sum(xp.vecdot(weights, weights), sizes))
    scales = spread(safe_divide(lengths > noise, lengths, 0), sizes).astype(weights.dtype)
    return (scales[:, None, :] @ weights)[:, 0], (lengths > noise).sum(axis=1)


def mean_cosine(total: Numbers, count: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """The mean cosine between two distinct unit vectors, from their `direction_totals`."""
    cosines = safe_divide(_sum((total**2).sum(axis=1), sizes) - count, count * (count - 1.0))
    return cosines.clip(-1, 1)


def _entropy(posteriors: Numbers, sizes: tuple[int, ...]) -> Numbers:
    xp = namespace(posteriors)
    return _sum(-posteriors * xp.log(xp.where(posteriors > 0, posteriors, 1)), sizes)


def _sum(stacked: Numbers, sizes: tuple[int, ...]) -> Numbers:
    return concept_reduce(namespace(stacked).sum, stacked, sizes)
