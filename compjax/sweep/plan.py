"""The shapes of a sweep, from the device and a memory budget."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.limits import CACHE_BYTES, host_cores, host_memory
from compjax.readouts import Learner
from compjax.sweep.schedule import Schedule


class Workload(NamedTuple):
    rows: int
    dim: int
    sizes: tuple[int, ...]
    support_rows: int
    supports: int
    number_bytes: int
    shares_rows: bool = False
    targets: int = 0
    """Continuous factors, which ridge fits beside the learner."""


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
    rows: int
    """The data are padded to this many."""
    sharing: int
    """Supports that one device fits as weights on all rows; or 0, if each gathers its own."""
    resident: bool = False
    """Whether large results stay on the devices, since copying them is what takes time."""


class _Appetite(NamedTuple):
    batch: int
    supports: int
    block_bytes: int
    full_product: int
    """With fewer rows than this in its small factor, a product waits for memory."""
    resident: bool


# A CPU core is fastest on one support at a time: its rows stay in cache, and no fit waits for a
# slower one. An accelerator is idle unless it has hundreds.
_CPU = _Appetite(batch=1, supports=16, block_bytes=2**18, full_product=16, resident=False)
_ACCELERATOR = _Appetite(batch=512, supports=512, block_bytes=2**28, full_product=64, resident=True)
# What gathering adds to a step, in rows of a product; and what a softmax adds, in columns.
_GATHERING, _SOFTMAX = 8, 64


def workload(
    learner: Learner, shape: tuple[int, ...], sizes: tuple[int, ...], schedule: Schedule, dtype: str
) -> Workload:
    rows, dim = shape
    dim = min(rows, dim) if learner.axes == "principal" else dim
    number_bytes = np.dtype(learner.precision or dtype).itemsize
    counts = schedule.most_rows, schedule.total
    return Workload(rows, dim, sizes, *counts, number_bytes, learner.shares_rows)


def padded_dim(learner: Learner, dim: int) -> int:
    """Principal axes leave out the directions in which nothing varies, so some can be put back."""
    return _stepped(dim, 8) if learner.axes == "principal" and learner.linear else dim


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
    # Beside an accelerator, some threads draw and add up while others wait for results.
    workers = max(1, host_cores() // len(devices)) if on_cpu else 3
    wanted = min(appetite.supports, max(16, _power_of_two(_divide_up(work.supports, len(devices)))))
    per_device = _divide_up(chunk_size, len(devices)) if chunk_size else wanted
    masked = _is_cheaper_masked(work, appetite)
    work = work._replace(rows=_stepped(work.rows, 64), support_rows=_stepped(work.support_rows, 8))
    # Enough to fill a product, and more for a wide matrix. One support needs no others.
    product_rows = max(4 * appetite.full_product, work.dim // 16)
    filling = _power_of_two(_divide_up(product_rows, _free_values(work)))
    together = min(max(appetite.batch, filling), _power_of_two(work.supports)) if masked else 0
    if not chunk_size:
        per_device = max(per_device, together if on_cpu else 0)

    while True:
        batch = min(appetite.batch, per_device)
        per_device = _round_up(per_device, batch)
        row_bytes = sum(work.sizes) * per_device * work.number_bytes
        widest = max(128, min(appetite.block_bytes, budget // 128) // row_bytes)
        block = _round_up(_divide_up(work.rows, _divide_up(work.rows, widest)), 16)
        sharing = together and math.gcd(together, per_device)
        shared, each = _bytes_needed(work, batch, sharing, per_device, block)
        needed = shared + workers * each
        can_narrow = per_device > 1 and not chunk_size
        if needed <= budget or not (can_narrow or workers > 1):
            shapes = batch, per_device * len(devices), work.support_rows, block, workers
            rows = _round_up(work.rows, block)
            return Plan(*shapes, needed, budget, len(devices), rows, sharing, appetite.resident)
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
    per_device -= per_device % batch
    sharing = plan.sharing and math.gcd(plan.sharing, per_device)
    return plan._replace(batch=batch, chunk=per_device * plan.devices, sharing=sharing)


def _is_cheaper_masked(work: Workload, appetite: _Appetite) -> bool:
    """Whether a step costs less on all rows, in a full product, than on a support's own."""
    if not work.shares_rows or work.support_rows * work.dim * work.number_bytes <= CACHE_BYTES:
        return False
    softmax, free = _SOFTMAX * sum(work.sizes) / work.dim, _free_values(work)
    gathered = max(free, appetite.full_product) + softmax + _GATHERING
    return work.rows * (free + softmax) < work.support_rows * gathered


def _free_values(work: Workload) -> int:
    return max(sum(work.sizes) - len(work.sizes), 1)


def _bytes_needed(
    work: Workload, batch: int, sharing: int, supports: int, block: int
) -> tuple[int, int]:
    """What all workers share, and what each needs besides."""
    rows, dim, values, concepts = work.rows, work.dim, sum(work.sizes), len(work.sizes)
    row_totals = rows * (6 * values + 2 * concepts + 2 + 6 * work.targets)
    solver = values * (12 * dim + 4096)
    fitted_rows = rows if sharing else work.support_rows
    if sharing:
        fitting = 2 * rows * dim + sharing * (12 * rows * values + solver)
    else:
        fitting = batch * (fitted_rows * (3 * dim + 12 * values) + solver)
    held = (
        2 * (values + work.targets) * dim
        + fitted_rows * (concepts + 2)
        + rows * (work.sizes.count(2) + concepts + 1)
    )
    scoring = 8 * (values + 2 * work.targets) * block
    each = (supports * (2 * held + scoring) + 3 * row_totals) * work.number_bytes
    # Ridge runs in turn with the learner, in float64, and factorises a square of the shorter side.
    side = min(work.support_rows, dim)
    ridge = 8 * batch * 3 * (work.support_rows * dim + side**2) if work.targets else 0
    # Totals are in float64, and each host holds those of all others while they are gathered.
    hosts = jax.process_count()
    totals = 8 * row_totals * (1 if hosts == 1 else 2 + hosts)
    return rows * dim * work.number_bytes + totals, each + max(fitting * work.number_bytes, ridge)


def _stepped(count: int, least_step: int) -> int:
    """Sizes come in steps of 3% to 6%, so that data of a nearby size reuse compiled code."""
    return _round_up(count, max(least_step, _power_of_two(count) // 32))


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _round_up(count: int, step: int) -> int:
    return _divide_up(count, step) * step


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
