"""What a JAX or a PyTorch user would write: L-BFGS on a batch of supports at once.

Each is stopped as soon as it is accurate, which takes the reference that no user has. The checks
are not timed.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.benchmarks.harness import timed
from experiments.benchmarks.sklearn_peer import ACCURACY, L2, read

_STEPS_BETWEEN_CHECKS, _MOST_CHECKS = 25, 120
# Checks in a row without progress, after which float32 has got as far as it will.
_PATIENCE = 4
_ACCELERATOR_BATCH = 512


class Outcome(NamedTuple):
    seconds_per_support: float
    error: float
    dtype: str


class Batch(NamedTuple):
    features: np.ndarray
    """Of all rows, with a column of ones."""
    labels: np.ndarray
    rows: np.ndarray
    """(supports, rows of one)"""
    absent: np.ndarray
    """(supports, values): what to add to the logits."""
    sizes: list[int]


# One takes more steps; the other gives the posteriors of all rows for the first few supports.
Solver = tuple[Callable[[], object], Callable[[int], np.ndarray]]


def run(name: str, path: Path, masks: list[np.ndarray], reference: list[np.ndarray]) -> Outcome:
    """In float32 if that gets there, and otherwise in float64."""
    rows = np.array([np.flatnonzero(mask) for mask in masks])
    if jax.default_backend() != "cpu":
        rows = np.resize(rows, (max(len(rows), _ACCELERATOR_BATCH), rows.shape[1]))
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
            seconds, error = _until_accurate(*PEERS[name](_batch(path, dtype, rows)), reference)
        if error <= ACCURACY:
            break
    return Outcome(seconds / len(rows), error, dtype)


def _batch(path: Path, dtype: str, rows: np.ndarray) -> Batch:
    features, labels = read(path, dtype)
    sizes = (labels.max(axis=0) + 1).tolist()
    labels = labels + np.cumsum([0, *sizes[:-1]])
    absent = np.array([np.where(np.isin(range(sum(sizes)), labels[r]), 0, -1e4) for r in rows])
    design = np.column_stack([features, np.ones(len(features), dtype)])
    return Batch(design, labels, rows, absent.astype(dtype), sizes)


def _until_accurate(
    advance: Callable[[], object], posteriors: Callable[[int], np.ndarray], reference: list[Any]
) -> tuple[float, float]:
    seconds, errors = 0.0, [np.inf] * _PATIENCE
    for _ in range(_MOST_CHECKS):
        start = time.perf_counter()
        advance()
        seconds += time.perf_counter() - start
        scoring, fitted = timed(lambda: posteriors(len(reference)))
        errors.append(float(np.abs(fitted - reference).max()))
        if errors[-1] <= ACCURACY or not min(errors[-_PATIENCE:]) < 0.99 * min(errors[:-_PATIENCE]):
            break
    return seconds + scoring, errors[-1]


def _optax(batch: Batch) -> Solver:
    optimizer, ends = optax.lbfgs(), np.cumsum(batch.sizes)[:-1]
    features = jnp.asarray(batch.features)
    data = (features[batch.rows], jnp.asarray(batch.labels[batch.rows]), jnp.asarray(batch.absent))

    def log_posteriors(weights: jax.Array, rows: jax.Array, absent: jax.Array) -> jax.Array:
        parts = jnp.split(rows @ weights + absent[None], ends, axis=1)
        return jnp.hstack([jax.nn.log_softmax(part) for part in parts])

    def steps(carry: Any, rows: jax.Array, labels: jax.Array, absent: jax.Array) -> Any:
        def loss(weights: jax.Array) -> jax.Array:
            chosen = jnp.take_along_axis(log_posteriors(weights, rows, absent), labels, axis=1)
            return L2 / 2 * jnp.sum(weights[:-1] ** 2) - chosen.sum() / len(rows)

        def step(_: int, carry: Any) -> Any:
            weights, state = carry
            value, gradient = optax.value_and_grad_from_state(loss)(weights, state=state)
            update, state = optimizer.update(
                gradient, state, weights, value=value, grad=gradient, value_fn=loss
            )
            return optax.apply_updates(weights, update), state

        return jax.lax.fori_loop(0, _STEPS_BETWEEN_CHECKS, step, carry)

    start = jnp.zeros((len(batch.rows), features.shape[1], sum(batch.sizes)), features.dtype)
    carry = (start, jax.vmap(optimizer.init)(start))
    compiled = jax.jit(jax.vmap(steps)).lower(carry, *data).compile()
    score = jax.jit(jax.vmap(lambda *a: jnp.exp(log_posteriors(*a)), (0, None, 0)))
    score(start, features, data[2]).block_until_ready()

    def advance() -> None:
        nonlocal carry
        carry = jax.block_until_ready(compiled(carry, *data))

    return advance, lambda count: np.asarray(score(carry[0], features, data[2])[:count])


def _torch(batch: Batch) -> Solver:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    features, labels, rows, absent = (torch.as_tensor(part, device=device) for part in batch[:4])
    inputs, targets = features[rows], labels[rows].long()
    weights = features.new_zeros((len(rows), features.shape[1], sum(batch.sizes))).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=_STEPS_BETWEEN_CHECKS,
        history_size=10,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def log_posteriors(given: Any) -> Any:
        parts = (given @ weights + absent[:, None]).split(batch.sizes, dim=2)
        return torch.cat([part.log_softmax(2) for part in parts], dim=2)

    def loss() -> Any:
        optimizer.zero_grad()
        chosen = log_posteriors(inputs).gather(2, targets)
        total = L2 / 2 * weights[:, :-1].square().sum() - chosen.sum() / rows.shape[1]
        total.backward()
        return total

    def posteriors(count: int) -> np.ndarray:
        with torch.no_grad():
            return log_posteriors(features).exp()[:count].cpu().numpy()

    # .item() waits for the device.
    return lambda: (optimizer.step(loss), weights.sum().item()), posteriors


PEERS = {"optax": _optax, "torch": _torch}
