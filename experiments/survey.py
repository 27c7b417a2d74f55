"""Are real encoders linear and orthogonal in their concepts, and does that go with transfer?

Tests section 5 of Uselis, Dittadi and Oh (arXiv 2602.24264).
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from compjax import Analysis, InputError
from experiments import encoder_figures, factor_geometry, unseen
from experiments.command import command
from experiments.correlations import Correlations
from experiments.findings import Findings
from experiments.lab import Features, Lab
from experiments.margins import above, by_encoder, figure_of, gap, minus, negated, of_pretrained
from experiments.store import Arrays

Analyses = dict[Features, Analysis]
_ACCURACY = "transfer.accuracy"


class Results(NamedTuple):
    """By data set, and then by recipe."""

    recipes: dict[str, dict[str, Analyses]]
    refits: dict[str, dict[Features, Arrays]]
    composition: dict[str, unseen.Tests]
    coins: dict[str, Analyses]
    roles: dict[str, list[Analyses]]
    """Under the first recipe: on reversed supports, and on those of new pairs."""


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


def measure(lab: Lab) -> Results:
    survey, results = lab.config.survey, Results({}, {}, {}, {}, {})
    lab.check_concepts([*survey.data, *survey.coin])
    lab.check_concepts(survey.composition, 2)

    def analyses(data: str, options: dict) -> Analyses:
        return {features: lab.analyse(features, **options) for features in lab.outputs(data)}

    def refits(features: Features) -> Arrays:
        def compute() -> Arrays:
            return factor_geometry.refitted(*lab.read(features, "embeddings", "labels"))

        return lab.measure(features, "geometry", compute)

    for data in survey.data:
        results.recipes[data] = {
            recipe: analyses(data, {"only": "readouts,geometry"} | options)
            for recipe, options in survey.recipes.items()
        }
        results.refits[data] = {features: refits(features) for features in lab.outputs(data)}
    for data in survey.composition:
        results.composition[data] = unseen.measure(lab, data)
    for data in survey.coin:
        results.coins[data] = unseen.measure_coins(lab, data)
    if data := survey.roles:
        codes = [column.cat.codes.to_numpy() for _, column in lab.rows(data).labels.items()]
        supports = role_supports(codes[0], codes[-1], survey.role_supports)
        recipe = next(iter(survey.recipes.values()), {})
        options = {k: v for k, v in recipe.items() if k not in ("rule", "supports")}
        options |= {"only": "readouts", "controls": 0}
        results.roles[data] = [
            analyses(data, options | {"supports_from": masks}) for masks in supports.values()
        ]
    return results


def _has_papers_readout(analyses: Analyses) -> bool:
    return next(iter(analyses.values()))["settings.readout"] == "paper"


def _factorization(findings: Findings, place: str, analyses: Analyses) -> list[dict]:
    # Each recipe leads with its own R²: the paper's is measured in sample.
    key = "factorization.r2_projected_heldout"
    if _has_papers_readout(analyses):
        key = "factorization.r2_projected_paper"
    rows = findings.tables[f"Projected R² and accuracy ({place})"] = by_encoder(
        {
            features: {
                "accuracy": figure_of(analysis, _ACCURACY),
                "accuracy minus control's": gap(features, analyses, _ACCURACY),
                "projected R²": figure_of(analysis, key),
                "R² minus control's": gap(features, analyses, key),
                "R² of shuffled labels": figure_of(analysis, f"baselines.{key}"),
                "ceiling": figure_of(analysis, "factorization.r2_projected_ceiling"),
            }
            for features, analysis in analyses.items()
        }
    )
    gaps = of_pretrained(rows, "R² minus control's")
    findings.claim(f"Pretrained R² is above the control's ({place})", gaps)

    # The paper has no pixels among its points.
    points = pd.DataFrame(
        [(r["model"], r["projected R²"].estimate, r["accuracy"].estimate) for r in rows],
        index=[row["kind"] for row in rows],
        columns=["model", "R²", "accuracy"],
    )
    subsets = {"with controls": ["pretrained", "random"], "pretrained alone": ["pretrained"]}
    correlations = {
        subset: Correlations([points[points.index.isin(kinds)]]).of("R²", "accuracy")
        for subset, kinds in subsets.items()
        if kinds[-1] in points.index
    }
    findings.claim(f"Accuracy rises with R² ({place})", correlations)
    return rows


def _zero_shot(findings: Findings, place: str, analyses: Analyses) -> None:
    keys = {"accuracy": "zero_shot.accuracy", "projected R²": "zero_shot.r2_projected"}
    if _has_papers_readout(analyses):
        keys["projected R²"] = "zero_shot.r2_projected_paper"
    prompted = {f: a for f, a in analyses.items() if "zero_shot" in a.to_dict()}
    rows = findings.tables[f"Text prompts ({place})"] = by_encoder(
        {
            features: {name: figure_of(analysis, key) for name, key in keys.items()}
            | {f"{name} minus control's": gap(features, prompted, k) for name, k in keys.items()}
            | {"guessing": figure_of(analysis, "baselines.zero_shot.accuracy")}
            for features, analysis in prompted.items()
        }
    )
    for name in keys:
        gaps = of_pretrained(rows, f"{name} minus control's")
        findings.claim(f"Prompts' {name} is above the control's ({place})", gaps)


def _roles(findings: Findings, place: str, turned: Analyses, new: Analyses) -> None:
    figures = {}
    for features in turned:
        reversed_, new_pairs = (figure_of(each[features], _ACCURACY) for each in (turned, new))
        figures[features] = {
            "reversed": reversed_,
            "new pairs": new_pairs,
            "reversed minus new": minus(reversed_, new_pairs),
            "reversed minus control's": gap(features, turned, _ACCURACY),
        }
    rows = findings.tables[f"Accuracy with the roles swapped ({place})"] = by_encoder(figures)
    # Features that know both objects, and not their order, get at most half.
    margins = {name: above(own, 0.5) for name, own in of_pretrained(rows, "reversed").items()}
    findings.claim(f"Accuracy on swapped roles is above 0.5 ({place})", margins)
    for other, figure in (("on new pairs", "new"), ("the control's", "control's")):
        gaps = of_pretrained(rows, f"reversed minus {figure}")
        margins = {name: negated(own) for name, own in gaps.items()}
        findings.claim(f"Accuracy on swapped roles is lower than {other} ({place})", margins)


def judge(results: Results) -> Findings:
    """Test the first paper's claims on pretrained encoders, random ones and pixels."""
    findings, panels = Findings(), {}
    for data, recipes in results.recipes.items():
        for number, (recipe, analyses) in enumerate(recipes.items()):
            place = f"{data}, {recipe}"
            panels[place] = _factorization(findings, place, analyses)
            _zero_shot(findings, place, analyses)
            # Factors come from least squares, so no recipe changes them.
            if number == 0:
                factor_geometry.judge(findings, data, analyses, results.refits[data])
    if panels:
        findings.figures["accuracy"] = encoder_figures.r2_and_accuracy(panels)
    if panels := {d: unseen.judge(findings, d, tests) for d, tests in results.composition.items()}:
        figure = encoder_figures.by_model(panels, unseen.LOSSES, one_scale=True)
        findings.figures["composition"] = figure
    for data, analyses in results.coins.items():
        unseen.judge_coins(findings, data, analyses)
    for data, (turned, new) in results.roles.items():
        _roles(findings, data, turned, new)
        _zero_shot(findings, data, turned)
    return findings


app = command("survey", measure, judge)

if __name__ == "__main__":
    app()
