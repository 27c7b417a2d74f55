"""Propositions 6 and 7: scores of one high level for a cell's values and one low for the rest."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from compjax import metrics
from compjax.concepts import full_grid
from theory_checks.check import Check, Finding, Trial

_LEVELS = ((1.0, 0.2), (1.0, 0.0), (2.0, -3.5), (-0.5, -1.0))


class _Case(NamedTuple):
    k: int
    n: int
    high: float
    low: float

    @property
    def cells(self) -> np.ndarray:
        return full_grid((self.n,) * self.k)

    @property
    def scores(self) -> np.ndarray:
        """(cells, values)."""
        own = np.eye(self.n, dtype=bool)[self.cells].reshape(-1, self.k * self.n)
        return np.where(own, self.high, self.low)


def _witness(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings and weights of the least width that give these scores with no bias."""
    left, singular, right = np.linalg.svd(scores, full_matrices=False)
    rank = np.linalg.matrix_rank(scores)
    return left[:, :rank] * singular[:rank], right[:rank].T


def _rank(case: _Case, trial: Trial) -> float:
    if trial.broken:
        case = case._replace(low=-case.high / (case.n - 1))
    embeddings, weights = _witness(case.scores)
    excess = embeddings.shape[1] - (1 + case.k * (case.n - 1))
    return np.max([abs(excess), np.abs(embeddings @ weights.T - case.scores).max()])


def _additivity(case: _Case, trial: Trial) -> float:
    k, n, high, low = case
    rng, scores = trial.rng(k, n), case.scores
    if trial.broken:
        scores[0, 0] += 1e-3
    embeddings, weights = _witness(scores)
    # Three more dimensions of noise that the weights ignore, so the embeddings are not additive.
    embeddings = np.hstack([embeddings, rng.normal(size=(n**k, 3))])
    weights = np.pad(weights, ((0, 0), (0, 3)))
    rotation = np.linalg.qr(rng.normal(size=(weights.shape[1],) * 2))[0]
    embeddings, weights = embeddings @ rotation, weights @ rotation

    found = metrics.fit_factors(embeddings, case.cells)
    level = (high + (n - 1) * low) / n
    within = np.where(np.eye(n, dtype=bool), high, low) - level
    errors = [
        found.predict(case.cells) @ weights.T - scores,
        weights @ found.mean - level,
        weights @ np.vstack(found.factors).T - np.kron(np.eye(k), within),
    ]
    return np.max([np.abs(error).max() for error in errors])


def _measure(residual: Callable[[_Case, Trial], float], trial: Trial) -> Finding:
    largest, values = (3, (2, 3)) if trial.quick else (4, (2, 3, 4, 6))
    cases = [
        _Case(k, n, *levels) for k, n, levels in product(range(2, largest + 1), values, _LEVELS)
    ]
    return Finding(
        np.max([residual(case, trial) for case in cases]),
        f"{len(cases)} score matrices: k = 2 to {largest}, n in {values}, {len(_LEVELS)} pairs of "
        "levels",
    )


CHECKS = {
    "two-level-rank": Check(
        partial(_measure, _rank),
        claim="Proposition 6: with no bias, two-level scores need d = 1 + k(n - 1), and that is "
        "enough.",
        residual="the largest error of the rank, or of the witness's scores",
        control="the excluded levels, high = -(n - 1) low",
    ),
    "two-level-additivity": Check(
        partial(_measure, _additivity),
        claim="Proposition 7: embeddings with two-level scores have the scores of their additive "
        "fit, and one concept's weights are orthogonal to another's factors.",
        residual="the largest error in a score, or in a product of weights and factors",
        control="one score raised by 0.001",
    ),
}
