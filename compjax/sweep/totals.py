"""The running totals of a sweep's tallies.

`state` and `absorb` carry them to a checkpoint and back, and from one host to another.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from compjax.sweep.tally import Counts, Tally, Task

State = dict[str, np.ndarray]
Tallies = Mapping[str, Mapping[str, Tally]]
"""For each task, its tallies by name."""


class Totals:
    """Of up to `capacity` supports, which arrive in order."""

    def __init__(self, tasks: Mapping[str, Task], tallies: Tallies, capacity: int) -> None:
        self.tasks, self.tallies, self._capacity = tasks, tallies, capacity
        self.supports = 0
        self._arrays: State = {}

    def absorb(self, state: Mapping[str, np.ndarray]) -> None:
        """Add the state of the supports that come next."""
        place = slice(self.supports, self.supports + int(state["done"]))
        for key, array in state.items():
            if "/" not in key:
                continue
            task, tally, kind, name = key.split("/", 3)
            held = self._arrays.get(key)
            if kind == "per_support":
                if held is None:
                    held = np.zeros((self._capacity, *array.shape[1:]), array.dtype)
                held[place] = array
            elif held is None:
                held = array.astype(float if array.dtype.kind in "fib" else array.dtype)
            else:
                held = self.tallies[task][tally].merge(name, held, array, self.tasks[task])
            self._arrays[key] = held
        self.supports = place.stop

    def state(self) -> State:
        return {"done": np.array(self.supports)} | {
            key: array[: self.supports] if key.split("/")[2] == "per_support" else array
            for key, array in self._arrays.items()
        }

    def finish(self, task: str) -> dict[str, Any]:
        """The result of each of a task's tallies."""

        def arrays(start: str) -> State:
            return {
                k.removeprefix(start): a for k, a in self.state().items() if k.startswith(start)
            }

        return {
            name: tally.finish(
                Counts(*(arrays(f"{task}/{name}/{kind}/") for kind in Counts._fields[:2])),
                self.tasks[task],
            )
            for name, tally in self.tallies[task].items()
        }


def state_of(task: str, counts: Mapping[str, Counts]) -> State:
    return {
        f"{task}/{tally}/{kind}/{name}": np.asarray(array)
        for tally, parts in counts.items()
        for kind, arrays in zip(Counts._fields, parts[:2], strict=False)
        for name, array in arrays.items()
    }
