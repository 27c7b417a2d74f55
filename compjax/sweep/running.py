"""The sweep in one call."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from compjax.concepts.arrays import grid_and_design
from compjax.concepts.splits import Splits
from compjax.concepts.supports import supports_of_masks, supports_of_rule
from compjax.inputs.sources import read_masks
from compjax.metrics import checks
from compjax.numerics.features import features_in, prepare_features
from compjax.packing import checksum
from compjax.readouts.learners import AnyReadout, as_learner
from compjax.report.terminal import progress_bar
from compjax.results.folder import claim
from compjax.settings import Settings
from compjax.sweep import cluster
from compjax.sweep.checkpoint import Checkpoints
from compjax.sweep.loop import Sweep
from compjax.sweep.plan import plan_for, workload
from compjax.sweep.schedule import schedule_of
from compjax.sweep.tally import Tally, Task
from compjax.sweep.vetting import vet


def run(
    readout: AnyReadout,
    embeddings: Any,
    labels: Any,
    supports: Any,
    tallies: Mapping[str, Tally],
    *,
    seed: int = 0,
    precision: str = "float32",
    out: str | os.PathLike[str] | None = None,
    restart: bool = False,
    checkpoint_every: float = 60,
    memory: str | int | None = None,
    chunk_size: int | None = None,
    progress: bool | None = False,
) -> dict[str, Any]:
    """Fit a readout on each support, and return each tally's result under its name.

    It runs in chunks on all devices, and on all hosts after `jax.distributed.initialize()`.

    Args:
        readout: A `Learner`, the name of one, or a function like `Learner.fit`.
        embeddings: (rows, dim). They are centred and scaled, as the learner's `axes` say.
        labels: (rows, concepts) codes from 0.
        supports: Boolean (supports, rows) masks, or a validity rule. The other rows are scored.
        tallies: What to count.
        out: A folder for checkpoints, from which the same call resumes, or goes on to more masks.
        seed, precision, restart, checkpoint_every, memory, chunk_size, progress: As in `analyze`.

    >>> from compjax.concepts import full_grid
    >>> from compjax.sweep import Transfer
    >>> cells = full_grid((2, 2))
    >>> found = run("factor", cells * [1.0, 5.0], cells, "cross", {"transfer": Transfer()})
    >>> found["transfer"].supports["accuracy"].mean(axis=0).tolist()
    [1.0, 1.0]
    """
    sizing: dict[str, Any] = {"memory": memory, "chunk_size": chunk_size}
    settings = Settings(seed=seed, precision=precision, checkpoint_every=checkpoint_every, **sizing)
    learner, rows = as_learner(readout), checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    grid, design = grid_and_design(codes, None)
    if isinstance(supports, str):
        drawn = supports_of_rule(supports, grid, design, wanted=None, seed=seed)
    else:
        drawn = supports_of_masks(read_masks(supports, len(rows)), grid, wanted=None)
    schedule = schedule_of(Splits(grid, design, drawn, None, seed))
    work = workload(learner, rows.shape, sizes, schedule, precision)
    version, dtype = vet(learner, tallies, work), learner.precision or precision
    features = features_in(learner.axes, dtype, rows, prepare_features(rows, dtype=dtype))
    task = Task(learner, features, codes.astype(np.int32), sizes, seed)
    with ExitStack() as held:
        checkpoints = None
        if out is not None:
            cluster.on_primary(lambda: held.enter_context(claim(Path(out))))
            identity = {"embeddings": checksum(rows), "labels": checksum(codes), "seed": seed}
            identity |= {"readout": version or repr(learner), "precision": precision}
            identity["tallies"] = {name: type(tally).__name__ for name, tally in tallies.items()}
            checkpoints = Checkpoints(
                Path(out), identity, schedule, checkpoint_every, restart=restart
            )
        plan = plan_for(work, settings.memory_bytes(), chunk_size)
        sweep = Sweep({"readouts": task}, schedule, plan, version)
        shown = progress if cluster.is_primary() else False
        advance = held.enter_context(progress_bar(schedule.total, shown=shown, title="Supports"))
        return sweep.run(schedule, {"readouts": tallies}, advance, checkpoints).finish("readouts")
