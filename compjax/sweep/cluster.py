"""Several hosts that run one sweep. With a single process, all of this does nothing."""

import os
from collections.abc import Callable, Mapping

import jax
import numpy as np

from compjax.messages import InputError, Occupied
from compjax.packing import pack, unpack

State = dict[str, np.ndarray]


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other hosts: as the flags say, or as Slurm or a TPU pod does."""
    flags = (coordinator, processes, process_id)
    if flags == (None, None, None):
        tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
        pod = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
        if (tasks != "1" or pod) and not jax.distributed.is_initialized():
            jax.distributed.initialize()
        return
    if coordinator is None or processes is None or process_id is None:
        raise InputError("Give --coordinator, --processes and --process-id together.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"Cannot read --coordinator {coordinator!r}. Write it like node1:8476.")
    if not 0 <= process_id < processes:
        raise InputError(f"--process-id must be from 0 to {processes - 1}, not {process_id}.")
    # A run on one machine has no reason to listen to the network.
    local = host in ("127.0.0.1", "localhost", "[::1]")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if local else None,
    )


def is_primary() -> bool:
    """Whether this is the process that writes."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def gather(state: Mapping[str, np.ndarray]) -> list[State]:
    """Every process's arrays, in the order of the processes. All must call this together."""
    if not jax.distributed.is_initialized() or jax.process_count() == 1:
        return [dict(state)]
    from jax.experimental.multihost_utils import process_allgather

    # As bytes: shapes may differ between hosts, and devices would cut float64 to float32.
    own = pack(state)
    lengths = process_allgather(np.array([len(own)], "<i8").view(np.uint8)).view("<i8")[:, 0]
    # A power of two, so that the exchange is compiled once.
    padded = np.pad(own, (0, (1 << int(lengths.max()).bit_length()) - len(own)))
    everyone = zip(process_allgather(padded), lengths, strict=True)
    return [unpack(part[:length]) for part, length in everyone]


def on_primary(work: Callable[[], Mapping[str, np.ndarray] | None]) -> State:
    """Let the writing process do something, and give everyone its arrays or its refusal."""
    state: Mapping[str, np.ndarray] = {}
    try:
        state = (work() or {}) if is_primary() else {}
    except InputError as error:
        gather({"refusal": np.array([type(error).__name__, str(error)])})
        raise
    shared = gather(state)[0]
    if "refusal" in shared:
        kind, message = shared["refusal"].tolist()
        raise (Occupied if kind == Occupied.__name__ else InputError)(message)
    return shared
