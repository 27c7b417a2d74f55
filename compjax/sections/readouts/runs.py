"""The finished sweeps of the readouts section, and the terms of the figures that rest on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.splits import Kind, Splits
from compjax.concepts.turns import PairTurns
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import deal
from compjax.metrics.uncertainty import (
    Family,
    Sampling,
    Terms,
    combined,
    jackknife,
    scored_terms,
    training_deviations,
)
from compjax.readouts import Status
from compjax.results import Results
from compjax.results.estimates import MOST_MASK_BITS, Estimate, mean_of, record_by_concept
from compjax.sections.fitting import TASK
from compjax.sections.inputs import Inputs
from compjax.sections.readouts.turns import missed_share, of_sampling_pairs, within_pairs
from compjax.seeds import Stream
from compjax.sweep import Agreed, Transferred
from compjax.sweep.tallies.stability import SAMPLED_SUPPORTS

ONE_SUPPORT = "There is one support, and this compares several."
NO_CONTROL = "There is no i.i.d. control under --controls 0 or --split."
NOT_SCORED = "No support holds out a combination of this concept, so none scores it."
NOT_LINEAR = "This readout is not linear, so it has no weights."
# Fewer supports cannot show what their training rows do, so they are refitted without each fold.
_FEWEST_SUPPORTS = 4
_REFIT_FOLDS = 8
_FEWEST_SAMPLED = 32


@dataclass(frozen=True, eq=False)
class Run:
    """The finished tallies of one family of supports."""

    name: str
    found: Mapping[str, Mapping[str, Any]]
    """For each task, each tally's result."""
    family: Family
    sampled_scored: np.ndarray
    """(supports, rows): which rows the first supports score."""
    scored_concepts: np.ndarray
    """(supports, concepts) booleans."""
    turns: PairTurns | None
    """Each support's pair, under the rule `combinations`."""

    @classmethod
    def of(
        cls, name: str, found: Mapping[str, Mapping[str, Any]], splits: Splits, inputs: Inputs
    ) -> Self:
        codes = inputs.sampling.codes
        # What a support takes whole is what can move it as training data.
        wholes = {}
        if splits.kind in (Kind.CELLS, Kind.COMBINATIONS) and "cells" in codes:
            wholes["cells"] = codes["cells"]
        divides_cells = splits.kind is Kind.COMBINATIONS and inputs.dataset.grid.cell_rows.max() > 1
        if not wholes or divides_cells or inputs.dataset.groups is not None:
            wholes["units"] = codes["units"]
        room = max(_FEWEST_SAMPLED, MOST_MASK_BITS // len(inputs.units))
        sample = splits.sides_of(range(min(splits.total, SAMPLED_SUPPORTS, room)))
        family = Family.of(splits.total, sample.trained, wholes)
        scored_concepts = splits.scored_concepts(range(splits.total))
        if scored_concepts is None:
            scored_concepts = np.ones((splits.total, len(inputs.dataset.targets.sizes)), bool)
        return cls(name, found, family, sample.scored, scored_concepts, splits.pairs)

    @property
    def transfer(self) -> Transferred:
        return self.found[TASK]["transfer"]

    @property
    def agreement(self) -> Agreed:
        return self.found[TASK]["agreement"]

    @property
    def table(self) -> dict[str, np.ndarray]:
        """The columns of supports.csv: (supports, concepts), or (supports, 1)."""
        return self.transfer.supports

    @property
    def supports(self) -> int:
        return self.family.total

    @property
    def has_optimum(self) -> bool:
        """Whether the fits have one to converge to."""
        return not np.isin(self.of_fits("status"), (Status.FINISHED, Status.NOT_FINITE)).all()

    def of_fits(self, column: str) -> np.ndarray:
        """A column of the table, with an entry for each support and concept that it scores."""
        return np.asarray(self.table[column][self.scored_concepts])

    @cached_property
    def concept_supports(self) -> np.ndarray:
        """How many supports score each concept."""
        return np.asarray(self.scored_concepts.sum(axis=0))

    def mean(self, column: str) -> np.ndarray:
        """For each concept, the mean of a column of the table over the supports that score it."""
        sums = np.where(self.scored_concepts, self.table[column], 0).sum(axis=0)
        return safe_divide(sums, self.concept_supports)

    def held_out_terms(
        self,
        by_support: np.ndarray,
        by_row: np.ndarray,
        counts: np.ndarray | float = 1,
        *,
        concept: int | None = None,
    ) -> Terms:
        """The terms of a mean over held-out rows, from its means by support and by row.

        `counts` weighs the rows within a support. A figure of one `concept` rests on the supports
        that score it, and any other on all.
        """
        transfer = self.transfer
        weights, times = transfer.accuracy_parts[:, 1], transfer.times_scored
        if concept is not None:
            weights, times = (
                transfer.weights_by_concept[concept],
                transfer.times_by_concept[concept],
            )
        terms = scored_terms(defined_mean(by_support), by_row, weights * counts)
        if self.supports < _FEWEST_SUPPORTS:
            return terms
        deviations = training_deviations(by_support, by_row, self.sampled_scored, counts, times)
        if concept is not None:
            deviations[~self.scored_concepts[: len(deviations), concept]] = np.nan
        return replace(terms, supports={self.name: deviations})

    def agreement_terms(self, by_row: np.ndarray, influence: np.ndarray) -> Terms:
        """The terms of a figure of stability, from its rows and the sampled supports' influence."""
        terms = scored_terms(defined_mean(by_row), by_row, np.ones(len(by_row)))
        if self.supports < _FEWEST_SUPPORTS:
            return terms
        deviations = np.full(SAMPLED_SUPPORTS, np.nan)
        deviations[self.agreement.sampled] = influence
        return replace(terms, supports={self.name: deviations[: len(self.sampled_scored)]})


Figure = Callable[[Run], list[Terms]]
"""Finds one figure in a run: for each concept, or once for all of them."""


class Found(NamedTuple):
    """A figure's terms in the main run."""

    each: list[Terms]
    """As the `Figure` lists them."""
    mean: Terms


@dataclass(frozen=True, eq=False)
class Runs:
    main: Run
    control: Run | None
    refits: list[Run]
    """The main supports without each fold of their training rows, if they are very few."""
    codes: Mapping[str, np.ndarray]

    @cached_property
    def sampling(self) -> Sampling:
        runs = [self.main] if self.control is None else [self.main, self.control]
        return Sampling(self.codes, {run.name: run.family for run in runs})

    def terms(self, figure: Figure) -> list[Terms]:
        """The figure in the main run, for each concept or once for all of them."""
        return self.find(figure).each

    def find(self, figure: Figure) -> Found:
        """The figure in the main run, with all that moves it.

        Where pairs take turns, its mean leaves out the concepts that have none.
        """
        found, turns, name = self._with_refits(figure), self.main.turns, self.main.name
        if turns is None:
            return Found(found, combined(found))
        defined = [place for place, terms in enumerate(found) if np.isfinite(terms.estimate)]
        if self.main.supports < _FEWEST_SUPPORTS or not defined:
            return Found(found, combined([found[place] for place in defined] or found))

        each = [
            replace(terms, supports={name: within_pairs(terms.supports[name], turns)})
            for terms in found
        ]
        mean = combined([each[place] for place in defined])
        if missed_share(turns):
            by_support = np.array([terms.estimate + terms.supports[name] for terms in found])
            mean = replace(mean, refits=of_sampling_pairs(by_support, turns))
        return Found(each, mean)

    def record(
        self,
        results: Results,
        key: str,
        estimates: Mapping[str, Estimate],
        *,
        mean_terms: Terms | None = None,
        intervals: bool = True,
    ) -> None:
        """Store a figure for each target, and its mean over those that some support scores."""
        has_supports = dict(zip(estimates, self.main.concept_supports > 0, strict=True))
        overall = mean_of([estimates[name] for name in estimates if has_supports[name]])
        shown = {
            name: estimate if has_supports[name] else Estimate(np.nan, undefined=NOT_SCORED)
            for name, estimate in estimates.items()
        }
        overall = replace(overall, terms=mean_terms)
        record_by_concept(results, key, shown, self.sampling, overall=overall, intervals=intervals)

    def _with_refits(self, figure: Figure) -> list[Terms]:
        """The figure in the main run, with the spread that the refits show."""
        found = figure(self.main)
        if not self.refits:
            return found
        refitted = np.array([[terms.estimate for terms in figure(run)] for run in self.refits])
        return [
            replace(terms, refits=deviations)
            for terms, deviations in zip(found, jackknife(refitted).T, strict=True)
        ]


def refit_splits(splits: Splits, inputs: Inputs) -> list[Splits]:
    """The supports without each fold of the rows, if they are too few to do without."""
    if splits.total >= _FEWEST_SUPPORTS:
        return []
    # Whole cells are left out where supports have many to spare, and else rows or groups.
    cells = inputs.dataset.grid.row_cells
    trained_cells = len(np.unique(cells[splits.sides(0).trained]))
    by_cells = (
        splits.kind is Kind.CELLS
        and inputs.dataset.groups is None
        and trained_cells >= 4 * inputs.design.rank
    )
    units = cells if by_cells else inputs.units
    folds = deal(units, _REFIT_FOLDS, inputs.settings.seed, Stream.REFITS)
    return [splits.without(folds == fold) for fold in range(_REFIT_FOLDS)]
