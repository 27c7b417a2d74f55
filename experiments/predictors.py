"""Over models and layers, which diagnostic tells whether readouts work on unseen combinations?

It also shows where in a network the losses to interaction and to overlap arise, and whether the
first paper's measures of additivity and orthogonality predict them.

Only pretrained encoders take part. With controls among the points, any measure that tells trained
weights from random ones would seem to predict.
"""

from functools import partial
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from compjax import Analysis, metrics
from compjax.metrics import Interval
from experiments import encoder_figures, unseen
from experiments.command import command
from experiments.correlations import Correlations
from experiments.findings import Findings
from experiments.lab import Features, Lab
from experiments.margins import figure_of, point
from experiments.store import Arrays

Tables = dict[str, list[dict[str, Any]]]
"""For each data set, a row for each model and layer."""

_PROBES = {"forward R²": "forward_r2", "D1": "reverse_r2", "D2": "spectral_concentration"}
_BY_DOMAIN = {f"{name} by domain": f"linearity.{key}" for name, key in _PROBES.items()}
_GEOMETRY = {
    "paper's R²": "factorization.r2_projected_paper",
    "projected R²": "factorization.r2_projected_heldout",
    "combination R²": "factorization.r2_combinations",
}
_COSINE = "cosine across"
# A plain probe's score, which a diagnostic has to beat to be worth its cost.
_SEEN = "seen accuracy"
_PREDICTORS = [_SEEN, *_GEOMETRY, _COSINE, *_PROBES, *_BY_DOMAIN]
_ENCODERS_LOSSES = ["interaction loss", "overlap loss"]
_OUTCOMES = ["unseen accuracy", *_ENCODERS_LOSSES]
_LOWER_IS_BETTER = [_COSINE, *_ENCODERS_LOSSES]
# The paper's R² needs its readout on one support. The other diagnostics use no chosen readout.
_DIAGNOSTICS = {
    "only": "readouts,geometry,linearity",
    "readout": "paper",
    "supports": 1,
    "controls": 0,
}


def _pooled_probes(lab: Lab, features: Features) -> Arrays:
    """An analysis probes each domain apart, but the outcomes' readouts must serve all at once."""
    embeddings, labels, scenes = lab.read(features, "embeddings", "labels", "row_ids")
    found = metrics.linearity(embeddings, metrics.encode_concepts(labels), groups=scenes)
    return {key: np.array(getattr(found, key)) for key in _PROBES.values()}


def _cosine(analysis: Analysis, pair: list[str]) -> Interval:
    """The mean absolute cosine between the pair's factors, or else between all concepts'."""
    if not pair:
        return figure_of(analysis, "orthogonality.across")
    names = [concept["name"] for concept in analysis["data.concepts"]]
    first, second = map(names.index, pair)
    return point(analysis["orthogonality.matrix"][first][second])


def measure(lab: Lab) -> Tables:
    config = lab.config.predictors
    lab.check_concepts(config.data, 2)
    tables: Tables = {data: [] for data in config.data}
    for data, rows in tables.items():
        pair = lab.config.data[data].pair
        for features in lab.layers(data):
            measured = lab.analyse(features, rule=config.paper_rule, **_DIAGNOSTICS)
            pooled = lab.measure(features, "probes", partial(_pooled_probes, lab, features))
            row = {name: point(pooled[key].item()) for name, key in _PROBES.items()}
            row |= {
                name: figure_of(measured, key) for name, key in (_BY_DOMAIN | _GEOMETRY).items()
            }
            row[_COSINE] = _cosine(measured, pair)
            row |= unseen.figures_of(lab.composition(features), pair)
            for rule, options in config.rules.items():
                analysis = lab.analyse(features, **{"only": "readouts"} | options)
                row[f"accuracy under {rule}"] = figure_of(analysis, "transfer.accuracy")
            rows.append(features.about() | row)
    return tables


def _points(rows: list[dict[str, Any]], names: list[str]) -> pd.DataFrame:
    """With signs that make higher better, so that a diagnostic that works correlates above 0."""
    points = pd.DataFrame({name: [row[name].estimate for row in rows] for name in names})
    points[_LOWER_IS_BETTER] *= -1
    return points.assign(model=[row["model"] for row in rows])


def _outcome(findings: Findings, place: str, found: Correlations, outcome: str) -> None:
    row = {name: found.of(name, outcome) for name in _PREDICTORS}
    findings.tables.setdefault(f"Rank correlations with {outcome}", []).append(
        {"data": place} | row
    )
    findings.claim(f"A diagnostic predicts {outcome} ({place})", row)
    # The highest is known to be best only if it beats each other one. That needs no correction
    # for having picked it, as the tests are two-sided.
    if defined := [name for name, own in row.items() if not isnan(own.estimate)]:
        best = max(defined, key=lambda name: row[name].estimate)
        leads = {name: found.lead(best, name, outcome) for name in defined if name != best}
        findings.claim(f"For {outcome}, {best} beats another ({place})", leads)


def judge(tables: Tables) -> Findings:
    """Correlate each diagnostic with transfer to unseen combinations, over models and layers."""
    findings = Findings()
    if not (tables := {data: rows for data, rows in tables.items() if rows}):
        return findings
    first, *_ = next(iter(tables.values()))
    outcomes = [*_OUTCOMES, *(name for name in first if name.startswith("accuracy under"))]
    points = {data: _points(rows, [*_PREDICTORS, *outcomes]) for data, rows in tables.items()}
    places = {data: Correlations([table]) for data, table in points.items()}
    if len(points) > 1:
        places["mean of all"] = Correlations(list(points.values()))
    for outcome in outcomes:
        for place, found in places.items():
            _outcome(findings, place, found, outcome)
    findings.tables |= {f"Layers ({data})": rows for data, rows in tables.items()}
    findings.figures["layers"] = encoder_figures.by_layer(tables, _OUTCOMES)
    # Each of the paper's measures against the loss that its condition should prevent.
    expected = [("paper's R²", "interaction loss"), (_COSINE, "overlap loss")]
    expected.append((_SEEN, "unseen accuracy"))
    findings.figures["diagnostics"] = encoder_figures.against_diagnostics(tables, expected)
    return findings


app = command("predictors", measure, judge)

if __name__ == "__main__":
    app()
