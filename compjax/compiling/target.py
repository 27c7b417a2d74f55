"""The kind of device that plans and kernels are made for."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

# Shared by all threads, since a sweep traces its kernels on threads of its own.
_pretended: list[str] = []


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
