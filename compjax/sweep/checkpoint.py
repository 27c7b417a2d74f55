"""When a sweep saves its running totals, and which saved totals it may go on from."""

import json
import logging
import time
from collections.abc import Mapping
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

import numpy as np

from compjax.concepts.splits import Splits
from compjax.messages import Occupied, listing
from compjax.settings import left_open
from compjax.sweep import checkpoint_folder, cluster
from compjax.sweep.checkpoint_folder import START_AGAIN
from compjax.sweep.checkpoint_record import About, Checkpoint, differing_keys
from compjax.sweep.totals import State, Totals

# A finished sweep that took less is quicker to run again than to store and extend.
_WORTH_KEEPING_SECONDS = 5.0
# Saving takes at most about a twentieth of a run's time.
_WORK_PER_SAVING = 20
_log = logging.getLogger("compjax")


class Checkpoints:
    """The checkpoints of one run. Only the primary process touches the disk."""

    def __init__(
        self,
        folder: Path,
        identity: Mapping[str, Any],
        splits: Splits,
        every: float,
        *,
        restart: bool,
        earlier_defaults: Mapping[str, Any],
    ) -> None:
        """Take up the checkpoint in a claimed folder. All processes must call this together.

        Args:
            folder: The run's results folder.
            identity: All that the totals depend on, apart from the supports.
            splits: The run's supports.
            every: The seconds between two checkpoints. With 0, every chunk is saved.
            restart: Whether to discard the checkpoint that is there, whatever it holds.
            earlier_defaults: Those of the stored work that the run goes on with.

        Raises:
            Occupied: If the checkpoint is damaged, or holds another run that is unfinished.
        """
        self._folder = folder
        self._identity = _as_stored(identity)
        self._earlier_defaults = dict(earlier_defaults)
        self._splits = splits
        self._every = every
        self._seconds_to_save = 0.0
        self._state = cluster.on_primary(lambda: self._take_up(restart))
        self.resumed = int(self._state.get("done", 0))
        """How many supports were done already."""

    def resume(self, totals: Totals) -> int:
        """Add the saved totals to empty ones, start the clock, and return `resumed`."""
        if self.resumed:
            totals.absorb(self._state)
        self._state = {}
        self._started_at = self._saved_at = time.monotonic()
        return self.resumed

    def save_if_due(self, totals: Totals, *, at_once: bool = False) -> None:
        """Write a checkpoint if it is time. Call it on the primary process alone."""
        now = time.monotonic()
        if not (at_once or self._is_due(totals.supports, now)):
            return
        about = About(
            identity=self._identity,
            supports=self._splits.fingerprint(totals.supports),
            done=totals.supports,
            wanted=self._splits.total,
            earlier_defaults=self._earlier_defaults,
        )
        checkpoint_folder.write(self._folder, Checkpoint(about, totals.state()))
        self._saved_at = time.monotonic()
        self._seconds_to_save = self._saved_at - now

    def finish(self) -> None:
        """Say that the whole run's results are stored. From now on, another run may replace it."""
        if cluster.is_primary():
            checkpoint_folder.mark_finished(self._folder)

    def _is_due(self, done: int, now: float) -> bool:
        if self._every == 0:
            return True
        if done == self._splits.total:
            took_long = now - self._started_at >= min(self._every, _WORTH_KEEPING_SECONDS)
            return took_long or self.resumed > 0
        return now - self._saved_at >= max(self._every, _WORK_PER_SAVING * self._seconds_to_save)

    def _take_up(self, restart: bool) -> State:
        """The saved totals if they are this run's, and else none."""
        found = None if restart else checkpoint_folder.read(self._folder)
        if found is not None:
            differences = _differences(found, self._identity, self._splits)
            if not differences:
                if found.has_unchecked_code:
                    _log.warning(
                        "The checkpoint is from an earlier compjax, so it cannot tell whether your "
                        "own readout or tallies changed since. If they did, use restart=True."
                    )
                return found.totals
            if not found.finished:
                # Had nothing else differed, the run would have kept the checkpoint's defaults.
                chosen = [name for name in differences if not self._would_keep(name, found.about)]
                raise Occupied(
                    f"{self._folder} holds an unfinished run ({found.about.done:,} of "
                    f"{found.about.wanted:,} supports, and no results yet), which differs from "
                    f"this one in: {listing(chosen or differences)}. {START_AGAIN}"
                )
        checkpoint_folder.discard(self._folder)
        return {}

    def _would_keep(self, name: str, about: About) -> bool:
        """Whether this is an option that the run leaves at a default which has changed."""
        earlier = about.earlier_defaults
        return name in earlier and self._identity[name] == left_open(name, earlier[name])


class Found(StrEnum):
    """What the checkpoint in a folder is to a run."""

    NOTHING = auto()
    """There is none, or it is of another run whose results were stored."""
    OWN = auto()
    """The run can go on from it."""
    IN_THE_WAY = auto()
    """It is damaged, or the only copy of another run's work."""


def find(folder: Path, identity: Mapping[str, Any], splits: Splits) -> Found:
    """Judge a folder's checkpoint as `Checkpoints` would, and change nothing.

    All processes must call this together.
    """
    return Found(cluster.decided(lambda: _judge(folder, identity, splits)))


def _judge(folder: Path, identity: Mapping[str, Any], splits: Splits) -> Found:
    try:
        found = checkpoint_folder.read(folder)
    except Occupied:
        return Found.IN_THE_WAY
    if found is None:
        return Found.NOTHING
    if not _differences(found, _as_stored(identity), splits):
        return Found.OWN
    return Found.NOTHING if found.finished else Found.IN_THE_WAY


def earlier_defaults(folder: Path) -> dict[str, Any]:
    """Those of a folder's checkpoint, if it has a whole one. All processes must call this."""

    def look() -> dict[str, Any]:
        try:
            found = checkpoint_folder.read(folder)
        except Occupied:
            return {}
        return {} if found is None else found.about.earlier_defaults

    return cluster.decided(look)


def _differences(found: Checkpoint, identity: Mapping[str, Any], splits: Splits) -> list[str]:
    """What keeps a run from going on from a checkpoint."""
    about = found.about
    differences = differing_keys(about.identity, identity)
    if found.has_unchecked_code and not identity.get("own_code"):
        differences.append("own_code")
    if about.done > splits.total:
        differences.append("supports (fewer than are done)")
    # A predicate or a file of masks can change without its name changing.
    elif not differences and about.supports != splits.fingerprint(about.done):
        differences.append("other supports")
    return differences


def _as_stored(identity: Mapping[str, Any]) -> dict[str, Any]:
    """An identity as it comes back from JSON: tuples and NumPy's numbers become plain ones."""
    return json.loads(json.dumps(identity, default=lambda value: np.asarray(value).tolist()))
