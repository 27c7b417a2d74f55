"""Embeddings whose geometry is known exactly, ideal or broken on purpose. NumPy, float64."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from compjax.messages import InputError


class Construction(NamedTuple):
    """Embeddings (rows, dim), and a readout that labels them all rightly, stacked by concept."""

    embeddings: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


def additive_embeddings(
    rng: np.random.Generator,
    labels: ArrayLike,
    *,
    sizes: Sequence[int],
    dim: int,
    tilt: float = 0.0,
    interaction: float = 0.0,
) -> np.ndarray:
    """An offset plus one factor for each concept's value, randomly rotated: (rows, dim).

    A concept's first factor is 0 and each other has an axis of its own, with a length drawn
    from 0.5 to 2, so concepts are orthogonal. The offset is N(0, I). The draws depend on
    `sizes` and `dim` alone: the same seed gives the same geometry, more or less broken.

    Args:
        rng: Draws the lengths, the rotation and the offset.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values.
        dim: At least Σ(size - 1).
        tilt: Turns the second concept's first axis towards the first concept's, in radians.
        interaction: How far the rows move on which the first two concepts both have value 1.
            They move along the first concept's first axis, and are then no longer additive.

    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> a, b, c, d = additive_embeddings(np.random.default_rng(0), corners, sizes=(2, 2), dim=5)
    >>> np.allclose(d - c, b - a), np.allclose((b - a) @ (c - a), 0)
    (True, True)
    """
    codes = _checked(labels, sizes)
    rank = sum(sizes) - len(sizes)
    if dim < rank:
        raise InputError(f"Sizes {tuple(sizes)} need dim of {rank} or more, not {dim}.")
    lengths = rng.uniform(0.5, 2, (rank, 1))
    frame = np.linalg.qr(rng.normal(size=(dim, rank)))[0].T
    offset = rng.normal(size=dim)
    indicators = np.hstack([np.eye(n)[codes[:, i], 1:] for i, n in enumerate(sizes)])
    axes, shifts = frame.copy(), np.zeros(len(codes))
    if tilt or interaction:
        if len(sizes) < 2 or min(sizes[:2]) < 2:
            raise InputError("A tilt or an interaction needs two concepts of two or more values.")
        second = sizes[0] - 1
        axes[second] = np.cos(tilt) * frame[second] + np.sin(tilt) * frame[0]
        shifts = interaction * indicators[:, 0] * indicators[:, second]
    return offset + indicators @ (lengths * axes) + np.outer(shifts, frame[:1])


def lattice_construction(labels: ArrayLike, *, sizes: Sequence[int]) -> Construction:
    """One dimension a concept: z = c, and value j scores 2jc - j², so the winner leads by 1.

    >>> embeddings, weights, bias = lattice_construction([[2]], sizes=(3,))
    >>> (embeddings @ weights.T + bias).tolist()
    [[0.0, 3.0, 4.0]]
    """
    axes, values = _axes_and_values(sizes)
    return Construction(_checked(labels, sizes) * 1.0, 2 * values[:, None] * axes, -(values**2))


def sphere_construction(labels: ArrayLike, *, sizes: Sequence[int]) -> Construction:
    """Unit embeddings and unit weights with no bias, in one more dimension than concepts.

    Value j has an angle θ_j, evenly spaced within ±π/4. Then z ∝ (tan θ_c1, ..., tan θ_ck, 1),
    and the weights of concept i's value j are (sin θ_j e_i, cos θ_j).

    >>> embeddings, weights, _ = sphere_construction([[0], [1], [2]], sizes=(3,))
    >>> (embeddings @ weights.T).argmax(axis=1).tolist()
    [0, 1, 2]
    """
    codes = _checked(labels, sizes)
    axes, values = _axes_and_values(sizes)
    angles = np.pi / 2 * ((values + 0.5) / np.repeat(sizes, sizes) - 0.5)
    tangents = np.tan(angles)[codes + np.flatnonzero(values == 0)]
    rays = np.column_stack([tangents, np.ones(len(codes))])
    return Construction(
        rays / np.linalg.norm(rays, axis=1, keepdims=True),
        np.column_stack([np.sin(angles)[:, None] * axes, np.cos(angles)]),
        np.zeros(len(values)),
    )


def _axes_and_values(sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For each value of each concept: the concept's unit vector, and the value's code."""
    values = np.concatenate([np.arange(n, dtype=float) for n in sizes])
    return np.repeat(np.eye(len(sizes)), sizes, axis=0), values


def _checked(labels: ArrayLike, sizes: Sequence[int]) -> np.ndarray:
    codes = np.asarray(labels)
    shaped = codes.ndim == 2 and codes.shape[1] == len(sizes) and codes.dtype.kind in "iu"
    if not shaped or np.any((codes < 0) | (codes >= np.array(sizes))):
        raise InputError(
            f"Labels must be integer codes of shape (rows, {len(sizes)}), each from 0 to below "
            f"its concept's size in {tuple(sizes)}."
        )
    return codes
