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

from compjax.io.results_folder import unwritable
from compjax.messages import InputError, Occupied, listing
from compjax.packing import pack, unpack

FOLDER = ".compjax-checkpoint"
FORMAT_VERSION = 1
_STATE, _ABOUT = "state", "about"
_START_AGAIN = "Choose another folder, or discard that run with --restart."


class Checkpoints:
    """Numbered folders, each renamed into place once it is whole. The newest one counts."""

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        """`identity` names all that the totals depend on, as JSON data."""
        self._folder, self._root = folder, folder.absolute() / FOLDER
        self._identity = json.loads(json.dumps(identity))
        self.seconds_to_save = 0.0

    def restore(self, supports: int) -> dict[str, np.ndarray]:
        """The state to go on from, if there is one that a run of `supports` can use."""
        if not (steps := self._steps()):
            return {}
        about, state = self._read(steps[-1])
        changed = [k for k, value in about["identity"].items() if self._identity.get(k) != value]
        if about["done"] > supports:
            changed.append("supports (fewer than are done)")
        if not changed:
            return state
        if about["done"] < about["wanted"]:
            raise Occupied(
                f"{self._folder} holds an unfinished run ({about['done']:,} of {about['wanted']:,} "
                f"supports), which differs from this one in: {listing(changed)}. {_START_AGAIN}"
            )
        return {}

    def save(self, state: Mapping[str, np.ndarray], done: int, wanted: int) -> None:
        start, older = time.monotonic(), self._steps()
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
        self.seconds_to_save = time.monotonic() - start

    def discard(self) -> None:
        self._keep_only([])
        shutil.rmtree(self._root, ignore_errors=True)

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
            raise Occupied(
                f"The checkpoint in {self._folder} is damaged. {_START_AGAIN}"
            ) from error
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"The checkpoint in {self._folder} has format version {about['format_version']}, "
                f"and this compjax reads up to {FORMAT_VERSION}. Upgrade compjax."
            )
        return about, state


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
