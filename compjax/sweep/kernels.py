"""What the devices run: fit a chunk of supports, then tally it on all rows.

Each device takes its own supports and returns its own counts. None talks to another, so threads
can launch chunks in any order. `own_code` only keeps apart the compiled code of a user's functions.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import PyTree

from compjax import compiling
from compjax.arrays import Numbers
from compjax.concepts.design import Role
from compjax.numerics.products import relative_logits
from compjax.readouts import FitInfo, Learner
from compjax.readouts.learner import fit_with_context
from compjax.sweep.tally import Block, Counts, Tally

AXIS = "supports"


class Data(NamedTuple):
    """What all supports of a task read. Every device has a copy."""

    features: Numbers
    labels: Numbers
    classes: Numbers | None = None
    """(rows, 1) or (rows, concepts) codes, each of which gets the same total weight."""


class Jobs(NamedTuple):
    """A chunk of supports, along the first axis. One that only fills the chunk trains on no row."""

    roles: Numbers
    sources: Numbers | None
    """The row whose labels each row takes; or None, where all keep their own."""
    seeds: Numbers
    options: dict[str, Numbers]
    """The learner's options that differ between supports."""
    concepts: Numbers | None = None
    """The positions of the concepts to fit; or None, for all."""


class Fitting(NamedTuple):
    """How supports are fitted. Code is compiled for each value of this."""

    sizes: tuple[int, ...]
    context: tuple[int, ...]
    """The sizes of further concepts, whose codes follow the labels."""
    dtype: np.dtype
    gathered_rows: int | None
    """Each support gathers so many rows; or None, if it is given as weights on all rows."""
    class_codes: int
    """No code of `Data.classes` reaches this."""
    width: int
    """So many supports are fitted in lockstep."""


class Fits(NamedTuple):
    """The result of `fit_chunk`, with supports along the first axis."""

    models: PyTree
    info: FitInfo


@compiling.program
def fit_chunk(
    learner: Learner, data: Data, jobs: Jobs, *, fitting: Fitting, mesh: Mesh, own_code: str
) -> Fits:
    """Fit each support of a chunk."""

    def fit_share(shared: tuple[Learner, Data], jobs: Jobs) -> Fits:
        fit = partial(_fit_support if fitting.width == 1 else _fit_group, *shared, fitting)
        # Jitted, so that asking for its shapes does not trace it a second time.
        fit_group = jax.jit(fit)

        def fit_unless_padding(group: Jobs) -> Fits:
            shapes = fit_group.eval_shape(group)
            nothing = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), shapes)
            trains = jnp.any(group.roles == Role.TRAINED.value)
            fits: Fits = jax.lax.cond(trains, fit_group, lambda _: nothing, group)
            return fits

        if fitting.width == 1:
            return jax.lax.map(fit_unless_padding, jobs)
        if fitting.width == len(jobs.roles):
            return fit(jobs)
        groups = jax.tree.map(lambda part: part.reshape(-1, fitting.width, *part.shape[1:]), jobs)
        fits = jax.lax.map(fit_unless_padding, groups)
        return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), fits)

    fits: Fits = on_each_device(fit_share, mesh)((learner, data), jobs)
    return fits


def _fit_group(learner: Learner, data: Data, fitting: Fitting, group: Jobs) -> Fits:
    # Nothing can be skipped within a group, so padding fits one row, which is quickly done.
    idle = ~jnp.any(group.roles == Role.TRAINED.value, axis=1, keepdims=True)
    first_row = np.arange(group.roles.shape[1])[None, :] == 0
    roles = jnp.where(idle & first_row, np.int8(Role.TRAINED), group.roles)
    return jax.vmap(partial(_fit_support, learner, data, fitting))(group._replace(roles=roles))


def _fit_support(learner: Learner, data: Data, fitting: Fitting, job: Jobs) -> Fits:
    trained = job.roles == Role.TRAINED.value
    features = data.features
    label_rows = job.sources
    if fitting.gathered_rows is not None:
        rows, trained = _gather(trained, fitting.gathered_rows)
        features = features[rows]
        label_rows = rows if job.sources is None else job.sources[rows]

    labels = data.labels if label_rows is None else data.labels[label_rows]
    if job.concepts is not None:
        labels = labels[:, job.concepts]
    weights = trained.astype(fitting.dtype)
    if data.classes is not None:
        classes = data.classes if label_rows is None else data.classes[label_rows]
        if job.concepts is not None and classes.shape[1] > 1:
            classes = classes[:, job.concepts]
        weights = _balanced(weights, classes, fitting.class_codes)

    model, info = fit_with_context(
        replace(learner, **job.options) if job.options else learner,
        jax.random.wrap_key_data(job.seeds, impl="threefry2x32"),
        features.astype(fitting.dtype),
        labels,
        weights,
        fitting.sizes,
        fitting.context,
    )
    # One type whatever the learner, so that one compiled program tallies them all.
    info = info._replace(error=jnp.asarray(info.error, fitting.dtype))
    return Fits(model, info)


def _gather(trained: Array, count: int) -> tuple[Array, Array]:
    """The indices of the trained rows, padded with zeros; and which of them are no padding."""
    # Of equal entries, the earlier comes first.
    marks, rows = jax.lax.top_k(trained.astype(jnp.float32), min(count, len(trained)))
    padding = (0, count - len(rows))
    real = jnp.pad(marks > 0, padding)
    return jnp.where(real, jnp.pad(rows, padding), 0), real


def _balanced(weights: Array, classes: Array, codes: int) -> Array:
    """From weights of 0 and 1 to weights under which each class of a column sums to 1."""

    def balance(column: Array) -> Array:
        members = jnp.zeros(codes, weights.dtype).at[column].add(weights)
        return weights / jnp.maximum(members[column], 1)

    if classes.shape[1] == 1:
        return balance(classes[:, 0])
    return jax.vmap(balance, in_axes=1, out_axes=1)(classes)


class Fitted(NamedTuple):
    """A chunk of supports to score, along the first axis."""

    models: PyTree
    info: FitInfo
    roles: Numbers
    sources: Numbers | None
    scored_concepts: Numbers
    """It is there even if all are scored, so that one compiled program serves every rule."""


@compiling.program
def tally_chunk(
    learner: Learner,
    data: Data,
    tallies: Mapping[str, Tally],
    fitted: Fitted,
    *,
    sizes: tuple[int, ...],
    block_rows: int,
    mesh: Mesh,
    own_code: str,
) -> dict[str, Counts]:
    """Score a chunk on all rows, a block at a time.

    `overall` arrays get a leading axis of devices.
    """

    def tally_share(
        shared: tuple[Learner, Data, Mapping[str, Tally]], fitted: Fitted
    ) -> dict[str, Counts]:
        learner, data, tallies = shared
        scored_rows = jnp.sum(fitted.roles >= Role.DETERMINED.value, axis=1)
        rows = len(data.features)
        # Turned once, so that the kernels of each block read along rows.
        labels_by_concept = data.labels.T

        def tally_block(start: Array | int) -> dict[str, Counts]:
            def block_of(array: Array, axis: int = 0) -> Array:
                return jax.lax.dynamic_slice_in_dim(array, start, block_rows, axis)

            roles = block_of(fitted.roles, 1)
            if rows % block_rows:
                # The last block is moved back to end with the rows, and so repeats some.
                is_new = jnp.arange(block_rows) >= start + block_rows - rows
                roles = jnp.where(is_new[None, :], roles, np.int8(Role.UNUSED))
            shuffled = None if fitted.sources is None else data.labels[block_of(fitted.sources, 1)]
            block = Block(
                logits=stacked_logits(learner, fitted.models, block_of(data.features), sizes),
                labels=block_of(labels_by_concept, 1).T,
                roles=roles,
                scored_rows=scored_rows,
                info=fitted.info,
                sizes=sizes,
                scored_concepts=fitted.scored_concepts.T,
                shuffled_labels=shuffled,
            )
            return {name: Counts(*map(dict, each.update(block))) for name, each in tallies.items()}

        counted = (
            tally_block(0) if block_rows == rows else _in_blocks(tally_block, rows, block_rows)
        )
        return {
            name: counts._replace(overall=jax.tree.map(lambda part: part[None], counts.overall))
            for name, counts in counted.items()
        }

    counts: dict[str, Counts] = on_each_device(tally_share, mesh)((learner, data, tallies), fitted)
    return counts


def _in_blocks(
    tally_block: Callable[[Array], dict[str, Counts]], rows: int, block_rows: int
) -> dict[str, Counts]:
    """Add up the blocks' arrays by support, and write those by row side by side."""
    # Jitted, so that asking for its shapes does not trace it a second time.
    count_block = jax.jit(tally_block)
    blocks = -(-rows // block_rows)

    def for_all_rows(part: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((*part.shape[:-1], rows), part.dtype)

    def for_sum(part: jax.ShapeDtypeStruct) -> Array:
        # Booleans and narrow integers add up in a wider type.
        return jnp.zeros((0, *part.shape), part.dtype).sum(axis=0)

    def add_block(done: Array, held: dict[str, Counts]) -> dict[str, Counts]:
        # From the end, so that the rows which the last block repeats are written over.
        start = ((blocks - 1 - done) * block_rows).astype(np.int32)

        def write(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, start, -1)

        return {
            name: Counts(
                per_support=jax.tree.map(jnp.add, held[name].per_support, new.per_support),
                overall=jax.tree.map(write, held[name].overall, new.overall),
                passing=jax.tree.map(write, held[name].passing, new.passing),
            )
            for name, new in count_block(start).items()
        }

    nothing = {
        name: Counts(
            per_support=jax.tree.map(for_sum, shapes.per_support),
            overall=jax.tree.map(for_all_rows, shapes.overall),
            passing=jax.tree.map(for_all_rows, shapes.passing),
        )
        for name, shapes in count_block.eval_shape(np.int32(0)).items()
    }
    counts: dict[str, Counts] = jax.lax.fori_loop(np.int32(0), np.int32(blocks), add_block, nothing)
    return counts


def stacked_logits(
    learner: Learner, models: PyTree, features: Array, sizes: tuple[int, ...]
) -> Array:
    """Score rows with several supports' models, as (values, supports, rows)."""
    needs = learner.needs
    if needs.linear and not needs.regresses:
        weights = models.weights.transpose(1, 0, 2)
        logits: Array = relative_logits(weights, features, sizes) + models.bias.T[:, :, None]
        return logits
    features = features.astype(needs.precision or features.dtype)
    logits = jax.vmap(lambda model: learner.logits(model, features, sizes=sizes))(models)
    return logits.transpose(2, 0, 1)


def on_each_device(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Run `function(shared, per_support)` on each device's share of the supports."""
    split = PartitionSpec(AXIS)
    return jax.shard_map(
        function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )
