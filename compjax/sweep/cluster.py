"""Several hosts that run one sweep. With a single process, all of this does nothing."""

import json
import logging
import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import TypeVar

import jax
import numpy as np

from compjax.messages import InputError, Occupied
from compjax.packing import pack, unpack
from compjax.progress import with_progress

State = dict[str, np.ndarray]
_Plain = TypeVar("_Plain")
UNLIKE = "The processes of this run were given different inputs or settings."
WORTH_POOLING = 8192
"""For fewer items, each process is quicker to work out all than to wait for the others."""
_CROSS_CHECKED = 16
TERMINATED = 128 + signal.SIGTERM
_log = logging.getLogger("compjax")


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other hosts: as the flags say, or as Slurm or a TPU pod does."""
    if coordinator is None and processes == 1:
        return
    # JAX's own handler would swallow the SIGTERM on which a sweep saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    if (coordinator, processes, process_id) == (None, None, None):
        if not jax.distributed.is_initialized():
            _join_detected()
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


def _join_detected() -> None:
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if tasks != "1":
        if "SLURM_PTY_PORT" in os.environ:
            _log.info("This is an interactive Slurm step, so its other tasks take no part.")
            return
        _log.info("Waiting for all %s tasks of this step. To run alone, give --processes 1.", tasks)
        jax.distributed.initialize(local_device_ids=_slurm_gpus())
    elif "," in os.environ.get("TPU_WORKER_HOSTNAMES", "") or find_spec("libtpu"):
        # A pod on Compute Engine sets no variable. Where JAX finds no TPU at all, it raises this.
        with suppress(ValueError):
            jax.distributed.initialize()


def _slurm_gpus() -> list[int] | None:
    """This task's share of its node's GPUs: [] for all that it sees, None for JAX's own choice."""
    variables = os.environ
    # As in "4(x2),3": four tasks on each of two nodes, and three on the next.
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    if "JAX_LOCAL_DEVICE_IDS" in variables or not by_node:
        return None
    tasks = by_node[int(variables.get("SLURM_NODEID", 0))]
    visible = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("ROCR_VISIBLE_DEVICES")
    count = len(visible.split(",")) if visible else 0
    if tasks == 1 or 0 < count < tasks or "SLURM_GPUS_PER_TASK" in variables:
        return []
    return list(range(int(variables["SLURM_LOCALID"]), count, tasks)) if count else None


@contextmanager
def noting_termination() -> Iterator[threading.Event]:
    """A SIGTERM sets the event, and ends the program only once the block is left."""
    asked = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield asked
        return
    signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if asked.is_set():
        raise SystemExit(TERMINATED)


def is_primary() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def gather(state: Mapping[str, np.ndarray]) -> list[State]:
    """Every process's arrays, in the order of the processes. All must call this together."""
    if jax.process_count() == 1:
        return [dict(state)]
    from jax.experimental.multihost_utils import process_allgather

    # As bytes: shapes may differ between hosts, and devices would cut float64 to float32.
    own = pack(state)
    lengths = process_allgather(np.array([len(own)], "<i8").view(np.uint8)).view("<i8")[:, 0]
    # A power of two, so that the exchange is compiled once.
    padded = np.pad(own, (0, (1 << int(lengths.max()).bit_length()) - len(own)))
    everyone = zip(process_allgather(padded), lengths, strict=True)
    return [unpack(part[:length]) for part, length in everyone]


def pooled(
    digest: Callable[[int], bytes], items: Sequence[int], what: str = "Supports drawn"
) -> Iterable[bytes]:
    """`map`, with each process doing its share if the items are many. Digests have one length."""
    hosts = jax.process_count()
    if hosts == 1 or len(items) < WORTH_POOLING:
        return map(digest, with_progress(items, len(items), what))
    # Each takes neighbours, since supports are drawn a block at a time.
    host = jax.process_index()
    own = items[len(items) * host // hosts : len(items) * (host + 1) // hosts]
    found = b"".join(map(digest, with_progress(own, len(own), f"{what} here")))
    # All work out the first few, so that processes with different supports are still caught.
    sample = b"".join(map(digest, items[:_CROSS_CHECKED])) + str(len(items)).encode()
    states = gather({"own": np.frombuffer(found, np.uint8), "sample": np.frombuffer(sample, "u1")})
    if any(state["sample"].tobytes() != sample for state in states):
        raise InputError(UNLIKE)
    digests = np.concatenate([state["own"] for state in states]).reshape(len(items), -1)
    return (row.tobytes() for row in digests)


def on_primary(work: Callable[[], Mapping[str, np.ndarray] | None]) -> State:
    """Let the writing process do something, and give everyone its arrays or its refusal."""
    try:
        state = work() if is_primary() else None
    except InputError as error:
        gather({"refusal": np.array([type(error).__name__, str(error)])})
        raise
    shared = gather(state or {})[0]
    if "refusal" in shared:
        kind, message = shared["refusal"].tolist()
        refusal = Occupied if kind == Occupied.__name__ else InputError
        raise refusal(message)
    return shared


def decided(work: Callable[[], _Plain]) -> _Plain:
    """Let the writing process answer a question for all. The answer travels as JSON."""
    shared = on_primary(lambda: {"answer": np.array(json.dumps(work()))})
    return json.loads(shared["answer"].item())
