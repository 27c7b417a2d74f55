"""What benchmarks share: fresh processes, peak memory, and a note of the hardware."""

import faulthandler
import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
# What a process is given to say why it ends.
_LAST_SECONDS = 2.0


def cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def unpin_blas() -> None:
    """Let OpenBLAS pick its kernels in new processes. These variables pin it to slower ones."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def process_pool(
    workers: int, initializer: Callable[[], None] | None = None
) -> ProcessPoolExecutor:
    """Start processes that inherit nothing that this one has loaded or compiled."""
    unpin_blas()
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer)


def in_fresh_process(function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function in a new process, so that no compiled code or peak memory carries over."""
    with process_pool(1) as pool:
        return pool.submit(function, *arguments).result()


def within(seconds: float, work: Callable[[], _T]) -> _T:
    """Do work in a fresh process, which is killed after so many seconds wherever it is stuck.

    Shortly before that, it prints the stack of each of its threads.

    Raises:
        TimeoutError: if the time ran out.
        ChildProcessError: if the process ended without a result. It has printed why.
    """
    unpin_blas()
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(work, sender, time.time() + seconds))
    process.start()
    # With the child's end alone left open, its death ends the wait.
    sender.close()
    try:
        if not receiver.poll(seconds):
            raise TimeoutError(f"not finished after {seconds:g} s")
        return receiver.recv()
    except EOFError:
        process.join(_LAST_SECONDS)
        raise ChildProcessError(f"ended with exit code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()


def _send_result(work: Callable[[], object], sender: Connection, deadline: float) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(deadline - time.time() - _LAST_SECONDS, 0.01))
    result = work()
    faulthandler.cancel_dump_traceback_later()
    sender.send(result)


def timed(function: Callable[[], _T]) -> tuple[float, _T]:
    """Call a function, and return the seconds that it took and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def peak_megabytes() -> float:
    """Read the most memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():
        # Unlike ru_maxrss, this starts afresh in a spawned process.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def hardware(peers: tuple[str, ...] = ("scikit-learn",)) -> str:
    """Name the processor, and the versions of JAX and of the peers."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", *peers))
    return f"{names[0] if names else platform.machine()}, {cores()} cores; {versions}"


def markdown_table(rows: list[dict[str, str]]) -> str:
    """Lay out rows that have the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
