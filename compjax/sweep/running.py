"""The one way into a sweep."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from compjax.concepts import splitting
from compjax.concepts.arrays import grid_and_design
from compjax.concepts.splits import Splits
from compjax.inputs.sources import read_masks
from compjax.metrics import checks
from compjax.numerics.features import FeatureViews
from compjax.packing import checksum
from compjax.progress import Advance, progress_bar
from compjax.readouts.learners import AnyReadout, as_learner
from compjax.results.folder import claim
from compjax.settings import Settings
from compjax.sweep import cluster
from compjax.sweep.checkpoint import Checkpoints, Found, earlier_defaults, find
from compjax.sweep.plan import Resources
from compjax.sweep.setups import Setup, run_setup
from compjax.sweep.tally import Tally
from compjax.sweep.task import Task

# Checkpoints store it.
_TASK = "readouts"
_Supports = str | os.PathLike[str] | npt.ArrayLike
_KEEPS_DEFAULTS = (
    "This sweep goes on from the checkpoint of an earlier compjax, and keeps its defaults. For "
    "today's, use restart=True."
)
_log = logging.getLogger("compjax")


@overload
def run(
    readout: Setup, *, advance: Advance | None = ..., checkpoints: Checkpoints | None = ...
) -> dict[str, dict[str, Any]]: ...


@overload
def run(
    readout: AnyReadout,
    embeddings: npt.ArrayLike,
    labels: npt.ArrayLike,
    supports: _Supports,
    tallies: Mapping[str, Tally],
    *,
    seed: int = ...,
    precision: str = ...,
    out: str | os.PathLike[str] | None = ...,
    restart: bool = ...,
    checkpoint_every: float = ...,
    memory: str | int | None = ...,
    chunk_size: int | None = ...,
    progress: bool | None = ...,
) -> dict[str, Any]: ...


def run(
    readout: AnyReadout | Setup,
    embeddings: npt.ArrayLike | None = None,
    labels: npt.ArrayLike | None = None,
    supports: _Supports | None = None,
    tallies: Mapping[str, Tally] | None = None,
    *,
    seed: int = 0,
    precision: str = "float32",
    out: str | os.PathLike[str] | None = None,
    restart: bool = False,
    checkpoint_every: float = 60,
    memory: str | int | None = None,
    chunk_size: int | None = None,
    progress: bool | None = False,
    advance: Advance | None = None,
    checkpoints: Checkpoints | None = None,
) -> dict[str, Any]:
    """Fit a readout on each support, and return each tally's result under its name.

    It runs in chunks on all devices, and on all hosts after `jax.distributed.initialize()`.

    Args:
        readout: A `Learner`, the name of one, or a function like `Learner.fit`. The package's own
            analyses pass a `Setup`, with `advance` and `checkpoints` as the only other arguments.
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
    if isinstance(readout, Setup):
        return run_setup(readout, advance=advance, checkpoints=checkpoints)
    if embeddings is None or labels is None or supports is None or tallies is None:
        raise TypeError("Beside a readout, run() needs embeddings, labels, supports and tallies.")

    # It checks the options as `analyze` does.
    settings = Settings(
        seed=seed,
        precision=precision,
        checkpoint_every=checkpoint_every,
        memory=memory,
        chunk_size=chunk_size,
    )
    learner = as_learner(readout)
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    views = FeatureViews(rows, precision=learner.needs.precision or precision)

    def set_up(defaults: Mapping[str, Any]) -> Setup:
        """With these values for what the readout and the rule leave open."""
        filled = Settings(readout=learner).with_defaults(defaults).learner()
        is_auto = isinstance(supports, str) and supports == "auto"
        return Setup(
            {_TASK: Task(filled, views, codes, sizes, seed)},
            _splits(defaults.get("rule", supports) if is_auto else supports, codes, seed),
            {_TASK: tallies},
            Resources(settings.memory_bytes(), chunk_size),
        )

    def goes_on(setup: Setup, folder: Path) -> bool:
        return find(folder, _identity(setup, rows, precision), setup.splits) is Found.OWN

    setup = set_up({})
    with ExitStack() as held:
        if out is not None:
            folder = Path(out)
            cluster.on_primary(lambda: held.enter_context(claim(folder)))
            earlier = {} if restart else earlier_defaults(folder)
            as_begun = set_up(earlier) if earlier else None
            if as_begun and goes_on(as_begun, folder) and not goes_on(setup, folder):
                _log.warning(_KEEPS_DEFAULTS)
                setup = as_begun
            checkpoints = Checkpoints(
                folder,
                _identity(setup, rows, precision),
                setup.splits,
                checkpoint_every,
                restart=restart,
                earlier_defaults=earlier if setup is as_begun else {},
            )
        shown = progress if cluster.is_primary() else False
        bar = progress_bar(setup.splits.total, shown=shown, title="Supports")
        results = run_setup(setup, advance=held.enter_context(bar), checkpoints=checkpoints)
        if checkpoints:
            checkpoints.finish()
    return results[_TASK]


def _splits(supports: _Supports, codes: np.ndarray, seed: int) -> Splits:
    grid, design = grid_and_design(codes, None)
    if isinstance(supports, str):
        return splitting.of_rule(
            supports, grid, design, wanted=None, seed=seed, pooled=cluster.pooled
        )
    masks = read_masks(supports, len(codes))
    return splitting.of_masks(masks, grid, design, wanted=None, seed=seed, pooled=cluster.pooled)


def _identity(setup: Setup, embeddings: np.ndarray, precision: str) -> dict[str, Any]:
    """All that the totals depend on, apart from the supports."""
    task = setup.tasks[_TASK]
    identity = {
        "embeddings": checksum(embeddings),
        "labels": checksum(task.labels),
        "seed": task.seed,
        "precision": precision,
        "tallies": {name: type(tally).__name__ for name, tally in setup.tallies[_TASK].items()},
        "readout": task.learner.name,
        "own_code": setup.own_code,
    }
    if setup.own_code:
        return identity  # The hash covers the learner's options.
    options = task.learner.options
    return identity | {name: np.asarray(value).tolist() for name, value in options.items()}
