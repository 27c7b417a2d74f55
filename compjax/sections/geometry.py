"""The factors, how well they explain the embeddings, and how they lie."""

from functools import partial
from itertools import combinations
from typing import Any

import jax
import numpy as np

from compjax.concepts.grid import Grid
from compjax.messages import Notice, listing
from compjax.metrics import Factors, factor_ranks, factor_spectra, orthogonality, principal_angles
from compjax.metrics.factors import (
    AdditiveFit,
    centre_within_concepts,
    factors_of,
    fit_additive,
    projected_errors,
)
from compjax.metrics.fit_quality import Errors
from compjax.metrics.held_out import pair_additivity
from compjax.metrics.influence import across_influence, unseen_influence
from compjax.metrics.uncertainty import Terms
from compjax.metrics.variance import concept_shares, pair_interactions, split_variance
from compjax.numerics.features import Features
from compjax.readouts import fit_logistic
from compjax.results import Results
from compjax.sections import intervals
from compjax.sections.inputs import Inputs
from compjax.sections.readouts import ReadoutSweep
from compjax.sweep.plan import devices_for

# Figures for each pair take time and room that grow with the square of this.
MOST_PAIRED_CONCEPTS = 64
_TOO_MANY = f"Figures for each pair are computed for up to {MOST_PAIRED_CONCEPTS} concepts."
_NO_VARIANCE = "The scored rows do not vary along the readout's directions."
_NO_DIRECTION = "There are too few concepts, or too few factors that differ from zero."

_NO_COMBINATION = (
    "This takes two concepts with a combination that the others determine, and with means that "
    "differ by more than noise."
)
# A concept is faint below this share of the mean concept's variance.
_FAINT = 0.1
_INFLUENCES = {
    "factorization.r2_unseen": unseen_influence,
    "orthogonality.across": across_influence,
}

# From this many numbers on, fitting on half the rows saves more time than compiling for it takes.
_WORTH_COMPILING = 2**25

_fit = jax.jit(fit_logistic, static_argnames="sizes")


def measure(inputs: Inputs, sweep: ReadoutSweep | None) -> Results:
    """`sweep` is needed for the paper's recipe alone, whose first readout gives the span."""
    results, grid, features, test = Results(), inputs.dataset.targets, inputs.features, inputs.test
    for place, order in (((), np.arange(len(test))), (("baselines",), inputs.shuffle)):
        labels = grid.labels[order]
        fit = fit_additive(features.values, labels, grid.sizes)
        factors = factors_of(fit)
        split = split_variance(features.values, grid.row_cells[order], fit, **inputs.nuisances)
        fitted = partial(_on_fitted_span, results, inputs, labels)
        scored = {
            "r2": fit.errors,
            "r2_projected": _on_first_span(inputs, sweep, labels) if sweep else fitted(test=None),
            "r2_projected_heldout": fitted(test=test),
        }
        put = partial(_put, results, place)
        for key, errors in scored.items():
            put(f"factorization.{key}", errors and errors.r2, _NO_VARIANCE)
            if errors and not place:
                parts = np.zeros((len(test), 2))
                parts[test if key.endswith("heldout") else slice(None)] = errors.row_parts
                intervals.put_ratio(results, inputs.sampling, f"factorization.{key}", parts)
        put("factorization.r2_cells", split.r2_cells, "The cell means differ by only noise.")
        put("factorization.r2_unseen", split.r2_unseen, "No cell is determined by the others.")
        for key in ("additive", "interaction", "within_cell"):
            put(f"factorization.variance.{key}", getattr(split, key))
        for key, value in orthogonality(factors)._asdict().items():
            put(f"orthogonality.{key}", value, _NO_DIRECTION)
        if not place:
            _record_factors(results, grid, features, factors)
            _record_shares(results, grid, fit)
            _record_additivity(results, inputs, fit)
            for key, influence in _INFLUENCES.items():
                if (value := results.get(key)) is not None:
                    terms = _terms(value, influence(features.values, grid.row_cells, fit))
                    intervals.put(results, inputs.sampling, key, terms)
            few = len(grid.sizes) <= MOST_PAIRED_CONCEPTS
            pairs = _named(grid, pair_interactions(features.values, labels, fit)) if few else None
            put("factorization.variance.pairs", pairs, _TOO_MANY)
    values = sum(grid.sizes)
    ceiling = min(1.0, (values - len(grid.sizes)) / min(values, features.values.shape[1]))
    results.put("factorization.r2_projected_ceiling", ceiling if sweep else 1.0)
    return results


def _put(results: Results, place: tuple[str, ...], key: str, value: object, why: str = "") -> None:
    results.put(key, value, *place, undefined=why)


def _terms(value: float, influence: np.ndarray) -> Terms:
    return Terms(value, influence, np.ones(len(influence)))


def _named(grid: Grid, pairs: list[Any]) -> list[dict[str, Any]]:
    return [pair._asdict() | {"concepts": [grid.names[i] for i in pair.concepts]} for pair in pairs]


def _record_shares(results: Results, grid: Grid, fit: AdditiveFit) -> None:
    shares = dict(zip(grid.names, concept_shares(fit), strict=True))
    for name, value in shares.items():
        results.put("factorization.variance_share", value, "per_concept", name)
    least = _FAINT * sum(shares.values()) / len(shares)
    if faint := [f"{name!r} ({value:.2%})" for name, value in shares.items() if value < least]:
        message = (
            f"These concepts hold almost none of the variance: {listing(faint)}. The pooled R² "
            "values and D1 say next to nothing of them. Read the figures of each concept and pair."
        )
        results.note(Notice("faint_concepts", "factorization.r2", message))


def _record_additivity(results: Results, inputs: Inputs, fit: AdditiveFit) -> None:
    grid, values = inputs.dataset.targets, inputs.features.values
    few = len(grid.sizes) <= MOST_PAIRED_CONCEPTS
    pairs = list(combinations(range(len(grid.sizes) if few else 0), 2))
    found = pair_additivity(values, grid.labels, grid.row_cells, fit, pairs, **inputs.nuisances)
    worst, why = found.worst, _NO_COMBINATION if few else _TOO_MANY
    figures = {
        "factorization.r2_combinations": (found.r2, found.null_r2, "r2"),
        "factorization.r2_worst_pair": (*(worst[1:3] if worst else (np.nan,) * 2), "worst_r2"),
    }
    for key, (r2, null, name) in figures.items():
        results.put(key, r2, undefined=why)
        results.put(key, null, "baselines", undefined=why)
        intervals.put(results, inputs.sampling, key, _terms(r2, found.influence[name]))
    ranked = sorted(found.pairs, key=lambda pair: np.nan_to_num(pair.score, nan=np.inf))
    results.put("factorization.pairs", _named(grid, ranked))


def _record_factors(results: Results, grid: Grid, features: Features, factors: Factors) -> None:
    ranks, spectra = factor_ranks(factors), factor_spectra(factors)
    results.put("rank", dict(zip(grid.names, ranks, strict=True)))
    matrix = orthogonality(factors).matrix
    for i, name in enumerate(grid.names):
        own = {
            "rank": ranks[i],
            "spectrum": spectra[i].shares,
            "orthogonality.within": matrix[i, i],
        }
        for key, value in own.items():
            results.put(key, value, "per_concept", name, undefined=_NO_DIRECTION)
    angles = None
    if len(grid.sizes) <= MOST_PAIRED_CONCEPTS:
        angles = [
            {"concepts": [grid.names[i] for i in pair], "degrees": degrees}
            for pair, degrees in principal_angles(factors).items()
        ]
    results.put("orthogonality.principal_angles", angles, undefined=_TOO_MANY)

    planes = [np.pad(spectrum.coordinates, ((0, 0), (0, 2)))[:, :2] for spectrum in spectra]
    results.arrays |= {
        "factors": features.offsets_to_user(np.concatenate(factors.factors)),
        "factor_mean": features.mean + features.offsets_to_user(factors.mean),
        "factor_ambiguity": factors.ambiguous,
        "factor_coordinates": np.concatenate(planes),
    }


def _on_fitted_span(
    results: Results, inputs: Inputs, labels: np.ndarray, test: np.ndarray | None
) -> Errors | None:
    """Projected R², on the span of a logistic readout that is fitted for the purpose."""
    values, sizes, settings = inputs.features.values, inputs.dataset.targets.sizes, inputs.settings
    trained = np.ones(len(labels), bool) if test is None else ~test
    scored = np.flatnonzero(trained if test is None else test)
    if not len(scored):
        return None
    # Weights pick a small half, so that one compiled fit serves all four.
    rows = trained if test is not None and values.size > _WORTH_COMPILING else slice(None)
    device = devices_for(values.dtype)[0]
    with jax.enable_x64(values.dtype == np.float64), jax.default_device(device):
        readout, info = _fit(
            values[rows],
            labels[rows],
            sizes=sizes,
            l2=settings.penalty,
            row_weights=trained[rows].astype(values.dtype),
            tolerance=settings.tolerance,
            max_steps=settings.max_steps,
        )
    if not np.all(info.converged) and not results.warns_of("not_converged"):
        message = "A readout behind the projected R² did not converge. Raise --max-steps or --l2."
        results.note(Notice("not_converged", "factorization.r2_projected", message))
    span = centre_within_concepts(np.asarray(readout.weights), sizes)
    return projected_errors(values, labels, sizes, span, scored)


def _on_first_span(inputs: Inputs, sweep: ReadoutSweep, labels: np.ndarray) -> Errors | None:
    """The paper's projected R², on the span of the first support's readout."""
    weights = np.concatenate([*sweep.weights(0, labels).weights.values()])
    if not np.isfinite(weights).all():
        return None
    span, rows = inputs.features.weights_from_user(weights), np.arange(len(labels))
    return projected_errors(
        inputs.features.values, labels, inputs.dataset.targets.sizes, span, rows
    )
