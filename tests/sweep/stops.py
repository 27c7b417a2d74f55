"""Ways to stop a run. `python -m tests.sweep.stops STOP ARGUMENTS...` stops the command."""

import os
import resource
import signal
import sys
from contextlib import contextmanager
from itertools import count
from unittest import mock

import pytest

from compjax.cli import main
from compjax.sweep.checkpoint import Checkpoints


@contextmanager
def before_saving(supports, action, *, sweep=1):
    """Act when the block's nth sweep has added up so many supports, and not yet saved them."""
    save, arrivals = Checkpoints.save_if_due, count(1)

    def act_and_save(checkpoints, totals, **options):
        if totals.supports == supports and next(arrivals) == sweep:
            action()
        save(checkpoints, totals, **options)

    with mock.patch.object(Checkpoints, "save_if_due", act_and_save):
        yield


@contextmanager
def interrupted(supports, *, sweep=1):
    """The block must end with a Ctrl-C that comes before so many supports are saved."""
    with before_saving(supports, interrupt, sweep=sweep), pytest.raises(KeyboardInterrupt):
        yield


@contextmanager
def interrupted_before_results():
    """The block must end with a Ctrl-C that comes after its sweep, as results are written."""
    with mock.patch("numpy.savez_compressed", interrupt), pytest.raises(KeyboardInterrupt):
        yield


def interrupt(*_, **__):
    raise KeyboardInterrupt


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """Writes fail in the operating system from here on, whichever library makes them."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, resource.RLIM_INFINITY))


@contextmanager
def at_file_event(event, ending, action):
    """Act just before Python does this to a path with this ending."""

    def watch(name, arguments):
        if name == event and str(arguments[0]).endswith(ending):
            action()

    sys.addaudithook(watch)
    yield


STOPS = {
    "killed between checkpoints": before_saving(12, die),
    "killed in a checkpoint": at_file_event("os.rename", "/1.orbax-checkpoint-tmp", die),
    # By then the first checkpoint has lost its files.
    "killed deleting a checkpoint": at_file_event("os.rmdir", "sweep", die),
    "killed writing results": at_file_event("open", "arrays.npz", die),
    "disk full in a checkpoint": before_saving(8, fill_disk),
    "disk full writing results": at_file_event("open", "arrays.npz", fill_disk),
}

if __name__ == "__main__":
    with STOPS[sys.argv[1]]:
        main(sys.argv[2:])
