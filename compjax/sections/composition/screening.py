"""A quick look for strong interactions among the pairs that a sample missed."""

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.combinations import Combinations
from compjax.concepts.pairs import Pair, Pairing, obstacle
from compjax.metrics.factors import fit_additive
from compjax.numerics.blocks import sums_by
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator

_WORST_PAIRS = 3
_MOST_SCREENED_PAIRS = 2000
_SCREEN_ROWS = 8192
_SCREEN_COLUMNS = 128


def worst_pairs(inputs: Inputs, missed: list[Pair], pairing: Pairing) -> list[Pair]:
    """The few of these pairs that can be tested, and interact most beyond chance."""
    grid = inputs.dataset.grid
    rng = generator(inputs.settings.seed, Stream.SCREEN)
    screened = [missed[place] for place in rng.permutation(len(missed))[:_MOST_SCREENED_PAIRS]]
    worst: list[Pair] = []
    for place in np.argsort(-_interactions(inputs, screened, rng), kind="stable"):
        if obstacle(grid, screened[place], pairing) is None:
            worst.append(screened[place])
        if len(worst) == _WORST_PAIRS:
            break
    return worst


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
