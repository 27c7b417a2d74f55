"""What every section is given: checked data, and the random choices that they share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from compjax.analysis.intervals import codes_of
from compjax.io.dataset import Dataset
from compjax.io.scenes import units_of
from compjax.metrics.halves import random_test_half
from compjax.metrics.uncertainty import Sampling
from compjax.readouts import Learner
from compjax.readouts.features import Features, features_in, prepare_features
from compjax.seeds import Stream, generator
from compjax.settings import Settings
from compjax.sweep.tally import Task


@dataclass(frozen=True, eq=False)
class Inputs:
    dataset: Dataset
    settings: Settings
    _views: dict[tuple[str, str], Features] = field(default_factory=dict)

    @cached_property
    def features(self) -> Features:
        return prepare_features(
            self.dataset.embeddings, dtype=self.settings.precision, **self._scaling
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
    def sampling(self) -> Sampling:
        return Sampling(codes_of(self.dataset.grid.labels, self.units))

    @property
    def nuisances(self) -> dict[str, np.ndarray | None]:
        domain = self.dataset.domain
        return {"domains": domain.codes if domain else None, "groups": self.dataset.groups}

    @property
    def weight_columns(self) -> int:
        return len(self.dataset.grid.sizes) if self.settings.weight == "classes" else 1

    def task(self, learner: Learner) -> Task:
        """Reading the concepts with this learner."""
        grid, settings = self.dataset.grid, self.settings
        view = learner.axes, learner.precision or settings.precision
        if view not in self._views:
            embeddings = self.dataset.embeddings
            self._views[view] = features_in(*view, embeddings, self.features, **self._scaling)
        labels = grid.labels
        classes = {"cells": grid.row_cells[:, None], "classes": labels}.get(settings.weight)
        return Task(learner, self._views[view], labels, grid.sizes, settings.seed, classes)

    @property
    def _scaling(self) -> dict[str, Any]:
        return {"unit_norm": self.settings.unit_norm, "standardize": self.settings.standardize}
