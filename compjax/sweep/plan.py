"""The shapes of a sweep, and the limits that the user sets them."""

import math
from typing import NamedTuple


class Resources(NamedTuple):
    """What the user allows a sweep."""

    memory: int | None = None
    """In bytes. By default, half an accelerator's memory or a quarter of the host's."""
    chunk_size: int | None = None


class Plan(NamedTuple):
    """The shapes that a sweep's programs are compiled for, and how many threads launch them."""

    chunk: int
    """Supports in one call, over all devices: a multiple of devices x batch."""
    batch: int
    """Supports that one device fits in lockstep, if each gathers its rows."""
    masked_batch: int
    """Supports that one device fits in lockstep as weights on all rows; or 0, if all gather."""
    rows: int
    """The data are padded to this many."""
    support_rows: int
    """A support that gathers its rows is padded to this many."""
    block_rows: int
    """Rows scored at a time."""
    workers: int
    """Threads, each with a chunk of its own."""
    devices: int
    shared_bytes: int
    """What a device holds for all workers, with the totals on its host."""
    worker_bytes: int
    """What it holds for each worker besides."""
    budget: int
    pads_columns: bool
    """Whether columns of zeros may be added, which takes a copy of the features."""
    always_shuffles: bool
    """Whether all fits look their labels up, so that shuffled ones need no code of their own."""
    scores_on_host: bool
    """Whether NumPy is done with the tallies before their code would be compiled."""
    skips_unscored: bool
    """Whether a program that fits only a support's two scored concepts is worth compiling."""
    fits_briefly: bool
    """Whether the program that fits all concepts runs too briefly to be compiled for speed."""
    resident: bool
    """Whether large results stay on the devices, since copying them is what takes time."""

    @property
    def bytes_needed(self) -> int:
        """The memory of one device, while all workers run."""
        return self.shared_bytes + self.workers * self.worker_bytes


def narrowed(plan: Plan) -> Plan | None:
    """Half the supports at a time, or else one thread. None if there is nothing left to give."""
    per_device = plan.chunk // plan.devices // 2
    if not per_device:
        return plan._replace(workers=1) if plan.workers > 1 else None
    batch = min(plan.batch, per_device)
    per_device -= per_device % batch
    return plan._replace(
        chunk=per_device * plan.devices,
        batch=batch,
        masked_batch=dividing(plan.masked_batch, per_device),
    )


def dividing(batch: int, supports: int) -> int:
    """Narrow a batch until it divides the supports. A batch of 0 stays 0."""
    if not batch:
        return 0
    return supports if batch >= supports else math.gcd(batch, supports)
