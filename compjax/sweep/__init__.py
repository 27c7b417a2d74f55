"""Any learner over any supports with any tallies: in chunks, on all devices and hosts."""

from compjax.sweep.plan import Resources as Resources
from compjax.sweep.running import run
from compjax.sweep.setups import Setup as Setup
from compjax.sweep.tallies.outcomes import Statuses as Statuses
from compjax.sweep.tallies.stability import Agreed, Agreement
from compjax.sweep.tallies.transfer import Transfer, Transferred
from compjax.sweep.tallies.weights import Directions, Divided, Divisibility, Readouts
from compjax.sweep.tally import Block, Counts, Tally
from compjax.sweep.task import Task as Task
from compjax.sweep.task import Tuning as Tuning

__all__ = [
    "Agreed",
    "Agreement",
    "Block",
    "Counts",
    "Directions",
    "Divided",
    "Divisibility",
    "Readouts",
    "Tally",
    "Transfer",
    "Transferred",
    "run",
]
