"""A sweep's running totals on disk, with what they are the totals of."""

import json
import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from compjax.inputs.formats.reading import lacks_memory, out_of_memory
from compjax.messages import InputError, Occupied, listing
from compjax.packing import pack, unpack
from compjax.results.folder import unwritable
from compjax.sweep import cluster, version_1
from compjax.sweep.schedule import Schedule
from compjax.sweep.totals import State, Totals

FOLDER = ".compjax-checkpoint"
FORMAT_VERSION = 2
# A finished sweep that took less is quicker to run again than to store and extend.
_WORTH_KEEPING_SECONDS = 5.0
_STATE, _ABOUT = "state", "about"
_START_AGAIN = "Choose another folder, or discard that run with --restart."


class Checkpoints:
    """Numbered folders, each renamed into place once it is whole. The newest one counts."""

    def __init__(
        self,
        folder: Path,
        identity: Mapping[str, Any],
        schedule: Schedule,
        every: float,
        *,
        restart: bool,
    ) -> None:
        """Read the checkpoint that is there. `identity` is all else that the totals depend on."""
        self._folder, self._root = folder, folder.absolute() / FOLDER
        self._identity = json.loads(json.dumps(identity))
        self._schedule, self._every, self._seconds_to_save = schedule, every, 0.0
        self._state = cluster.on_primary(
            lambda: ({} if restart else self._restore()) or self._discard()
        )
        self.resumed = int(self._state.get("done", 0))

    def resume(self, totals: Totals) -> int:
        if self.resumed:
            totals.absorb(self._state)
        self._state = {}
        self._started = self._saved = time.monotonic()
        return self.resumed

    def save_if_due(self, totals: Totals, *, at_once: bool = False) -> None:
        now, every = time.monotonic(), self._every
        if totals.supports == self._schedule.total:
            due = self.resumed or now - self._started >= min(every, _WORTH_KEEPING_SECONDS)
        else:
            # Saving may take a twentieth of the time, unless it was asked for at every step.
            due = now - self._saved >= (every and max(every, 20 * self._seconds_to_save))
        if due or at_once:
            supports = np.array(self._schedule.fingerprint(totals.supports))
            self._save(
                totals.state() | {"supports": supports}, totals.supports, self._schedule.total
            )
            self._saved = time.monotonic()
            self._seconds_to_save = self._saved - now

    def _restore(self) -> State:
        if not (steps := self._steps()):
            return {}
        about, state = self._read(steps[-1])
        changed = [k for k, value in about["identity"].items() if self._identity.get(k) != value]
        if about["done"] > self._schedule.total:
            changed.append("supports (fewer than are done)")
        # A predicate or a file of masks can change without its name changing.
        elif not changed and state["supports"].item() != self._schedule.fingerprint(about["done"]):
            changed.append("other supports")
        if changed and about["done"] < about["wanted"]:
            raise Occupied(
                f"{self._folder} holds an unfinished run ({about['done']:,} of {about['wanted']:,} "
                f"supports), which differs from this one in: {listing(changed)}. {_START_AGAIN}"
            )
        return {} if changed else state

    def _save(self, state: State, done: int, wanted: int) -> None:
        older = self._steps()
        about = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "done": done,
            "wanted": wanted,
        }
        # As one array: Orbax takes neither text nor empty arrays, and of many writes that fail on
        # a full disk, the late ones print tracebacks.
        tree = {_STATE: pack({**state, _ABOUT: np.array(json.dumps(about))})}
        newest = self._root / str(int(older[-1].name) + 1 if older else 0)
        try:
            self._root.mkdir(exist_ok=True)
            self._keep_only(older[-1:])
            with _checkpointer() as checkpointer:
                checkpointer.save(newest, tree)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._keep_only(older[-1:])
            raise unwritable(self._folder, error) from error
        self._keep_only([newest])

    def _discard(self) -> State:
        self._keep_only([])
        shutil.rmtree(self._root, ignore_errors=True)
        return {}

    def _steps(self) -> list[Path]:
        whole = (path for path in self._root.glob("*") if path.name.isdecimal())
        return sorted(whole, key=lambda path: int(path.name))

    def _keep_only(self, kept: list[Path]) -> None:
        for path in [*self._steps(), *self._root.glob("*")]:
            if path not in kept and path.exists():
                # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
                doomed = path.rename(f"{path}.old") if path.name.isdecimal() else path
                shutil.rmtree(doomed, ignore_errors=True)

    def _read(self, step: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            with _checkpointer() as checkpointer:
                state = unpack(np.asarray(checkpointer.restore(step)[_STATE]))
            about = json.loads(state.pop(_ABOUT).item())
        except Exception as error:  # Orbax raises every kind there is on damaged files.
            if lacks_memory(error):
                raise out_of_memory(str(step)) from None
            raise Occupied(
                f"The checkpoint in {self._folder} is damaged. {_START_AGAIN}"
            ) from error
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"The checkpoint in {self._folder} has format version {about['format_version']}, "
                f"and this compjax reads up to {FORMAT_VERSION}. Upgrade compjax."
            )
        return about, version_1.migrate(about, state) if about["format_version"] == 1 else state


@contextmanager
def _checkpointer() -> Iterator[Any]:
    # Orbax logs a traceback for each error that it goes on to raise, and configures the user's
    # logging if the root has no handler.
    log, placeholder = logging.getLogger("absl"), logging.NullHandler()
    was_disabled, log.disabled = log.disabled, True
    logging.root.addHandler(placeholder)
    try:
        import orbax.checkpoint as ocp  # slow to import

        # This process alone writes: Orbax must not wait for the others.
        alone = ocp.options.MultiprocessingOptions(
            primary_host=0, active_processes={0}, barrier_sync_key_prefix="compjax"
        )
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        log.disabled = was_disabled
        logging.root.removeHandler(placeholder)
