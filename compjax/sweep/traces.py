"""Traced kernels on disk. JAX caches their compiled code, but traces them again in each process."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax import export

from compjax.files.atomic import replacing
from compjax.readouts import FitInfo, Readout
from compjax.sweep.tally import Counts

_lock, _wanted = threading.Lock(), threading.Event()


def keep() -> None:
    """Beside JAX's cache, from now on. The key knows of no changes made to compjax as it runs."""
    for kind in (Counts, FitInfo, Readout):
        export.register_namedtuple_serialization(kind, serialized_name=f"compjax.{kind.__name__}")
    _code()  # At once, since the files may change while the command runs.
    _wanted.set()


def kept(kernel: Any) -> Callable[..., Any]:
    """A jitted function whose keywords are static."""
    loaded: dict[str, Callable[..., Any]] = {}

    @wraps(kernel, updated=())
    def call(*arguments: Any, **static: Any) -> Any:
        folder, platform = _folder(), static["mesh"].devices.flat[0].platform
        if folder is None or static["version"] or platform != jax.default_backend():
            return kernel(*arguments, **static)
        leaves, structure = jax.tree.flatten(arguments)
        about = kernel.__name__, structure, [*map(jax.typeof, leaves)], static, jax.local_devices()
        key = hashlib.sha256(repr((about, jax.config.values, _code())).encode()).hexdigest()
        with _lock:
            if key not in loaded:
                flat = jax.jit(
                    lambda *given: kernel(*jax.tree.unflatten(structure, given), **static)
                )
                made = _stored(
                    folder / key,
                    lambda: export.export(flat)(*leaves).serialize(),
                )
                loaded[key] = jax.jit(export.deserialize(made).call)
        return loaded[key](*leaves)

    return call


def _folder() -> Path | None:
    if not (_wanted.is_set() and jax.config.values["jax_enable_compilation_cache"]):
        return None
    place = jax.config.values["jax_compilation_cache_dir"]
    return (
        Path(place, "traces") if place and "://" not in place and jax.process_count() == 1 else None
    )


def _stored(path: Path, make: Callable[[], bytearray]) -> bytearray:
    with suppress(OSError):
        return bytearray(path.read_bytes())
    made = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            unfinished.write_bytes(made)
    return made


@cache
def _code() -> str:
    """Changes with any line of compjax, and with the libraries that its kernels call."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return repr([digest.hexdigest(), *map(metadata.version, ("jax", "jaxlib", "flax", "optax"))])
