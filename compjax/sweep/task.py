"""A task: what is learnt from what."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compjax.metrics.transfer import Guess, guess_of
from compjax.numerics.features import Features, FeatureViews
from compjax.readouts import Learner
from compjax.readouts.learner import Needs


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


@dataclass(frozen=True, eq=False)
class Task:
    """A learner, and the embeddings and labels that it learns from."""

    learner: Learner
    embeddings: FeatureViews
    labels: np.ndarray
    """(rows, concepts) codes; or real numbers, for a learner that regresses."""
    sizes: tuple[int, ...]
    """Each concept's number of values, which is 1 for real numbers."""
    seed: int = 0
    classes: np.ndarray | None = None
    """(rows, 1) or (rows, concepts) codes. In a support, each code gets the same total weight."""
    context: np.ndarray | None = None
    """The codes of further concepts, for a `joint` learner. They are not scored."""
    tuning: Tuning | None = None
    features_of: Learner | None = None
    """Another learner whose features this one reads, so that one copy serves both."""

    @cached_property
    def needs(self) -> Needs:
        """What the learner asks of the sweep."""
        return self.learner.needs

    @cached_property
    def view(self) -> Needs:
        """The needs that decide the axes and the type of `features`."""
        return self.needs if self.features_of is None else self.features_of.needs

    @property
    def features(self) -> Features:
        """The embeddings as the learner sees them. They are computed when first asked for."""
        return self.embeddings.view(self.view.axes, self.view.precision)

    @property
    def dim(self) -> int:
        """The most columns that `features` can have."""
        rows, dim = self.embeddings.shape
        return min(rows, dim) if self.view.axes == "principal" else dim

    @property
    def dtype(self) -> np.dtype:
        """The type that the learner computes in."""
        return np.dtype(self.needs.precision or self.embeddings.precision)

    @property
    def weight_columns(self) -> int:
        """How many weights a training row has: one, or one for each concept."""
        return 1 if self.classes is None else self.classes.shape[1]

    @cached_property
    def context_sizes(self) -> tuple[int, ...]:
        """The numbers of values of the further concepts that the learner is given."""
        if self.context is None or not self.needs.joint:
            return ()
        return tuple((self.context.max(axis=0) + 1).tolist())

    @cached_property
    def labels_with_context(self) -> np.ndarray:
        """The labels that a fit is given: after them come the codes of any further concepts."""
        if self.context is None or not self.context_sizes:
            return self.labels
        return np.hstack([self.labels, self.context])

    @cached_property
    def guess(self) -> Guess:
        """The baseline, which guesses each concept's commonest value."""
        return guess_of(self.labels, self.sizes)

    def on_rows(self, rows: np.ndarray) -> "Task":
        """The same task on some rows. Its supports tune by folds, since they are new ones."""
        tuning = self.tuning
        if tuning is not None:
            tuning = tuning._replace(units=tuning.units[rows], validation=None)
        return replace(
            self,
            embeddings=self.embeddings.take(rows),
            labels=self.labels[rows],
            classes=None if self.classes is None else self.classes[rows],
            context=None if self.context is None else self.context[rows],
            tuning=tuning,
        )
