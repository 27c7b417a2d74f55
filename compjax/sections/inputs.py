"""What every section is given: checked data, and the random choices that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from compjax.concepts.design import Design
from compjax.concepts.shuffles import fix_a_label, permutation_of_groups
from compjax.concepts.splits import Splits
from compjax.concepts.splitting import SupportPredicate
from compjax.inputs.dataset import Dataset
from compjax.inputs.parts import Part
from compjax.inputs.scenes import units_of
from compjax.metrics.halves import random_test_half
from compjax.metrics.uncertainty import Sampling
from compjax.numerics.features import Features, FeatureViews
from compjax.readouts import MLP, Learner, Logistic
from compjax.readouts.penalty import USUAL_L2, default_l2, penalties_around
from compjax.results.estimates import codes_of
from compjax.sections.supports import draw_splits
from compjax.seeds import Stream, generator
from compjax.settings import Settings
from compjax.sweep import Resources, Tally, Task
from compjax.sweep.task import Tuning

# Labels are skewed if the commonest value has this much more than an even share, or three of them.
_SKEW = 0.2


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that follows from the data and the settings is computed when it is first asked for."""

    dataset: Dataset
    settings: Settings
    accept: SupportPredicate | None = None
    """The user's own filter of the rule's supports."""
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    """The user's own."""

    @cached_property
    def embeddings(self) -> FeatureViews:
        """With a given split, its training rows alone decide the centre and the scale."""
        return FeatureViews(
            self.dataset.embeddings,
            unit_norm=self.settings.unit_norm,
            standardize=self.settings.standardize,
            trained=self._given_training_rows,
            precision=self.settings.precision,
            rank_matters=sum(self.dataset.grid.sizes),
        ).within(self.dataset.columns)

    @property
    def features(self) -> Features:
        """The embeddings, centred and scaled, in their principal axes."""
        return self.embeddings.principal

    @cached_property
    def design(self) -> Design:
        """Of all concepts. There must be one at least."""
        return Design(self.dataset.grid.cells, self.dataset.grid.sizes)

    @cached_property
    def units(self) -> np.ndarray:
        """Each row's group with its copies, or else its scene. No split divides a unit."""
        return units_of(self.dataset.row_ids, self.dataset.groups)

    @cached_property
    def splits(self) -> Splits:
        """The supports of the rule, of the user's masks, or of the given split."""
        return draw_splits(self.dataset, self.settings, self.design, self.units, self.accept)

    @cached_property
    def test(self) -> np.ndarray:
        """The random half of the rows on which geometry and linearity score."""
        return random_test_half(self.units, self.settings.seed)

    @cached_property
    def shuffle(self) -> np.ndarray:
        """The order of the rows' labels in the baselines of shuffled labels."""
        rng = generator(self.settings.seed, Stream.SHUFFLE)
        groups = self.dataset.groups
        if groups is not None and fix_a_label(groups, self.dataset.grid.labels):
            return permutation_of_groups(groups, rng)
        return rng.permutation(len(self.units))

    @cached_property
    def other_labels(self) -> np.ndarray:
        """The codes of the concepts that are no targets."""
        grid = self.dataset.grid
        return grid.labels[:, ~np.isin(grid.names, self.dataset.targets.names)]

    @cached_property
    def sampling(self) -> Sampling:
        """What could have come out otherwise, for figures that rest on no supports."""
        labels = np.hstack([self.dataset.targets.labels, self.other_labels])
        return Sampling(codes_of(labels, self.units))

    @property
    def resources(self) -> Resources:
        return Resources(memory=self.settings.memory_bytes(), chunk_size=self.settings.chunk_size)

    @cached_property
    def l2(self) -> float:
        """The penalty of every fit that does not choose its own."""
        settings = self.settings
        if settings.given_l2 is not None:
            return settings.given_l2
        if settings.l2 == "auto:fixed":
            return USUAL_L2
        return default_l2(
            self.dataset.embeddings,
            unit_norm=settings.unit_norm,
            standardize=settings.standardize,
            trained=self._given_training_rows,
        )

    @property
    def penalties(self) -> tuple[float, ...]:
        """Those among which a support chooses, if it does."""
        return penalties_around(self.l2)

    def penalised(self, learner: Learner) -> Learner:
        """A named readout with `l2` as its penalty. An instance of the user's keeps its own."""
        if isinstance(learner, Logistic | MLP) and learner is not self.settings.readout:
            return replace(learner, l2=self.l2)
        return learner

    @cached_property
    def skewed(self) -> np.ndarray:
        """For each target, whether one value is so common that plain accuracy flatters."""
        return _skewed(self.dataset.targets.labels, self.dataset.targets.sizes)

    def weight_of(self, learner: Learner) -> str:
        """What counts equally in this learner's fits: rows, cells or classes.

        By default, only the logistic readout and the network are balanced. The closed forms give
        all values one prior as it is, and other learners must stay as their authors made them.
        """
        if self.settings.weight is not None:
            return self.settings.weight
        targets, trained = self.dataset.targets, self._given_training_rows
        skewed = self.skewed if trained is None else _skewed(targets.labels[trained], targets.sizes)
        return "classes" if type(learner) in (Logistic, MLP) and skewed.any() else "rows"

    def task(self, learner: Learner, *, validates: bool = True) -> Task:
        """Reading the targets with this learner, weighted and tuned as the settings say.

        Unless it `validates`, a penalty is chosen by folds even where there are validation rows.
        """
        targets = self.dataset.targets
        has_context = learner.joint and self.other_labels.size > 0
        return Task(
            learner=self.penalised(learner),
            embeddings=self.embeddings,
            labels=targets.labels,
            sizes=targets.sizes,
            seed=self.settings.seed,
            classes=self._equally_weighted(learner),
            context=self.other_labels if has_context else None,
            tuning=self._tuning(learner, validates=validates),
        )

    @property
    def _given_training_rows(self) -> np.ndarray | None:
        """With a given split, a mask of the rows that alone may decide a default."""
        parts = self.dataset.parts
        return None if parts is None else parts == Part.TRAIN

    def _equally_weighted(self, learner: Learner) -> np.ndarray | None:
        match self.weight_of(learner):
            case "cells":
                return self.dataset.grid.row_cells[:, None]
            case "classes":
                return self.dataset.targets.labels
        return None

    def _tuning(self, learner: Learner, *, validates: bool) -> Tuning | None:
        if not self.settings.tunes_l2 or "l2" not in learner.options:
            return None
        validation = np.asarray(self.dataset.parts == Part.VALIDATION)
        return Tuning(
            option="l2",
            values=self.penalties,
            units=self.units,
            validation=validation if validates and validation.any() else None,
            score="balanced_accuracy" if self.weight_of(learner) == "classes" else "accuracy",
        )


def _skewed(labels: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    commonest = np.array([np.bincount(codes).max() / len(codes) for codes in labels.T])
    even = 1 / np.array(sizes)
    return commonest > np.minimum(even + _SKEW, 3 * even)
