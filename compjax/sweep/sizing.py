"""Choosing a sweep's `Plan`, from the kind of device and a memory budget.

Code is compiled for each shape. So where a wider shape wastes less time than compiling takes,
sweeps on the same data get the same one, whatever their supports.
"""

from typing import NamedTuple

import jax
import numpy as np

from compjax import compiling
from compjax.limits import CACHE_BYTES, frugal_bytes, host_cores, host_memory
from compjax.readouts.learner import Needs
from compjax.sweep.footprint import with_bytes
from compjax.sweep.only_scored import pair_sizes
from compjax.sweep.plan import Plan, Resources, dividing
from compjax.sweep.workload import Workload


class _Appetite(NamedTuple):
    batch: int
    supports: int
    block_bytes: int
    full_product: int
    """With fewer rows than this in its small factor, a product waits for memory."""
    spare_multiplications: float
    """Work that takes about as long as compiling a fit does."""


# A CPU core is fastest on one support at a time: its rows stay in cache, and no fit waits for a
# slower one. An accelerator is idle unless it has hundreds.
_CPU = _Appetite(
    batch=1, supports=16, block_bytes=2**18, full_product=16, spare_multiplications=2e10
)
_ACCELERATOR = _Appetite(
    batch=512, supports=512, block_bytes=2**29, full_product=64, spare_multiplications=2e12
)
# What gathering adds to a step, in rows of a product; and what a softmax adds, in columns.
_GATHERING, _SOFTMAX = 8, 64
_PRODUCTS_IN_A_FIT = 50
# A short sweep is seldom alone: an analysis runs one for each pair of concepts.
_USUAL_SUPPORTS = 128
# On small data, a CPU fits a usual chunk in less time than the host spends on it.
_SMALL_DATA_SUPPORTS = 64
# Larger features are not padded. Their copy would cost more than compiling for another size.
_MOST_PADDED_BYTES = 2**25
# For fewer numbers of results, the host is done before a device's code would be compiled.
_LEAST_RESIDENT_NUMBERS = 2**24
_MOST_HOST_LOGITS = 2**23
_MANY_ROWS = 2**16
# Up to this much work, slower code loses less time than compiling it quickly saves.
_MOST_BRIEF_MULTIPLICATIONS = 4e10


def padded_dim(view: Needs, dim: int, plan: Plan) -> int:
    """Principal axes leave out the directions in which nothing varies, so some can be put back."""
    can_pad = plan.pads_columns and view.axes == "principal" and view.linear
    return _stepped(dim, 8) if can_pad else dim


def devices_for(dtype: np.dtype | str) -> list[jax.Device]:
    """This host's devices; or its CPU, for the float64 that a TPU lacks."""
    return jax.local_devices(backend="cpu")[:1] if _falls_back(dtype) else jax.local_devices()


def _falls_back(dtype: np.dtype | str) -> bool:
    return np.dtype(dtype) == np.float64 and compiling.platform() == "tpu"


def plan_here(work: Workload, resources: Resources) -> Plan:
    """The plan for this host's devices, and for its share of the supports."""
    dtype = np.dtype(f"f{work.number_bytes}")
    devices = devices_for(dtype)
    hosts = jax.process_count()
    return make_plan(
        work._replace(supports=_divide_up(work.supports, hosts)),
        platform="cpu" if _falls_back(dtype) else compiling.platform(),
        budget=resources.memory or _default_budget(devices[0]),
        chunk_size=resources.chunk_size,
        devices=len(devices),
        hosts=hosts,
        frugal=resources.memory is None,
    )


def _default_budget(device: jax.Device) -> int:
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return int(limit) // 2 if limit and device.platform != "cpu" else host_memory() // 4


def make_plan(
    work: Workload,
    *,
    platform: str,
    budget: int,
    chunk_size: int | None = None,
    devices: int = 1,
    hosts: int = 1,
    frugal: bool = False,
) -> Plan:
    """The widest plan within the budget; the narrowest, if none is.

    A `frugal` plan for a CPU also keeps its threads from copying much of a large matrix at once.
    """
    on_cpu = platform == "cpu"
    appetite = _CPU if on_cpu else _ACCELERATOR
    small = _is_small(work, appetite)
    if small:
        masked_batch = appetite.batch
    elif _is_cheaper_masked(work, appetite):
        masked_batch = _filling_batch(work, appetite)
    else:
        masked_batch = 0

    if chunk_size:
        per_device = _divide_up(chunk_size, devices)
    elif on_cpu:
        per_device = _SMALL_DATA_SUPPORTS if small else max(_cpu_share(work), masked_batch)
    else:
        per_device = _accelerator_share(work, devices, masked=masked_batch > 0)
    # Beside an accelerator, some threads draw and add up while others wait for results.
    workers = max(1, host_cores() // devices) if on_cpu else 3
    if on_cpu and frugal and not masked_batch:
        workers = min(workers, _frugal_workers(work))

    pads = work.rows * work.dim * work.number_bytes <= _MOST_PADDED_BYTES
    rows = _stepped(work.rows, 64) if pads else work.rows
    results = work.supports * (rows * len(work.sizes) + sum(work.sizes) * work.dim)
    logits = max(work.supports, _USUAL_SUPPORTS) * rows * sum(work.sizes)
    skips_unscored = on_cpu and not masked_batch and _pays_to_skip(work)
    while True:
        batch = min(appetite.batch, per_device)
        per_device = _round_up(per_device, batch)
        block_bytes = min(appetite.block_bytes, budget // 128)
        row_bytes = sum(work.sizes) * per_device * work.number_bytes
        plan = Plan(
            chunk=per_device * devices,
            batch=batch,
            masked_batch=dividing(masked_batch, per_device),
            rows=rows,
            support_rows=_stepped(work.support_rows, 8),
            # Each block reads all the weights, so wide features need longer blocks.
            block_rows=_block_rows(rows, max(128, work.dim // 3, block_bytes // row_bytes)),
            workers=workers,
            devices=devices,
            shared_bytes=0,
            worker_bytes=0,
            budget=budget,
            pads_columns=pads,
            always_shuffles=small,
            scores_on_host=on_cpu and logits <= _MOST_HOST_LOGITS,
            skips_unscored=skips_unscored,
            fits_briefly=on_cpu and not small and _is_brief(work, skips_unscored),
            resident=not on_cpu and results >= _LEAST_RESIDENT_NUMBERS,
        )
        plan = with_bytes(plan, work, hosts)
        can_narrow = per_device > 1 and not chunk_size
        if plan.bytes_needed <= budget or not (can_narrow or workers > 1):
            return plan
        if can_narrow and (per_device > 4 or workers == 1):
            per_device //= 2
        else:
            workers -= 1


def _is_small(work: Workload, appetite: _Appetite) -> bool:
    """Whether all supports can be fitted on all rows in the time that compiling for fewer takes."""
    if not work.shares_rows or work.rows * work.dim * work.number_bytes > CACHE_BYTES:
        return False
    idle_rows = max(work.supports, _USUAL_SUPPORTS) * (work.rows - work.support_rows)
    return _multiplications(work, idle_rows) <= appetite.spare_multiplications


def _is_cheaper_masked(work: Workload, appetite: _Appetite) -> bool:
    """Whether a step costs less on all rows, in a full product, than on a support's own."""
    if not work.shares_rows or work.support_rows * work.dim * work.number_bytes <= CACHE_BYTES:
        return False
    softmax = _SOFTMAX * sum(work.sizes) / work.dim
    free = _free_values(work)
    gathered = max(free, appetite.full_product) + softmax + _GATHERING
    return work.rows * (free + softmax) < work.support_rows * gathered


def _pays_to_skip(work: Workload) -> bool:
    """Whether a CPU saves more by fitting two concepts in place of all than compiling costs."""
    if work.whole_supports is None:
        return False
    skipped_share = 1 - sum(pair_sizes(work.sizes)) / sum(work.sizes)
    rows = max(work.supports, _USUAL_SUPPORTS) * work.support_rows
    return skipped_share * _multiplications(work, rows) > _CPU.spare_multiplications


def _is_brief(work: Workload, skips_unscored: bool) -> bool:
    """Whether the supports that need all their concepts are soon fitted."""
    supports = (work.whole_supports or 0) if skips_unscored else work.supports
    return _multiplications(work, supports * work.support_rows) <= _MOST_BRIEF_MULTIPLICATIONS


def _filling_batch(work: Workload, appetite: _Appetite) -> int:
    """Enough supports to fill a product, and more for a wide matrix, if there are so many."""
    product_rows = max(4 * appetite.full_product, work.dim // 16)
    filling = _power_of_two(_divide_up(product_rows, _free_values(work)))
    return min(max(appetite.batch, filling), _power_of_two(work.supports))


def _cpu_share(work: Workload) -> int:
    """Fewer supports where rows are many, since each has results for every row."""
    return _CPU.supports if work.rows <= _MANY_ROWS else _CPU.supports // 4


def _frugal_workers(work: Workload) -> int:
    """How many can gather a support each within the frugal share of memory."""
    row_bytes = work.dim * work.number_bytes
    allowed = frugal_bytes(work.rows * row_bytes)
    return max(1, allowed // (max(work.support_rows, 1) * row_bytes))


def _accelerator_share(work: Workload, devices: int, *, masked: bool) -> int:
    """A full chunk, which all sweeps on these data share, unless its padding would cost more."""
    full = _ACCELERATOR.supports
    fitted_rows = work.rows if masked else work.support_rows
    # Beyond this, a padded chunk takes a noticeable part of a second.
    if _multiplications(work, full * fitted_rows) <= _ACCELERATOR.spare_multiplications / 8:
        return full
    return min(full, _power_of_two(_divide_up(work.supports, devices)))


def _multiplications(work: Workload, rows: int) -> float:
    """Roughly what fitting costs, for so many rows over all supports."""
    return rows * (work.dim + _SOFTMAX) * sum(work.sizes) * _PRODUCTS_IN_A_FIT


def _free_values(work: Workload) -> int:
    return max(sum(work.sizes) - len(work.sizes), 1)


def _block_rows(rows: int, widest: int) -> int:
    """Blocks of one size, which divide the rows if a size near the widest can."""
    fewest = _divide_up(rows, widest)
    for blocks in range(fewest, 2 * fewest):
        if rows % (16 * blocks) == 0:
            return rows // blocks
    return min(rows, _round_up(_divide_up(rows, fewest), 16))


def _stepped(count: int, least_step: int) -> int:
    """Sizes come in steps of 3% to 6%, so that data of a nearby size reuse compiled code."""
    return _round_up(count, max(least_step, _power_of_two(count) // 32))


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _round_up(count: int, step: int) -> int:
    return _divide_up(count, step) * step


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
