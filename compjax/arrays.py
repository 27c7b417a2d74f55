"""One implementation for two kinds of array: NumPy's on the host, and those that JAX traces.

A kernel takes `xp = namespace(inputs)`. Untraced input is then worked on in float64 on the host,
and input under `jit`, `vmap` or `grad` stays on the device, in its own type.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

# NumPy's own alias has no tuples when it is checked at run time.
ArrayLike: TypeAlias = npt.ArrayLike | tuple
"""What a user may pass: an array of any framework, or nested sequences of numbers."""

# Which kind a kernel's result is depends on whether its caller is being traced. A union would make
# every caller narrow it, so these two are unchecked. Code for the host alone uses np.ndarray.
Numbers: TypeAlias = Any
"""A NumPy array, or a JAX array where the input was traced."""
Scalar: TypeAlias = Any
"""A Python number, or a JAX array without axes where the input was traced."""

_Array = TypeVar("_Array", bound=np.ndarray | jax.Array)


def traced(*values: object) -> bool:
    """Whether any array in these pytrees is under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: object) -> ModuleType:
    """`jax.numpy` if any of the values is traced, and else `numpy`."""
    return jnp if traced(values) else np


@contextmanager
def like_numpy() -> Iterator[None]:
    """Let JAX broadcast as NumPy does, and multiply at full precision. Also a decorator."""
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        yield


def floats(values: ArrayLike) -> Numbers:
    """Float64 on the host. Traced values keep their type, from float32 up."""
    if traced(values):
        array = jnp.asarray(values)
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return np.asarray(values, float)


def scalar(value: ArrayLike) -> Scalar:
    """A Python number, unless the value is traced."""
    return value if traced(value) else np.asarray(value).item()


@overload
def safe_divide(
    part: np.ndarray, whole: np.ndarray | float, otherwise: float = ...
) -> np.ndarray: ...
@overload
def safe_divide(part: jax.Array, whole: ArrayLike, otherwise: float = ...) -> jax.Array: ...
@overload
def safe_divide(part: ArrayLike, whole: ArrayLike, otherwise: float = ...) -> Numbers: ...
def safe_divide(part: ArrayLike, whole: ArrayLike, otherwise: float = np.nan) -> Numbers:
    """`part / whole`, and `otherwise` where there is no whole. The gradient is 0 there.

    >>> safe_divide([1, 1], [4, 0]).tolist()
    [0.25, nan]
    """
    xp = namespace(part, whole)
    divisor = xp.asarray(whole)
    has_whole = divisor > 0
    return xp.where(has_whole, floats(part) / xp.where(has_whole, divisor, 1), otherwise)


def root(squares: _Array) -> _Array:
    """The square root, with a gradient of 0 at 0."""
    xp = namespace(squares)
    is_zero = xp.equal(squares, 0)
    return xp.where(is_zero, 0, xp.sqrt(xp.where(is_zero, 1, squares)))


def row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each row with the other matrix's row of the same place."""
    return np.einsum("ij,ij->i", left, right)


def row_codes(rows: _Array) -> _Array:
    """Each row's place among the distinct ones, in sorted order."""
    size = {"size": len(rows)} if traced(rows) else {}
    _, codes = namespace(rows).unique(rows, axis=0, return_inverse=True, **size)
    return codes.reshape(-1)


def keep(array: Numbers, mask: Numbers) -> Numbers:
    """The masked entries of the last axis. Traced shapes are fixed, so there the rest become 0."""
    return jnp.where(mask, array, 0) if traced(array, mask) else array[..., mask]
