"""How often each support is right on its held-out rows, and each row over the supports."""

from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from compjax.arrays import Numbers, like_numpy, safe_divide, traced
from compjax.concepts.design import Role
from compjax.metrics.predictions import binary_concepts, rounding
from compjax.metrics.transfer import accuracies, aurocs
from compjax.numerics.stacking import first_values
from compjax.readouts.status import Status, lead_doubt
from compjax.sweep.resident import fetch, resident
from compjax.sweep.tally import Block, Chunk, Counts, Tally
from compjax.sweep.task import Task

_SCORED_ROLES = (Role.DETERMINED, Role.UNDETERMINED, Role.UNSEEN_VALUE)
# A device sorts the scores of so many supports at a time.
_SORTED_TOGETHER = 16
# Totals that are kept only if the supports differ in the concepts that they score.
_BY_CONCEPT = ("scored_by_concept", "weights_by_concept")


class Transferred(NamedTuple):
    """The result of `Transfer`. A row on which k values tie, its label among them, is 1 / k hit."""

    supports: dict[str, np.ndarray]
    """The columns of supports.csv: (supports, concepts), or (supports, 1) if concepts share it.
    A concept that a support does not score has NaN for its accuracies."""
    times_scored: np.ndarray
    """(rows,)"""
    hits: np.ndarray
    """(concepts, rows): how many of the supports that score a concept on a row are right."""
    joint_hits: np.ndarray
    """(rows,): how many have every concept right that they score."""
    accuracy_parts: np.ndarray
    """(rows, 2) terms whose sums have the mean accuracy as their ratio."""
    times_by_concept: np.ndarray
    """(concepts, rows): how many supports score a concept on a row."""
    weights_by_concept: np.ndarray
    """(concepts, rows): how much a row counts in a concept's mean over those supports."""


class Transfer(Tally):
    """Accuracy on held-out rows, and how each fit ended. It gives a `Transferred`."""

    reads_unscored: ClassVar = False

    @like_numpy()
    def update(self, block: Block) -> Counts:
        dtype = block.logits.dtype
        right = block.right
        scored = block.scored.astype(dtype)
        counted = block.scored_concepts.astype(dtype)
        heldout_right = right * counted[:, :, None] * scored[None]
        all_right = (
            block.xp.where(block.scored_concepts[:, :, None], right, 1).prod(axis=0) * scored
        )
        roles = np.arange(len(Role), dtype=np.int8)
        has_role = (block.roles[:, None, :] == roles[None, :, None]).astype(dtype)
        hits = block.xp.where(block.own_targets & block.scored[None], block.predictions.votes, 0)

        def rows_of_values(side: Numbers) -> Numbers:
            return side.astype(dtype) @ block.targets.T.astype(dtype)

        per_support = {
            "hits": hits.sum(axis=2).T,
            "scored": rows_of_values(scored),
            "trained": rows_of_values(block.trained),
            "hits_by_role": right.swapaxes(0, 1) @ has_role.mT,
            "roles": has_role.sum(axis=2),
            "joint": all_right.sum(axis=1),
            "ties": block.xp.where(block.predictions.leaders > 1, scored[None], 0).sum(axis=2).T,
        }
        # Each support counts equally in the mean accuracy, however many rows it scores.
        share = 1 / block.xp.maximum(block.scored_rows, 1).astype(dtype)[:, None]
        mean_right = heldout_right.sum(axis=0) / counted.sum(axis=0)[:, None]
        accuracy_terms = (mean_right * share).sum(axis=0)
        overall = {
            "scored": scored.sum(axis=0),
            "hits": heldout_right.sum(axis=1),
            "joint": all_right.sum(axis=0),
            "parts": block.xp.stack([accuracy_terms, (scored * share).sum(axis=0)]),
            "scored_by_concept": counted @ scored,
            "weights_by_concept": counted @ (scored * share),
        }
        passing = {}
        if len(binary_concepts(block.sizes)):
            passing = {"log_odds": block.log_odds.swapaxes(0, 1), "scored": block.scored}
        return Counts(per_support, overall, passing)

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        sums = {name: part.astype(float) for name, part in counts.per_support.items()}
        sizes, info = task.sizes, chunk.info
        starts = first_values(sizes)
        scored = sums["scored"].astype(np.int32)
        by_role = sums["roles"].astype(np.int32)
        held_out = by_role[:, _SCORED_ROLES].sum(axis=1, keepdims=True)

        def accuracy_in(role: Role) -> np.ndarray:
            hits = sums["hits_by_role"][:, :, role]
            return chunk.where_scored(safe_divide(hits, by_role[:, [role]]))

        guessed = scored * task.guess.chances
        accuracy, balanced = map(chunk.where_scored, accuracies(sums["hits"], scored, sizes))
        baseline, balanced_baseline = map(chunk.where_scored, accuracies(guessed, scored, sizes))
        columns = {
            "train_rows": by_role[:, [Role.TRAINED]],
            "held_out_rows": held_out,
            "accuracy": accuracy,
            "balanced_accuracy": balanced,
            "joint_accuracy": safe_divide(sums["joint"][:, None], held_out),
            "train_accuracy": accuracy_in(Role.TRAINED),
            "auroc": _areas(counts, chunk, task),
            "baseline_accuracy": baseline,
            "baseline_balanced_accuracy": balanced_baseline,
            "baseline_joint_accuracy": safe_divide(_guessed(chunk, task, held_out), held_out),
        }
        for role in _SCORED_ROLES:
            columns[f"{role.name.lower()}_rows"] = by_role[:, [role]]
            columns[f"{role.name.lower()}_accuracy"] = accuracy_in(role)
        columns |= {
            "absent_values": np.add.reduceat(sums["trained"] == 0, starts, axis=1, dtype=np.int32),
            "rarest_rows": np.minimum.reduceat(scored, starts, axis=1),
            "tied_rows": chunk.where_scored(sums["ties"], 0).astype(np.int32),
            "converged": info.converged,
            "finite": info.status != Status.NOT_FINITE,
            "steps": info.steps,
            "error": info.error,
            "status": info.status,
        }
        columns |= {name: chosen[:, None] for name, chosen in chunk.options.items()}
        dropped = _BY_CONCEPT if chunk.scored_concepts is None else ()
        overall = {name: total for name, total in counts.overall.items() if name not in dropped}
        return Counts(columns, overall)

    def finish(self, counts: Counts, task: Task) -> Transferred:
        totals = counts.overall
        scored, parts, shape = totals["scored"], totals["parts"], totals["hits"].shape
        return Transferred(
            supports=dict(counts.per_support),
            times_scored=scored,
            hits=totals["hits"],
            joint_hits=totals["joint"],
            accuracy_parts=parts.T,
            times_by_concept=np.broadcast_to(totals.get("scored_by_concept", scored), shape),
            weights_by_concept=np.broadcast_to(totals.get("weights_by_concept", parts[1]), shape),
        )


def _guessed(chunk: Chunk, task: Task, held_out: np.ndarray) -> np.ndarray:
    """(supports, 1): on how many held-out rows the baseline expects to have every concept right."""
    guess = task.guess
    if chunk.scored_concepts is not None:
        return _guessed_of_some(chunk.scored_concepts, chunk.roles, task)
    if len(guess.rows) == len(task.labels):
        return guess.joint_chance * held_out
    scored = chunk.roles.take(guess.rows, axis=1) >= Role.DETERMINED.value
    bits = np.bitwise_count(np.packbits(scored, axis=1))
    return np.asarray(guess.joint_chance * bits.sum(axis=1, keepdims=True))


def _guessed_of_some(scored_concepts: np.ndarray, roles: np.ndarray, task: Task) -> np.ndarray:
    """The same, for the concepts that each support scores."""
    guessed = np.zeros((len(roles), 1))
    for concepts in np.unique(scored_concepts, axis=0):
        values = task.labels[:, concepts] + first_values(task.sizes)[concepts]
        chances = task.guess.chances[values].prod(axis=1)
        supports = np.all(scored_concepts == concepts, axis=1)
        guessed[supports, 0] = (roles[supports] >= Role.DETERMINED.value) @ chances
    return guessed


def _areas(counts: Counts, chunk: Chunk, task: Task) -> np.ndarray:
    """(supports, concepts) AUROCs on the held-out rows. They are NaN but for binary concepts."""
    areas = np.full(chunk.info.status.shape, np.nan)
    binary = binary_concepts(task.sizes)
    if len(binary):
        odds, scored = counts.passing["log_odds"], counts.passing["scored"]
        positive = np.zeros(odds.shape[1:], bool)
        positive[:, : len(task.labels)] = task.labels[:, binary].T == 1
        doubt = lead_doubt(chunk.info.error[:, binary])
        wanted = chunk.where_scored(np.ones(areas.shape), 0)[:, binary] > 0
        found = fetch(_aurocs, odds, scored, doubt, wanted, shared=(positive,))
        areas[:, binary] = found[: len(areas)]
    return chunk.where_scored(areas)


def _aurocs(
    odds: Numbers, scored: Numbers, doubt: Numbers, wanted: Numbers, positive: Numbers
) -> Numbers:
    """Those that are not `wanted` may be left out."""

    def of_support(odds: Numbers, positive: Numbers, doubt: Numbers, counted: Numbers) -> Numbers:
        # The fit's error moves both rows of a pair.
        margin = 2 * doubt[:, None] + rounding(odds)
        return aurocs(odds, positive, margin, counted)

    if traced(odds):

        def of_all_rows(support: dict[str, Array]) -> Numbers:
            return of_support(positive=positive, **support)

        supports = {"odds": odds, "doubt": doubt, "counted": scored}
        return jax.lax.map(of_all_rows, supports, batch_size=_SORTED_TOGETHER)
    # On a CPU, NumPy sorts many times faster than XLA, and need not sort the training rows.
    areas = np.full(wanted.shape, np.nan)
    for support, concepts in enumerate(wanted):
        rows = np.flatnonzero(scored[support])
        areas[support, concepts] = of_support(
            odds[support, concepts].take(rows, axis=1),
            positive[concepts].take(rows, axis=1),
            doubt[support, concepts],
            None,
        )
    return areas
