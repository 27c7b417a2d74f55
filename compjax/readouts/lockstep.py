"""Control flow that stays cheap under `vmap`.

There, JAX's own `cond` runs both branches, and its `while_loop` steps every member of the batch
until the slowest is done. The functions here take all that they use as arguments.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

_State = TypeVar("_State")
# Each narrower batch is compiled apart, so there are few of them.
_NARROWING, _NARROWEST = 4, 16


@custom_vmap
def anywhere(flag: Array) -> Array:
    """The flag itself; but under `vmap`, one flag for the whole batch, true if any is."""
    return flag


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flags, axis=0) if batched[0] else flags), False


def retiring_loop(
    unfinished: Callable[[Any, _State], Array],
    step: Callable[[Any, _State], _State],
    given: Any,
    first: _State,
) -> _State:
    """A `while_loop` whose batch narrows to the members that are unfinished.

    A step may still meet a finished member, and must then leave it finished and as good as it was.
    """

    @custom_vmap
    def loop(given: Any, first: _State) -> _State:
        return jax.lax.while_loop(partial(unfinished, given), partial(step, given), first)

    @loop.def_vmap
    def in_batch(size: int, batched: Any, given: Any, first: Any) -> Any:
        axes = jax.tree.map(lambda has: 0 if has else None, batched[0])
        left, advance = jax.vmap(unfinished, (axes, 0)), jax.vmap(step, (axes, 0))

        def run(given: Any, state: Any, size: int) -> Any:
            narrow = size // _NARROWING if size >= _NARROWING * _NARROWEST else 0
            state = jax.lax.while_loop(
                lambda now: left(given, now).sum() > narrow, partial(advance, given), state
            )
            if not narrow:
                return state
            kept = jnp.argsort(~left(given, state))[:narrow]
            own = jax.tree.map(lambda part, has: part[kept] if has else part, given, batched[0])
            done = run(own, jax.tree.map(lambda part: part[kept], state), narrow)
            return jax.tree.map(lambda whole, part: whole.at[kept].set(part), state, done)

        def each(part: Any, has: bool) -> Any:
            return part if has else jnp.broadcast_to(part, (size, *jnp.shape(part)))

        last = run(given, jax.tree.map(each, first, batched[1]), size)
        return last, jax.tree.map(lambda _: True, last)

    return loop(given, first)
