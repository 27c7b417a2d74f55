"""A trial of a learner and its tallies on shapes alone, before any work starts."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from compjax.messages import InputError
from compjax.readouts import Learner, Readout
from compjax.readouts.learner import FromFunction, with_info
from compjax.sweep.kernels import stacked_logits
from compjax.sweep.plan import Workload
from compjax.sweep.tally import Block, Counts, Tally

_PURE = (
    "It must be a pure function of JAX arrays: use jax.numpy, and jnp.where or jax.lax.cond in "
    "place of NumPy, boolean indexing and Python's `if`."
)
# Unlike each other, so that axes in the wrong order show.
_SUPPORTS, _ROWS = 3, 17


def vet(learner: Learner, tallies: Mapping[str, Tally], work: Workload, weights: int = 1) -> str:
    """Refuse what cannot run. Returns a hash of what the user's own code computes, if any.

    `weights` is the number of columns in the row weights.
    """
    limit = learner.most_rows(work.sizes, work.dim)
    if limit is not None and work.support_rows > limit:
        raise InputError(
            f"The readout {learner.name} takes supports of up to {limit:,} rows with these "
            f"concepts, and these have up to {work.support_rows:,}. Use --rule cross or a smaller "
            "rule, fewer rows in each cell, or another readout."
        )
    for name, tally in tallies.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(tally, Tally)):
            raise InputError(
                f"Tallies need plain names and instances of Tally: {name!r}: {tally!r}."
            )
    own = {name: tally for name, tally in tallies.items() if _is_foreign(tally)}
    if not own and not _is_foreign(learner):
        return ""
    dtype = np.dtype(learner.precision or f"float{8 * work.number_bytes}")
    sizes, rows = work.sizes, max(work.support_rows, _ROWS)

    def trial(learner: Learner, key: Any, features: Any, labels: Any, row_weights: Any) -> Any:
        with _blaming(f"The readout {learner.name}"):
            fitted = learner.fit(key, features, labels, sizes=sizes, row_weights=row_weights)
            model, info = with_info(_checked(learner, fitted, work), sizes)
            models, info = jax.tree.map(lambda part: jnp.stack([part] * _SUPPORTS), (model, info))
            if not learner.linear:
                found = jnp.shape(learner.logits(model, features[:_ROWS], sizes=sizes))
                _expect(
                    f"The logits of {learner.name}", found, (_ROWS, sum(sizes)), "(rows, values)"
                )
            logits = stacked_logits(learner, models, features[:_ROWS], sizes)
        roles = jnp.stack([labels[:_ROWS, 0].astype(jnp.int8)] * _SUPPORTS)
        block = Block(logits, labels[:_ROWS], roles, roles.sum(axis=1), info, sizes)
        return logits, {name: _counts(name, tally, block) for name, tally in own.items()}

    shapes = [(rows, work.dim), (rows, len(sizes)), (rows,) if weights == 1 else (rows, weights)]
    arrays = map(jax.ShapeDtypeStruct, shapes, (dtype, np.int32, dtype))
    with jax.enable_x64(dtype == np.float64):
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        # The learner's own numbers are closed over, so that they are part of the text.
        code = jax.jit(lambda *given: trial(learner, *given)).lower(key, *arrays).as_text()
    return hashlib.sha256(f"{sorted(own)}{code}".encode()).hexdigest()


def _is_foreign(part: Learner | Tally) -> bool:
    """Whether any of its methods is the user's."""
    owners = (c for c in type(part).__mro__[:-1] if not c.__module__.startswith("compjax."))
    return isinstance(part, FromFunction) or any(
        callable(member) and not name.startswith("__")
        for owner in owners
        for name, member in vars(owner).items()
    )


def _checked(learner: Learner, fitted: Any, work: Workload) -> Any:
    model = fitted[0] if type(fitted) is tuple and fitted else fitted
    if learner.linear:
        if not isinstance(model, Readout):
            raise InputError(
                f"The readout {learner.name} returned {type(model).__name__}, and not a "
                "compjax.readouts.Readout. For any other model, subclass Learner with `logits`."
            )
        values, what = sum(work.sizes), f"of the readout {learner.name}"
        _expect(
            f"The weights {what}", jnp.shape(model.weights), (values, work.dim), "(values, dim)"
        )
        _expect(f"The bias {what}", jnp.shape(model.bias), (values,), "(values,)")
        if model is not fitted and with_info(fitted, work.sizes)[0] is fitted:
            raise InputError(f"Beside its Readout, {learner.name} may return only a FitInfo.")
    return fitted


def _counts(name: str, tally: Tally, block: Block) -> Any:
    with _blaming(f"The tally {name!r}"):
        counts = tally.update(block)
    if not isinstance(counts, Counts):
        raise InputError(f"The tally {name!r} returned {type(counts).__name__}, and not Counts.")
    for kind, arrays in counts._asdict().items():
        for key, array in arrays.items():
            shape = jnp.shape(array)
            by_support, by_row = shape[:1] == (_SUPPORTS,), shape[-1:] == (_ROWS,)
            if not ((by_support or kind == "overall") and (by_row or kind == "per_support")):
                raise InputError(
                    f"For {_SUPPORTS} supports and {_ROWS} rows, the tally {name!r} gives {key!r} "
                    f"the shape {shape}. Supports come first in `per_support` and `passing`, and "
                    "rows last in `overall` and `passing`."
                )
    return [dict(arrays) for arrays in counts]


def _expect(what: str, found: tuple[int, ...], wanted: tuple[int, ...], axes: str) -> None:
    if found != wanted:
        raise InputError(f"{what}: the shape is {found}, and must be {wanted}, for {axes}.")


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The user's code can raise anything.
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise InputError(f"{culprit} cannot be traced ({cause}). {_PURE}") from error
