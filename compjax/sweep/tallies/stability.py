"""How far the supports' readouts agree on each row."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from compjax.arrays import Numbers, safe_divide
from compjax.concepts.design import Role
from compjax.metrics.stability import Stability, agreeing_pairs, row_stability, row_totals
from compjax.numerics.stacking import concept_reduce, first_values, one_hot, spread
from compjax.seeds import Stream, generator
from compjax.sweep.resident import fetch, resident
from compjax.sweep.tally import Block, Chunk, Counts, Tally, Task

# An interval needs each support's own disagreement, so the first keep their votes on some rows.
SAMPLED_SUPPORTS, _SAMPLED_VOTES = 1000, 4096
_SURE = 2**15
# Most posteriors are tiny, and digits far below a fit's error would fill most of a checkpoint.
_KEPT_TO = {"posteriors": 1, "lowest": 64, "highest": 64}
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
    """(3, sampled, concepts): each one's influence on disagreement, on all and on held-out rows,
    and on the divergence."""


class Agreement(Tally):
    """The stability of posteriors and labels. It gives an `Agreed`."""

    def update(self, block: Block) -> Counts:
        votes, dtype = block.predictions.votes, block.logits.dtype
        totals = row_totals(block.predictions, block.scored_rows > 0)
        for name, roundings in _KEPT_TO.items():
            step = roundings * float(jnp.finfo(dtype).eps)
            totals[name] = jnp.round(totals[name] / step) * step
        totals["heldout_votes"] = jnp.sum(votes & block.scored[None], axis=1, dtype=dtype)
        sureness = concept_reduce(jnp.max, block.posteriors, block.sizes) * _SURE
        said = jnp.concatenate([block.chosen, sureness]).astype(jnp.uint16)
        return Counts({}, totals, {"said": said.swapaxes(0, 1)})

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        kept = {"supports": np.array([len(chunk.supports)])}
        if first := range(chunk.supports.start, min(chunk.supports.stop, SAMPLED_SUPPORTS)):
            rows = _sampled_rows(task)
            scored = chunk.roles[: len(first), None, rows] >= Role.DETERMINED
            said = fetch(_of_rows, counts.passing["said"], shared=[rows])[: len(first)]
            kept["sample"] = np.concatenate([scored, said], axis=1, dtype=np.uint16)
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
        sample = totals.get("sample", np.zeros((0, 1 + 2 * len(sizes), len(rows)), int))
        scored, (chosen, sureness) = sample[:, :1] > 0, np.split(sample[:, 1:], 2, axis=1)
        chosen = chosen + starts[:, None]
        supports = int(totals["supports"][0])
        by_row = row_stability(totals, supports, sizes)

        # There are millions of sampled votes, and an influence needs few digits.
        places = chosen * len(rows) + np.arange(len(rows))

        def at_choices(table: np.ndarray) -> np.ndarray:
            return table.astype(np.float32).take(places)

        def excess(votes: np.ndarray, counted: np.ndarray) -> np.ndarray:
            voters = np.add.reduceat(votes, starts)
            usual = safe_divide(agreeing_pairs(votes, sizes), voters * (voters - 1), 0)
            below = at_choices(
                spread(usual, sizes) - safe_divide(votes - 1, spread(voters - 1, sizes), 0)
            )
            counted = counted & (voters > 1)
            # Supports count in pairs, so each one moves the figure twice.
            return safe_divide(2 * (below * counted).sum(axis=2), counted.sum(axis=2), 0)

        # A support's divergence from the mean posterior, as far as its first choice shows it.
        own, usual = (
            np.clip(part, 1 / _SURE, 1 - 1 / _SURE)
            for part in (
                sureness / np.float32(_SURE),
                at_choices(totals["posteriors"][:, rows] / supports),
            )
        )
        apart = own * np.log(own / usual) + (1 - own) * np.log((1 - own) / (1 - usual))
        apart = np.maximum(apart.mean(axis=2, dtype=float), 0)
        diverging = (safe_divide(len(apart) * apart, apart.sum(axis=0), 1) - 1) * by_row[1].mean(
            axis=1
        )

        return Agreed(
            by_row,
            1 - safe_divide(agreeing_pairs(heldout, sizes), times * (times - 1)),
            np.array([np.where(part.any(axis=0), part.argmax(axis=0), -1) for part in wrong]),
            totals.get("sampled", np.zeros(0, int)).astype(int),
            np.stack(
                [
                    excess(totals["votes"][:, rows], scored | True),
                    excess(heldout[:, rows], scored),
                    diverging,
                ]
            ),
        )


def _of_rows(said: Numbers, rows: Numbers) -> Numbers:
    return said[..., rows]


def _sampled_rows(task: Task) -> np.ndarray:
    rows, most = len(task.labels), max(256, _SAMPLED_VOTES // len(task.sizes))
    return generator(task.seed, Stream.VOTE_SAMPLE).choice(rows, min(rows, most), replace=False)
