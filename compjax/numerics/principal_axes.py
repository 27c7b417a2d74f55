"""A matrix turned to its principal axes, in the way that suits its shape."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.linalg.lapack import dgeqrt
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from compjax.numerics.scaling import COLUMN_BLOCK_NUMBERS, ScaledRows, aligned_empty
from compjax.threads import blas_threads_for

# Variance below this share of the largest is rounding error of the decomposition.
_NEGLIGIBLE_VARIANCE = 1e-14
# Beyond this width, all principal axes take longer to find than they save. The leading ones do.
_WIDEST_DECOMPOSED = 2048
_LEADING_AXES = 256
# If one of the leading axes has less than this share of the largest variance, the rank is low.
_CLEAR_VARIANCE = 1e-10
_FINDING = "Finding the principal axes"
_TURNING = "Turning to the principal axes"


class Turned(NamedTuple):
    """`values = matrix @ axes`, with orthonormal axes that lose nothing of the matrix."""

    values: np.ndarray
    axes: np.ndarray | LinearOperator
    """An operator, where a matrix would be large."""


def turn_to_principal_axes(matrix: ScaledRows, dtype: str, rank_matters: int) -> Turned:
    """Turn a centred matrix. Up to `rank_matters`, the result is as wide as its rank."""
    rows, dim = matrix.embeddings.shape
    leading = max(_LEADING_AXES, rank_matters)
    if max(_WIDEST_DECOMPOSED, 4 * leading) < dim < 2 * rows:
        with blas_threads_for(rows * dim * leading):
            basis = _leading_basis(matrix, leading)
            if basis is not None:
                return _by_reflections(matrix, basis, dtype)
    with blas_threads_for(rows * dim * min(rows, dim)):
        return _by_gram_matrix(matrix, dtype) if rows < dim else _by_scatter(matrix, dtype)


def _by_scatter(matrix: ScaledRows, dtype: str) -> Turned:
    """Decompose the (dim, dim) products of the columns."""
    rows, dim = matrix.embeddings.shape
    scatter = np.zeros((dim, dim))
    for _, block in matrix.row_blocks(_FINDING):
        scatter += block.T @ block
    _, axes = _spectrum(scatter)
    values = aligned_empty((rows, axes.shape[1]), dtype)
    for place, block in matrix.row_blocks(_TURNING):
        values[place] = block @ axes
    return Turned(values, axes)


def _by_gram_matrix(matrix: ScaledRows, dtype: str) -> Turned:
    """Decompose the (rows, rows) products of the rows. The axes are combinations of the rows."""
    variances, vectors = _spectrum(_gram_matrix(matrix))
    values = aligned_empty(vectors.shape, dtype)
    np.multiply(vectors, np.sqrt(variances), out=values)
    vectors /= np.sqrt(variances)
    if matrix.embeddings.size <= COLUMN_BLOCK_NUMBERS:
        return Turned(values, matrix.block().T @ vectors)
    return Turned(values, _transposed(matrix) @ aslinearoperator(vectors))


def _gram_matrix(matrix: ScaledRows) -> np.ndarray:
    rows = len(matrix.embeddings)
    gram = np.zeros((rows, rows))
    for _, block in matrix.column_blocks(_FINDING):
        gram += block @ block.T
    return gram


def _transposed(matrix: ScaledRows) -> LinearOperator:
    """The matrix's transpose, which reads the embeddings again for each product."""
    rows, dim = matrix.embeddings.shape
    purpose = "Turning between the principal axes and the embeddings' own"

    def combine_rows(weights: np.ndarray) -> np.ndarray:
        return np.concatenate([block.T @ weights for _, block in matrix.column_blocks(purpose)])

    def project_rows(directions: np.ndarray) -> np.ndarray:
        return np.concatenate([block @ directions for _, block in matrix.row_blocks(purpose)])

    return LinearOperator(
        (dim, rows),
        matvec=combine_rows,
        matmat=combine_rows,
        rmatvec=project_rows,
        rmatmat=project_rows,
        dtype=float,
    )


def _leading_basis(matrix: ScaledRows, count: int) -> np.ndarray | None:
    """(dim, count) directions close to the leading principal axes. None if the rank is lower."""
    dim = matrix.embeddings.shape[1]
    basis: np.ndarray = np.random.default_rng(0).standard_normal((dim, count))
    # Two steps of subspace iteration, of which only the second needs to be precise.
    for dtype in (np.float32, np.float64):
        orthonormal, _ = scipy.linalg.qr(basis, mode="economic", check_finite=False)
        basis = orthonormal.astype(dtype)
        scattered = np.zeros_like(basis)
        for _, block in matrix.row_blocks(_FINDING):
            block = block.astype(dtype, copy=False)
            scattered += block.T @ (block @ basis)
        with blas_threads_for(count**3):
            variances, vectors = np.linalg.eigh(basis.T @ scattered)
        basis = scattered @ vectors[:, ::-1]
    return basis if variances[0] > _CLEAR_VARIANCE * variances[-1] else None


def _by_reflections(matrix: ScaledRows, basis: np.ndarray, dtype: str) -> Turned:
    """Turn by an exact rotation whose first axes span the basis.

    It is a product of reflections, which is the identity plus the product of two thin matrices.
    """
    rows, dim = matrix.embeddings.shape
    count = basis.shape[1]
    packed, mixing, _ = dgeqrt(count, basis)
    reflectors = np.tril(packed, -1) + np.eye(dim, count)
    mixed = -reflectors @ np.triu(mixing)
    values = aligned_empty((rows, dim), dtype)
    for place, block in matrix.row_blocks(_TURNING):
        np.add(block, block @ mixed @ reflectors.T, out=values[place])
    change = aslinearoperator(mixed) @ aslinearoperator(reflectors.T)
    return Turned(values, aslinearoperator(sparse.eye_array(dim)) + change)


def _spectrum(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues above rounding error, the largest first, and their vectors.

    The symmetric matrix is overwritten, which saves two copies of it.
    """
    with blas_threads_for(len(products) ** 3):
        # Its transpose is in the order of memory that LAPACK works in.
        eigenvalues, vectors = scipy.linalg.eigh(
            products.T, driver="evd", overwrite_a=True, check_finite=False
        )
    kept = np.flatnonzero(eigenvalues > _NEGLIGIBLE_VARIANCE * eigenvalues[-1])[::-1]
    return eigenvalues[kept], vectors[:, kept]
