"""A tally: what to count while the supports go by. And all that it gets to see."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from compjax.concepts.design import Role
from compjax.metrics.predictions import Predictions, predict
from compjax.numerics.features import Features
from compjax.numerics.stacking import concept_reduce, one_hot
from compjax.pytrees import Pytree
from compjax.readouts import FitInfo, Learner


class Tuning(NamedTuple):
    """An option of the learner that each support chooses, without a look at its scored rows."""

    option: str
    values: tuple[float, ...]
    """Of equally accurate ones, the earlier wins."""
    units: np.ndarray
    """Rows that stay in one fold of the training rows."""
    validation: np.ndarray | None = None
    """Rows to choose by in place of folds, for a support that does not use them."""
    score: str = "accuracy"


class Task(NamedTuple):
    """What is learnt from what. `labels` holds codes, or real numbers where each size is 1."""

    learner: Learner
    features: Features
    labels: np.ndarray
    sizes: tuple[int, ...]
    seed: int = 0
    classes: np.ndarray | None = None
    """(rows, 1) or (rows, concepts) codes. In a support, each code gets the same total weight."""
    context: np.ndarray | None = None
    """The codes of further concepts, for a `joint` learner. They are not scored."""
    tuning: Tuning | None = None


@dataclass(eq=False)
class Block:
    """What some supports' readouts say about some rows. Values and concepts come first."""

    logits: Array
    """(values, supports, rows). A linear readout's are relative to each concept's first weights."""
    labels: Array
    """(rows, concepts)"""
    roles: Array
    scored_rows: Array
    """(supports,): over all blocks. It is 0 for a support that only fills the chunk."""
    info: FitInfo
    sizes: tuple[int, ...]

    @property
    def trained(self) -> Array:
        """(supports, rows) booleans."""
        return self.roles == Role.TRAINED.value

    @property
    def scored(self) -> Array:
        """(supports, rows) booleans: the held-out rows. Padding is neither trained nor scored."""
        return self.roles >= Role.DETERMINED.value

    @cached_property
    def predictions(self) -> Predictions:
        return predict(self.logits, self.sizes)

    @property
    def posteriors(self) -> Array:
        """(values, supports, rows)"""
        return self.predictions.posteriors

    @cached_property
    def targets(self) -> Array:
        """(values, rows) booleans: the labels, one-hot."""
        return one_hot(self.labels, self.sizes)

    @cached_property
    def chosen(self) -> Array:
        """(concepts, supports, rows): the code of the likeliest value."""
        codes = np.concatenate([np.arange(size) for size in self.sizes]).astype(self.logits.dtype)
        picked = jnp.where(self.predictions.votes, codes[:, None, None], 0)
        return concept_reduce(jnp.max, picked, self.sizes)

    @cached_property
    def right(self) -> Array:
        """(concepts, supports, rows): 1 where the likeliest value is the label, and else 0."""
        hits = self.predictions.votes & self.targets[:, None, :]
        return concept_reduce(jnp.max, hits.astype(self.logits.dtype), self.sizes)


class Counts(NamedTuple):
    """A tally's arrays, by name."""

    per_support: Mapping[str, Any] = {}
    """Supports are the first axis. Blocks of rows add up, and chunks are appended."""
    overall: Mapping[str, Any] = {}
    """Totals over supports, which `Tally.merge` combines. From `update`, rows are the last axis."""
    passing: Mapping[str, Any] = {}
    """(supports, ..., rows) arrays that `collect` needs. They are not kept."""


class Chunk(NamedTuple):
    """Finished supports on the host, without padding."""

    supports: range
    roles: np.ndarray
    models: Any
    info: FitInfo
    sources: np.ndarray | None = None
    """(supports, rows): the row whose labels each one has, if they are shuffled."""
    options: Mapping[str, np.ndarray] = {}
    """What the supports chose."""


class Tally(Pytree):
    """Subclass it with an `update`. The sweep does the adding up, over devices and hosts too."""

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
