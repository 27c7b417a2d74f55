"""What the devices run: fit a chunk of supports, then tally it on all rows.

Each device takes its own supports and returns its own counts. None talks to another, so threads
can launch chunks in any order. `version` only keeps apart the compiled code of a user's functions.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from compjax.concepts.design import Role
from compjax.numerics.products import relative_logits
from compjax.readouts import FitInfo, Learner
from compjax.readouts.learner import fit_with_context
from compjax.sweep.tally import Block, Counts, Tally
from compjax.sweep.traces import kept

AXIS = "supports"
_STATIC = ("sizes", "width", "mesh", "version")


class Jobs(NamedTuple):
    """A chunk of supports. One that only fills the chunk has no weights."""

    rows: Any
    """None where every support is given as weights on all rows."""
    label_rows: Any
    """None where the labels are those of the rows."""
    row_weights: Any
    seeds: Any
    options: dict[str, Any]
    """The learner's options that differ between supports."""


@kept
@partial(jax.jit, static_argnames=(*_STATIC, "context"))
def fit_chunk(
    shared: tuple[Learner, Array, Array],
    jobs: Jobs,
    *,
    sizes: tuple[int, ...],
    context: tuple[int, ...],
    width: int,
    mesh: Mesh,
    version: str,
) -> tuple[Any, FitInfo]:
    """`width` supports are fitted in lockstep."""

    def fit_share(shared: tuple[Learner, Array, Array], jobs: Jobs) -> Any:
        learner, features, labels = shared

        @jax.jit
        def fit(job: Jobs) -> Any:
            key = jax.random.wrap_key_data(job.seeds, impl="threefry2x32")
            rows = features if job.rows is None else features[job.rows]
            label_rows = job.rows if job.label_rows is None else job.label_rows
            codes = labels if label_rows is None else labels[label_rows]
            own = replace(learner, **job.options) if job.options else learner
            return fit_with_context(
                own, key, rows.astype(job.row_weights.dtype), codes, job.row_weights, sizes, context
            )

        def fit_together(group: Jobs) -> Any:
            # Nothing can be skipped within a group, so padding fits one row, which is quickly done.
            weights = group.row_weights
            idle = ~weights.any(axis=tuple(range(1, weights.ndim)), keepdims=True)
            return jax.vmap(fit)(group._replace(row_weights=weights.at[:, :1].add(idle)))

        fit_group = fit if width == 1 else jax.jit(fit_together)

        def fit_unless_padding(group: Jobs) -> Any:
            nothing = jax.tree.map(
                lambda part: jnp.zeros(part.shape, part.dtype), fit_group.eval_shape(group)
            )
            return jax.lax.cond(group.row_weights.any(), fit_group, lambda _: nothing, group)

        if width == 1:
            return jax.lax.map(fit_unless_padding, jobs)
        groups = jax.tree.map(lambda part: part.reshape(-1, width, *part.shape[1:]), jobs)
        fitted = jax.lax.map(fit_unless_padding, groups)
        return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), fitted)

    return on_each_device(fit_share, mesh)(shared, jobs)


@kept
@partial(jax.jit, static_argnames=_STATIC)
def tally_chunk(
    shared: tuple[Learner, Array, Array, Mapping[str, Tally]],
    fitted: tuple[Any, FitInfo, Array],
    *,
    sizes: tuple[int, ...],
    width: int,
    mesh: Mesh,
    version: str,
) -> dict[str, Counts]:
    """`width` rows are scored at a time. `overall` arrays get a leading axis of devices."""

    def tally_share(shared: Any, fitted: Any) -> dict[str, Counts]:
        (learner, features, labels, tallies), (models, info, roles) = shared, fitted
        scored_rows = jnp.sum(roles >= Role.DETERMINED.value, axis=1)

        def tally_block(rows: tuple[Array, Array, Array]) -> dict[str, Counts]:
            features, labels, roles = rows
            logits = stacked_logits(learner, models, features, sizes)
            block = Block(logits, labels, roles.T, scored_rows, info, sizes)
            return {name: Counts(*map(dict, t.update(block))) for name, t in tallies.items()}

        blocks = (part.reshape(-1, width, part.shape[1]) for part in (features, labels, roles.T))
        return {
            name: Counts(
                jax.tree.map(lambda part: part.sum(axis=0), counts.per_support),
                jax.tree.map(lambda part: _join(part)[None], counts.overall),
                jax.tree.map(_join, counts.passing),
            )
            for name, counts in jax.lax.map(tally_block, tuple(blocks)).items()
        }

    return on_each_device(tally_share, mesh)(shared, fitted)


def stacked_logits(learner: Learner, models: Any, features: Array, sizes: tuple[int, ...]) -> Array:
    """(values, supports, rows)"""
    if learner.linear:
        weights = models.weights.transpose(1, 0, 2)
        return relative_logits(weights, features.T, sizes) + models.bias.T[:, :, None]
    features = features.astype(learner.precision or features.dtype)
    logits = jax.vmap(lambda model: learner.logits(model, features, sizes=sizes))(models)
    return logits.transpose(2, 0, 1)


def on_each_device(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Run `function(shared, per_support)` on each device's share of the supports."""
    split = PartitionSpec(AXIS)
    return jax.shard_map(
        function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )


def _join(blocks: Array) -> Array:
    count, *middle, width = blocks.shape
    return jnp.moveaxis(blocks, 0, -2).reshape(*middle, count * width)
