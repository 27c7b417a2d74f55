"""Large arrays stay on an accelerator, and the host fetches only what it makes of them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np

from compjax.arrays import like_numpy
from compjax.sweep.kernels import on_each_device

_Collect = TypeVar("_Collect", bound=Callable[..., Any])


def resident(collect: _Collect) -> _Collect:
    """Marks a `collect` that takes `passing` and the models where they lie, with their padding."""
    vars(collect)["resident"] = True
    return collect


def is_resident(collect: Callable[..., Any]) -> bool:
    return hasattr(collect, "resident")


def fetch(
    function: Callable[..., Any], large: Any, *small: Any, shared: Any = (), **static: Any
) -> Any:
    """`function(large, *small, *shared, **static)`, by NumPy or on the devices that hold `large`.

    Supports are the first axis of all arrays but the `shared` ones, and of the results. The `small`
    ones are padded with zeros like `large`, and the results keep that padding.
    """
    if isinstance(large, np.ndarray):
        return function(large, *small, *shared, **static)
    padded = [np.pad(a, [(0, len(large) - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in small]
    kernel = _kernel(function, large.sharding.mesh, **static)
    with jax.enable_x64(jax.default_backend() != "tpu"), like_numpy():
        return jax.device_get(kernel(shared, (large, *padded)))


@cache
def _kernel(function: Callable[..., Any], mesh: Any, **static: Any) -> Callable[..., Any]:
    bound = partial(function, **static)
    return jax.jit(on_each_device(lambda shared, own: bound(*own, *shared), mesh))
