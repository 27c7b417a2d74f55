"""What benchmarks share: fresh processes, peak memory, and a note of the hardware."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def process_pool(
    workers: int, initializer: Callable[[], None] | None = None
) -> ProcessPoolExecutor:
    # Where these are set, they pin OpenBLAS to slower kernels than it would pick.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer)


def in_fresh_process(function: Callable[..., _T], *arguments: Any) -> _T:
    """So that neither compiled code nor peak memory carries over between measurements."""
    with process_pool(1) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[[], _T]) -> tuple[float, _T]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():
        # Unlike ru_maxrss, this starts afresh in a spawned process.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def hardware(peers: tuple[str, ...] = ("scikit-learn",)) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", *peers))
    return f"{names[0] if names else platform.machine()}, {cores()} cores; {versions}"


def markdown_table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
