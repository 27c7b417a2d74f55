"""Which pairs of concepts are tested, within a budget."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.combinations import Combinations
from compjax.metrics.factors import fit_additive
from compjax.numerics.blocks import sums_by
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator

_MOST_SCREENED_PAIRS = 2000
_SCREEN_ROWS = 8192
_SCREEN_COLUMNS = 128
UNDETERMINED = "no combination can be held out and stay determined"
OVER_BUDGET = "over the budget of --pairs"

Pair = tuple[int, int]
"""The positions of two concepts."""


class Choice(NamedTuple):
    tested: list[Pair]
    left_out: dict[Pair, str]
    """With the reason."""
    candidates: int
    """How many pairs the tested ones were picked from."""


def choose_pairs(inputs: Inputs) -> Choice:
    """All that can be tested; or, of too many, those that interact most beyond chance."""
    grid, budget = inputs.dataset.grid, inputs.settings.pairs
    rng = generator(inputs.settings.seed, Stream.SCREEN)
    targets = {grid.position(name) for name in inputs.dataset.targets.names}
    pairs = [pair for pair in combinations(range(len(grid.sizes)), 2) if targets & set(pair)]
    screened = np.sort(rng.permutation(len(pairs))[: max(_MOST_SCREENED_PAIRS, budget)])

    left_out = dict.fromkeys(pairs, OVER_BUDGET)
    possible = []
    for index in screened:
        observed = Combinations.of(grid.cells[:, pairs[index]])
        if observed.trained < len(observed.values):
            possible.append(pairs[index])
        else:
            left_out[pairs[index]] = UNDETERMINED

    tested = possible
    if len(possible) > budget:
        strongest_first = np.argsort(-_interactions(inputs, possible, rng), kind="stable")
        tested = sorted(possible[index] for index in strongest_first[:budget])
    for pair in tested:
        del left_out[pair]
    return Choice(tested, left_out, len(possible))


def _interactions(inputs: Inputs, pairs: list[Pair], rng: np.random.Generator) -> np.ndarray:
    """On a sample, the additive residuals' mean square between each pair's combinations."""
    grid, values = inputs.dataset.grid, inputs.features.values
    rows = np.sort(rng.permutation(len(values))[:_SCREEN_ROWS])
    sample, labels = values[rows, :_SCREEN_COLUMNS], grid.labels[rows]
    fit = fit_additive(sample, labels, grid.sizes)
    residuals = sample - fit.probe.predict(fit.design, np.arange(len(rows)))
    mean_squares = []
    for pair in pairs:
        observed = Combinations.of(labels[:, pair])
        count = len(observed.values)
        sums = sums_by(observed.of_row, residuals, count)
        between = np.square(sums).sum(axis=1) @ (1 / np.bincount(observed.of_row))
        freedom = count - observed.rank
        mean_squares.append(safe_divide(between, freedom, 0))
    return np.array(mean_squares)
