"""A tally: what to count while the supports go by. And all that it gets to see."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import PyTree

from compjax.arrays import Numbers, namespace
from compjax.concepts.design import Role
from compjax.metrics.predictions import Predictions, binary_concepts, over_values, predict
from compjax.numerics.stacking import concept_reduce, first_values, one_hot
from compjax.pytrees import Pytree
from compjax.readouts.status import FitInfo, lead_doubt
from compjax.sweep.task import Task


@dataclass(eq=False)
class Block:
    """What some supports' readouts say about some rows. Values and concepts come first.

    Values are tied if their logits differ from the highest by no more than the fit's error or
    rounding could explain. Tied values share a prediction equally.
    """

    logits: Numbers
    """(values, supports, rows). A linear readout's are relative to each concept's first weights."""
    labels: Numbers
    """(rows, concepts)"""
    roles: Numbers
    """(supports, rows)"""
    scored_rows: Numbers
    """(supports,): over all blocks. It is 0 for a support that only fills the chunk."""
    info: FitInfo
    sizes: tuple[int, ...]
    scored_concepts: Numbers
    """(concepts, supports) booleans. Under the rule `combinations`, a support scores only those of
    its pair. Under other rules it scores all."""
    shuffled_labels: Numbers | None = None
    """(supports, rows, concepts), if the supports have labels of their own."""

    @property
    def xp(self) -> ModuleType:
        """`jax.numpy`; or `numpy`, where compjax's own tallies count small data on the host."""
        module: ModuleType = namespace(self.logits)
        return module

    @property
    def trained(self) -> Numbers:
        """(supports, rows) booleans."""
        return self.roles == Role.TRAINED.value

    @property
    def scored(self) -> Numbers:
        """(supports, rows) booleans: the held-out rows. Padding is neither trained nor scored."""
        return self.roles >= Role.DETERMINED.value

    @cached_property
    def predictions(self) -> Predictions:
        doubt = lead_doubt(self.info.error).T[:, :, None]
        return predict(self.logits, self.sizes, doubt)

    @property
    def posteriors(self) -> Numbers:
        """(values, supports, rows)"""
        return self.predictions.posteriors

    @cached_property
    def targets(self) -> Numbers:
        """(values, rows) booleans: the labels, one-hot."""
        return one_hot(self.labels, self.sizes)

    @cached_property
    def own_targets(self) -> Numbers:
        """Each support's one-hot labels, in a shape that broadcasts to that of `logits`."""
        if self.shuffled_labels is None:
            return self.targets[:, None, :]
        labels = self.shuffled_labels.reshape(-1, len(self.sizes))
        return one_hot(labels, self.sizes).reshape(self.logits.shape)

    @cached_property
    def chosen(self) -> Numbers:
        """(concepts, supports, rows): the code of the likeliest value; the first, in a tie."""
        dtype = self.logits.dtype
        codes = np.concatenate([np.arange(size) for size in self.sizes]).astype(dtype)
        picked = self.xp.where(self.predictions.votes > 0, codes[:, None, None], self.xp.inf)
        first = over_values("minimum", picked, self.sizes)
        # Logits that are NaN vote for nothing.
        return self.xp.where(first < self.xp.inf, first, 0)

    @cached_property
    def right(self) -> Numbers:
        """(concepts, supports, rows): 1 if the label is likeliest, 1 / k if it is one of k tied."""
        hits = self.xp.where(self.own_targets, self.predictions.votes, 0)
        if len(set(self.sizes)) == 1:
            # XLA stores a reduction's result, where it would redo a sum in each of many readers.
            return concept_reduce(self.xp.sum, hits, self.sizes)
        return over_values("add", hits, self.sizes)

    @cached_property
    def log_odds(self) -> Numbers:
        """(concepts of two values, supports, rows). Posteriors would round to 1 and tie."""
        first = first_values(self.sizes)[binary_concepts(self.sizes)]
        return self.logits[first + 1] - self.logits[first]


class Counts(NamedTuple):
    """A tally's arrays, by name."""

    per_support: Mapping[str, Numbers] = {}
    """Supports are the first axis. Blocks of rows add up, and chunks are appended."""
    overall: Mapping[str, Numbers] = {}
    """Totals over supports, which `Tally.merge` combines. From `update`, rows are the last axis."""
    passing: Mapping[str, Numbers] = {}
    """(supports, ..., rows) arrays that `collect` needs. They are not kept."""


class Chunk(NamedTuple):
    """Finished supports on the host, without padding."""

    supports: range
    roles: np.ndarray
    models: PyTree
    info: FitInfo
    sources: np.ndarray | None = None
    """(supports, rows): the row whose labels each one has, if they are shuffled."""
    options: Mapping[str, np.ndarray] = {}
    """What the supports chose."""
    scored_concepts: np.ndarray | None = None
    """(supports, concepts) booleans, if a support scores only some concepts."""

    def where_scored(self, by_concept: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        """A (supports, concepts) array, with `otherwise` for the concepts that are not scored."""
        if self.scored_concepts is None:
            return by_concept
        return np.where(self.scored_concepts, by_concept, otherwise)


class Tally(Pytree):
    """Subclass it with an `update`. The sweep does the adding up, over devices and hosts too."""

    reads_unscored: ClassVar[bool] = True
    """Whether it reads the concepts that a support does not score. If no tally does, they need not
    be fitted. Any tally with a method of your own counts as reading them."""

    def update(self, block: Block) -> Counts:
        """On the device, for one block of rows. It must be a pure function of JAX arrays."""
        return Counts()

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        """On the host, for one chunk: from its counts over all rows to what is kept of it."""
        return counts

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        """Combine an `overall` array with that of later supports. It may overwrite `held`."""
        return np.add(held, new, out=held)

    def finish(self, counts: Counts, task: Task) -> Any:
        """The result, from the counts of all supports. By default, a dict of their arrays."""
        return {**counts.per_support, **counts.overall}
