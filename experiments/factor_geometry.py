"""The survey's cosines and ranks. compjax gives these no interval, so they get a jackknife here."""

from collections.abc import Mapping

import numpy as np

from compjax import Analysis, metrics
from compjax.metrics import Interval
from experiments.findings import Findings
from experiments.lab import Features
from experiments.margins import above, by_encoder, figure_of, gap, jackknife, leaving_out, negated
from experiments.store import Arrays

_PARTS = 20
# The share of a concept's variance that defines its rank.
_ENOUGH = 0.95
_ACROSS = "orthogonality.across"


def refitted(embeddings: np.ndarray, labels: np.ndarray) -> Arrays:
    """Of all rows, and then without each part of the cells.

    'cosines' has those within and across concepts. A concept's position holds the cumulative
    shares of its factors' principal components.
    """
    sizes, found = tuple((labels.max(axis=0) + 1).tolist()), []
    for kept in leaving_out(labels, _PARTS):
        factors = metrics.fit_factors(embeddings[kept], labels[kept], sizes=sizes)
        _, *cosines = metrics.orthogonality(factors)
        shares = [
            np.pad(spectrum.shares, (0, size - 1 - len(spectrum.shares))).cumsum()
            for spectrum, size in zip(metrics.factor_spectra(factors), sizes, strict=True)
        ]
        found.append([cosines, *shares])
    names = ["cosines", *map(str, range(len(sizes)))]
    return dict(zip(names, map(np.array, zip(*found, strict=True)), strict=True))


def share(values: np.ndarray) -> Interval:
    """Noise in the factors lowers the share, so the upper bound is raised by the jackknife's bias.

    The estimate stays: interactions cancel on a full grid, where that bias is too large.
    """
    found, lost = jackknife(values), (len(values) - 2) * (values[0] - values[1:].mean())
    return found._replace(high=float(np.minimum(found.high + max(lost, 0), 1)))


def rank(shares: np.ndarray) -> Interval:
    """The fewest components whose share is enough: as estimated, possibly, and surely."""
    estimate, low, high = np.array([share(column) for column in shares.T]).T
    return Interval(*(1 + int(np.sum(bound[:-1] < _ENOUGH)) for bound in (estimate, high, low)))


def judge(
    findings: Findings,
    data: str,
    analyses: Mapping[Features, Analysis],
    refits: Mapping[Features, Arrays],
) -> None:
    """A low rank is at most a third of the full one: the paper's 1 for 6 values, and 3 for 10."""
    concepts = next(iter(analyses.values()))["data.concepts"]
    figures, closer, lower, low_rank = {}, {}, {}, {}
    for features, analysis in analyses.items():
        within, across = refits[features]["cosines"].T
        pretrained = features.kind == "pretrained"
        own = figures[features] = {
            "within": jackknife(within),
            "across": figure_of(analysis, _ACROSS),
            "within minus across": jackknife(within - across),
            "across minus control's": gap(features, analyses, _ACROSS),
        }
        if pretrained:
            closer[features.encoder] = own["within minus across"]
            lower[features.encoder] = negated(own["across minus control's"])
        for position, concept in enumerate(concepts):
            name, shares = concept["name"], refits[features][str(position)]
            if concept["ordered"] and (few := shares.shape[1] // 3):
                own[f"rank of {name}"] = rank(shares)
                held = own[f"share of {name} in {few}"] = share(shares[:, few - 1])
                if pretrained:
                    low_rank[f"{features.encoder} {name}"] = above(held, _ENOUGH)
    findings.tables[f"Cosines and ranks ({data})"] = by_encoder(figures)
    findings.claim(f"Cosines are smaller across concepts than within ({data})", closer)
    findings.claim(f"Cosines across concepts are below the control's ({data})", lower)
    findings.claim(f"An ordered concept has at most a third of its full rank ({data})", low_rank)
