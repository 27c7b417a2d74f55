"""Finite differences, and compilation for functions that run once."""

from functools import partial

import jax
import numpy as np

quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def slope(function, point, direction, step=1e-5):
    """Of second order, and one-sided, so that a weight of 0 stays valid."""
    values = [
        np.asarray(function(*(p + k * step * d for p, d in zip(point, direction, strict=True))))
        for k in range(3)
    ]
    return (4 * values[1] - 3 * values[0] - values[2]) / (2 * step)
