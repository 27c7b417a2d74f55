"""How far the supports' readouts agree on each row."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from compjax.arrays import share
from compjax.concepts.design import Role
from compjax.metrics.stability import Stability, agreeing_pairs, row_stability, row_totals
from compjax.readouts.stacking import concept_reduce, first_values, one_hot
from compjax.seeds import Stream, generator
from compjax.sweep.tally import Block, Chunk, Counts, Tally, Task

# An interval needs each support's own disagreement, so the first keep their votes on some rows.
SAMPLED_SUPPORTS, _SAMPLED_VOTES = 1000, 4096
_MERGES = {"lowest": np.minimum, "highest": np.maximum}


class Agreed(NamedTuple):
    rows: Stability
    """Each figure as (concepts, rows), over all supports."""
    heldout_disagreement: np.ndarray
    """(concepts, rows), between supports that both score the row. NaN where no two do."""
    mistaken_for: np.ndarray
    """(concepts, rows): the wrong code that those supports chose most often, or -1."""
    sampled: np.ndarray
    """The indices of the first supports."""
    by_support: np.ndarray
    """(2, sampled, concepts): how much more than usual each differs, on all and held-out rows."""


class Agreement(Tally):
    """The stability of posteriors and labels. It gives an `Agreed`."""

    def update(self, block: Block) -> Counts:
        votes, dtype = block.predictions.votes, block.logits.dtype
        totals = row_totals(block.predictions, block.scored_rows > 0)
        totals["heldout_votes"] = jnp.sum(votes & block.scored[None], axis=1, dtype=dtype)
        values = jnp.arange(len(votes), dtype=dtype)[:, None, None]
        chosen = concept_reduce(jnp.max, jnp.where(votes, values, 0), block.sizes)
        return Counts({}, totals, {"chosen": chosen.astype(jnp.uint16).swapaxes(0, 1)})

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        kept = {"supports": np.array([len(chunk.supports)])}
        if first := range(chunk.supports.start, min(chunk.supports.stop, SAMPLED_SUPPORTS)):
            rows = _sampled_rows(task)
            scored = chunk.roles[: len(first), None, rows] >= Role.DETERMINED
            chosen = counts.passing["chosen"][: len(first), :, rows]
            kept["sample"] = np.concatenate([scored, chosen], axis=1, dtype=np.uint16)
            kept["sampled"] = np.array(first, np.uint16)
        return Counts({}, {**counts.overall, **kept})

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        if name.startswith("sample"):
            return np.concatenate([held, new])
        return _MERGES.get(name, np.add)(held, new, out=held)

    def finish(self, counts: Counts, task: Task) -> Agreed:
        totals, sizes, starts = dict(counts.overall), task.sizes, first_values(task.sizes)
        heldout = totals.get("heldout_votes", np.zeros_like(totals["votes"]))
        times = np.add.reduceat(heldout, starts)
        wrong = np.split(heldout * ~one_hot(task.labels, sizes), starts[1:])
        rows = _sampled_rows(task)
        sample = totals.get("sample", np.zeros((0, 1 + len(sizes), len(rows)), int))
        scored, chosen = sample[:, :1] > 0, sample[:, 1:]

        def excess(votes: np.ndarray, counted: np.ndarray) -> np.ndarray:
            voters = np.add.reduceat(votes, starts)
            usual = share(agreeing_pairs(votes, sizes), voters * (voters - 1), 0)
            own = share(votes[chosen, np.arange(len(rows))] - 1, voters - 1, 0)
            counted = counted & (voters > 1)
            return share(((usual - own) * counted).sum(axis=2), counted.sum(axis=2), 0)

        return Agreed(
            row_stability(totals, int(totals["supports"][0]), sizes),
            1 - share(agreeing_pairs(heldout, sizes), times * (times - 1)),
            np.array([np.where(part.any(axis=0), part.argmax(axis=0), -1) for part in wrong]),
            totals.get("sampled", np.zeros(0, int)).astype(int),
            np.stack(
                [excess(totals["votes"][:, rows], scored | True), excess(heldout[:, rows], scored)]
            ),
        )


def _sampled_rows(task: Task) -> np.ndarray:
    rows, most = len(task.labels), max(256, _SAMPLED_VOTES // len(task.sizes))
    return generator(task.seed, Stream.VOTE_SAMPLE).choice(rows, min(rows, most), replace=False)
