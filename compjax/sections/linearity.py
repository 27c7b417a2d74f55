"""Forward and reverse probes within each domain, and their transfer beyond it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.inputs.dataset import Dataset
from compjax.limits import check_memory
from compjax.messages import InputError, Notice, listing
from compjax.metrics.encoding import value_table
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.halves import FOLDS, Halves, halves_of
from compjax.metrics.probes import FEWEST_ROWS, Linearity, Measured, Probing
from compjax.metrics.shift import ProbeTransfer, Variable, regions, score_transfer
from compjax.metrics.uncertainty import Terms, combined, jackknife
from compjax.readouts.probe import Probe, Regression
from compjax.results import Results
from compjax.sections import intervals
from compjax.sections.inputs import Inputs
from compjax.seeds import Stream, generator
from compjax.settings import Settings

_HEADLINES = Linearity._fields[:5]
_CURVE_POINTS = 24
_DOMINANT_FACTOR = 0.9
_TOO_FEW = "This takes two rows in each half (of each domain), on which factors and features vary."


class Encoded(NamedTuple):
    encodings: dict[str, str]
    factors: np.ndarray
    columns: dict[str, slice]


class _Domain(NamedTuple):
    name: str | None
    halves: Halves
    true: Measured
    shuffled: Linearity
    refitted: list[Probe]
    """The forward probe without each fold of its training rows."""


def encode(dataset: Dataset, settings: Settings) -> Encoded:
    grid = dataset.targets
    entries = [entry.rpartition("=") for entry in settings.encoding]
    general = [kind for name, _, kind in entries if not name]
    if len(general) > 1:
        raise InputError(f"--encoding names several for all concepts: {listing(general)}.")
    encodings = dict.fromkeys(grid.names, general[0] if general else "one-hot")
    for name, _, kind in entries:
        value_table(kind.strip(), 2)
        if name:
            encodings[grid.names[grid.position(name.strip())]] = kind.strip()
    tables = [value_table(*entry) for entry in zip(encodings.values(), grid.sizes, strict=True)]
    needed = 24 * len(dataset.rows) * sum(table.shape[1] for table in tables)
    check_memory(needed, "The encoded factors", "Use --max-rows, or --only readouts,geometry.")
    parts = {n: t[c] for n, t, c in zip(grid.names, tables, grid.labels.T, strict=True) if t.size}
    parts |= {name: factor[:, None] for name, factor in dataset.continuous.items()}
    if not parts:
        raise InputError("--encoding omits every concept, so there is nothing to probe for.")
    ends = np.cumsum([0, *(part.shape[1] for part in parts.values())]).tolist()
    columns = {name: slice(*ends[i : i + 2]) for i, name in enumerate(parts)}
    encodings |= dict.fromkeys(dataset.continuous, "continuous")
    return Encoded(encodings, np.hstack([*parts.values()]), columns)


def measure(inputs: Inputs, encoded: Encoded) -> Results:
    dataset, features, settings = inputs.dataset, inputs.features, inputs.settings
    results, test, units = Results(), inputs.test, inputs.units
    results.put("linearity.encoding", encoded.encodings)
    names = list(dataset.domain.values) if dataset.domain else [None]
    codes = dataset.domain.codes if dataset.domain else np.zeros(len(test), int)
    splits = {
        name: halves_of(np.flatnonzero(codes == code), test, units, settings.seed)
        for code, name in enumerate(names)
    }
    small = [name for name, h in splits.items() if min(len(h.train), len(h.test)) < FEWEST_ROWS]
    splits = {name: halves for name, halves in splits.items() if name not in small}
    if small and dataset.domain:
        message = (
            f"Linearity leaves out the domains {listing(map(repr, small))}: a probe needs two of a "
            "domain's rows in each half. Merge small domains, or leave out --domain."
        )
        results.note(Notice("small_domains", "linearity.ood", message))
    if not splits:
        for key in (*_HEADLINES, "ood"):
            results.put(f"linearity.{key}", None, undefined=_TOO_FEW)
        return results

    domains, refits = [], []
    for name, halves in splits.items():
        probing = Probing(features.values, halves, features.unit)
        true = probing.measure(encoded.factors, settings.alpha)
        shuffled = probing.measure(encoded.factors[inputs.shuffle], settings.alpha).linearity
        scores, refitted = probing.refits(encoded.factors, true.linearity)
        domains.append(_Domain(name, halves, true, shuffled, refitted))
        refits.append(scores)
    _record_figures(results, encoded, domains)
    for domain in domains if dataset.domain else ():
        _record_figures(results, encoded, [domain], "per_domain", str(domain.name))
    for key in domains[0].true.linearity.row_parts:
        parts = np.zeros((len(test), 2))
        for domain in domains:
            # Each domain weighs the same, as in the headline.
            own = domain.true.linearity.row_parts[key]
            parts[domain.halves.test] = safe_divide(own, own[:, 1].sum())
        deviations = np.concatenate([jackknife(own[key]) for own in refits]) / len(domains)
        intervals.put_ratio(results, inputs.sampling, f"linearity.{key}", parts, deviations)

    shifts = _Shifts(inputs, encoded.factors)
    across = list(shifts.across_domains(domains))
    variables = _variables(dataset, encoded)
    within = [entry for domain in domains for entry in shifts.across_support(domain, variables)]
    results.put("linearity.ood", [*across, *within])
    if across:
        mean = np.mean([entry["pearson"] for entry in across])
        results.put("linearity.domain_pearson", mean, undefined=_TOO_FEW)
        terms = combined([shifts.pearson_terms(*two) for two in permutations(domains, 2)])
        intervals.put(
            results, inputs.sampling, "linearity.domain_pearson", replace(terms, estimate=mean)
        )
    results.note(*_notices(encoded, domains))
    return results


def _record_figures(
    results: Results, encoded: Encoded, domains: list[_Domain], *place: str
) -> None:
    """The mean over these domains."""
    found = [domain.true.linearity for domain in domains]

    def put(key: str, values: list[Any], *below: str) -> None:
        results.put(f"linearity.{key}", np.mean(values), *place, *below, undefined=_TOO_FEW)

    for key in _HEADLINES:
        put(key, [getattr(result, key) for result in found])
        if key != "ceiling":
            put(key, [getattr(domain.shuffled, key) for domain in domains], "baselines")
    put("forward_r2_mean", [defined_mean(result.factor_r2) for result in found])
    put("pearson", [defined_mean(result.factor_pearson) for result in found])
    put(
        "participation_ratio",
        [safe_divide(1, np.square(result.spectrum).sum()) for result in found],
    )
    for name, columns in encoded.columns.items():
        errors = [domain.true.forward_errors for domain in domains]
        r2 = [
            1 - safe_divide(e.column_errors[columns].sum(), e.column_totals[columns].sum())
            for e in errors
        ]
        put("forward_r2", r2, "per_concept", name)
        correlations = [defined_mean(result.factor_pearson[columns]) for result in found]
        put("pearson", correlations, "per_concept", name)

    rank = max(result.factor_rank for result in found)
    most = min(len(result.curve) for result in found)
    counts = np.unique(np.append(np.geomspace(1, max(most, 1), _CURVE_POINTS).round(), rank))
    counts = counts[(counts >= 1) & (counts <= most)].astype(int)
    curve = {
        "components": counts,
        "r2": np.mean([result.curve[counts - 1] for result in found], axis=0),
        "bound": np.minimum(1, rank / counts),
        "predicted_share": np.mean([r.predicted_curve[counts - 1] for r in found], axis=0),
    }
    results.put("linearity.factor_rank", rank, *place)
    results.put("linearity.curve", curve, *place)
    if len(found) == 1:
        results.put("linearity.alpha", found[0].alphas, *place)


def _variables(dataset: Dataset, encoded: Encoded) -> list[Variable]:
    variables = []
    for (name, _, ordered), codes in zip(
        dataset.targets.concepts, dataset.targets.labels.T, strict=True
    ):
        if (encoding := encoded.encodings[name]) != "omit":
            on_a_scale = encoding == "ordinal" or (ordered and encoding != "cyclic")
            variables.append(Variable(name, codes, on_a_scale, continuous=False))
    return variables + [Variable(n, values, True, True) for n, values in dataset.continuous.items()]


class _Shifts:
    """Entries of `linearity.ood`, each beside its control without the shift."""

    def __init__(self, inputs: Inputs, factors: np.ndarray) -> None:
        self._values, self._factors = inputs.features.values, factors
        self._units, self._seed = inputs.units, inputs.settings.seed

    def across_domains(self, domains: list[_Domain]) -> Iterator[dict[str, Any]]:
        for source, target in permutations(domains, 2):
            probes = source.true.forward, target.true.forward
            about = {"kind": "domain", "source": source.name, "target": target.name, "domain": None}
            yield about | self._scores(*probes, self._factors, target.halves.test)

    def pearson_terms(self, source: _Domain, target: _Domain) -> Terms:
        """Each scored row's influence on the mean correlation, and that of the training rows."""
        rows = target.halves.test
        varied = np.ptp(self._factors[rows], axis=0) > 0

        def standardised(columns: np.ndarray) -> np.ndarray:
            return safe_divide(columns - columns.mean(axis=0), columns.std(axis=0), 0)[:, varied]

        right, probes = standardised(self._factors[rows]), (source.true.forward, *source.refitted)
        left, *others = (standardised(probe.predict(self._values, rows)) for probe in probes)
        influence = left * right - (left * right).mean(axis=0) * (left**2 + right**2) / 2
        by_row, weights = np.zeros((2, len(self._values)))
        by_row[rows], weights[rows] = safe_divide(influence.sum(axis=1), influence.size, 0), 1
        deviations = jackknife(
            safe_divide([np.vdot(other, right) for other in others], right.size, 0)
        )
        return Terms(0.0, by_row, weights, refits=np.pad(deviations, (0, FOLDS - len(others))))

    def across_support(
        self, domain: _Domain, variables: list[Variable]
    ) -> Iterator[dict[str, Any]]:
        train, test, _ = domain.halves
        shuffled = generator(self._seed, Stream.SUPPORT_CONTROL).permutation(train)
        for kind, source, target, inside, predicted in regions(variables):
            trained, scored = train[inside[train]], test[~inside[test]]
            if min(len(trained), len(scored)) < 2 * FEWEST_ROWS:
                continue
            factors = self._factors if predicted is None else predicted
            shifted, control = (
                Regression(self._values, rows).fit(factors, domain.true.forward.alpha)
                for rows in (trained, np.sort(shuffled[: len(trained)]))
            )
            about = {"kind": kind, "source": source, "target": target, "domain": domain.name}
            yield about | self._scores(shifted, control, factors, scored)

    def _scores(
        self, probe: Probe, control: Probe, factors: np.ndarray, rows: np.ndarray
    ) -> dict[str, float]:
        def score(probe: Probe) -> ProbeTransfer:
            predicted, units = probe.predict(self._values, rows), self._units[rows]
            return score_transfer(predicted, factors[rows], probe.target_mean, units, self._seed)

        unshifted = score(control)
        controls = {"control_pearson": unshifted.pearson, "control_r2": unshifted.zero_shot_r2}
        return score(probe)._asdict() | controls


def _notices(encoded: Encoded, domains: list[_Domain]) -> Iterator[Notice]:
    edges = dict.fromkeys(name for domain in domains for name in domain.true.linearity.at_edge)
    if edges:
        message = (
            f"Cross-validation chose the smallest alpha that it tried ({listing(edges)} probe), "
            "and was still improving, so that R² may be too low. Use --standardize, or set --alpha."
        )
        yield Notice("alpha_at_edge", "linearity.alpha", message)
    variances = encoded.factors.var(axis=0)
    for name, columns in encoded.columns.items():
        portion = variances[columns].sum() / variances.sum()
        if portion > _DOMINANT_FACTOR and len(encoded.columns) > 1:
            message = (
                f"In its units, {name!r} holds {portion:.1%} of the factors' variance, so the "
                "pooled forward R² is about it alone. Read linearity.forward_r2_mean, or each "
                "factor's."
            )
            yield Notice("dominant_factor", "linearity.forward_r2", message)
