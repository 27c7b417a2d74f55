"""The errors of readouts that predict real numbers."""

import jax.numpy as jnp
import numpy as np

from compjax.arrays import safe_divide
from compjax.sweep.tally import Block, Chunk, Counts, Tally
from compjax.sweep.task import Task

# A scatter below this share of the sum of squares is what rounding leaves of equal numbers.
_ROUNDING = 1e-12


class Residuals(Tally):
    """Each support's held-out `errors` and `totals`, as sums of squares; and each row's sums."""

    def update(self, block: Block) -> Counts:
        real = (block.scored_rows > 0)[None, :, None]
        labels = block.labels.T[:, None, :]
        missed = jnp.where(real, block.logits - labels, 0)
        heldout = missed**2 * block.scored[None]
        heldout_labels = labels * block.scored[None]
        per_support = {
            "errors": heldout.sum(axis=2).T,
            "label_sums": heldout_labels.sum(axis=2).T,
            "label_squares": (heldout_labels**2).sum(axis=2).T,
            "rows": block.scored.sum(axis=1),
        }
        overall = {
            "residuals": missed.sum(axis=1),
            "squares": (missed**2).sum(axis=1),
            "heldout_squares": heldout.sum(axis=(0, 1)),
            "scored": block.scored.sum(axis=0, dtype=missed.dtype),
        }
        return Counts(per_support, overall)

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        sums = counts.per_support
        squares = sums["label_squares"]
        scatter = squares - safe_divide(sums["label_sums"] ** 2, sums["rows"][:, None], 0)
        totals = np.where(scatter > _ROUNDING * squares, scatter, 0)
        return Counts({"errors": sums["errors"], "totals": totals}, counts.overall)
