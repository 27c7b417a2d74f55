"""Running the jobs of a sweep, and gathering their results."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.analysis.analysis import carry_out
from compjax.analysis.study import Study
from compjax.campaign.comparison import Comparison, tabulate
from compjax.campaign.config import Job, read_jobs
from compjax.io.formats import Unreadable, reading
from compjax.io.ownership import COMPARISON_FILES
from compjax.io.results_folder import (
    check_complete,
    check_destination,
    check_replaceable,
    claim,
    load_results,
    result_files,
    set_aside,
)
from compjax.messages import InputError, Occupied, byte_size
from compjax.report.terminal import printable
from compjax.results import Results
from compjax.sweep import cluster

_JOBS = "jobs"
_FINISHED, _NEW, _CHANGED, _DAMAGED = "finished", "to run", "changed", "damaged"
_log = logging.getLogger("compjax")


def run_sweep(
    config: str | os.PathLike[str], out: str | os.PathLike[str], *, progress: bool | None = None
) -> Comparison:
    """Run every job of a TOML configuration that `out` does not hold yet, and compare them.

    Each job gets a results folder under `out/jobs`. Call it again to resume, or to extend. A job
    whose folder is damaged runs again, with a warning.
    """
    return run_jobs(read_jobs(Path(config)), Path(out), progress)


def run_jobs(jobs: Sequence[Job], folder: Path | None, progress: bool | None) -> Comparison:
    if folder is None:
        survey(jobs, None)
        return _gathered(
            jobs, [_study(j).run(None, restart=False, progress=progress) for j in jobs]
        )
    cluster.on_primary(lambda: check_replaceable(folder, COMPARISON_FILES))
    statuses = survey(jobs, folder)["status"].tolist()
    with ExitStack() as held:
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        for number, (job, status) in enumerate(zip(jobs, statuses, strict=True), 1):
            _log.info("Job %d of %d (%s): %s", number, len(jobs), status, job.name)
            if status == _DAMAGED:
                cluster.on_primary(partial(_make_room, job, folder / _JOBS / job.folder))
            if status != _FINISHED:
                _run(job, folder / _JOBS / job.folder, progress)
        cluster.gather({})  # No host may read a folder before it is written.
        places = [f"{_JOBS}/{job.folder}" for job in jobs]
        stored = [load_results(folder / place, whole=False) for place in places]
        comparison = _gathered(jobs, stored, folder=places)

        def save() -> None:
            comparison.save(folder)

        cluster.on_primary(save)
    return comparison


def survey(jobs: Sequence[Job], folder: Path | None) -> pd.DataFrame:
    """Check every job's input, and say what it needs and whether it is done."""
    rows = []
    for job in jobs:
        study = _study(job)
        count, dim = study.dataset.embeddings.shape
        features = count * min(count, dim) * np.dtype(job.settings.precision).itemsize
        needed = study.sweep.plan.bytes_needed if study.sweep else 0
        rows.append(
            {
                "job": job.name,
                "rows": count,
                "dim": dim,
                "rule": study.sweep.splits.supports.rule if study.sweep else "",
                "supports": study.sweep.schedule.total if study.sweep else 0,
                "device memory": byte_size(needed),
                "host memory": byte_size(study.dataset.embeddings.nbytes + 3 * features),
                "status": _status(study, folder / _JOBS / job.folder) if folder else _NEW,
            }
        )
    return pd.DataFrame(rows)


def _study(job: Job) -> Study:
    try:
        return Study(job.embeddings, job.labels, job.settings)
    except InputError as error:
        raise InputError(f"Job {job.name}: {error}") from None


def _status(study: Study, folder: Path) -> str:
    def look() -> str:
        if not result_files(folder):
            if os.path.lexists(folder.parent):
                check_destination(folder)
            return _NEW
        try:
            check_complete(folder)
            with reading(folder, "results"):
                if study.gave(results := load_results(folder, whole=False)):
                    tabulate({"": results}, None)  # It fails if figures are lost.
                    return _FINISHED
            check_destination(folder)
        except Unreadable:
            raise
        except InputError:
            return _DAMAGED
        return _CHANGED

    return str(cluster.on_primary(lambda: {"status": np.array(look())})["status"])


def _make_room(job: Job, folder: Path) -> None:
    message = (
        f"The results of {job.name} are damaged or incomplete, so it runs again. What was left "
        f"of them is in {set_aside(folder)}."
    )
    _log.warning("%s", printable(message))


def _run(job: Job, folder: Path, progress: bool | None) -> None:
    study = _study(job)
    try:
        carry_out(study, folder, report=False, restart=False, progress=progress)
    except Occupied:
        # The folder's name fixes the settings, so the input changed, or the files are damaged.
        message = "The checkpoint of %s is damaged or of other input. It starts afresh."
        _log.warning(message, printable(job.name))
        carry_out(study, folder, report=False, restart=True, progress=progress)


def _gathered(jobs: Sequence[Job], results: list[Results], **columns: list[str]) -> Comparison:
    named = {job.name: own for job, own in zip(jobs, results, strict=True)}
    captures = pd.DataFrame([job.captures for job in jobs], range(len(jobs))).apply(_typed)
    settings = pd.DataFrame([job.axes for job in jobs])
    axes = pd.concat([settings[["file"]], captures, settings.drop(columns="file")], axis=1)
    # Captures tell the files apart, unless some file has none of its own.
    told_apart = len(captures.drop_duplicates()) == settings["file"].nunique() and captures.size
    varied = [str(name) for name in axes if name != "file" or not told_apart]
    clusters = (captures.iloc[:, 0] if captures.shape[1] > 1 else settings["file"]).tolist()
    return tabulate(named, clusters, axes.assign(**columns), varied)


def _typed(column: pd.Series) -> Any:
    """Numbers where all are, and no two spellings become one."""
    numbers = pd.to_numeric(column, errors="coerce")
    return (
        numbers if numbers.nunique() == column.nunique() and np.isfinite(numbers).all() else column
    )
