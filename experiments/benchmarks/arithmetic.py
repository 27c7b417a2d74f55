"""How much arithmetic a support takes, and how much the devices can do."""

import jax
import jax.numpy as jnp

import compjax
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
    trained_rows = analysis["readouts.mean_train_rows"]
    steps = analysis.supports.groupby("support")["steps"].max().mean()
    multiplied_rows = 2 * steps * trained_rows + analysis["data.rows"]
    return float(2 * (sum(sizes) - len(sizes)) * analysis["data.dim"] * multiplied_rows)
