"""A probe reads positions from random encoders too. Are only pretrained ones linear in them?

Tests the SVG-World and face results of Kutluozen, Internò and Klindt (arXiv 2610.22655).
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import jax
import numpy as np

from compjax import Analysis, datasets, metrics, readouts
from compjax.metrics import Interval
from experiments import encoder_figures
from experiments.command import command
from experiments.findings import Findings, figure_of, gap, point
from experiments.lab import Features, Lab, last_layers

_MEASURES = {
    "forward R²": "linearity.forward_r2",
    "D1": "linearity.reverse_r2",
    "D2": "linearity.spectral_concentration",
}
_STYLE = "cross-style correlation"
_SPLITS = 5
_FRAMES = 40
_MOVING = ["x", "y", "size"]


def cross_style(
    embeddings: np.ndarray, factors: np.ndarray, styles: np.ndarray, scenes: np.ndarray
) -> np.ndarray:
    """For each of several random halves of the scenes, the mean over all directions."""
    scenes = np.unique(scenes, return_inverse=True)[1]

    def directions(split: int) -> Iterator[float]:
        trained = (np.random.default_rng(split).permutation(scenes.max() + 1) % 2 == 0)[scenes]
        for source, target in permutations(np.unique(styles), 2):
            seen, scored = trained & (styles == source), ~trained & (styles == target)
            rows = embeddings[seen], factors[seen], embeddings[scored], factors[scored]
            yield metrics.probe_transfer(*rows).pearson

    return np.array([np.mean(list(directions(split))) for split in range(_SPLITS)])


def _spread(values: np.ndarray) -> Interval:
    return Interval(float(values.mean()), float(values.min()), float(values.max()))


def _linearity(findings: Findings, lab: Lab, data: str, found: list[Features]) -> None:
    options = {"only": "linearity"} | lab.config.world_model.analysis
    analyses: dict[Features, Analysis] = {f: lab.analyse(f, **options) for f in found}
    pixels, styles = found[-1], {}
    if analyses[pixels]["data.domains"] and analyses[pixels]["data.continuous"]:
        arrays = "embeddings", "continuous", "domain", "row_ids"
        styles = {features: cross_style(*features.read(*arrays)) for features in found}

    findings.tables[f"Linearity ({data})"] = [
        features.about()
        | {name: figure_of(analysis, key) for name, key in _MEASURES.items()}
        | {"ceiling of D1": figure_of(analysis, "linearity.ceiling")}
        | ({_STYLE: _spread(styles[features])} if styles else {})
        for features, analysis in analyses.items()
    ]
    for control in ("random weights", "pixels"):
        rows: list[dict[str, Any]] = []
        for features in (f for f in found if f.kind == "pretrained"):
            if others := [pixels] if control == "pixels" else features.controls(found):
                controls = [analyses[other] for other in others]
                row = {n: gap(analyses[features], controls, key) for n, key in _MEASURES.items()}
                if styles:
                    theirs = np.mean([styles[other] for other in others], axis=0)
                    row[_STYLE] = _spread(styles[features] - theirs)
                rows.append(features.about() | row)
        findings.tables[f"Pretrained minus {control} ({data})"] = rows
        for name in (*_MEASURES, *([_STYLE] if styles else [])):
            margins = {f"{row['encoder']} {row['pool']}": row[name] for row in rows}
            findings.claim(f"Pretrained is above {control} in {name} ({data})", margins)


def path() -> dict[str, np.ndarray]:
    """A figure of eight, along which the face grows."""
    time = np.arange(_FRAMES) / _FRAMES
    angle = 2 * np.pi * time
    course = 0.5 + 0.4 * np.cos(angle), 0.5 + 0.4 * np.sin(2 * angle), 0.1 + 0.8 * time
    return dict(zip(_MOVING, course, strict=True))


def recovered(
    embeddings: np.ndarray, factors: np.ndarray, frames: np.ndarray, truth: np.ndarray
) -> tuple[np.ndarray, float]:
    """What a probe fitted on unrelated pictures reads from the frames, and its R² there."""
    alpha = metrics.linearity(embeddings, factors).alphas["forward"]
    # Random encoders vary too little about their mean for float32.
    with jax.enable_x64():
        known = (jax.numpy.asarray(array, float) for array in (embeddings, factors))
        weights, bias = map(np.asarray, readouts.fit_ridge(*known, alpha=alpha)[:2])
    score = metrics.probe_transfer(embeddings, factors, frames, truth, alpha=alpha)
    return frames @ weights.T + bias[None], score.zero_shot_r2


def _trajectory(findings: Findings, lab: Lab, data: str) -> None:
    drawn = {k: v for k, v in lab.config.data[data].options.items() if k == "render_size"}
    film = datasets.faces(factors=path(), others=0.5, **drawn)
    truth, factors = (images.labels[_MOVING].to_numpy() for images in (film, lab.images(data)))
    filmed = lab.outputs(lab.embed(data, instead=(f"{data}.path", film)))
    rows, courses = [], {}
    for features, frames in zip(lab.outputs(lab.embed(data)), filmed, strict=True):
        known, unseen = (each.read("embeddings")[0] for each in (features, frames))
        course, r2 = recovered(known, factors, unseen, truth)
        rows.append(features.about() | {"R²": point(r2)})
        courses[f"{features.encoder}: R² {r2:.2f}"] = features.kind, course
    findings.tables[f"Position and size along a path ({data})"] = rows
    stills = list(film.images(slice(0, None, _FRAMES // 8)))
    findings.figures["trajectory"] = encoder_figures.trajectories(stills, truth, courses)


def run(lab: Lab) -> Findings:
    """Test the second paper's claims on pretrained encoders, random ones and pixels."""
    findings, config = Findings(), lab.config.world_model
    for data in config.data:
        _linearity(findings, lab, data, last_layers(lab.embed(data)))
    if config.data:
        panels = {data: findings.tables[f"Linearity ({data})"] for data in config.data}
        findings.figures["linearity"] = encoder_figures.linearity(panels, [*_MEASURES, _STYLE])
    if config.trajectory:
        _trajectory(findings, lab, config.trajectory)
    return findings


app = command("world-model", run)

if __name__ == "__main__":
    app()
