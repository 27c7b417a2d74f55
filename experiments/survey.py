"""Are real encoders linear and orthogonal in their concepts, and does that go with transfer?

Tests section 5 of Uselis, Dittadi and Oh (arXiv 2602.24264).
"""

from itertools import combinations
from typing import Any

import numpy as np

from compjax import Analysis, InputError, metrics
from experiments import encoder_figures
from experiments.command import command
from experiments.findings import Findings, figure_of, gap, point
from experiments.lab import Features, Lab

Analyses = dict[Features, Analysis]
_ACCURACY = "transfer.accuracy"
_PARTS = f"row_parts.{_ACCURACY}"


def _controls(features: Features, analyses: Analyses) -> list[Analysis]:
    return [analyses[control] for control in features.controls(analyses)]


def _pretrained(analyses: Analyses) -> Analyses:
    return {f: analysis for f, analysis in analyses.items() if f.kind == "pretrained"}


def _factorization(findings: Findings, place: str, analyses: Analyses, key: str) -> None:
    rows, gaps = [], {}
    for features, analysis in analyses.items():
        controls = _controls(features, analyses) if features.kind == "pretrained" else []
        gaps[features.encoder] = gap(analysis, controls, key)
        figures = {
            "accuracy": figure_of(analysis, _ACCURACY),
            "projected R²": figure_of(analysis, key),
            "R² of shuffled labels": figure_of(analysis, f"baselines.{key}"),
            "R² minus control's": gaps[features.encoder],
            "ceiling": figure_of(analysis, "factorization.r2_projected_ceiling"),
        }
        rows.append(features.about() | figures)
    findings.tables[f"Projected R² and accuracy ({place})"] = rows
    findings.claim(f"Pretrained R² is above the control's ({place})", gaps)

    # The paper has no pixels among its points. A model's control seeds count as one.
    networks = [features for features in analyses if features.kind != "pixels"]
    points = np.array([[analyses[f][key], analyses[f][_ACCURACY]] for f in networks], float)
    if len(points) > 2 and np.isfinite(points).all():
        clusters = [f"{features.model} {features.kind}" for features in networks]
        correlation = metrics.rank_correlation(*points.T, groups=clusters)
        findings.tables.setdefault("Rank correlation of R² and accuracy", []).append(
            {"setting": place, "networks": len(networks), "correlation": correlation}
        )
        if np.isfinite(correlation.low):
            findings.claim(f"Accuracy rises with R² ({place})", {"networks": correlation})


def _geometry(findings: Findings, data: str, analyses: Analyses) -> None:
    """Factors come from least squares, so no recipe changes these."""
    concepts = next(iter(analyses.values()))["data.concepts"]
    findings.tables[f"Cosines and ranks ({data})"] = [
        features.about()
        | {side: figure_of(analysis, f"orthogonality.{side}") for side in ("within", "across")}
        | {
            f"rank of {c['name']} ({len(c['values'])} values)": point(analysis["rank", c["name"]])
            for c in concepts
        }
        for features, analysis in analyses.items()
    ]
    closer, below_control, spare_ranks = {}, {}, {}
    for features, analysis in _pretrained(analyses).items():
        name, cosines = features.encoder, analysis["orthogonality"]
        if cosines["across"] is not None:
            closer[name] = point(cosines["within"] - cosines["across"])
            if controls := [c["orthogonality.across"] for c in _controls(features, analyses)]:
                below_control[name] = point(np.mean(controls) - cosines["across"])
        for concept in concepts:
            if concept["ordered"] and (most := len(concept["values"]) - 1) > 1:
                rank = analysis["rank", concept["name"]]
                spare_ranks[f"{name} {concept['name']}"] = point(most - rank)
    findings.claim(f"Cosines are smaller across concepts than within ({data})", closer)
    findings.claim(f"Cosines across concepts are below the control's ({data})", below_control)
    findings.claim(f"An ordered concept has less than its full rank ({data})", spare_ranks)


def _zero_shot(findings: Findings, place: str, analyses: Analyses) -> None:
    prompted = {f: a for f, a in analyses.items() if "zero_shot" in a.to_dict()}
    for features, analysis in prompted.items():
        row = features.about() | {
            "accuracy": figure_of(analysis, "zero_shot.accuracy"),
            "guessing": figure_of(analysis, "baselines.zero_shot.accuracy"),
            "projected R²": figure_of(analysis, "zero_shot.r2_projected"),
        }
        for name, own in analysis["per_concept"].items():
            if "zero_shot" in own:
                row[f"prompted {name}"] = point(own["zero_shot"]["accuracy"])
                row[f"trained {name}"] = point(own["transfer"]["accuracy"])
        findings.tables.setdefault(f"Text prompts ({place})", []).append(row)
    accuracies, r2s = {}, {}
    for features, analysis in _pretrained(prompted).items():
        controls = _controls(features, prompted)
        accuracies[features.encoder] = gap(analysis, controls, "zero_shot.accuracy")
        own, *others = (figure_of(a, "zero_shot.r2_projected")[0] for a in (analysis, *controls))
        r2s[features.encoder] = point(own - np.mean(others) if others else None)
    findings.claim(f"Prompts are more accurate than the control's ({place})", accuracies)
    findings.claim(f"Prompts' projected R² is above the control's ({place})", r2s)


def role_supports(top: np.ndarray, bottom: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Two kinds of (supports, rows) masks. Both hold "a on a", and half of the other cells.

    'reversed' has each pair of objects in one order, so every scored "b on a" was trained on as
    "a on b". 'new pairs' has half the pairs in both orders, and never sees the rest together.
    """
    objects = int(top.max()) + 1
    if objects < 3 or bottom.max() + 1 != objects:
        raise InputError("Swapping roles takes the same three or more objects on top and below.")
    first, second = np.transpose(list(combinations(range(objects), 2)))
    random = np.random.default_rng(0)
    one_way, both_ways = np.tile(np.eye(objects, dtype=bool), (2, count, 1, 1))
    for ordered, paired in zip(one_way, both_ways, strict=True):
        ordered[first, second] = random.random(len(first)) < 0.5
        ordered[second, first] = ~ordered[first, second]
        paired[first, second] = paired[second, first] = random.permutation(len(first)) % 2 == 0
    return {
        name: np.unique(cells, axis=0)[:, top, bottom]
        for name, cells in (("reversed", one_way), ("new pairs", both_ways))
    }


def _roles(findings: Findings, lab: Lab, data: str) -> None:
    found = lab.outputs(lab.embed(data))
    (labels,) = found[0].read("labels")
    cells = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    supports = role_supports(labels[:, 0], labels[:, -1], lab.config.survey.role_supports)
    for recipe, given in lab.config.survey.recipes.items():
        options = {k: v for k, v in given.items() if k not in ("rule", "supports")}
        options |= {"only": "readouts", "controls": 0}
        turned, new = (
            {features: lab.analyse(features, **options, supports_from=masks) for features in found}
            for masks in supports.values()
        )
        rows: list[dict[str, Any]] = [
            features.about()
            | {
                "reversed": metrics.interval(turned[features].arrays[_PARTS], groups=cells),
                "both right": figure_of(turned[features], "transfer.joint_accuracy"),
                "new pairs": metrics.interval(new[features].arrays[_PARTS], groups=cells),
                "reversed minus new": gap(turned[features], [new[features]], _ACCURACY, cells),
            }
            for features in found
        ]
        findings.tables[f"Accuracy with the roles swapped ({data}, {recipe})"] = rows
        # Features that know both objects, and not their order, get at most half.
        margins = {
            row["encoder"]: metrics.Interval(*(value - 0.5 for value in row["reversed"]))
            for row in rows
            if row["kind"] == "pretrained"
        }
        findings.claim(f"Accuracy on swapped roles is above 0.5 ({data}, {recipe})", margins)
        if recipe == next(iter(lab.config.survey.recipes)):
            _zero_shot(findings, f"{data}, {recipe}", turned)


def run(lab: Lab) -> Findings:
    """Test the first paper's claims on pretrained encoders, random ones and pixels."""
    findings, survey, panels = Findings(), lab.config.survey, {}
    lab.check_concepts(survey.data)
    for data in survey.data:
        found = lab.outputs(lab.embed(data))
        for number, (recipe, options) in enumerate(survey.recipes.items()):
            analyses = {features: lab.analyse(features, **options) for features in found}
            # Each recipe leads with its own R²: the paper's is measured in sample.
            held_out = "" if options.get("recipe") == "paper" else "_heldout"
            key, place = f"factorization.r2_projected{held_out}", f"{data}, {recipe}"
            _factorization(findings, place, analyses, key)
            _zero_shot(findings, place, analyses)
            panels[place] = findings.tables[f"Projected R² and accuracy ({place})"]
            if number == 0:
                _geometry(findings, data, analyses)
    if panels:
        findings.figures["accuracy"] = encoder_figures.r2_and_accuracy(panels)
    if survey.roles:
        _roles(findings, lab, survey.roles)
    return findings


app = command("survey", run)

if __name__ == "__main__":
    app()
