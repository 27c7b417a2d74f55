"""What each support says of each row, for questions that have few supports or other labels."""

import jax.numpy as jnp
import numpy as np

from compjax.concepts.design import Role
from compjax.metrics.transfer import accuracies
from compjax.numerics.stacking import first_values
from compjax.sweep.tallies.transfer import log_odds
from compjax.sweep.tally import Block, Chunk, Counts, Tally, Task


class Accuracies(Tally):
    """Each support's `accuracy` and `balanced_accuracy`, against its labels even if shuffled."""

    def update(self, block: Block) -> Counts:
        return Counts(passing={"chosen": block.chosen.astype(jnp.uint16).swapaxes(0, 1)})

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        hits, scored = np.zeros((2, len(chunk.roles), sum(task.sizes)))
        for i, roles in enumerate(chunk.roles):
            rows = np.flatnonzero(roles >= Role.DETERMINED)
            labels = task.labels[rows if chunk.sources is None else chunk.sources[i, rows]]
            values = (labels + first_values(task.sizes)).ravel()
            right = (labels == counts.passing["chosen"][i][:, rows].T).ravel()
            hits[i], scored[i] = (np.bincount(values, w, hits.shape[1]) for w in (right, None))
        plain, balanced = accuracies(hits, scored, task.sizes)
        return Counts(
            {"accuracy": plain, "balanced_accuracy": balanced, "status": chunk.info.status}
        )


class Outcomes(Tally):
    """(supports, concepts, rows) arrays: `right`, and `log_odds` for concepts of two values."""

    def update(self, block: Block) -> Counts:
        return Counts(
            passing={"right": block.right.swapaxes(0, 1) > 0, "log_odds": log_odds(block)}
        )

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        return Counts({**counts.passing, "status": chunk.info.status})


class Logits(Tally):
    """The (values, rows) `logits` of a single support."""

    def update(self, block: Block) -> Counts:
        real = (block.scored_rows > 0)[None, :, None]
        return Counts(overall={"logits": jnp.where(real, block.logits, 0).sum(axis=1)})
