"""How often each support is right on its held-out rows, and each row over the supports."""

from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compjax.arrays import Numbers, safe_divide, traced
from compjax.concepts.design import Role
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.transfer import accuracies, aurocs, commonest_guess, counted_auroc
from compjax.numerics.stacking import concept_reduce, first_values
from compjax.readouts import Status
from compjax.readouts.logistic.descent import SOFTMAX_SLOPE
from compjax.sweep.resident import fetch, resident
from compjax.sweep.tally import Block, Chunk, Counts, Tally, Task

KINDS = (Role.DETERMINED, Role.UNDETERMINED, Role.UNSEEN_VALUE)
# Logits this close are level but for rounding, in multiples of their type's precision.
_ROUNDING = 64
_UNUSUALLY_CLOSE = 0.005


class Transferred(NamedTuple):
    supports: dict[str, np.ndarray]
    """The columns of supports.csv: (supports, concepts), or (supports, 1) if concepts share it."""
    times_scored: np.ndarray
    """(rows,)"""
    hits: np.ndarray
    """(concepts, rows): how many of the supports that score a row are right."""
    joint_hits: np.ndarray
    """(rows,): how many have every concept right."""
    accuracy_parts: np.ndarray
    """(rows, 2) terms whose sums have the mean accuracy as their ratio."""


def log_odds(block: Block) -> Array:
    """(supports, concepts of two values, rows). Posteriors would round to 1 and tie."""
    first = first_values(block.sizes)[binary_concepts(block.sizes)]
    return (block.logits[first + 1] - block.logits[first]).swapaxes(0, 1)


def _aurocs(odds: Numbers, scored: Numbers, positive: Numbers) -> Numbers:
    if traced(odds):
        each = jax.vmap(counted_auroc, (0, 0, None))
        return jax.lax.map(
            lambda one: each(one[0], positive, one[1]), (odds, scored), batch_size=16
        )
    # NumPy sorts many times faster than XLA does on a CPU.
    pairs = zip(odds, map(np.flatnonzero, scored), strict=True)
    return np.array(
        [aurocs(own.take(rows, axis=1), positive.take(rows, axis=1)) for own, rows in pairs]
    )


class Transfer(Tally):
    """Accuracy on held-out rows, and how each fit ended. It gives a `Transferred`."""

    def update(self, block: Block) -> Counts:
        logits, sizes, scored, right = block.logits, block.sizes, block.scored, block.right

        def count(subscripts: str, left: Array, right: Array) -> Array:
            # Zeros and ones are exact at any precision of the product.
            return jnp.einsum(subscripts, left.astype(logits.dtype), right.astype(logits.dtype))

        votes, all_right = block.predictions.votes, right.min(axis=0) * scored
        has_role = block.roles[:, None, :] == jnp.arange(len(Role), dtype=jnp.int8)[None, :, None]
        top = concept_reduce(jnp.max, logits, sizes)
        lead = top - concept_reduce(jnp.max, jnp.where(votes, -jnp.inf, logits), sizes)
        # How far the fit's own error could move the difference of two logits.
        doubt = 2**0.5 / SOFTMAX_SLOPE * jnp.nan_to_num(block.info.error).T[:, :, None]
        # That bound is cautious, and would cover leads that are small only as all others are.
        usual = jnp.where(jnp.isfinite(lead), lead, 0).mean(axis=2, keepdims=True)
        doubt = jnp.minimum(doubt, _UNUSUALLY_CLOSE * usual)
        tied = lead <= doubt + _ROUNDING * jnp.finfo(logits.dtype).eps * (1 + jnp.abs(top))
        hits = votes & block.targets[:, None, :] & scored[None]
        per_support = {
            "hits": jnp.sum(hits, axis=2, dtype=logits.dtype).T,
            "scored": count("sr,vr->sv", scored, block.targets),
            "trained": count("sr,vr->sv", block.trained, block.targets),
            "by_role": count("csr,sor->sco", right, has_role),
            "roles": has_role.sum(axis=2, dtype=jnp.int32),
            "joint": all_right.sum(axis=1),
            "ties": jnp.sum(tied & scored[None], axis=2, dtype=logits.dtype).T,
        }
        weight = scored / jnp.maximum(block.scored_rows, 1).astype(logits.dtype)[:, None]
        overall = {
            "scored": jnp.sum(scored, axis=0, dtype=logits.dtype),
            "hits": jnp.sum(right * scored[None], axis=1),
            "joint": all_right.sum(axis=0),
            "parts": jnp.stack([(right.mean(axis=0) * weight).sum(axis=0), weight.sum(axis=0)]),
        }
        return Counts(per_support, overall, {"log_odds": log_odds(block)})

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        sizes, starts, info = task.sizes, first_values(task.sizes), chunk.info
        sums = {name: part.astype(np.int32) for name, part in counts.per_support.items()}
        rows, scored = sums["roles"], chunk.roles >= Role.DETERMINED.value
        held_out = rows[:, KINDS].sum(axis=1, keepdims=True)
        guess = commonest_guess(task.labels, sizes)
        accuracy, balanced = accuracies(sums["hits"], sums["scored"], sizes)
        baseline, balanced_baseline = accuracies(sums["scored"] * guess, sums["scored"], sizes)
        # Equally common values take turns, so a row has the one chance or none.
        chances = guess[task.labels + starts].prod(axis=1)
        joint_guesses = chances.max() * np.bitwise_count(
            np.packbits(scored & (chances > 0), axis=1)
        ).sum(axis=1)
        areas = np.full(accuracy.shape, np.nan)
        if len(binary := binary_concepts(sizes)):
            odds = counts.passing["log_odds"]
            padding = (0, 0), (0, odds.shape[2] - scored.shape[1])
            positive = np.pad(task.labels[:, binary].T == 1, padding)
            found = fetch(_aurocs, odds, np.pad(scored, padding), shared=[positive])
            areas[:, binary] = found[: len(scored)]
        columns = {
            "train_rows": rows[:, [Role.TRAINED]],
            "held_out_rows": held_out,
            "accuracy": accuracy,
            "balanced_accuracy": balanced,
            "joint_accuracy": safe_divide(sums["joint"][:, None], held_out),
            "train_accuracy": safe_divide(
                sums["by_role"][:, :, Role.TRAINED], rows[:, [Role.TRAINED]]
            ),
            "auroc": areas,
            "baseline_accuracy": baseline,
            "baseline_balanced_accuracy": balanced_baseline,
            "baseline_joint_accuracy": safe_divide(joint_guesses[:, None], held_out),
        }
        for role in KINDS:
            columns[f"{role.name.lower()}_rows"] = rows[:, [role]]
            columns[f"{role.name.lower()}_accuracy"] = safe_divide(
                sums["by_role"][..., role], rows[:, [role]]
            )
        columns |= {
            "absent_values": np.add.reduceat(sums["trained"] == 0, starts, axis=1, dtype=np.int32),
            "rarest_rows": np.minimum.reduceat(sums["scored"], starts, axis=1),
            "tied_rows": sums["ties"],
            "converged": info.converged,
            "finite": info.status != Status.NOT_FINITE,
            "steps": info.steps,
            "error": info.error,
            "status": info.status,
        }
        columns |= {name: chosen[:, None] for name, chosen in chunk.options.items()}
        return Counts(columns, counts.overall)

    def finish(self, counts: Counts, task: Task) -> Transferred:
        scored, hits, joint, parts = itemgetter("scored", "hits", "joint", "parts")(counts.overall)
        return Transferred(dict(counts.per_support), scored, hits, joint, np.transpose(parts))
