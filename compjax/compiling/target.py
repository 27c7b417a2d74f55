"""The kind of device that plans and kernels are made for, and what its compiler is told."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jaxtyping import PyTree

# Shared by all threads, since a sweep traces its kernels on threads of its own.
_pretended: list[str] = []
# On arrays up to this size, an analysis on a CPU spends longer compiling than running.
_SMALL_BYTES = 2**19


def platform() -> str:
    """Name the kind of device: "cpu", "gpu" or "tpu".

    Code that takes another path on an accelerator asks here, and not `jax.default_backend()`, so
    that a machine without one can take that path too.
    """
    return _pretended[-1] if _pretended else jax.default_backend()


@contextmanager
def as_if_on(kind: str) -> Iterator[None]:
    """Take the plans and paths of another kind of device, on the devices that are there."""
    _pretended.append(kind)
    try:
        yield
    finally:
        _pretended.pop()


def is_small(arguments: PyTree) -> bool:
    """Whether a program's arrays are so small that it is brief, however often it runs."""
    arrays = map(jax.typeof, jax.tree.leaves(arguments))
    return all(array.size * array.dtype.itemsize <= _SMALL_BYTES for array in arrays)


def compiler_options(*, is_brief: bool) -> dict[str, int] | None:
    """Choose XLA's options for a program. Brief work on a CPU gets those that compile fastest."""
    if platform() != "cpu" or not is_brief:
        return None
    options = {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}
    if jax.__version_info__ < (0, 11):
        # The older emitters compile in half the time, and their code runs half as long again.
        # Later versions refuse this option.
        options["xla_cpu_use_fusion_emitters"] = False
    return options
