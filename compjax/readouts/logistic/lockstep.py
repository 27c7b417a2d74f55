"""A loop's condition that stays cheap under `vmap`.

Given a condition for each member of a batch, JAX's `while_loop` copies the whole state at every
step, to hold the finished members still. With one condition for all, the step must do that itself.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def anywhere(flag: Array) -> Array:
    """The flag itself; but under `vmap`, one flag for the whole batch, true if any is."""
    return flag


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flags, axis=0) if batched[0] else flags), False
