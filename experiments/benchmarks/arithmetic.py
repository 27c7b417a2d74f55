"""How much arithmetic a support takes, and how much the devices can do."""

import jax
import jax.numpy as jnp

import compjax
from compjax.readouts.logistic.sketch import sketch_of
from experiments.benchmarks import harness


def matmul_peak() -> float:
    """Floating-point operations a second in a large float32 product, on all devices."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.ones((side, side), jnp.float32)
    square = jax.jit(lambda m: jnp.matmul(m, m, precision="highest"))
    seconds = min(harness.timed(lambda: square(matrix).block_until_ready())[0] for _ in range(6))
    return 2 * side**3 / seconds * jax.local_device_count()


def operations_per_support(analysis: compjax.Analysis) -> float:
    """In the steps' two large products and in scoring. Other work counts as overhead."""
    sizes = tuple(len(concept["values"]) for concept in analysis["data.concepts"])
    rows, dim = round(analysis["readouts.mean_train_rows"]), analysis["data.dim"]
    steps = analysis.supports.groupby("support")["steps"].max().mean()
    columns = steps * dim
    # No part of the API, but steps on a sketch are cheaper and must not count in full.
    if sketch := sketch_of(jnp.ones((rows, dim + 1)), sizes):
        columns -= min(steps, sketch.steps or steps) * (dim - sketch.design.shape[1])
    return 2 * (sum(sizes) - len(sizes)) * (2 * rows * columns + analysis["data.rows"] * dim)
