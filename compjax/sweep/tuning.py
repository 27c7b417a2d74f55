"""Choosing a learner's option for each support, by validation rows or by inner folds."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.design import Role
from compjax.metrics.halves import deal
from compjax.seeds import Stream
from compjax.sweep.schedule import Drawn
from compjax.sweep.tally import Tuning

FOLDS = 3


def choose(
    tuning: Tuning, drawn: Drawn, score: Callable[[Drawn], np.ndarray], chunk: int, seed: int
) -> np.ndarray:
    """Each support's best value. `score` fits up to `chunk` trials at a time."""
    values = np.array(tuning.values)
    sums, counts = np.zeros((2, len(drawn.roles), len(values)))
    trials = (
        (j, place, inner)
        for j, roles in enumerate(drawn.roles)
        for inner in inner_splits(tuning, roles, seed)
        for place in range(len(values))
    )
    while part := list(islice(trials, chunk)):
        supports, places, roles = map(np.array, zip(*part, strict=True))
        sources = None if drawn.sources is None else drawn.sources[supports]
        scores = score(Drawn(roles, sources, {tuning.option: values[places]}))
        np.add.at(sums, (supports, places), scores)
        np.add.at(counts, (supports, places), 1)
    return values[safe_divide(sums, counts, 0).round(9).argmax(axis=1)]


def inner_splits(tuning: Tuning, roles: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Roles in which the support's scored rows have no part."""
    trained = roles == Role.TRAINED
    if tuning.validation is not None and np.all(roles[tuning.validation] == Role.UNUSED):
        sides = [(trained, tuning.validation)]
    else:
        folds = np.full(len(roles), -1)
        folds[trained] = deal(tuning.units[trained], FOLDS, seed, Stream.TUNING)
        sides = [(trained & (folds != fold), folds == fold) for fold in range(FOLDS)]
    for fitted, scored in sides:
        if fitted.any() and scored.any():
            yield (fitted * Role.TRAINED + scored * Role.DETERMINED).astype(np.int8)
