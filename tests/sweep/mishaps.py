"""`python -m tests.sweep.mishaps MISHAP ARGUMENTS...`: the command, with something going wrong."""

import os
import resource
import signal
import sys
from functools import partial
from itertools import count

from compjax.cli import main
from compjax.concepts import drawing
from compjax.sweep import cluster, plan
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.totals import Totals


def before_call(owner, name, number, action):
    original, calls = getattr(owner, name), count(1)

    def patched(*arguments, **options):
        if next(calls) == number:
            action()
        return original(*arguments, **options)

    setattr(owner, name, patched)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_file_event(event, matches, number):
    calls = count(1)

    def watch(name, arguments):
        if name == event and matches(str(arguments[0])) and next(calls) == number:
            die()

    sys.addaudithook(watch)


def fill_disk():
    """Writes fail in the operating system from here on, whichever library makes them."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, resource.RLIM_INFINITY))


def stay_on_loopback():
    from jaxlib import _jax

    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = partial(gloo, hostname="127.0.0.1")


def prepare(mishap):
    match mishap:
        case "killed between checkpoints":
            before_call(Totals, "absorb", 3, die)
        case "asked to end":
            before_call(Totals, "absorb", 1, partial(signal.raise_signal, signal.SIGTERM))
        case "killed in a checkpoint":
            die_at_file_event("os.rename", lambda path: "orbax-checkpoint-tmp" in path, 2)
        case "killed deleting a checkpoint":
            die_at_file_event("shutil.rmtree", lambda path: path.endswith(".old"), 1)
        case "killed writing results":
            die_at_file_event("open", lambda path: path.endswith("arrays.npz"), 1)
        case "disk full in a checkpoint":
            before_call(Checkpoints, "_save", 2, fill_disk)
        case "disk full writing results":
            before_call(Totals, "finish", 1, fill_disk)
        case "few draws":
            cluster._WORTH_POOLING = 2
            cluster._CROSS_CHECKED = 2
            before_call(drawing, "summary_of", 37, die)
        case "accelerators":
            plan._CPU = plan._ACCELERATOR
        case _:
            assert mishap == "none"


if __name__ == "__main__":
    stay_on_loopback()
    prepare(sys.argv[1])
    main(sys.argv[2:])
