"""The largest input that compjax takes. Each limit is checked before anything is allocated."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pyarrow

from compjax.messages import InputError, byte_size

MAX_ROWS = 10_000_000
MAX_DIM = 262_144
MAX_SPARSE_DIM = 16 * MAX_DIM
MAX_COLUMNS = MAX_DIM + 1024
MAX_CONCEPTS = 512
MAX_VALUES = 4096
MAX_TOTAL_VALUES = 8192
MAX_DOMAINS = 64
MAX_SUPPORTS = 100_000_000
MAX_CONFIG_BYTES = 1_000_000
MAX_UNPACKED_BYTES = 2_000_000_000
MAX_UNPACKED_LINE = 64_000_000
MAX_JOBS = 100_000
MAX_SETTING_LENGTH = 65_536
CACHE_BYTES = 2**20
"""What a core of a CPU keeps close at hand."""


def check_limit(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is over the limit of {limit:,}. {fix}")


def check_memory(needed: int, what: str, fix: str) -> None:
    if needed > host_memory():
        raise InputError(
            f"{what} would take {byte_size(needed)}, and this machine has "
            f"{byte_size(host_memory())} of memory. {fix}"
        )


def frugal_bytes(feature_bytes: int) -> int:
    """What threads may hold together beside the features: half as much, or little in any case."""
    return max(feature_bytes // 2, 2**28)


def release_freed_memory() -> None:
    """Hand back what the allocator keeps for each thread, which other threads cannot reuse."""
    pyarrow.system_memory_pool().release_unused()


@cache
def host_memory() -> int:
    """In bytes; in a container or a Slurm job, its share."""
    return min([int(psutil.virtual_memory().total), *_cgroup_limits(Path("/"))])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of this process's control group and of all above it, in versions 2 and 1."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def host_cores() -> int:
    """The cores that this process may use, which a scheduler can set below the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
