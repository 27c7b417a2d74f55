"""The hidden folder in which a results folder keeps its checkpoints.

Orbax numbers them, renames each into place once it is whole, and only then deletes the one before.
So whenever a run is killed, the one with the highest number is whole.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compjax.inputs.formats.reading import lacks_memory, out_of_memory
from compjax.messages import InputError, Occupied
from compjax.packing import pack, unpack
from compjax.results.folder import unwritable
from compjax.sweep import checkpoint_migrations
from compjax.sweep.checkpoint_record import FORMAT_VERSION, About, Checkpoint

if TYPE_CHECKING:
    from orbax.checkpoint import CheckpointManager

FOLDER = ".compjax-checkpoint"
START_AGAIN = "Choose another folder, or discard that run with --restart."
# A numbered folder holds _ITEM/_ABOUT and _ITEM/_TOTALS, and _FINISHED once the run is.
_ITEM = "sweep"
_ABOUT = "about.json"
_TOTALS = "totals.npz"
_FINISHED = "finished"


def read(folder: Path) -> Checkpoint | None:
    """The newest checkpoint of a results folder, in today's format.

    Raises:
        Occupied: If it is damaged.
    """
    try:
        step = newest(folder)
        if step is None:
            return None
        if (step / _ITEM).exists():
            found = _read_step(step, folder)
        else:
            with _orbax_silenced():
                found = checkpoint_migrations.read_older(step, folder)
        return found._replace(finished=found.finished or (step / _FINISHED).exists())
    except InputError:
        raise
    except Exception as error:  # Damaged files raise every kind there is.
        if lacks_memory(error):
            raise out_of_memory(str(folder / FOLDER)) from None
        raise Occupied(f"The checkpoint in {folder} is damaged. {START_AGAIN}") from error


def write(folder: Path, checkpoint: Checkpoint) -> None:
    """Add a checkpoint, and delete the older ones."""
    about = {"format_version": FORMAT_VERSION, **checkpoint.about._asdict()}
    files = {_ABOUT: json.dumps(about).encode(), _TOTALS: pack(checkpoint.totals).data}
    try:
        with _manager(folder, writing=True) as manager:
            from orbax.checkpoint.args import Composite

            from compjax.sweep.checkpoint_handler import PlainFiles

            latest = manager.latest_step()
            step = 0 if latest is None else latest + 1
            manager.save(step, args=Composite(**{_ITEM: PlainFiles(files)}), force=True)
    except OSError as error:
        raise unwritable(folder, error) from error


def mark_finished(folder: Path) -> None:
    """Record that the results of the newest checkpoint's run are stored."""
    # Without the mark a checkpoint is only kept for longer, which is no reason to fail a run.
    with suppress(OSError):
        step = newest(folder)
        if step is not None:
            (step / _FINISHED).touch()


def discard(folder: Path) -> None:
    """Delete a results folder's checkpoints, if it has any."""
    # Renamed first, so that a half-deleted checkpoint is never taken for a damaged one.
    doomed = folder / f"{FOLDER}.old"
    shutil.rmtree(doomed, ignore_errors=True)
    if (folder / FOLDER).exists():
        (folder / FOLDER).rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)


def set_aside(folder: Path) -> Path:
    """Move the checkpoints to a new results folder inside this one, where their run can go on."""
    names = (folder / f"unfinished-{number}" for number in count(1))
    aside = next(path for path in names if not path.exists())
    try:
        aside.mkdir()
        (folder / FOLDER).rename(aside / FOLDER)
    except OSError as error:
        raise unwritable(folder, error) from error
    return aside


def newest(folder: Path) -> Path | None:
    """The numbered folder that counts, if a results folder has any."""
    if not (folder / FOLDER).exists():
        return None  # Most runs get by without Orbax, which is slow to import.
    with _manager(folder, writing=False) as manager:
        step = manager.latest_step()
    return None if step is None else folder / FOLDER / str(step)


def _read_step(step: Path, folder: Path) -> Checkpoint:
    about = json.loads((step / _ITEM / _ABOUT).read_bytes())
    version = about.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The checkpoint in {folder} has format version {version}, "
            f"and this compjax reads up to {FORMAT_VERSION}. Upgrade compjax."
        )
    return Checkpoint(About(**about), unpack(np.fromfile(step / _ITEM / _TOTALS, np.uint8)))


@contextmanager
def _manager(folder: Path, *, writing: bool) -> Iterator["CheckpointManager"]:
    with _orbax_silenced():
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            create=writing,
            cleanup_tmp_directories=writing,
            enable_async_checkpointing=False,
            # This process alone writes: Orbax must not wait for the others.
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                primary_host=0, active_processes={0}, barrier_sync_key_prefix="compjax"
            ),
        )
        with ocp.CheckpointManager(folder.absolute() / FOLDER, options=options) as manager:
            yield manager


@contextmanager
def _orbax_silenced() -> Iterator[None]:
    """Keep Orbax out of the user's logs.

    It logs a traceback for each error that it goes on to raise, and it configures logging if the
    root logger has no handler.
    """
    log = logging.getLogger("absl")
    was_disabled = log.disabled
    placeholder = logging.NullHandler()
    log.disabled = True
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        log.disabled = was_disabled
        logging.root.removeHandler(placeholder)
