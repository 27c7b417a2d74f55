"""Choosing a learner's option for each support, by validation rows or by inner folds."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.design import Role
from compjax.concepts.splits import Sides
from compjax.metrics.halves import deal
from compjax.seeds import Stream
from compjax.sweep.drawn import Drawn
from compjax.sweep.task import Tuning

FOLDS = 3


class _Trial(NamedTuple):
    support: int
    value: int
    """Its place in `Tuning.values`."""
    roles: np.ndarray


def choose(
    tuning: Tuning, drawn: Drawn, score: Callable[[Drawn], np.ndarray], chunk: int, seed: int
) -> np.ndarray:
    """Find each support's best value. `score` fits up to `chunk` trials at a time."""
    values = np.array(tuning.values)
    sums = np.zeros((len(drawn.roles), len(values)))
    counts = np.zeros_like(sums)
    trials = (
        _Trial(support, value, inner)
        for support, roles in enumerate(drawn.roles)
        for inner in inner_splits(tuning, roles, seed)
        for value in range(len(values))
    )
    while part := list(islice(trials, chunk)):
        supports = np.array([trial.support for trial in part])
        places = np.array([trial.value for trial in part])
        roles = np.array([trial.roles for trial in part])
        sources = None if drawn.sources is None else drawn.sources[supports]
        concepts = None if drawn.scored_concepts is None else drawn.scored_concepts[supports]
        scores = score(Drawn(roles, sources, concepts, {tuning.option: values[places]}))
        np.add.at(sums, (supports, places), scores)
        np.add.at(counts, (supports, places), 1)
    # Rounded, so that the order of a sum does not decide between equal scores.
    means = safe_divide(sums, counts, 0).round(9)
    return np.asarray(values[means.argmax(axis=1)])


def inner_splits(tuning: Tuning, roles: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Split a support again, into roles in which its scored rows have no part."""
    trained = roles == Role.TRAINED
    if tuning.validation is not None and np.all(roles[tuning.validation] == Role.UNUSED):
        sides = [(trained, tuning.validation)]
    else:
        folds = np.full(len(roles), -1)
        folds[trained] = deal(tuning.units[trained], FOLDS, seed, Stream.TUNING)
        sides = [(trained & (folds != fold), folds == fold) for fold in range(FOLDS)]
    for fitted, scored in sides:
        if fitted.any() and scored.any():
            yield Sides(fitted, scored).to_roles()
