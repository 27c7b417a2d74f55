"""A task's arrays on the devices, padded to the shapes of a plan."""

import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from compjax.numerics.features import Features
from compjax.readouts import Readout
from compjax.sweep.kernels import AXIS, Data
from compjax.sweep.plan import Plan
from compjax.sweep.sizing import devices_for, padded_dim
from compjax.sweep.task import Task

# All tasks and sweeps on the same features share one copy on the devices, while those live.
_placed: WeakKeyDictionary[Features, dict[Hashable, jax.Array]] = WeakKeyDictionary()
_placing = threading.Lock()


class Placement:
    """Holds a task's features and labels on the devices, and puts other arrays beside them."""

    def __init__(self, task: Task, plan: Plan) -> None:
        self._dtype = task.dtype
        self.mesh = Mesh(np.array(devices_for(task.dtype)), (AXIS,))
        self.rows, self.dim = task.features.values.shape
        self.padded_rows = plan.rows
        self.padded_dim = padded_dim(task.view, self.dim, plan)
        self.data = Data(self._shared_copy(task.features), self.by_row(task.labels))

    def everywhere(self, arrays: PyTree) -> PyTree:
        """Put a copy of some arrays on every device."""
        return self._put(arrays, PartitionSpec())

    def by_row(self, columns: np.ndarray) -> jax.Array:
        """Put a (rows, columns) table on every device, with the rows that pad the features."""
        if columns.dtype.kind != "f":
            columns = columns.astype(np.int32, copy=False)
        placed: jax.Array = self.everywhere(padded(columns, (self.padded_rows, columns.shape[1])))
        return placed

    def by_support(self, arrays: PyTree, chunk: int) -> PyTree:
        """Pad arrays to a chunk of supports, along their first axis, and share those out."""
        whole = jax.tree.map(lambda part: padded(part, (chunk, *part.shape[1:])), arrays)
        return self.shared_out(whole)

    def shared_out(self, chunk: PyTree) -> PyTree:
        """Split a chunk's arrays among the devices. Those that lie so already are not copied."""
        return self._put(chunk, PartitionSpec(AXIS))

    def precision(self) -> AbstractContextManager[Any]:
        """The context in which the task's programs run. JAX keeps it for each thread."""
        return jax.enable_x64(self._dtype == np.float64)

    def with_added_columns(self, models: Readout) -> Readout:
        """Give readouts the columns of zeros that pad the features."""
        weights: Any = models.weights
        return models._replace(weights=padded(weights, (*weights.shape[:-1], self.padded_dim)))

    def without_added_columns(self, models: PyTree) -> PyTree:
        """Take those columns off again. Only linear readouts ever have any."""
        if self.padded_dim == self.dim:
            return models
        return Readout(models.weights[..., : self.dim], models.bias)

    def _put(self, arrays: PyTree, axes: PartitionSpec) -> PyTree:
        with self.precision():
            return jax.device_put(arrays, NamedSharding(self.mesh, axes))

    def _shared_copy(self, features: Features) -> jax.Array:
        shape = self.padded_rows, self.padded_dim
        with _placing:
            copies = _placed.setdefault(features, {})
            if (shape, self.mesh) not in copies:
                # Whatever this task computes in, another that shares them needs all their digits.
                with jax.enable_x64(True):
                    everywhere = NamedSharding(self.mesh, PartitionSpec())
                    values = padded(features.values, shape)
                    copies[shape, self.mesh] = jax.device_put(values, everywhere)
            return copies[shape, self.mesh]


def first_on_host(supports: int, arrays: PyTree) -> PyTree:
    """Fetch arrays, without the supports that only fill the chunk."""
    return jax.tree.map(lambda part: np.asarray(part)[:supports], arrays)


def padded(array: np.ndarray, shape: tuple[int, ...]) -> Any:
    """Add zeros up to a shape. An array that has it already is not copied."""
    if array.shape == shape:
        return array
    whole = np.zeros(shape, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole
