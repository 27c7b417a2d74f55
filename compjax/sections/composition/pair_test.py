"""The test of one pair of concepts: hold out combinations, and split the fall in accuracy."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compjax import sweep
from compjax.arrays import safe_divide
from compjax.concepts import splitting
from compjax.concepts.combinations import Combinations, PairSupports, evenly
from compjax.concepts.shuffles import fix_a_label
from compjax.concepts.splits import Sides, Splits
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.twin import equalising_scales, pair_model, parallelism, twin
from compjax.metrics.uncertainty import (
    Family,
    Sampling,
    Terms,
    combined,
    scored_terms,
    training_deviations,
)
from compjax.sections.composition.choice import Pair
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator
from compjax.sweep import Setup, Task
from compjax.sweep.tallies.outcomes import PairHits

SUPPORTS = 16
FAMILY = "composition"
"""The name of these supports among the families of a `Sampling`."""
LOSSES = ("readout", "interaction", "noise")
# A fall that is clearly smaller than this counts as transfer.
SMALL_FALL = 0.05


class Sizes(NamedTuple):
    """The same for all pairs, so that they share compiled code."""

    rows: int
    """Of more, a sample takes part."""
    support_rows: int


class PairFindings(NamedTuple):
    figures: dict[str, Terms]
    """By their keys under `composition`. Their rows are the data's."""
    above_chance: list[Terms]
    """On seen rows: for each of the two concepts, with the chosen and with the factor readout."""
    chance: float
    parallelism: float
    trained: np.ndarray
    """(supports, rows)"""
    status: np.ndarray


class _Hits(NamedTuple):
    right: dict[str, np.ndarray]
    """For each task, (supports, the two concepts, rows)."""
    status: np.ndarray


def run_test(inputs: Inputs, pair: Pair, sizes: Sizes, side_by_side: int) -> PairFindings:
    """`side_by_side` pairs are tested at once, and share the cores."""
    grid, settings, domain = inputs.dataset.grid, inputs.settings, inputs.dataset.domain
    index = pair[0] * len(grid.sizes) + pair[1]
    rng = generator(settings.seed, Stream.COMPOSITION, index)
    noise = generator(settings.seed, Stream.TWIN, index)

    rows = evenly(Combinations.of(grid.labels[:, pair]).of_row, sizes.rows, rng)
    labels, units = grid.labels[rows], inputs.units[rows]
    observed = Combinations.of(labels[:, pair])
    drawn = PairSupports(
        observed, units, seed=settings.seed, pair=pair, most_rows=sizes.support_rows
    )
    roles = [
        Sides(trained, scored | observed.seen_rows(trained, units)).to_roles()
        for trained, scored in map(drawn.sides, range(SUPPORTS))
    ]
    splits = splitting.of_roles(np.stack(roles), most_rows=sizes.support_rows)

    tasks = {}
    if settings.readout_name != "factor":
        tasks["chosen"] = inputs.task(settings.learner(), validates=False).on_rows(rows)
    factor = tasks["factor"] = inputs.task(settings.learner("factor")).on_rows(rows)
    values = factor.features.values
    design = np.column_stack([labels, domain.codes[rows]]) if domain else labels
    model = pair_model(observed.of_row, design, values.dtype)
    if inputs.dataset.groups is not None and fix_a_label(units, observed.of_row[:, None]):
        # Else the noise of one large group would pass for its combination's own term.
        scales = equalising_scales(values, model, units)
        scaled_model = pair_model(observed.of_row, design, values.dtype, scales)
        scaled_twin = twin(values * scales[:, None], scaled_model, units, noise)
        twin_values = None if scaled_twin is None else scaled_twin / scales[:, None]
    else:
        twin_values = twin(values, model, units, noise)
    if twin_values is not None:
        tasks["twin"] = replace(factor, embeddings=factor.embeddings.with_values(twin_values))

    # Where only one of the two is a target, it is scored twice over.
    targets = inputs.dataset.targets.names
    scored = np.resize([side for side in (0, 1) if grid.names[pair[side]] in targets], 2)
    concepts = np.array([targets.index(grid.names[pair[side]]) for side in scored])
    hits = _fit_and_score(inputs, tasks, splits, concepts, side_by_side)
    chances = [np.bincount(codes).max() / len(codes) for codes in observed.values.T[scored]]

    sides = splits.sides_of(range(SUPPORTS))
    seen_rows = _seen(sides, observed)
    on_seen = _Scoring.of(seen_rows, observed, rows, len(inputs.units))
    on_unseen = _Scoring.of(sides.scored & ~seen_rows, observed, rows, len(inputs.units))
    seen = {task: on_seen.by_concept(hits.right[task]) for task in ("chosen", "factor")}
    unseen = {task: combined(on_unseen.by_concept(right)) for task, right in hits.right.items()}
    trained = np.zeros((SUPPORTS, len(inputs.units)), bool)
    trained[:, rows] = sides.trained
    return PairFindings(
        figures=_figures(
            combined(seen["chosen"]), unseen["chosen"], unseen["factor"], unseen["twin"]
        ),
        above_chance=[
            replace(terms, estimate=terms.estimate - chance)
            for by_concept in seen.values()
            for terms, chance in zip(by_concept, chances, strict=True)
        ],
        chance=float(np.mean(chances)),
        parallelism=parallelism(values, model, observed.values, design, noise),
        trained=trained,
        status=hits.status,
    )


def verdict(findings: PairFindings, sampling: Sampling, tests: int) -> str:
    """The first that applies, by intervals that are widened for this many pairs."""
    leads = [sampling.interval(terms, tests).low for terms in findings.above_chance]
    if np.isnan(leads).any():
        return "inconclusive"
    if min(leads) <= 0:
        return "unreadable"
    if sampling.interval(findings.figures["fall"], tests).high < SMALL_FALL:
        return "transfers"
    losses = {name: sampling.interval(findings.figures[f"{name}_loss"], tests) for name in LOSSES}
    clear = {name: loss.estimate for name, loss in losses.items() if loss.low > 0}
    return max(clear, key=clear.__getitem__, default="inconclusive")


def sampling_of(inputs: Inputs, trained: np.ndarray, total: int) -> Sampling:
    """For `total` supports, of which some train on these (supports, rows)."""
    codes, dataset = inputs.sampling.codes, inputs.dataset
    cells_are_units = dataset.grid.cell_rows.max() == 1 and dataset.groups is None
    wholes = {"cells": codes["cells"]} if cells_are_units else codes
    return Sampling(codes, {FAMILY: Family.of(total, trained, wholes)})


def _fit_and_score(
    inputs: Inputs, tasks: dict[str, Task], splits: Splits, concepts: np.ndarray, side_by_side: int
) -> _Hits:
    tallies = {task: {"hits": PairHits(concepts=concepts)} for task in tasks}
    # So few supports have nothing worth sharing.
    setup = Setup(tasks, splits, tallies, inputs.resources, shares=False)
    found = sweep.run(setup.on(workers=max(1, setup.plan.workers // side_by_side)))
    right = {task: found[task]["hits"]["right"] for task in tasks}
    right.setdefault("chosen", right["factor"])
    right.setdefault("twin", np.full(right["factor"].shape, np.nan))
    return _Hits(right, np.concatenate([found[task]["hits"]["status"] for task in tasks]))


def _seen(sides: Sides, observed: Combinations) -> np.ndarray:
    """(supports, rows): the scored rows of the combinations that a support trains on."""
    shown = [np.isin(observed.of_row, observed.of_row[trained]) for trained in sides.trained]
    return sides.scored & np.array(shown)


def _figures(seen: Terms, unseen: Terms, factor: Terms, twinned: Terms) -> dict[str, Terms]:
    return {
        "seen_accuracy": seen,
        "unseen_accuracy": unseen,
        "factor_accuracy": factor,
        "twin_accuracy": twinned,
        "fall": seen - unseen,
        "readout_loss": factor - unseen,
        "interaction_loss": twinned - factor,
        "noise_loss": seen - twinned,
    }


@dataclass(frozen=True, eq=False)
class _Scoring:
    """Accuracy on some of each support's scored rows, in which combinations count equally."""

    weights: np.ndarray
    """(supports, the rows that take part)"""
    rows: np.ndarray
    """Where those lie among all rows."""
    all_rows: int

    @classmethod
    def of(
        cls, scored: np.ndarray, observed: Combinations, rows: np.ndarray, all_rows: int
    ) -> "_Scoring":
        counts = np.array([np.bincount(observed.of_row, mask) for mask in scored])
        combinations = np.count_nonzero(counts, axis=1)
        weights = safe_divide(scored, counts[:, observed.of_row] * combinations[:, None], 0)
        return cls(weights, rows, all_rows)

    def by_concept(self, right: np.ndarray) -> list[Terms]:
        return [self._terms(of_concept) for of_concept in right.swapaxes(0, 1)]

    def _terms(self, right: np.ndarray) -> Terms:
        weights, hits = self.weights, self.weights * right
        by_support = safe_divide(hits.sum(axis=1), weights.sum(axis=1))
        by_row = safe_divide(hits.sum(axis=0), weights.sum(axis=0))
        times_scored = np.count_nonzero(weights, axis=0)
        deviations = training_deviations(by_support, by_row, weights, 1, times_scored)
        terms = scored_terms(
            defined_mean(by_support), self._among_all(by_row), self._among_all(weights.sum(axis=0))
        )
        return replace(terms, supports={FAMILY: deviations})

    def _among_all(self, by_row: np.ndarray) -> np.ndarray:
        spread = np.zeros(self.all_rows)
        spread[self.rows] = by_row
        return spread
