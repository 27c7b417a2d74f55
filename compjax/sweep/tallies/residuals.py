"""The errors of readouts that predict real numbers."""

import jax.numpy as jnp
import numpy as np

from compjax.concepts.design import Role
from compjax.sweep.tally import Block, Chunk, Counts, Tally, Task


class Residuals(Tally):
    """Each support's held-out `errors` and `totals`, as sums of squares; and each row's sums."""

    def update(self, block: Block) -> Counts:
        real = (block.scored_rows > 0)[None, :, None]
        missed = jnp.where(real, block.logits - block.labels.T[:, None, :], 0)
        heldout = missed**2 * block.scored[None]
        overall = {
            "residuals": missed.sum(axis=1),
            "squares": (missed**2).sum(axis=1),
            "heldout_squares": heldout.sum(axis=(0, 1)),
            "scored": block.scored.sum(axis=0, dtype=missed.dtype),
        }
        return Counts({"errors": heldout.sum(axis=2).T}, overall)

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        held_out = [task.labels[roles >= Role.DETERMINED] for roles in chunk.roles]
        totals = np.array([len(part) * np.var(part - part[0], axis=0) for part in held_out])
        return Counts({**counts.per_support, "totals": totals}, counts.overall)
