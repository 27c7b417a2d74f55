"""Appendix F.1: with each concept's values on a line of its own, the nearest mean is exact."""

import jax
import numpy as np

from compjax import metrics
from compjax.concepts import full_grid
from compjax.readouts import fit_means
from theory_checks.check import Check, Finding, Trial
from theory_checks.identification import added

_GRIDS = ((3, 4, 5), (2, 2), (30, 30), (12, 12, 12), (2, 3, 2, 6))
_GEOMETRIES = 10
_fit = jax.jit(fit_means, static_argnames="sizes")


def _embeddings(sizes: tuple[int, ...], rng: np.random.Generator, skewed: bool) -> np.ndarray:
    dim = len(sizes) + 2
    lines = np.linalg.qr(rng.normal(size=(dim, len(sizes))))[0].T
    if skewed:
        lines[1] = (lines[0] + lines[1]) / np.sqrt(2)
    # Each concept's steps are longer than the last one's, so a skew must cross a boundary.
    places = [rng.permutation(3**i * rng.uniform(0.5, 1, n).cumsum()) for i, n in enumerate(sizes)]
    return added(list(map(np.outer, places, lines)), full_grid(sizes))


def _residual(embeddings: np.ndarray, sizes: tuple[int, ...]) -> float:
    cells = full_grid(sizes)
    weights, bias = map(np.asarray, _fit(embeddings, cells, sizes=sizes))
    accuracy = metrics.transfer_accuracy(embeddings @ weights.T + bias[None], cells, sizes=sizes)
    errors = [1 - np.min(accuracy.accuracy)]
    for i, rows in enumerate(np.split(np.column_stack([weights, bias]), np.cumsum(sizes)[:-1])):
        means = np.array([embeddings[cells[:, i] == j].mean(axis=0) for j in range(sizes[i])])
        paper = np.column_stack([2 * means, -np.sum(means**2, axis=1)])
        # Neither a shift that the values share nor a positive scale changes a label.
        ours, theirs = (part - part.mean(axis=0) for part in (rows, paper))
        errors.append(np.abs(ours / np.linalg.norm(ours) - theirs / np.linalg.norm(theirs)).max())
    return np.max(errors)


def _measure(trial: Trial) -> Finding:
    grids = _GRIDS[:1] if trial.quick else _GRIDS
    residuals = [
        _residual(_embeddings(sizes, trial.rng(j, *sizes), trial.broken), sizes)
        for sizes in grids
        for j in range(_GEOMETRIES)
    ]
    listed = ", ".join(map(str, grids))
    return Finding(residuals, f"{_GEOMETRIES} rotations and uneven spacings of each of {listed}")


CHECKS = {
    "collinear-readout": Check(
        _measure,
        claim="Appendix F.1: if each concept's values lie on a line and the lines are orthogonal, "
        "the nearest mean, w = 2m and b = -|m|², labels every cell.",
        residual="the largest error rate of a concept, or departure from that w and b",
        control="two lines at 45 degrees, which are still independent",
    )
}
