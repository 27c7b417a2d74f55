"""Position embeddings for any grid of patches: resized as PyTorch resizes them, or rotary."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

Rotation = tuple[np.ndarray, np.ndarray]
"""Cosines and sines, each of shape (tokens, head width)."""


def resized(
    table: Float[Array, "patches width"],
    source: tuple[int, int],
    target: tuple[int, int],
    *,
    antialias: bool,
) -> Float[Array, "new_patches width"]:
    if source == target:
        return table
    down, across = (bicubic(*sizes, antialias) for sizes in zip(source, target, strict=True))
    grid = jnp.einsum(
        "ai,ijd,bj->abd", down, table.reshape(*source, -1), across, precision="highest"
    )
    return grid.reshape(-1, table.shape[-1])


def bicubic(source: int, target: int, antialias: bool) -> Float[np.ndarray, "target source"]:
    """The weights of PyTorch's bicubic interpolation, which `jax.image.resize` does not have.

    Plain, it uses Keys' kernel with a = -0.75 and repeats the border. Antialiased, it uses
    a = -0.5, widens the kernel when shrinking, and renormalises at the border.
    """
    step = source / target
    centres = (np.arange(target) + 0.5) * step - 0.5
    taps = np.arange(source) if antialias else np.arange(-2, source + 2)
    a, stretch = (-0.5, max(step, 1)) if antialias else (-0.75, 1)
    x = np.abs(centres[:, None] - taps[None]) / stretch
    near, far = ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    weights = np.select([x < 1, x < 2], [near, far]) @ np.eye(source)[taps.clip(0, source - 1)]
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def rotation(grid: tuple[int, int], unrotated: int, head_width: int, base: float) -> Rotation:
    """DINOv3's angles: patch centres span (-1, 1) on each axis, and earlier tokens stay put."""
    axes = [(2 * np.arange(count) + 1) / count - 1 for count in grid]
    centres = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2, 1)
    frequencies = base ** -np.arange(0, 1, 4 / head_width)
    angles = np.tile((2 * np.pi * centres * frequencies).reshape(len(centres), -1), 2)
    angles = np.pad(angles, ((unrotated, 0), (0, 0)))
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def rotate(x: Float[Array, "batch heads tokens dim"], by: Rotation) -> Array:
    cosines, sines = (part[None, None, : x.shape[2]] for part in by)
    first, second = jnp.split(x, 2, axis=-1)
    return x * cosines + jnp.concatenate([-second, first], axis=-1) * sines
