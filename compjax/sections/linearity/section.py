"""The figures of the probes within each domain, and their means over the domains."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compjax.arrays import safe_divide
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import Errors, defined_mean
from compjax.metrics.probes import FEWEST_ROWS, Linearity
from compjax.metrics.uncertainty import Terms, jackknife
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, record
from compjax.sections.inputs import Inputs
from compjax.sections.linearity import shifts
from compjax.sections.linearity.domains import Probed, halves_by_domain, probe
from compjax.sections.linearity.encoding import Encoded, encode
from compjax.sections.near_rows import near_rows
from compjax.sections.section import Running, Section

_MAIN_FIGURES = (
    "forward_r2",
    "reverse_r2",
    "ceiling",
    "spectral_concentration",
    "unwhitened_concentration",
)
_CURVE_POINTS = 24
_DOMINANT_FACTOR = 0.9
_TOO_FEW = "This takes two rows in each half (of each domain), on which labels and features vary."
_log = logging.getLogger("compjax")


class LinearProbes(Section):
    """Closed forms on the host."""

    options = frozenset({"encoding", "alpha", "label_scale", "far_rows"})

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        encode(inputs.dataset, inputs.settings)  # It refuses a bad encoding.

    def reads(self) -> frozenset[str]:
        return self.options if self.inputs.dataset.continuous else self.options - {"label_scale"}

    def measure(self, running: Running) -> Results:
        _log.info("Measuring linearity.")
        near = near_rows(self.inputs)
        return near.among_all_rows(_Recorder(near.inputs).results())


class _Recorder:
    """Probes some rows, and turns what the probes find into results."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._encoded = encode(inputs.dataset, inputs.settings)

    def results(self) -> Results:
        inputs, results = self.inputs, Results()
        results.put("linearity.encoding", self._encoded.encodings)
        domains, too_small = [], []
        for name, halves in halves_by_domain(inputs).items():
            if min(len(halves.train), len(halves.test)) >= FEWEST_ROWS:
                domains.append(probe(inputs, self._encoded.factors, name, halves))
            else:
                too_small.append(name)
        if too_small and inputs.dataset.domain:
            message = (
                f"Linearity leaves out the domains {listing(map(repr, too_small))}: a probe needs "
                "two of a domain's rows in each half. Merge small domains, or leave out --domain."
            )
            results.note(Notice("small_domains", "linearity.ood", message))
        if not domains:
            for figure in (*_MAIN_FIGURES, "ood"):
                results.put(f"linearity.{figure}", None, undefined=_TOO_FEW)
            return results

        self._record_means(results, domains, ())
        if inputs.dataset.domain:
            for domain in domains:
                self._record_means(results, [domain], ("per_domain", str(domain.name)))
        self._record_shifts(results, domains)
        results.note(*_notices(self._encoded, domains))
        return results

    def _record_means(self, results: Results, domains: list[Probed], place: Place) -> None:
        """The means over these domains. Only those at the top of the results get intervals."""
        found = [domain.true.linearity for domain in domains]
        for figure in _MAIN_FIGURES:
            has_terms = not place and figure in found[0].row_parts
            shuffled = [getattr(domain.shuffled, figure) for domain in domains]
            estimate = Estimate(
                value=float(np.mean([getattr(one, figure) for one in found])),
                # The ceiling does not depend on the labels.
                baseline=None if figure == "ceiling" else float(np.mean(shuffled)),
                terms=self._terms(domains, figure) if has_terms else None,
                undefined=_TOO_FEW,
            )
            record(results, f"linearity.{figure}", estimate, self.inputs.sampling, place)

        def put_mean(key: str, by_domain: list[float], *below: str) -> None:
            results.put(key, np.mean(by_domain), *place, *below, undefined=_TOO_FEW)

        put_mean("linearity.forward_r2_mean", [defined_mean(one.factor_r2) for one in found])
        put_mean("linearity.pearson", [defined_mean(one.factor_pearson) for one in found])
        ratios = [float(safe_divide(1, np.square(one.spectrum).sum())) for one in found]
        put_mean("linearity.participation_ratio", ratios)
        for name, columns in self._encoded.columns.items():
            r2 = [_r2_of_columns(domain.true.forward_errors, columns) for domain in domains]
            put_mean("linearity.forward_r2", r2, "per_concept", name)
            correlations = [defined_mean(one.factor_pearson[columns]) for one in found]
            put_mean("linearity.pearson", correlations, "per_concept", name)

        rank = max(int(one.factor_rank) for one in found)
        results.put("linearity.factor_rank", rank, *place)
        results.put("linearity.curve", _curve(found, rank), *place)
        if len(found) == 1:
            results.put("linearity.alpha", found[0].alphas, *place)

    def _terms(self, domains: list[Probed], figure: str) -> Terms:
        """Each domain weighs the same, as in the figure itself."""
        parts = np.zeros((len(self.inputs.test), 2))
        for domain in domains:
            own = domain.true.linearity.row_parts[figure]
            parts[domain.halves.test] = safe_divide(own, own[:, 1].sum())
        refits = np.concatenate([jackknife(domain.refitted_scores[figure]) for domain in domains])
        return replace(Terms.of_ratio(parts), refits=np.nan_to_num(refits / len(domains)))

    def _record_shifts(self, results: Results, domains: list[Probed]) -> None:
        inputs, encoded = self.inputs, self._encoded
        between = list(shifts.across_domains(inputs, encoded.factors, domains))
        within = [
            entry for domain in domains for entry in shifts.across_values(inputs, encoded, domain)
        ]
        results.put("linearity.ood", [*between, *within])
        if between:
            mean = float(np.mean([entry["pearson"] for entry in between]))
            terms = shifts.pearson_terms(inputs, encoded.factors, domains, mean)
            estimate = Estimate.of(terms, undefined=_TOO_FEW)
            record(results, "linearity.domain_pearson", estimate, inputs.sampling)


def _r2_of_columns(errors: Errors, columns: slice) -> float:
    missed, total = errors.column_errors[columns].sum(), errors.column_totals[columns].sum()
    return float(1 - safe_divide(missed, total))


def _curve(found: list[Linearity], rank: int) -> dict[str, np.ndarray]:
    """D2 against the number of components, at a few numbers that include the factors' rank."""
    most = min(len(one.curve) for one in found)
    spaced = np.geomspace(1, max(most, 1), _CURVE_POINTS).round()
    counts = np.unique(np.append(spaced, rank)).astype(int)
    counts = counts[(counts >= 1) & (counts <= most)]
    return {
        "components": counts,
        "r2": np.mean([one.curve[counts - 1] for one in found], axis=0),
        "bound": np.minimum(1, rank / counts),
        "predicted_share": np.mean([one.predicted_curve[counts - 1] for one in found], axis=0),
    }


def _notices(encoded: Encoded, domains: list[Probed]) -> Iterator[Notice]:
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
                f"{name!r} holds {portion:.1%} of the labels' variance, so the pooled forward R² "
                "is about it alone. Read linearity.forward_r2_mean, or each label's."
            )
            yield Notice("dominant_factor", "linearity.forward_r2", message)
