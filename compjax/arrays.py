"""One implementation for two kinds of array: NumPy's on the host, and those that JAX traces.

A kernel takes `xp = namespace(inputs)`. Untraced input is then worked on in float64 on the host,
and input under `jit`, `vmap` or `grad` stays on the device, in its own type.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

# NumPy's own alias has no tuples when it is checked at run time.
ArrayLike: TypeAlias = npt.ArrayLike | tuple
"""What a user may pass: an array of any framework, or nested sequences of numbers."""
Numbers: TypeAlias = Any
"""A NumPy array, or a JAX array where the input was traced."""
Scalar: TypeAlias = Any
"""A Python number, or a JAX array without axes where the input was traced."""


def traced(*values: Any) -> bool:
    """Whether any array in these pytrees is under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values is traced, and else `numpy`."""
    return jnp if traced(values) else np


@contextmanager
def like_numpy() -> Iterator[None]:
    """Let JAX broadcast as NumPy does, and multiply at full precision. Also a decorator."""
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        yield


def floats(values: Any) -> Numbers:
    """Float64 on the host. Traced values keep their type, from float32 up."""
    if traced(values):
        array = jnp.asarray(values)
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return np.asarray(values, float)


def scalar(value: Any) -> Scalar:
    """A Python number, unless the value is traced."""
    return value if traced(value) else np.asarray(value).item()


def safe_divide(part: Any, whole: Any, otherwise: float = np.nan) -> Numbers:
    """`part / whole`, and `otherwise` where there is no whole. The gradient is 0 there.

    >>> safe_divide([1, 1], [4, 0]).tolist()
    [0.25, nan]
    """
    xp = namespace(part, whole)
    whole = xp.asarray(whole)
    return xp.where(whole > 0, floats(part) / xp.where(whole > 0, whole, 1), otherwise)


def root(squares: Any) -> Numbers:
    """The square root, with a gradient of 0 at 0."""
    xp = namespace(squares)
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


def row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each row with the other matrix's row of the same place."""
    return np.einsum("ij,ij->i", left, right)


def row_codes(rows: Numbers) -> Numbers:
    """Each row's place among the distinct ones, in sorted order."""
    size = {"size": len(rows)} if traced(rows) else {}
    return namespace(rows).unique(rows, axis=0, return_inverse=True, **size)[1].reshape(-1)


def keep(array: Numbers, mask: Numbers) -> Numbers:
    """The masked entries of the last axis. Traced shapes are fixed, so there the rest become 0."""
    return jnp.where(mask, array, 0) if traced(array, mask) else array[..., mask]
