"""The factor readout on a pair's embeddings, and on twins that are better and better behaved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compjax import sweep
from compjax.concepts import splitting
from compjax.concepts.combinations import MOST_SUPPORT_ROWS, PairSupports, evenly
from compjax.concepts.splits import Sides
from compjax.metrics.pair_model import Predictors, fit_pair
from compjax.metrics.parallelism import parallelism
from compjax.metrics.twin import Twins
from compjax.sections.composition.hits import PairHits
from compjax.sections.fitting import TASK, any_failed
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream
from compjax.sweep import Setup

# A support takes half the rows of half the combinations, so this sample fills the largest.
_SAMPLE_ROWS_FOR_EACH_TRAINED = 4
MOST_SAMPLED_ROWS = _SAMPLE_ROWS_FOR_EACH_TRAINED * MOST_SUPPORT_ROWS


class Shape(NamedTuple):
    """The same for all pairs, so that they share compiled code."""

    support_rows: int
    new_columns: int
    """The most that an orthogonal twin adds."""
    workers: int


class Ladder(NamedTuple):
    """What the factor readout gets right. All masks and credit cover all rows of the data."""

    sides: Sides
    factor: dict[int, np.ndarray]
    """For each concept that is read, its (supports, rows) credit; as in the next two.

    It is empty where the factor readout is the chosen one, which has been fitted already.
    """
    twin: dict[int, np.ndarray]
    """Empty where an interaction cannot be told from noise."""
    orthogonal: dict[int, np.ndarray]
    parallelism: float
    has_failed_fits: bool


def climb(
    inputs: Inputs,
    supports: PairSupports,
    numbers: Sequence[int],
    read: Sequence[int],
    shape: Shape,
) -> Ladder:
    """Fit these supports of a pair on each twin, and score the concepts that are `read`."""
    wanted_rows = max(MOST_SAMPLED_ROWS, _SAMPLE_ROWS_FOR_EACH_TRAINED * supports.most_rows)
    rng = supports.generator(Stream.TWIN)
    rows = evenly(supports.combinations.of_row, wanted_rows, rng)
    sample = supports.on_rows(rows)
    sides = Sides(*np.stack([sample.sides(number) for number in numbers], axis=1))
    fits = _Fits(inputs, rows, sides, read, shape)

    values, observed, units = fits.values, sample.combinations, sample.units
    predictors = _predictors(inputs, rows)
    fit = fit_pair(values, observed.of_row, predictors, units)
    parallel = parallelism(values, fit.model, observed.values, predictors, rng)
    has_repeats = any(observed.seen_rows(trained, units).any() for trained in sides.trained)
    has_twin = has_repeats and fit.model.kept_shares(units).any()
    if not has_twin:
        # The interaction then counts as noise, and stays in the orthogonal twins.
        fit = fit_pair(values, np.zeros(len(rows), int), predictors, units)

    factor, twin, orthogonal = {}, {}, {}
    if inputs.settings.readout_name != "factor":
        factor = fits.credit_on(values)
    if fit.model.kept_shares(units).any():
        twins = Twins(values, fit, predictors, observed.of_row, units, rng)
        del fit
        if has_twin:
            twin = fits.credit_on(twins.additive)
        for concept in read:
            (other,) = set(supports.pair) - {concept}
            orthogonal[concept] = fits.credit_on(twins.orthogonal(other))[concept]
    all_sides = Sides(fits.among_all(sides.trained), fits.among_all(sides.scored))
    return Ladder(all_sides, factor, twin, orthogonal, parallel, fits.any_failed)


def _predictors(inputs: Inputs, rows: np.ndarray) -> Predictors:
    dataset = inputs.dataset
    codes = dataset.grid.cells[dataset.grid.row_cells[rows]]
    if dataset.domain:
        codes = np.column_stack([codes, dataset.domain.codes[rows]])
    numbers = np.reshape([factor[rows] for factor in dataset.continuous.values()], (-1, len(rows)))
    return Predictors(codes, numbers.T)


class _Fits:
    """The factor readout's fits of the same supports, on any values of some rows."""

    def __init__(
        self, inputs: Inputs, rows: np.ndarray, sides: Sides, read: Sequence[int], shape: Shape
    ) -> None:
        self._inputs = inputs
        self._rows = rows
        self._shape = shape
        self._task = inputs.task(inputs.settings.learner("factor")).on_rows(rows)
        self.values = self._task.features.values
        self.any_failed = False

        names, targets = inputs.dataset.grid.names, inputs.dataset.targets.names
        self._read = read
        is_read = np.isin(targets, [names[concept] for concept in read])
        most_rows = max(shape.support_rows, int(sides.trained.sum(axis=1).max()))
        self._splits = replace(
            splitting.of_roles(sides.to_roles(), most_rows=most_rows),
            scored_concepts=lambda supports: np.tile(is_read, (len(supports), 1)),
        )

    def credit_on(self, values: np.ndarray) -> dict[int, np.ndarray]:
        """For each concept that is read, its (supports, all rows) credit."""
        width = self.values.shape[1] + self._shape.new_columns
        padded = np.pad(values, [(0, 0), (0, width - values.shape[1])])
        task = replace(self._task, embeddings=self._task.embeddings.with_values(padded))
        tallies = {TASK: {"hits": PairHits(kept=self._splits.total)}}
        # So few supports have nothing worth sharing.
        setup = Setup({TASK: task}, self._splits, tallies, self._inputs.resources, shares=False)
        hits = sweep.run(setup.on(workers=self._shape.workers))[TASK]["hits"]
        self.any_failed |= any_failed(hits.status)
        credit = self.among_all(hits.credit(np.arange(self._splits.total)))
        return {concept: credit[:, slot] for slot, concept in enumerate(self._read)}

    def among_all(self, by_row: np.ndarray) -> np.ndarray:
        """Spread an array's last axis over all rows of the data, with zeros in between."""
        spread = np.zeros((*by_row.shape[:-1], len(self._inputs.units)), by_row.dtype)
        spread[..., self._rows] = by_row
        return spread
