"""`python -m tests.sweep.mishaps MISHAP ARGUMENTS...`: the command, in unusual circumstances."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

from compjax import compiling
from compjax.cli import main
from compjax.sweep import cluster


def stay_on_loopback():
    from jaxlib import _jax

    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = partial(gloo, hostname="127.0.0.1")


def asked_to_end():
    signalled = []

    def signal_at_first_launch(launch):
        if not signalled:
            signalled.append(True)
            os.kill(os.getpid(), signal.SIGTERM)
        return launch.run()

    return compiling.intercepting(signal_at_first_launch)


@contextmanager
def then_many_draws():
    """After the command, check that the processes share out a long list, and all get all of it."""
    try:
        yield
    except SystemExit as ending:
        if ending.code:
            raise
    items, own = range(cluster.WORTH_POOLING + 1), []

    def digest(item):
        own.append(item)
        return item.to_bytes(4)

    assert list(cluster.pooled(digest, items)) == [item.to_bytes(4) for item in items]
    assert len(own) < 0.6 * len(items)


MISHAPS = {
    "none": ExitStack,
    "asked to end": asked_to_end,
    "many draws": then_many_draws,
    "accelerators": partial(compiling.as_if_on, "gpu"),
}

if __name__ == "__main__":
    stay_on_loopback()
    with MISHAPS[sys.argv[1]]():
        main(sys.argv[2:])
