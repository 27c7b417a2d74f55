"""The largest input that compjax takes. Each limit is checked before anything is allocated."""

import os
from pathlib import Path

import psutil

from compjax.messages import InputError, byte_size

MAX_ROWS = 10_000_000
MAX_DIM = 262_144
MAX_COLUMNS = MAX_DIM + 1024
MAX_CONCEPTS = 512
MAX_VALUES = 4096
MAX_TOTAL_VALUES = 8192
MAX_DOMAINS = 64
MAX_SUPPORTS = 100_000_000
MAX_CONFIG_BYTES = 1_000_000
MAX_JOBS = 100_000
MAX_SETTING_LENGTH = 65_536


def check_limit(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is over the limit of {limit:,}. {fix}")


def check_memory(needed: int, what: str, fix: str) -> None:
    if needed > host_memory():
        raise InputError(
            f"{what} would take {byte_size(needed)}, and this machine has "
            f"{byte_size(host_memory())} of memory. {fix}"
        )


def host_memory() -> int:
    """In bytes; in a container, its share."""
    total = int(psutil.virtual_memory().total)
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def host_cores() -> int:
    """The cores that this process may use, which a scheduler can set below the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
