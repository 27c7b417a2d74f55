"""A trial of a learner and its tallies on shapes alone, before any work starts."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from compjax.messages import InputError
from compjax.readouts import FitInfo, Learner, Readout, fit_means
from compjax.readouts.learner import FromFunction, with_info
from compjax.sweep.kernels import stacked_logits
from compjax.sweep.tally import Block, Counts, Tally
from compjax.sweep.task import Task
from compjax.sweep.totals import Tallies

_PURE = (
    "It must be a pure function of JAX arrays: use jax.numpy, and jnp.where or jax.lax.cond in "
    "place of NumPy, boolean indexing and Python's `if`."
)
_OF_NUMPY = "It is given NumPy arrays, and must return a compjax.readouts.Readout."
# Unlike each other, so that axes in the wrong order show.
_SUPPORTS, _ROWS = 3, 17
_TRIAL_ROWS_A_VALUE = 8


def vet_tasks(tasks: Mapping[str, Task], tallies: Tallies, support_rows: int) -> str:
    """Refuse what cannot run. Return a hash of what the user's own code computes, if any."""
    hashes = [_vet(task, tallies.get(name, {}), support_rows) for name, task in tasks.items()]
    return "".join(hashes)


def is_own(part: Learner | Tally) -> bool:
    """Whether any of its methods is the user's."""
    if isinstance(part, FromFunction):
        return True
    return bool(_own_methods(part))


def read_unscored(tallies: Mapping[str, Tally]) -> bool:
    """Whether any of these may read the concepts that a support does not score."""
    return any(tally.reads_unscored or is_own(tally) for tally in tallies.values())


def _own_methods(part: Learner | Tally) -> list[Callable[..., Any]]:
    classes = type(part).__mro__[:-1]
    own_classes = [each for each in classes if not each.__module__.startswith("compjax.")]
    return [
        member
        for each in own_classes
        for name, member in vars(each).items()
        if callable(member) and not name.startswith("__")
    ]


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
    _check_backends(learner)
    own = {name: tally for name, tally in tallies.items() if is_own(tally)}
    if not own and not is_own(learner):
        return ""
    on_host = "" if "jax" in learner.backends else _trial_on_host(task)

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
    return hashlib.sha256(f"{sorted(own)}{lowered.as_text()}{on_host}".encode()).hexdigest()


def _check_backends(learner: Learner) -> None:
    backends = learner.backends
    if not (isinstance(backends, tuple) and backends and set(backends) <= {"jax", "numpy"}):
        raise InputError(
            f"The backends of the readout {learner.name} are {backends!r}. They must be a tuple "
            "of 'jax', 'numpy' or both."
        )
    if "jax" not in backends and not learner.linear:
        raise InputError(
            f"The readout {learner.name} is fitted on the host, so it must be linear: return a "
            "compjax.readouts.Readout from `fit`, and leave `logits` as it is."
        )


def _trial_on_host(task: Task) -> str:
    """Fit made-up rows, and describe a learner that cannot be traced, for the hash of its code."""
    learner, sizes = task.learner, task.sizes
    rows = max(_ROWS, _TRIAL_ROWS_A_VALUE * max(sizes))
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(rows, task.dim)) / np.sqrt(task.dim)).astype(task.dtype)
    labels = np.column_stack([rng.permutation(rows) % size for size in sizes])
    weights = np.ones(rows if task.weight_columns == 1 else (rows, task.weight_columns), task.dtype)
    fit: Callable[..., PyTree] = learner.fit
    with _blaming(f"The readout {learner.name}", "failed on a trial", _OF_NUMPY):
        fitted = fit(np.zeros(2, np.uint32), features, labels, sizes=sizes, row_weights=weights)
    _check_readout(task, fitted)

    sources = []
    for method in _own_methods(learner):
        # Code that was typed at a prompt has no source.
        with suppress(OSError, TypeError):
            sources.append(inspect.getsource(method))
    # The fit shows what the code reads from elsewhere. Few digits, so that all machines agree.
    length = np.linalg.norm(with_info(fitted, sizes)[0].weights)
    return f"{learner.options}{sources}{length:.3g}"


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
        if "jax" in learner.backends:
            fitted = learner.fit(key, features, labels, sizes=sizes, row_weights=row_weights)
        else:
            # Any readout serves to try the tallies.
            fitted = fit_means(features, labels, sizes=sizes)
        if task.needs.linear:
            _check_readout(task, fitted)
        model, info = with_info(fitted, sizes)
        models, info = jax.tree.map(lambda part: jnp.stack([part] * _SUPPORTS), (model, info))
        if not task.needs.linear:
            found = jnp.shape(learner.logits(model, features[:_ROWS], sizes=sizes))
            _expect(f"The logits of {learner.name}", found, (_ROWS, sum(sizes)), "(rows, values)")
        logits = stacked_logits(learner, models, features[:_ROWS], sizes)
    roles = jnp.stack([labels[:_ROWS, 0].astype(jnp.int8)] * _SUPPORTS)
    scored_concepts = np.ones((len(sizes), _SUPPORTS), bool)
    block = Block(logits, labels[:_ROWS], roles, roles.sum(axis=1), info, sizes, scored_concepts)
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
def _blaming(
    culprit: str, failure: str = "cannot be traced", advice: str = _PURE
) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The user's code can raise anything.
        first_line = str(error).partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        raise InputError(f"{culprit} {failure} ({cause}). {advice}") from error
