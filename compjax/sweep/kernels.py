"""What the devices run: fit a chunk of supports, then score it on all rows.

Each device takes its own supports and returns its own totals. None talks to another, so threads
can launch chunks in any order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from compjax.concepts.design import Role
from compjax.metrics.predictions import log_odds, predict
from compjax.metrics.stability import RowTotals, tally_stability
from compjax.metrics.transfer import RowHits, SupportHits, tally_transfer
from compjax.readouts import FitInfo, Readout, Status, fit_logistic, logistic_curvature
from compjax.readouts.gradient_descent import fit_gradient_descent, paper_optimizer
from compjax.readouts.logistic.curvature import Curvature
from compjax.readouts.products import relative_logits
from compjax.readouts.stacking import concept_reduce

AXIS = "supports"


class Data(NamedTuple):
    """On every device. Rows are padded to whole blocks."""

    features: Array
    labels: Array
    l2: Array
    radius: Array
    tolerance: Array
    learning_rate: Array


class Jobs(NamedTuple):
    """A chunk of supports. One that only fills the chunk may take no steps.

    The arrays are NumPy's until they are put on the devices.
    """

    rows: Any
    row_weights: Any
    max_steps: Any
    """For gradient descent, epochs."""
    seeds: Any


class Scores(NamedTuple):
    per_support: SupportHits
    log_odds: Array
    """(supports, two-valued concepts, rows)"""
    row_hits: RowHits
    row_totals: RowTotals
    """These and `row_hits` have a leading axis of devices."""


def put(arrays: Any, mesh: Mesh, *axes: str) -> Any:
    """On every device, or split among them along `AXIS`."""
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec(*axes)))


def map_supports(function: Callable[..., Any], supports: Any, batch: int) -> Any:
    return jax.lax.map(function, supports, batch_size=batch if batch > 1 else None)


def on_each_device(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Run `function(shared, per_support)` on each device's share of the supports."""
    split = PartitionSpec(AXIS)
    return jax.shard_map(
        function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )


@partial(jax.jit, static_argnames=("sizes", "batch", "mesh"))
def fit_chunk(
    data: Data, curvature: Curvature, jobs: Jobs, *, sizes: tuple[int, ...], batch: int, mesh: Mesh
) -> tuple[Readout, FitInfo]:
    def fit_share(shared: tuple[Data, Curvature], jobs: Jobs) -> tuple[Readout, FitInfo]:
        data, curvature = shared

        def fit(job: Jobs) -> tuple[Readout, FitInfo]:
            return fit_logistic(
                data.features[job.rows],
                data.labels[job.rows],
                sizes=sizes,
                l2=data.l2,
                row_weights=job.row_weights,
                curvature=curvature,
                radius=data.radius,
                tolerance=data.tolerance,
                max_steps=job.max_steps,
            )

        return map_supports(fit, jobs, batch)

    return on_each_device(fit_share, mesh)((data, curvature), jobs)


@partial(jax.jit, static_argnames=("sizes", "batch", "mesh", "batch_size"))
def descend_chunk(
    data: Data, jobs: Jobs, *, sizes: tuple[int, ...], batch: int, mesh: Mesh, batch_size: int
) -> tuple[Readout, FitInfo]:
    """The first paper's recipe, in place of `fit_chunk`."""

    def fit_share(data: Data, jobs: Jobs) -> tuple[Readout, FitInfo]:
        def fit(job: Jobs) -> tuple[Readout, FitInfo]:
            batches = -(-jnp.sum(job.row_weights[:, 0] > 0, dtype=jnp.int32) // batch_size)
            readout = fit_gradient_descent(
                jax.random.wrap_key_data(job.seeds, impl="threefry2x32"),
                data.features[job.rows],
                data.labels[job.rows],
                sizes=sizes,
                optimizer=paper_optimizer(data.learning_rate, job.max_steps, batches),
                epochs=job.max_steps,
                batch_size=batch_size,
                row_weights=job.row_weights,
            )
            finite = concept_reduce(jnp.all, jnp.isfinite(readout.weights).all(axis=1), sizes)
            status = jnp.where(finite, Status.FINISHED.value, Status.NOT_FINITE.value)
            steps = jnp.full(len(sizes), job.max_steps * batches)
            return readout, FitInfo(status, steps, jnp.full(len(sizes), jnp.nan))

        return map_supports(fit, jobs, batch)

    return on_each_device(fit_share, mesh)(data, jobs)


@partial(jax.jit, static_argnames="sizes")
def curvature_at(
    data: Data, readout: Readout, rows: Array, row_weights: Array, *, sizes: tuple[int, ...]
) -> Curvature:
    features, labels = data.features[rows], data.labels[rows]
    return logistic_curvature(
        readout, features, labels, sizes=sizes, l2=data.l2, row_weights=row_weights
    )


@partial(jax.jit, static_argnames=("sizes", "block", "mesh"))
def score_chunk(
    data: Data,
    readouts: Readout,
    roles: Int[Array, "supports rows"],
    *,
    sizes: tuple[int, ...],
    block: int,
    mesh: Mesh,
) -> Scores:
    def score_share(data: Data, share: tuple[Readout, Array]) -> Scores:
        readouts, roles = share
        supports, _, dim = readouts.weights.shape
        weights = readouts.weights.transpose(1, 0, 2)
        counted = jnp.any(roles > 0, axis=1)
        scored_rows = jnp.sum(roles >= Role.DETERMINED.value, axis=1)

        def score_block(rows: tuple[Array, Array, Array]) -> Scores:
            features, labels, roles = rows
            logits = relative_logits(weights, features.T, sizes) + readouts.bias.T[:, :, None]
            predictions = predict(logits, sizes)
            per_support, per_row = tally_transfer(
                predictions, labels, roles, scored_rows, sizes=sizes, tie_gap=2 * data.tolerance
            )
            totals = tally_stability(predictions, counted)
            return Scores(per_support, log_odds(logits, sizes).swapaxes(0, 1), per_row, totals)

        count = len(data.features) // block
        blocks = jax.lax.map(
            score_block,
            (
                data.features.reshape(count, block, dim),
                data.labels.reshape(count, block, len(sizes)),
                roles.reshape(supports, count, block).swapaxes(0, 1),
            ),
        )
        return Scores(
            jax.tree.map(lambda part: part.astype(jnp.int32).sum(axis=0), blocks.per_support),
            _join(blocks.log_odds),
            *jax.tree.map(lambda part: _join(part)[None], (blocks.row_hits, blocks.row_totals)),
        )

    return on_each_device(score_share, mesh)(data, (readouts, roles))


def _join(blocks: Float[Array, "blocks ... block"]) -> Array:
    count, *middle, block = blocks.shape
    return jnp.moveaxis(blocks, 0, -2).reshape(*middle, count * block)
