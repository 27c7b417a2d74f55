"""Propositions 6 and 7: scores of one high level for a cell's values and one low for the rest."""

from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from compjax import metrics
from compjax.concepts import full_grid
from compjax.readouts import fit_ridge
from theory_checks.check import EXACT, Check, Finding, Trial

_LEVELS = ((1.0, 0.2), (1.0, 0.0), (2.0, -3.5), (-0.5, -1.0))
_ALTERNATIONS = 60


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

    @property
    def least_miss(self) -> float:
        """The norm of the error that q dimensions must leave, by Eckart and Young's theorem.

        It is the lesser of the scores' singular values: their mean's, and the one repeated q times.
        """
        k, n, high, low = self
        return min(abs(high + (n - 1) * low) * k**0.5, abs(high - low)) * n ** ((k - 1) / 2)


def _cases(trial: Trial) -> tuple[list[_Case], str]:
    largest, values = (2, (3,)) if trial.quick else (4, (2, 3, 4, 6))
    cases = [
        _Case(k, n, *levels) for k, n, levels in product(range(2, largest + 1), values, _LEVELS)
    ]
    return cases, (
        f"{len(cases)} score matrices: k up to {largest}, n in {list(values)}, {len(_LEVELS)} "
        "pairs of levels"
    )


def _witness(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings and weights of the least width that give these scores with no bias."""
    left, singular, right = np.linalg.svd(scores, full_matrices=False)
    rank = np.linalg.matrix_rank(scores)
    return left[:, :rank] * singular[:rank], right[:rank].T


def _without_bias(inputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Least-squares weights. With each row mirrored in the origin, the best bias is 0."""
    mirrored = (jnp.vstack([part, -part]) for part in (inputs, targets))
    return fit_ridge(*mirrored, alpha=jnp.zeros(1)).weights[0]


@jax.jit
def _miss(scores: jax.Array, start: jax.Array, dim: int) -> jax.Array:
    """The error's norm, after fitting embeddings of width `dim` and their readout in turn."""
    used = jnp.arange(start.shape[1])[None, :] < dim

    def alternate(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Only the spans matter, and orthonormal bases keep each fit well conditioned.
        weights = _without_bias(jnp.linalg.qr(state[0])[0] * used, scores)
        weights = jnp.linalg.qr(weights)[0] * used
        return _without_bias(weights, scores.T), weights

    unfitted = start, jnp.zeros((scores.shape[1], start.shape[1]))
    embeddings, weights = jax.lax.fori_loop(0, _ALTERNATIONS, alternate, unfitted)
    return jnp.linalg.norm(embeddings @ weights.T - scores)


def _rank(trial: Trial) -> Finding:
    cases, described = _cases(trial)
    residuals, misses = [], []
    for case in cases:
        k, n, high, _ = case
        if trial.broken:
            case = case._replace(low=-high / (n - 1))
        q = k * (n - 1)
        start = trial.rng(k, n).normal(size=(n**k, 1 + q))
        narrow, wide = (float(_miss(case.scores, start, dim)) for dim in (q, 1 + q))
        # A miss counts against the width only if the search has reached the least one possible.
        searched = abs(narrow - case.least_miss) <= EXACT
        residuals.append(np.max([wide, narrow <= EXACT]) if searched else np.nan)
        misses.append(narrow)
    return Finding(residuals, described, {"miss_with_q_dimensions": misses})


def _additivity_error(case: _Case, trial: Trial) -> float:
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


def _additivity(trial: Trial) -> Finding:
    cases, described = _cases(trial)
    return Finding([_additivity_error(case, trial) for case in cases], described)


CHECKS = {
    "two-level-rank": Check(
        _rank,
        claim="Proposition 6: with no bias, two-level scores need d = 1 + k(n - 1), and that is "
        "enough.",
        residual="the largest miss of a ridge fit in that width, or 1 if one dimension fewer fits",
        control="the excluded levels, high = -(n - 1) low, which fit in one dimension fewer",
    ),
    "two-level-additivity": Check(
        _additivity,
        claim="Proposition 7: embeddings with two-level scores have the scores of their additive "
        "fit, and one concept's weights are orthogonal to another's factors.",
        residual="the largest error in a score, or in a product of weights and factors",
        control="one score raised by 0.001",
    ),
}
