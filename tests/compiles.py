"""What JAX itself says that it compiles."""

from contextlib import contextmanager

import jax


@contextmanager
def compiled_names():
    """Yield a list that gains the name of each function that JAX compiles or loads from disk."""
    names = []

    def listener(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
