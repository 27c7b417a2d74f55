"""What each support says of each row, for questions that have few supports or other labels."""

from typing import ClassVar

from compjax.metrics.transfer import accuracies
from compjax.readouts import FitInfo
from compjax.sweep.tally import Block, Chunk, Counts, Tally
from compjax.sweep.task import Task


class Accuracies(Tally):
    """Each support's `accuracy` and `balanced_accuracy`, against its labels even if shuffled.

    They are NaN for a concept that the support does not score.
    """

    reads_unscored: ClassVar = False

    def update(self, block: Block) -> Counts:
        scored = block.own_targets & block.scored[None]
        hits = block.xp.where(scored, block.predictions.votes, 0)
        return Counts(
            {"hits": hits.sum(axis=2).T, "scored": scored.sum(axis=2, dtype=hits.dtype).T}
        )

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        hits = counts.per_support["hits"].astype(float)
        plain, balanced = accuracies(hits, counts.per_support["scored"], task.sizes)
        figures = {
            "accuracy": chunk.where_scored(plain),
            "balanced_accuracy": chunk.where_scored(balanced),
            "status": chunk.info.status,
        }
        return Counts(figures)


class Outcomes(Tally):
    """(supports, concepts, rows) arrays: `right`, and `log_odds` for concepts of two values.

    `right` is the credit of `Block.right`, and `status` tells how the fits ended.
    """

    def update(self, block: Block) -> Counts:
        right = block.right.swapaxes(0, 1)
        return Counts(passing={"right": right, "log_odds": block.log_odds.swapaxes(0, 1)})

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        return Counts({**counts.passing, "status": chunk.info.status})


class Statuses(Tally):
    """How the fits ended, as a `FitInfo` of (supports, concepts) arrays."""

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        return Counts(chunk.info._asdict())

    def finish(self, counts: Counts, task: Task) -> FitInfo:
        return FitInfo(**counts.per_support)


class Logits(Tally):
    """The (values, rows) `logits` of a single support."""

    def update(self, block: Block) -> Counts:
        real = (block.scored_rows > 0)[None, :, None]
        return Counts(overall={"logits": block.xp.where(real, block.logits, 0).sum(axis=1)})
