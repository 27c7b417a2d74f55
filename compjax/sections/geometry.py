"""The factors, how well they explain the embeddings, and how they lie."""

import logging
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from compjax.concepts.grid import Grid
from compjax.messages import Notice, listing
from compjax.metrics import Factors, factor_ranks, factor_spectra, orthogonality, principal_angles
from compjax.metrics.factors import AdditiveFit, centre_within_concepts, factors_of, fit_additive
from compjax.metrics.held_out import pair_additivity
from compjax.metrics.influence import across_influence, unseen_influence
from compjax.metrics.uncertainty import Terms
from compjax.metrics.variance import (
    VarianceSplit,
    concept_shares,
    pair_interactions,
    split_variance,
)
from compjax.readouts.learners import options_of
from compjax.results import Results
from compjax.results.estimates import Estimate, record
from compjax.sections.fitting import (
    MODEL_TALLIES,
    SWEEP_OPTIONS,
    TASK,
    any_failed,
    fit_readouts,
    training_on,
)
from compjax.sections.inputs import Inputs
from compjax.sections.near_rows import near_rows
from compjax.sections.projected import NO_VARIANCE, projected_r2, r2_terms
from compjax.sections.section import Running, Section, too_few_concepts
from compjax.sweep import Setup, Task

# Figures for each pair take time and room that grow with the square of this.
MOST_PAIRED_CONCEPTS = 64
# A concept is faint below this share of the mean concept's variance.
_FAINT = 0.1
_TOO_MANY = f"Figures for each pair are computed for up to {MOST_PAIRED_CONCEPTS} concepts."
_NO_DIRECTION = "Too few concepts are not confounded and have factors that differ from zero."
_NO_COMBINATION = (
    "This takes two concepts with a combination that the others determine, and with means that "
    "differ by more than noise."
)
_log = logging.getLogger("compjax")

Estimates = dict[str, Estimate]


class _Model(NamedTuple):
    """The additive model of the true labels, or of shuffled ones."""

    fit: AdditiveFit
    factors: Factors
    settled: Factors
    """The same, with 0 for confounded concepts, whose directions the cells leave open."""
    variance: VarianceSplit


class Geometry(Section):
    """Closed forms on the host, apart from the logistic readouts that projected R² is about."""

    options = frozenset({"far_rows"})

    @staticmethod
    def obstacle(inputs: Inputs) -> str | None:
        return too_few_concepts(inputs, 1)

    def reads(self) -> frozenset[str]:
        settings = self.inputs.settings
        options = self.options | SWEEP_OPTIONS | options_of("logistic")
        # Its own fits never choose a penalty, and take the default. `auto:fixed` sets another.
        return options - {"l2"} if settings.l2 == "auto" else options

    def measure(self, running: Running) -> Results:
        _log.info("Measuring geometry.")
        near = near_rows(self.inputs)
        inputs, results = near.inputs, Results()
        true = _additive_model(inputs, np.arange(len(inputs.units)))
        shuffled = _additive_model(inputs, inputs.shuffle)
        estimates = _projected(results, inputs)
        estimates |= _variance(inputs, true, shuffled)
        estimates |= _orthogonality(inputs, true, shuffled)
        estimates |= _additivity_of_pairs(results, inputs, true.fit)
        for key, estimate in estimates.items():
            record(results, key, estimate, inputs.sampling)
        # Only the paper's method, whose section comes later, has a lower one.
        results.put("factorization.r2_projected_ceiling", 1.0)
        results.put("orthogonality.matrix", orthogonality(true.settled).matrix)
        results.put("orthogonality.matrix", orthogonality(shuffled.settled).matrix, "baselines")
        _record_factors(results, inputs, true)
        _record_shares(results, inputs.dataset.targets, true.fit)
        _record_pairs(results, inputs, true)
        return near.among_all_rows(results)


def _additive_model(inputs: Inputs, order: np.ndarray) -> _Model:
    """Each row gets the labels of the row that `order` names."""
    dataset, targets, values = inputs.dataset, inputs.dataset.targets, inputs.features.values
    fit = fit_additive(values, targets.labels[order], targets.sizes)
    variance = split_variance(
        values,
        targets.row_cells[order],
        fit,
        domains=dataset.domain.codes if dataset.domain else None,
        groups=dataset.groups,
    )
    factors = factors_of(fit)
    confounded = {dataset.grid.names[concept] for concept in inputs.design.confounded()}
    settled = tuple(
        np.zeros_like(vectors) if name in confounded else vectors
        for name, vectors in zip(targets.names, factors.factors, strict=True)
    )
    return _Model(fit, factors, factors._replace(factors=settled), variance)


def _projected(results: Results, inputs: Inputs) -> Estimates:
    """On the spans of logistic readouts: one of all rows, and one of the training half."""
    targets, test = inputs.dataset.targets, inputs.test
    task = Task(
        inputs.penalised(inputs.settings.learner("logistic")),
        inputs.embeddings,
        targets.labels,
        targets.sizes,
    )
    splits = training_on(np.array([np.ones_like(test), ~test]))
    setup = Setup({TASK: task}, splits, MODEL_TALLIES, inputs.resources, shares=False)
    true = fit_readouts(setup, splits)
    shuffled = fit_readouts(setup, splits, targets.labels[inputs.shuffle])
    if any_failed(true.status) or any_failed(shuffled.status):
        message = "A readout behind the projected R² did not converge. Raise --max-steps or --l2."
        results.note(Notice("not_converged", "factorization.r2_projected", message))

    def estimate(support: int, scored: np.ndarray | None) -> Estimate:
        spans = [
            centre_within_concepts(fitted.weights[support], targets.sizes)
            for fitted in (true, shuffled)
        ]
        return projected_r2(inputs, targets.labels, targets.sizes, *spans, scored=scored)

    return {
        "factorization.r2_projected": estimate(0, scored=None),
        "factorization.r2_projected_heldout": estimate(1, scored=test),
    }


def _variance(inputs: Inputs, true: _Model, shuffled: _Model) -> Estimates:
    rows, cells = len(inputs.units), inputs.dataset.targets.row_cells
    unseen_terms = None
    if np.isfinite(true.variance.r2_unseen):
        influence = unseen_influence(inputs.features.values, cells, true.fit)
        unseen_terms = _terms(true.variance.r2_unseen, influence)
    estimates = {
        "factorization.r2": Estimate(
            true.fit.errors.r2,
            baseline=shuffled.fit.errors.r2,
            terms=r2_terms(true.fit.errors, np.arange(rows), rows),
            undefined=NO_VARIANCE,
        ),
        "factorization.r2_cells": Estimate(
            true.variance.r2_cells,
            baseline=shuffled.variance.r2_cells,
            undefined="The cell means differ by only noise.",
        ),
        "factorization.r2_unseen": Estimate(
            true.variance.r2_unseen,
            baseline=shuffled.variance.r2_unseen,
            terms=unseen_terms,
            undefined="No cell is determined by the others.",
        ),
    }
    for part in ("additive", "interaction", "within_cell"):
        value, baseline = getattr(true.variance, part), getattr(shuffled.variance, part)
        estimates[f"factorization.variance.{part}"] = Estimate(value, baseline)
    return estimates


def _orthogonality(inputs: Inputs, true: _Model, shuffled: _Model) -> Estimates:
    cosines, baseline = orthogonality(true.settled), orthogonality(shuffled.settled)
    terms = None
    if np.isfinite(cosines.across):
        cells = inputs.dataset.targets.row_cells
        influence = across_influence(inputs.features.values, cells, true.fit, true.settled)
        terms = _terms(cosines.across, influence)
    return {
        "orthogonality.within": Estimate(cosines.within, baseline.within, None, _NO_DIRECTION),
        "orthogonality.across": Estimate(cosines.across, baseline.across, terms, _NO_DIRECTION),
    }


def _additivity_of_pairs(results: Results, inputs: Inputs, fit: AdditiveFit) -> Estimates:
    """How well the factors predict each pair's combinations. It stores the list of pairs too."""
    dataset, targets = inputs.dataset, inputs.dataset.targets
    are_few = len(targets.sizes) <= MOST_PAIRED_CONCEPTS
    found = pair_additivity(
        inputs.features.values,
        targets.labels,
        targets.row_cells,
        fit,
        list(combinations(range(len(targets.sizes)), 2)) if are_few else [],
        domains=dataset.domain.codes if dataset.domain else None,
        groups=dataset.groups,
    )
    worst_first = sorted(found.pairs, key=lambda pair: np.nan_to_num(pair.score, nan=np.inf))
    results.put("factorization.pairs", _with_names(targets, worst_first))

    undefined = _NO_COMBINATION if are_few else _TOO_MANY
    mean_terms = _terms(found.r2, found.influence["r2"])
    mean = Estimate.of(mean_terms, baseline=found.null_r2, undefined=undefined)
    worst = Estimate(np.nan, baseline=np.nan, undefined=undefined)
    if found.worst is not None:
        worst_terms = _terms(found.worst.r2, found.influence["worst_r2"])
        scored_pairs = sum(not np.isnan(pair.r2) for pair in found.pairs)
        worst = Estimate(found.worst.r2, found.worst.null_r2, worst_terms, lowest_of=scored_pairs)
    return {"factorization.r2_combinations": mean, "factorization.r2_worst_pair": worst}


def _terms(value: float, influence: np.ndarray) -> Terms:
    return Terms(value, influence, np.ones(len(influence)))


def _with_names(targets: Grid, pairs: Sequence[Any]) -> list[dict[str, Any]]:
    """Named tuples of pairs as dicts, with their concepts by name and not by position."""
    return [
        pair._asdict() | {"concepts": [targets.names[concept] for concept in pair.concepts]}
        for pair in pairs
    ]


def _record_pairs(results: Results, inputs: Inputs, true: _Model) -> None:
    targets = inputs.dataset.targets
    interactions = angles = None
    if len(targets.sizes) <= MOST_PAIRED_CONCEPTS:
        found = pair_interactions(inputs.features.values, targets.labels, true.fit)
        interactions = _with_names(targets, found)
        angles = [
            {"concepts": [targets.names[concept] for concept in pair], "degrees": degrees}
            for pair, degrees in principal_angles(true.settled).items()
        ]
    results.put("factorization.variance.pairs", interactions, undefined=_TOO_MANY)
    results.put("orthogonality.principal_angles", angles, undefined=_TOO_MANY)


def _record_shares(results: Results, targets: Grid, fit: AdditiveFit) -> None:
    shares = dict(zip(targets.names, concept_shares(fit), strict=True))
    for name, share in shares.items():
        results.put("factorization.variance_share", share, "per_concept", name)
    least = _FAINT * sum(shares.values()) / len(shares)
    faint = [f"{name!r} ({share:.2%})" for name, share in shares.items() if share < least]
    if faint:
        message = (
            f"These concepts hold almost none of the variance: {listing(faint)}. The pooled R² "
            "values and D1 say next to nothing of them. Read the figures of each concept and pair."
        )
        results.note(Notice("faint_concepts", "factorization.r2", message))


def _record_factors(results: Results, inputs: Inputs, true: _Model) -> None:
    names, features, factors = inputs.dataset.targets.names, inputs.features, true.factors
    ranks, spectra = factor_ranks(factors), factor_spectra(factors)
    within = np.diagonal(orthogonality(true.settled).matrix)
    results.put("rank", dict(zip(names, ranks, strict=True)))
    for concept, name in enumerate(names):
        place = ("per_concept", name)
        results.put("rank", ranks[concept], *place)
        results.put("spectrum", spectra[concept].shares, *place)
        results.put("orthogonality.within", within[concept], *place, undefined=_NO_DIRECTION)

    # The report draws each concept in its first two axes, even where it has fewer.
    planes = [np.pad(spectrum.coordinates, ((0, 0), (0, 2)))[:, :2] for spectrum in spectra]
    results.arrays |= {
        "factors": features.offsets_to_user(np.concatenate(factors.factors)),
        "factor_mean": features.mean + features.offsets_to_user(factors.mean),
        "factor_ambiguity": factors.ambiguous,
        "factor_coordinates": np.concatenate(planes),
    }
