"""The survey's test of composition: the four parts of each encoder's error, and its verdicts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np

from compjax import Analysis, InputError
from compjax.metrics import Interval
from experiments.findings import Findings
from experiments.lab import Features, Lab
from experiments.margins import by_encoder, figure_in, figure_of, gap, minus, of_pretrained

LOSSES = ["readout loss", "interaction loss", "overlap loss", "noise loss"]
_FIGURES = ["seen accuracy", "hint accuracy", "unseen accuracy", "fall", *LOSSES]
_COIN = "coin"


class Tests(NamedTuple):
    """The tests of composition on one data set."""

    analyses: dict[Features, Analysis]
    pair: list[str]
    """The two concepts to report, or none for the mean over all pairs."""


def measure(lab: Lab, data: str) -> Tests:
    analyses = {features: lab.composition(features) for features in lab.outputs(data)}
    return Tests(analyses, lab.config.data[data].pair)


def measure_coins(lab: Lab, data: str) -> dict[Features, Analysis]:
    """Each pretrained encoder's test for the first concept and a coin, tossed for each row."""
    rows, analyses = lab.rows(data), {}
    concept = next(iter(rows.concepts))
    for features in lab.outputs(data):
        if features.kind == "pretrained":
            # A coin for each encoder, or all would share one coin's luck.
            random = np.random.default_rng(list(features.encoder.encode()))
            labels = {
                concept: rows.labels[concept].cat.codes.to_numpy(),
                _COIN: random.integers(2, size=len(rows.labels)),
            }
            analyses[features] = lab.composition(features, labels)
    return analyses


def figures_of(analysis: Analysis, pair: Sequence[str]) -> dict[str, Interval]:
    """The accuracies and losses of the pair or, without one, their means over all directions."""
    if not pair:
        return {name: figure_of(analysis, f"composition.{_key(name)}") for name in _FIGURES}
    for entry in analysis["composition.pairs"]:
        if set(entry["concepts"]) == set(pair):
            return _figures_in(entry)
    raise InputError(f"The test of composition has left out the pair {' and '.join(pair)}.")


def judge(findings: Findings, data: str, tests: Tests) -> list[dict[str, Any]]:
    """Add one data set's tables and claims, and return the rows of its table of losses."""
    figures = {}
    for features, analysis in tests.analyses.items():
        own = figures[features] = figures_of(analysis, tests.pair)
        own["interaction minus overlap"] = minus(own["interaction loss"], own["overlap loss"])
        if not tests.pair:
            key = "composition.unseen_accuracy"
            own["unseen minus control's"] = gap(features, tests.analyses, key)
    rows = findings.tables[f"Composition ({data})"] = by_encoder(figures)

    claims = {
        "Accuracy falls on unseen combinations": "fall",
        "The factor readout recovers some of the error": "readout loss",
        "Interaction causes some of the error": "interaction loss",
        "Overlap causes some of the error": "overlap loss",
        "Interaction costs more than overlap": "interaction minus overlap",
    }
    if not tests.pair:
        claims["Accuracy on unseen combinations is above the control's"] = "unseen minus control's"
    for text, figure in claims.items():
        findings.claim(f"{text} ({data})", of_pretrained(rows, figure))

    # Verdicts cannot be averaged over seeds, so the controls with random weights are left out.
    directions = {
        features: analysis["composition.directions"]
        for features, analysis in tests.analyses.items()
        if features.kind != "random"
    }
    findings.tables[f"Directions ({data})"] = [
        _direction(features, entry) for features, own in directions.items() for entry in own
    ]
    findings.tables[f"Directions by verdict ({data})"] = [
        features.about() | _verdict_counts(own) for features, own in directions.items()
    ]
    return rows


def judge_coins(findings: Findings, data: str, analyses: Mapping[Features, Analysis]) -> None:
    """No embedding holds the coin, so the right verdict is `unreadable`."""
    findings.tables[f"A coin as a label ({data})"] = [
        _direction(features, entry)
        for features, analysis in analyses.items()
        for entry in analysis["composition.directions"]
        if entry["concept"] == _COIN
    ]


def _key(name: str) -> str:
    return name.replace(" ", "_")


def _figures_in(entry: Mapping[str, Any]) -> dict[str, Interval]:
    return {name: figure_in(entry, _key(name)) for name in _FIGURES}


def _direction(features: Features, entry: Mapping[str, Any]) -> dict[str, Any]:
    """A table's row for one concept, read across the values of another."""
    about = {
        "direction": f"{entry['concept']} across {entry['other']}",
        "verdict": entry["verdict"],
        "causes": " and ".join(entry["causes"]),
    }
    return features.about() | about | _figures_in(entry)


def _verdict_counts(directions: Sequence[Mapping[str, Any]]) -> dict[str, Interval]:
    counts = Counter(entry["verdict"] for entry in directions)
    return {verdict: Interval(count, nan, nan) for verdict, count in counts.items()}
