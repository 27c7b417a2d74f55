"""Objects that hold options and arrays, and pass through `jit`."""

from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

import jax
import numpy as np


@dataclass_transform(kw_only_default=True)
class Pytree:
    """Each subclass is a dataclass and a pytree.

    Floats and arrays in it are traced, so other values of them reuse compiled code. All else, such
    as a whole number or a function, is static.
    """

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        leaves, structure = jax.tree.flatten(vars(self))
        traced = [leaf if _is_traced(leaf) else None for leaf in leaves]
        return traced, (structure, tuple(None if _is_traced(leaf) else leaf for leaf in leaves))

    @classmethod
    def tree_unflatten(cls, fixed: Any, traced: list[Any]) -> Self:
        structure, static = fixed
        leaves = [t if s is None else s for t, s in zip(traced, static, strict=True)]
        made = object.__new__(cls)
        vars(made).update(jax.tree.unflatten(structure, leaves))
        return made


def _is_traced(leaf: Any) -> bool:
    # JAX fills pytrees with placeholders of its own, so it is the static kinds that are listed.
    return not (isinstance(leaf, int | str | np.dtype) or callable(leaf))
