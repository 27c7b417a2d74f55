"""What every section is given: checked data, and the random choices that they share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from compjax.inputs.dataset import Dataset
from compjax.inputs.parts import Part
from compjax.inputs.scenes import units_of
from compjax.metrics.halves import random_test_half
from compjax.metrics.uncertainty import Sampling
from compjax.numerics.features import Features, features_in, prepare_features
from compjax.readouts import Learner
from compjax.sections.intervals import codes_of
from compjax.seeds import Stream, generator
from compjax.settings import Settings
from compjax.sweep.tally import Task, Tuning

# From the default outwards, so that an edge is chosen only where it is better.
PENALTIES = (1e-4, 1e-3, 1e-5, 1e-2, 1e-1, 1e-6, 1.0)


@dataclass(frozen=True, eq=False)
class Inputs:
    dataset: Dataset
    settings: Settings
    _views: dict[tuple[str, str], Features] = field(default_factory=dict)

    @cached_property
    def features(self) -> Features:
        return prepare_features(
            self.dataset.embeddings,
            dtype=self.settings.precision,
            rank_matters=sum(self.dataset.grid.sizes),
            **self._scaling,
        )

    @cached_property
    def units(self) -> np.ndarray:
        return units_of(self.dataset.row_ids, self.dataset.groups)

    @cached_property
    def test(self) -> np.ndarray:
        return random_test_half(self.units, self.settings.seed)

    @cached_property
    def shuffle(self) -> np.ndarray:
        return generator(self.settings.seed, Stream.SHUFFLE).permutation(len(self.units))

    @cached_property
    def other_labels(self) -> np.ndarray:
        """The codes of the concepts that are no targets."""
        whole = self.dataset.grid
        return whole.labels[:, ~np.isin(whole.names, self.dataset.targets.names)]

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling(
            codes_of(np.hstack([self.dataset.targets.labels, self.other_labels]), self.units)
        )

    @property
    def nuisances(self) -> dict[str, np.ndarray | None]:
        domain = self.dataset.domain
        return {"domains": domain.codes if domain else None, "groups": self.dataset.groups}

    @property
    def weight_columns(self) -> int:
        return len(self.dataset.targets.sizes) if self.settings.weight == "classes" else 1

    def task(self, learner: Learner) -> Task:
        """Reading the concepts with this learner."""
        grid, whole, settings = self.dataset.targets, self.dataset.grid, self.settings
        view = learner.axes, learner.precision or settings.precision
        if view not in self._views:
            embeddings = self.dataset.embeddings
            self._views[view] = features_in(*view, embeddings, self.features, **self._scaling)
        labels = grid.labels
        classes = {"cells": whole.row_cells[:, None], "classes": labels}.get(settings.weight)
        return Task(
            learner,
            self._views[view],
            labels,
            grid.sizes,
            settings.seed,
            classes,
            self.other_labels if self.other_labels.size and learner.joint else None,
            self._tuning if settings.l2 == "auto" and hasattr(learner, "l2") else None,
        )

    @property
    def _tuning(self) -> Tuning:
        validation = np.asarray(self.dataset.parts == Part.VALIDATION)
        score = "balanced_accuracy" if self.settings.weight == "classes" else "accuracy"
        return Tuning("l2", PENALTIES, self.units, validation if validation.any() else None, score)

    @property
    def _scaling(self) -> dict[str, Any]:
        settings, parts = self.settings, self.dataset.parts
        trained = None if parts is None else parts == Part.TRAIN
        return {
            "unit_norm": settings.unit_norm,
            "standardize": settings.standardize,
            "trained": trained,
        }
