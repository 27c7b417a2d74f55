"""Decompositions whose gradients stay finite where values repeat.

JAX's own divide by the gap between two values. Vectors that share a value have no preferred
basis, so here they do not turn among themselves. What depends on their span alone stays exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compjax.arrays import Numbers, Scalar, like_numpy, safe_divide, traced

_Pair = tuple[Array, Array]
_Triple = tuple[Array, Array, Array]


class Spectrum(NamedTuple):
    """Of a scatter matrix, largest first. The arrays are JAX's or NumPy's, as the matrix was."""

    eigenvalues: Numbers
    vectors: Numbers


def decompose(scatter: Numbers) -> Spectrum:
    """The eigenvalues and eigenvectors of a scatter matrix."""
    xp = scatter.__array_namespace__()
    eigenvalues, vectors = np.linalg.eigh(scatter) if xp is np else _eigh(scatter)
    return Spectrum(xp.maximum(eigenvalues[::-1], 0), xp.asarray(vectors[:, ::-1], copy=True))


def svd(matrix: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The thin decomposition: left vectors as columns, falling lengths, right vectors as rows."""
    return _svd(matrix) if traced(matrix) else np.linalg.svd(matrix, full_matrices=False)


def negligible(values: Numbers, of_largest: float) -> Scalar:
    """This share of the largest value, or more where the type cannot resolve so little."""
    return max(of_largest, 100 * float(jnp.finfo(values.dtype).eps)) * values.max(initial=0)


def _over_gaps(matrix: Numbers, values: Numbers) -> Numbers:
    """Entry (i, j) over `values[j] - values[i]`, and 0 where the two are equal but for rounding."""
    eps = jnp.finfo(values.dtype).eps
    gaps = values - values[:, None]
    rounding = np.sqrt(eps) * (values + values[:, None]) / 2 + 8 * eps * values.max()
    return safe_divide(matrix * jnp.sign(gaps), jnp.abs(gaps) * (jnp.abs(gaps) > rounding), 0)


@jax.custom_jvp
def _eigh(scatter: Numbers) -> _Pair:
    values, vectors = jnp.linalg.eigh(scatter)
    return values, vectors


@_eigh.defjvp
@like_numpy()
def _eigh_change(primals: tuple[Numbers], tangents: tuple[Numbers]) -> tuple[_Pair, _Pair]:
    values, vectors = _eigh(*primals)
    (scatter_change,) = tangents
    change = vectors.T @ scatter_change @ vectors
    return (values, vectors), (jnp.diagonal(change), vectors @ _over_gaps(change, values))


@jax.custom_jvp
def _svd(matrix: Numbers) -> _Triple:
    left, lengths, right = jnp.linalg.svd(matrix, full_matrices=False)
    return left, lengths, right


@_svd.defjvp
@like_numpy()
def _svd_change(primals: tuple[Numbers], tangents: tuple[Numbers]) -> tuple[_Triple, _Triple]:
    left, lengths, right = _svd(*primals)
    (matrix_change,) = tangents
    by_left = matrix_change @ right.T
    by_right = matrix_change.T @ left
    change = left.T @ by_left
    real = lengths * (lengths > negligible(lengths, 0.0))
    # Within their spans, left and right vectors turn partly together and partly against each other.
    together = _over_gaps(change + change.T, lengths) / 2
    apart = safe_divide(change - change.T, 2 * (real + real[:, None]), 0)
    left_change = left @ (together + apart) + safe_divide(by_left - left @ change, real, 0)
    right_change = right.T @ (together - apart) + safe_divide(
        by_right - right.T @ change.T, real, 0
    )
    return (left, lengths, right), (left_change, jnp.diagonal(change), right_change.T)
