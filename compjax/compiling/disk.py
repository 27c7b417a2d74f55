"""Compiled code on disk, in JAX's persistent cache."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

# Starts the name of each program, in JAX's logs and in its cache.
PREFIX = "compjax_"
_UNREADABLE = f"Error reading persistent compilation cache entry for 'jit_{PREFIX}"
_log = logging.getLogger("compjax")


def use_disk_cache() -> None:
    """Keep compiled code in the user's cache folder, unless JAX was given a folder already."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("compjax") / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        # A home folder that is read-only costs the time to compile, and nothing else.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compile_or_load(lowered: jax.stages.Lowered, name: str) -> None:
    """Compile a program, and replace its entry in the cache if that is damaged.

    JAX only warns of such an entry and never overwrites it, so each run would compile again.
    """
    warnings.filterwarnings("error", _UNREADABLE)
    try:
        lowered.compile()
        return
    except UserWarning as warning:
        if not str(warning).startswith(_UNREADABLE):
            raise
    finally:
        warnings.filterwarnings("default", _UNREADABLE)
    _log.info("The cached code of %s is damaged, and is compiled again.", name)
    _forget(name)
    lowered.compile()


def _forget(name: str) -> None:
    """Delete a program's entries for all shapes, since JAX does not say which one it read."""
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    for entry in folder.glob(f"jit_{PREFIX}{name}-*"):
        # Another process may be first, or the folder another user's. Then JAX's warning stands.
        with suppress(OSError):
            entry.unlink()
