"""A probe reads positions from random encoders too. Are only pretrained ones linear in them?

Tests the SVG-World and face results of Kutluozen, Internò and Klindt (arXiv 2610.22655).
"""

from functools import partial
from itertools import permutations
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from compjax import Analysis, datasets, metrics, readouts
from compjax.metrics import Interval
from experiments import encoder_figures
from experiments.command import command
from experiments.findings import Findings
from experiments.lab import Features, Lab
from experiments.margins import (
    by_encoder,
    figure_of,
    jackknife,
    leaving_out,
    negated,
    over_seeds,
    paired,
    point,
)
from experiments.store import Arrays

_MEASURES = {
    "forward R²": "linearity.forward_r2",
    "D1": "linearity.reverse_r2",
    "D2": "linearity.spectral_concentration",
}
_STYLE = "cross-style correlation"
_PARTS = 10
_FRAMES = 40
_MOVING = ["x", "y", "size"]


class Results(NamedTuple):
    analyses: dict[str, dict[Features, Analysis]]
    """By data set."""
    styles: dict[Features, np.ndarray]
    courses: dict[Features, Arrays]
    stills: list[Image.Image]


def cross_style(
    embeddings: np.ndarray, factors: np.ndarray, styles: np.ndarray, scenes: np.ndarray
) -> np.ndarray:
    """The mean over all directions: of all scenes, and then without each part of them.

    Probes are fitted again each time, so that a jackknife of these has the training rows' part too.
    """
    scenes = np.unique(scenes, return_inverse=True)[1]
    trained = (np.random.default_rng(1).permutation(scenes.max() + 1) % 2 == 0)[scenes]
    alphas, directions = {}, []
    for style in np.unique(styles):
        own = styles == style
        probes = metrics.linearity(embeddings[own], factors[own], test=~trained[own])
        alphas[style] = probes.alphas["forward"]
    for source, target in permutations(alphas, 2):
        found = []
        for kept in leaving_out(scenes, _PARTS):
            seen, scored = kept & trained & (styles == source), kept & ~trained & (styles == target)
            rows = embeddings[seen], factors[seen], embeddings[scored], factors[scored]
            found.append(metrics.probe_transfer(*rows, alpha=alphas[source]).pearson)
        directions.append(found)
    return np.mean(directions, axis=0)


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


def measure(lab: Lab) -> Results:
    config, results = lab.config.world_model, Results({}, {}, {}, [])
    options = {"only": "linearity"} | config.analysis

    def styles(features: Features) -> Arrays:
        arrays = lab.read(features, "embeddings", "continuous", "domain", "row_ids")
        return {"correlation": cross_style(*arrays)}

    def course(features: Features, film: datasets.ImageSet) -> Arrays:
        (known,), frames = lab.read(features, "embeddings"), lab.encode(features, film.images())
        labels = lab.rows(features.data).labels, film.labels
        factors, truth = (table[_MOVING].to_numpy() for table in labels)
        read, r2 = recovered(known, factors, frames, truth)
        return {"course": read, "r2": np.array(r2)}

    for data in config.data:
        results.analyses[data] = {}
        for features in lab.outputs(data, every_pool=True):
            analysis = results.analyses[data][features] = lab.analyse(features, **options)
            if analysis["data.domains"] and analysis["data.continuous"]:
                found = lab.measure(features, "cross-style", partial(styles, features))
                results.styles[features] = found["correlation"]
    if data := config.trajectory:
        entry = lab.config.data[data]
        drawn = {k: v for k, v in entry.options.items() if k == "render_size"}
        film = datasets.faces(factors=path(), others=0.5, **drawn)
        results.stills.extend(film.images(slice(0, None, _FRAMES // 8)))
        # It is an illustration, so one seed will do.
        for features in lab.outputs(data):
            if features.seed in (None, *entry.control_seeds[:1]):
                compute = partial(course, features, film)
                results.courses[features] = lab.measure(features, "path", compute)
    return results


def _linearity(
    findings: Findings,
    data: str,
    analyses: dict[Features, Analysis],
    styles: dict[Features, np.ndarray],
) -> list[dict]:
    pretrained = [features for features in analyses if features.kind == "pretrained"]
    names = [*_MEASURES, *([_STYLE] if analyses.keys() <= styles.keys() else [])]

    def difference(name: str, features: Features, other: Features) -> Interval:
        if name == _STYLE:
            return jackknife(styles[features] - styles[other])
        return paired(analyses[features], analyses[other], _MEASURES[name])

    def margins(rows: list[dict], name: str) -> dict[str, Interval]:
        return {f"{row['encoder']} {row['pool']}": row[name] for row in rows}

    rows = findings.tables[f"Linearity ({data})"] = by_encoder(
        {
            features: {name: figure_of(analysis, key) for name, key in _MEASURES.items()}
            | {"ceiling of D1": figure_of(analysis, "linearity.ceiling")}
            | ({_STYLE: jackknife(styles[features])} if features in styles else {})
            for features, analysis in analyses.items()
        }
    )
    controls = margins([row for row in rows if row["kind"] == "random"], "forward R²")
    findings.claim(f"The control's forward R² is above 0 ({data})", controls)

    gaps = findings.tables[f"Pretrained minus random weights ({data})"] = [
        f.about()
        | {n: over_seeds([difference(n, f, each) for each in f.controls(analyses)]) for n in names}
        for f in pretrained
        if f.controls(analyses)
    ]
    for name in names:
        findings.claim(f"Pretrained is above the control in {name} ({data})", margins(gaps, name))

    gaps = findings.tables[f"Pretrained minus pixels ({data})"] = [
        f.about() | {name: difference(name, f, pixels) for name in names}
        for pixels in analyses
        if pixels.kind == "pixels"
        for f in pretrained
    ]
    behind = {case: negated(own) for case, own in margins(gaps, "forward R²").items()}
    findings.claim(f"Pixels are above pretrained in forward R² ({data})", behind)

    pooled = {
        f.encoder: difference("D1", mean, f)
        for f in pretrained
        if f.pool == "cls" and (mean := f._replace(pool="mean")) in analyses
    }
    findings.claim(f"The mean of the patches is above CLS in D1 ({data})", pooled)
    return rows


def judge(results: Results) -> Findings:
    """Test the second paper's claims on pretrained encoders, random ones and pixels."""
    findings = Findings()
    panels = {d: _linearity(findings, d, a, results.styles) for d, a in results.analyses.items()}
    if panels:
        findings.figures["linearity"] = encoder_figures.by_model(panels, [*_MEASURES, _STYLE])
    if results.courses:
        findings.tables["Position and size along a path"] = [
            features.about() | {"R²": point(float(found["r2"]))}
            for features, found in results.courses.items()
        ]
        courses = {
            f"{features.encoder}: R² {found['r2']:.2f}": (features.kind, found["course"])
            for features, found in results.courses.items()
        }
        truth = np.column_stack(list(path().values()))
        findings.figures["trajectory"] = encoder_figures.trajectories(
            results.stills, truth, courses
        )
    return findings


app = command("world-model", measure, judge)

if __name__ == "__main__":
    app()
