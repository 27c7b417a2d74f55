"""Theorem 1 and Proposition 3: fewer than k dimensions leave some cell without a region."""

import math
from functools import cache, partial
from itertools import product

import jax
import numpy as np

from compjax import metrics
from compjax.concepts import full_grid
from compjax.synthetic import FreeEmbeddings, train_embeddings
from theory_checks.check import Check, Finding, Trial

EPOCHS = 5000
_SEEDS = 4
_RANDOM_READOUTS = 10
_GRIDS = [(2, 2), (2, 2, 2), (2,) * 4, (2,) * 5, (3, 3), (3, 3, 3), (6, 6)]


def _regions(weights: np.ndarray, bias: np.ndarray, sizes: tuple[int, ...]) -> int:
    return int(np.sum(metrics.divisible(weights, bias, full_grid(sizes), sizes=sizes)))


def _count_regions(trial: Trial) -> Finding:
    most, errors = 3 if trial.quick else 6, []
    # On a line, parallel hyperplanes are still in general position.
    dims = range(2 if trial.broken else 1, most)
    for m, dim, affine in product(range(2, most + 1), dims, (True, False)):
        rng = trial.rng(m, dim, affine)
        normals, offsets = rng.normal(size=(m, dim)), affine * rng.normal(size=m)
        if trial.broken:
            normals[1] = normals[0]
        # A hyperplane is a concept of two values with opposite scores.
        found = _regions(np.kron(normals, [[-1], [1]]), np.kron(offsets, [-1, 1]), (2,) * m)
        if affine:
            expected = sum(math.comb(m, r) for r in range(dim + 1))
        else:
            expected = 2 * sum(math.comb(m - 1, r) for r in range(dim))
        errors.append(abs(found - expected))
    cases = (
        f"{len(errors)} random arrangements, affine and through the origin, of m = 2 to {most} "
        f"hyperplanes in d = {dims[0]} to {most - 1}"
    )
    return Finding(errors, cases)


def _grids(trial: Trial) -> list[tuple[int, ...]]:
    return [(3, 3, 3)] if trial.quick else _GRIDS


def _dim(sizes: tuple[int, ...], trial: Trial) -> int:
    return len(sizes) if trial.broken else len(sizes) - 1


@partial(jax.jit, static_argnames=("sizes", "epochs"))
def _train_seeds(key: jax.Array, dim: int, sizes: tuple[int, ...], epochs: int) -> FreeEmbeddings:
    train = partial(train_embeddings, sizes=sizes, dim=len(sizes), epochs=epochs, used_dim=dim)
    cells = jax.numpy.asarray(full_grid(sizes))
    return jax.vmap(train, (0, None))(jax.random.split(key, _SEEDS), cells)


@cache
def _trained(sizes: tuple[int, ...], trial: Trial, epochs: int) -> FreeEmbeddings:
    return _train_seeds(jax.random.key(trial.seed), _dim(sizes, trial), sizes, epochs)


def _best_on_each_grid(runs: dict[str, list[float]], name: str, tried: str) -> Finding:
    """So the budget that fails on a grid at d = k - 1 must succeed on that grid at d = k."""
    cases = f"{tried} on each of {', '.join(runs)}"
    successes = {grid: found.count(0) for grid, found in runs.items()}
    return Finding(np.min(list(runs.values()), axis=1), cases, {name: runs, "successes": successes})


def _empty_cells(trial: Trial) -> Finding:
    # A lucky random readout would say nothing for the training, so the control has none.
    random_readouts = 0 if trial.broken else 2 if trial.quick else _RANDOM_READOUTS
    empty: dict[str, list[float]] = {}
    for sizes in _grids(trial):
        rng, dim = trial.rng(*sizes), _dim(sizes, trial)
        weights, bias = (np.asarray(part) for part in _trained(sizes, trial, EPOCHS).readout)
        readouts = list(zip(weights[..., :dim], bias, strict=True)) + [
            (rng.normal(size=(sum(sizes), dim)), rng.normal(size=sum(sizes)))
            for _ in range(random_readouts)
        ]
        empty[str(sizes)] = [math.prod(sizes) - _regions(*readout, sizes) for readout in readouts]
    tried = f"{_SEEDS} readouts trained for {EPOCHS:,} epochs and {random_readouts} random ones"
    return _best_on_each_grid(empty, "empty_cells", tried)


def _training_errors(trial: Trial) -> Finding:
    errors = {
        str(sizes): (1 - np.asarray(_trained(sizes, trial, EPOCHS).accuracy).mean(axis=1)).tolist()
        for sizes in _grids(trial)
    }
    return _best_on_each_grid(errors, "error_rates", f"{_SEEDS} seeds of {EPOCHS:,} epochs")


CHECKS = {
    "region-count": Check(
        _count_regions,
        claim="Theorem 1: m hyperplanes in general position cut R^d into Σ_{r≤d} C(m, r) regions, "
        "or 2 Σ_{r<d} C(m - 1, r) through the origin. For d < m that is less than 2^m.",
        residual="the largest miscount",
        control="two parallel hyperplanes, from d = 2 on",
        tolerance=0.0,
    ),
    "too-few-dimensions": Check(
        _empty_cells,
        claim="Proposition 3: with d = k - 1, every readout leaves some cell without a region.",
        residual="the fewest empty cells",
        control="d = k, where on every grid the same training must give each cell a region",
        tolerance=0.0,
        above=True,
    ),
    "training-falls-short": Check(
        _training_errors,
        claim="Proposition 3: with d = k - 1, training embeddings and readout never reaches 100%.",
        residual="the lowest error rate",
        control="d = k, where on every grid the same training must reach 100%",
        tolerance=0.0,
        above=True,
    ),
}
