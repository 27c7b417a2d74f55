"""The shapes of a sweep, from the device and a memory budget."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.limits import host_cores, host_memory
from compjax.readouts import Learner
from compjax.sweep.schedule import Schedule


class Workload(NamedTuple):
    rows: int
    dim: int
    sizes: tuple[int, ...]
    support_rows: int
    supports: int
    number_bytes: int


class Plan(NamedTuple):
    batch: int
    """Supports that one device fits in lockstep."""
    chunk: int
    """Supports in one call, over all devices: a multiple of devices x batch."""
    support_rows: int
    """Every support is padded to this many rows."""
    block: int
    """Rows scored at a time."""
    workers: int
    """Threads, each with a chunk of its own."""
    bytes_needed: int
    budget: int
    devices: int


class _Appetite(NamedTuple):
    batch: int
    supports: int
    block_bytes: int


# A CPU core is fastest on one support at a time: its rows stay in cache, and no fit waits for a
# slower one. An accelerator is idle unless it has hundreds.
_CPU = _Appetite(batch=1, supports=16, block_bytes=2**18)
_ACCELERATOR = _Appetite(batch=512, supports=512, block_bytes=2**28)


def workload(
    learner: Learner, shape: tuple[int, ...], sizes: tuple[int, ...], schedule: Schedule, dtype: str
) -> Workload:
    rows, dim = shape
    dim = min(rows, dim) if learner.axes == "principal" else dim
    number_bytes = np.dtype(learner.precision or dtype).itemsize
    return Workload(rows, dim, sizes, schedule.most_rows, schedule.total, number_bytes)


def devices_for(dtype: Any) -> list[jax.Device]:
    """This host's devices; or its CPU, for the float64 that a TPU lacks."""
    on_tpu = np.dtype(dtype) == np.float64 and jax.default_backend() == "tpu"
    return jax.local_devices(backend="cpu")[:1] if on_tpu else jax.local_devices()


def plan_for(work: Workload, budget: int | None, chunk_size: int | None) -> Plan:
    devices = devices_for(f"f{work.number_bytes}")
    share = work._replace(supports=_divide_up(work.supports, jax.process_count()))
    return make_plan(share, devices, budget=budget, chunk_size=chunk_size)


def default_budget(device: jax.Device) -> int:
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return int(limit) // 2 if limit and device.platform != "cpu" else host_memory() // 4


def make_plan(
    work: Workload,
    devices: Sequence[jax.Device],
    *,
    budget: int | None = None,
    chunk_size: int | None = None,
) -> Plan:
    """The widest plan within the budget; the narrowest, if none is."""
    on_cpu = devices[0].platform == "cpu"
    appetite = _CPU if on_cpu else _ACCELERATOR
    budget = budget or default_budget(devices[0])
    # Beside an accelerator, one thread draws supports while the other waits for results.
    workers = max(1, host_cores() // len(devices)) if on_cpu else 2
    # Sizes come in steps, so that similar runs share compiled code.
    wanted = min(appetite.supports, max(16, _power_of_two(_divide_up(work.supports, len(devices)))))
    per_device = _divide_up(chunk_size, len(devices)) if chunk_size else wanted
    support_rows = _round_up(work.support_rows, max(8, _power_of_two(work.support_rows) // 32))

    while True:
        batch = min(appetite.batch, per_device)
        per_device = _round_up(per_device, batch)
        row_bytes = sum(work.sizes) * per_device * work.number_bytes
        widest = max(64, min(appetite.block_bytes, budget // 128) // row_bytes)
        block = _round_up(_divide_up(work.rows, _divide_up(work.rows, widest)), 16)
        shared, each = _bytes_needed(work, support_rows, batch, per_device, block)
        needed = shared + workers * each
        can_narrow = per_device > 1 and not chunk_size
        if needed <= budget or not (can_narrow or workers > 1):
            chunk = per_device * len(devices)
            return Plan(batch, chunk, support_rows, block, workers, needed, budget, len(devices))
        if can_narrow and (per_device > 4 or workers == 1):
            per_device //= 2
        else:
            workers -= 1


def narrowed(plan: Plan) -> Plan | None:
    """Half the supports at a time, or else one thread. None if there is nothing left to give."""
    per_device = plan.chunk // plan.devices // 2
    if not per_device:
        return plan._replace(workers=1) if plan.workers > 1 else None
    batch = min(plan.batch, per_device)
    return plan._replace(batch=batch, chunk=per_device // batch * batch * plan.devices)


def _bytes_needed(
    work: Workload, support_rows: int, batch: int, supports: int, block: int
) -> tuple[int, int]:
    """What all workers share, and what each needs besides."""
    values, concepts = sum(work.sizes), len(work.sizes)
    row_totals = work.rows * (5 * values + 2 * concepts + 2)
    fitting = support_rows * (3 * work.dim + 10 * values) + values * (12 * work.dim + 4096)
    held = (
        2 * values * work.dim
        + support_rows * (concepts + 1)
        + work.rows * (work.sizes.count(2) + concepts // 2 + 1)
    )
    scoring = 8 * values * block
    each = batch * fitting + supports * (2 * held + scoring) + 3 * row_totals
    shared = work.rows * work.dim * work.number_bytes + 8 * row_totals
    return shared, each * work.number_bytes


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _round_up(count: int, step: int) -> int:
    return _divide_up(count, step) * step


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
