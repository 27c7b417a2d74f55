"""A trial of a learner and its tallies on shapes alone, before any work starts."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from compjax.messages import InputError
from compjax.readouts import FitInfo, Learner, Readout
from compjax.readouts.learner import FromFunction, with_info
from compjax.sweep.kernels import stacked_logits
from compjax.sweep.tally import Block, Counts, Tally
from compjax.sweep.task import Task
from compjax.sweep.totals import Tallies

_PURE = (
    "It must be a pure function of JAX arrays: use jax.numpy, and jnp.where or jax.lax.cond in "
    "place of NumPy, boolean indexing and Python's `if`."
)
# Unlike each other, so that axes in the wrong order show.
_SUPPORTS, _ROWS = 3, 17


def vet_tasks(tasks: Mapping[str, Task], tallies: Tallies, support_rows: int) -> str:
    """Refuse what cannot run. Return a hash of what the user's own code computes, if any."""
    hashes = [_vet(task, tallies.get(name, {}), support_rows) for name, task in tasks.items()]
    return "".join(hashes)


def is_own(part: Learner | Tally) -> bool:
    """Whether any of its methods is the user's."""
    if isinstance(part, FromFunction):
        return True
    classes = type(part).__mro__[:-1]
    own_classes = [each for each in classes if not each.__module__.startswith("compjax.")]
    return any(
        callable(member) and not name.startswith("__")
        for each in own_classes
        for name, member in vars(each).items()
    )


def _vet(task: Task, tallies: Mapping[str, Tally], support_rows: int) -> str:
    learner = task.learner
    limit = learner.most_rows(task.sizes, task.dim)
    if limit is not None and support_rows > limit:
        raise InputError(
            f"The readout {learner.name} takes supports of up to {limit:,} rows with these "
            f"concepts, and these have up to {support_rows:,}. Use --rule cross or a smaller "
            "rule, fewer rows in each cell, or another readout."
        )
    for name, tally in tallies.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(tally, Tally)):
            raise InputError(
                f"Tallies need plain names and instances of Tally: {name!r}: {tally!r}."
            )
    own = {name: tally for name, tally in tallies.items() if is_own(tally)}
    if not own and not is_own(learner):
        return ""

    rows = max(support_rows, _ROWS)
    weights = (rows,) if task.weight_columns == 1 else (rows, task.weight_columns)
    with jax.enable_x64(task.dtype == np.float64):
        # The learner's own numbers are closed over, so that they are part of the text. Checkpoints
        # store its hash, so the text must stay as it is, and with it the name of this function.
        lowered = jax.jit(lambda *given: _trial(task, own, *given)).lower(
            jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")),
            jax.ShapeDtypeStruct((rows, task.dim), task.dtype),
            jax.ShapeDtypeStruct((rows, len(task.sizes)), np.int32),
            jax.ShapeDtypeStruct(weights, task.dtype),
        )
    return hashlib.sha256(f"{sorted(own)}{lowered.as_text()}".encode()).hexdigest()


def _trial(
    task: Task,
    tallies: Mapping[str, Tally],
    key: Array,
    features: Array,
    labels: Array,
    row_weights: Array,
) -> tuple[Array, dict[str, PyTree]]:
    """Fit one support, and tally a few copies of it on a few rows."""
    learner, sizes = task.learner, task.sizes
    with _blaming(f"The readout {learner.name}"):
        fitted = learner.fit(key, features, labels, sizes=sizes, row_weights=row_weights)
        if task.needs.linear:
            _check_readout(task, fitted)
        model, info = with_info(fitted, sizes)
        models, info = jax.tree.map(lambda part: jnp.stack([part] * _SUPPORTS), (model, info))
        if not task.needs.linear:
            found = jnp.shape(learner.logits(model, features[:_ROWS], sizes=sizes))
            _expect(f"The logits of {learner.name}", found, (_ROWS, sum(sizes)), "(rows, values)")
        logits = stacked_logits(learner, models, features[:_ROWS], sizes)
    roles = jnp.stack([labels[:_ROWS, 0].astype(jnp.int8)] * _SUPPORTS)
    block = Block(logits, labels[:_ROWS], roles, roles.sum(axis=1), info, sizes)
    return logits, {name: _counts(name, tally, block) for name, tally in tallies.items()}


def _check_readout(task: Task, fitted: PyTree) -> None:
    name = task.learner.name
    model = fitted[0] if type(fitted) is tuple and fitted else fitted
    if not isinstance(model, Readout):
        raise InputError(
            f"The readout {name} returned {type(model).__name__}, and not a "
            "compjax.readouts.Readout. For any other model, subclass Learner with `logits`."
        )
    values = sum(task.sizes)
    whose = f"of the readout {name}"
    _expect(f"The weights {whose}", jnp.shape(model.weights), (values, task.dim), "(values, dim)")
    _expect(f"The bias {whose}", jnp.shape(model.bias), (values,), "(values,)")
    if model is not fitted and not (len(fitted) == 2 and isinstance(fitted[1], FitInfo)):
        raise InputError(f"Beside its Readout, {name} may return only a FitInfo.")


def _counts(name: str, tally: Tally, block: Block) -> PyTree:
    with _blaming(f"The tally {name!r}"):
        counts = tally.update(block)
    if not isinstance(counts, Counts):
        raise InputError(f"The tally {name!r} returned {type(counts).__name__}, and not Counts.")
    for kind, arrays in counts._asdict().items():
        for key, array in arrays.items():
            shape = jnp.shape(array)
            lacks_supports = kind != "overall" and shape[:1] != (_SUPPORTS,)
            lacks_rows = kind != "per_support" and shape[-1:] != (_ROWS,)
            if lacks_supports or lacks_rows:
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
        first_line = str(error).partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        raise InputError(f"{culprit} cannot be traced ({cause}). {_PURE}") from error
