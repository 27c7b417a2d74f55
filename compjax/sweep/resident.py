"""Large arrays stay on an accelerator, and the host fetches only what it makes of them."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from compjax import compiling
from compjax.arrays import Numbers, like_numpy
from compjax.sweep.kernels import on_each_device

_Collect = TypeVar("_Collect", bound=Callable[..., Any])


def resident(collect: _Collect) -> _Collect:
    """Mark a `collect` that takes `passing` and the models where they lie, with their padding."""
    vars(collect)["resident"] = True
    return collect


def is_resident(collect: Callable[..., Any]) -> bool:
    """Whether `resident` marked this method. One that overrides it is not marked."""
    return hasattr(collect, "resident")


def fetch(
    function: Callable[..., PyTree],
    large: Numbers,
    *others: Numbers,
    shared: tuple[np.ndarray, ...] = (),
    **static: Any,
) -> PyTree:
    """Call `function(large, *others, *shared, **static)` by NumPy, or where `large` lies.

    Supports are the first axis of all arrays but the `shared` ones, and of the results. Arrays
    from the host are padded with zeros like `large`, and the results keep that padding.
    """
    if isinstance(large, np.ndarray):
        return function(large, *others, *shared, **static)
    own = (large, *(_padded(array, len(large)) for array in others))
    with jax.enable_x64(compiling.platform() != "tpu"):
        reduced = reduce_chunk(
            shared, own, function=function, mesh=large.sharding.mesh, static=tuple(static.items())
        )
        return jax.device_get(reduced)


@compiling.program
@like_numpy()
def reduce_chunk(
    shared: tuple[Numbers, ...],
    own: tuple[Numbers, ...],
    *,
    function: Callable[..., PyTree],
    mesh: Mesh,
    static: tuple[tuple[str, Any], ...],
) -> PyTree:
    """Apply a function to each device's share of the supports."""

    def reduce_share(shared: tuple[Numbers, ...], own: tuple[Numbers, ...]) -> PyTree:
        return function(*own, *shared, **dict(static))

    return on_each_device(reduce_share, mesh)(shared, own)


def _padded(array: Numbers, supports: int) -> Numbers:
    if len(array) == supports:
        return array
    return np.pad(array, [(0, supports - len(array))] + [(0, 0)] * (array.ndim - 1))
