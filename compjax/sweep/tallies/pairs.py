"""Accuracy on a pair of concepts, from only the supports that lack combinations of that pair."""

from typing import ClassVar

import numpy as np

from compjax.arrays import like_numpy
from compjax.sweep.tally import Block, Counts, Tally


class ByPair(Tally):
    """(pairs, rows) totals: how often a pair's supports `scored` each row, and their `hits`.

    A hit is the mean credit on the pair's two concepts.
    """

    reads_unscored: ClassVar = False
    pairs: np.ndarray
    """(pairs, 2) positions of concepts."""

    @like_numpy()
    def update(self, block: Block) -> Counts:
        dtype = block.logits.dtype
        scores_pair = block.scored_concepts[self.pairs].all(axis=1).astype(dtype)
        scored = block.scored.astype(dtype)
        credit = block.xp.where(block.scored_concepts[:, :, None], block.right, 0).sum(axis=0) / 2
        totals = {"hits": scores_pair @ (credit * scored), "scored": scores_pair @ scored}
        return Counts(overall=totals)
