"""The size of a sweep, in the few numbers from which it is planned."""

from collections.abc import Collection
from typing import NamedTuple

from compjax.sweep.task import Task


class Workload(NamedTuple):
    """All that a plan depends on, apart from the devices."""

    rows: int
    dim: int
    sizes: tuple[int, ...]
    support_rows: int
    supports: int
    number_bytes: int
    shares_rows: bool = False
    targets: int = 0
    """Continuous labels, which ridge fits beside the learner."""
    whole_supports: int | None = None
    """If the other supports need only the two concepts that they score, how many need all."""


def workload_of(tasks: Collection[Task], support_rows: int, supports: int) -> Workload:
    """What the largest of some tasks on the same rows asks for."""
    regressing = [task for task in tasks if task.needs.regresses]
    classifying = [task for task in tasks if not task.needs.regresses] or regressing
    return Workload(
        rows=len(classifying[0].labels),
        dim=max(task.dim for task in tasks),
        sizes=max((task.sizes + task.context_sizes for task in classifying), key=sum),
        support_rows=support_rows,
        supports=supports,
        number_bytes=max(task.dtype.itemsize for task in classifying),
        shares_rows=any(task.needs.shares_rows for task in tasks),
        targets=sum(len(task.sizes) for task in regressing),
    )
