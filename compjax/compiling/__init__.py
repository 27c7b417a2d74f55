"""How the package's device programs are compiled, kept in memory and kept on disk."""

from compjax.compiling.disk import use_disk_cache
from compjax.compiling.programs import (
    Launch,
    as_one_run,
    briefly,
    counting_on,
    intercepting,
    program,
)
from compjax.compiling.target import as_if_on, platform

__all__ = [
    "Launch",
    "as_if_on",
    "as_one_run",
    "briefly",
    "counting_on",
    "intercepting",
    "platform",
    "program",
    "use_disk_cache",
]
