"""The running totals of a sweep's tallies.

`state` and `absorb` carry them to a checkpoint and back, and from one host to another.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from compjax.sweep.tally import Counts, Tally
from compjax.sweep.task import Task

State = dict[str, np.ndarray]
"""Arrays under keys like `task/tally/overall/name`, and the number of supports under `done`."""
Tallies = Mapping[str, Mapping[str, Tally]]
"""For each task, its tallies by name."""

_PER_SUPPORT, _OVERALL = "per_support", "overall"


class _Key(NamedTuple):
    task: str
    tally: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Totals:
    """The counts of up to `capacity` supports, which arrive in order."""

    def __init__(self, tasks: Mapping[str, Task], tallies: Tallies, capacity: int) -> None:
        self.tasks = tasks
        self.tallies = tallies
        self.supports = 0
        self._capacity = capacity
        self._arrays: dict[_Key, np.ndarray] = {}

    def absorb(self, state: Mapping[str, np.ndarray]) -> None:
        """Add the state of the supports that come next."""
        place = slice(self.supports, self.supports + int(state["done"]))
        for text, array in state.items():
            if "/" not in text:
                continue
            key = _Key(*text.split("/", 3))
            if key.kind == _PER_SUPPORT:
                self._append(key, array, place)
            else:
                self._merge(key, array)
        self.supports = place.stop

    def _append(self, key: _Key, array: np.ndarray, place: slice) -> None:
        held = self._arrays.get(key)
        if held is None:
            held = np.zeros((self._capacity, *array.shape[1:]), array.dtype)
        # A checkpoint may hold whole numbers where later supports give fractions.
        held = held.astype(np.promote_types(held.dtype, array.dtype), copy=False)
        held[place] = array
        self._arrays[key] = held

    def _merge(self, key: _Key, array: np.ndarray) -> None:
        held = self._arrays.get(key)
        if held is None:
            # Sums are kept in float64. Unsigned arrays are samples, which are never summed.
            self._arrays[key] = array.astype(float if array.dtype.kind in "fib" else array.dtype)
        else:
            tally = self.tallies[key.task][key.tally]
            self._arrays[key] = tally.merge(key.name, held, array, self.tasks[key.task])

    def state(self) -> State:
        """All that has been absorbed, in a form that other totals can absorb."""
        arrays = {str(key): self._filled(key) for key in self._arrays}
        return {"done": np.array(self.supports)} | arrays

    def finish(self, task: str) -> dict[str, Any]:
        """The result of each of a task's tallies."""

        def arrays(tally: str, kind: str) -> State:
            return {
                key.name: self._filled(key)
                for key in self._arrays
                if (key.task, key.tally, key.kind) == (task, tally, kind)
            }

        results = {}
        for name, tally in self.tallies[task].items():
            counts = Counts(arrays(name, _PER_SUPPORT), arrays(name, _OVERALL))
            results[name] = tally.finish(counts, self.tasks[task])
        return results

    def _filled(self, key: _Key) -> np.ndarray:
        array = self._arrays[key]
        return array[: self.supports] if key.kind == _PER_SUPPORT else array


def state_of(task: str, counts: Mapping[str, Counts]) -> State:
    """The arrays that a task's tallies keep of a chunk, under their keys."""
    state = {}
    for tally, kept in counts.items():
        for kind, arrays in ((_PER_SUPPORT, kept.per_support), (_OVERALL, kept.overall)):
            for name, array in arrays.items():
                state[str(_Key(task, tally, kind, name))] = np.asarray(array)
    return state
