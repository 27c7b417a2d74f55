"""Running the jobs of a sweep, and gathering their results."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from compjax.analysis import carry_out
from compjax.campaign import roster
from compjax.campaign.comparison import Comparison, tabulate
from compjax.campaign.config import DIGEST_LENGTH, Job, read_jobs
from compjax.files.ownership import COMPARISON_FILES
from compjax.inputs.formats.reading import Unreadable, reading
from compjax.messages import InputError, Occupied, byte_size
from compjax.report.terminal import printable
from compjax.results.folder import (
    check_complete,
    check_destination,
    check_replaceable,
    claim,
    load_results,
    result_files,
    set_aside,
)
from compjax.study import Measured, Study
from compjax.sweep import cluster

_JOBS = "jobs"
_FINISHED, _NEW, _CHANGED, _DAMAGED = "finished", "to run", "changed", "damaged"
_log = logging.getLogger("compjax")


def run_sweep(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    progress: bool | None = None,
    reference: str | None = None,
) -> Comparison:
    """Run every job of a TOML configuration that `out` does not hold yet, and compare them.

    Call it again to resume, or to extend. A job whose folder is damaged runs again, with a warning.

    Args:
        config: The configuration's path. It names the `embeddings`, perhaps the `labels`, and
            options of `analyze`, each with one value or a list of those to try.
        out: The folder for the comparison. Each job gets a results folder under `out/jobs`.
        progress: Whether to show progress bars. By default, in a terminal or a notebook.
        reference: What the paired differences subtract: a job's name, or a condition such as
            "model=random", as in `compare`.
    """
    return run_jobs(read_jobs(Path(config)), Path(out), progress, reference)


def run_jobs(
    jobs: Sequence[Job], folder: Path | None, progress: bool | None, reference: str | None
) -> Comparison:
    if folder is None:
        survey(jobs, None, reference)
        studies = (_study(job, measured) for job, measured in _sharing(jobs))
        results = [study.run(None, restart=False, progress=progress) for study in studies]
        return tabulate(_roster(jobs, None), results, reference)
    cluster.on_primary(lambda: check_replaceable(folder, COMPARISON_FILES))
    statuses = survey(jobs, folder, reference)["status"].tolist()
    places = _places(jobs, folder)
    with ExitStack() as held:
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        for i, (job, measured) in enumerate(_sharing(jobs)):
            _log.info("Job %d of %d (%s): %s", i + 1, len(jobs), statuses[i], job.name)
            if statuses[i] == _DAMAGED:
                cluster.on_primary(partial(_make_room, job, folder / places[i]))
            if statuses[i] != _FINISHED:
                _run(job, measured, folder / places[i], progress)
        cluster.gather({})  # No host may read a folder before it is written.
        stored = [load_results(folder / place, whole=False) for place in places]
        comparison = tabulate(_roster(jobs, places), stored, reference)

        def save() -> None:
            comparison.save(folder)

        cluster.on_primary(save)
    return comparison


def survey(jobs: Sequence[Job], folder: Path | None, reference: str | None = None) -> pd.DataFrame:
    """Check every job's input, and say what it needs and whether it is done."""
    _roster(jobs, None).references(reference)
    rows = []
    places = [folder / place for place in _places(jobs, folder)] if folder else [None] * len(jobs)
    for job, place in zip(jobs, places, strict=True):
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
                "status": _status(study, place) if place else _NEW,
            }
        )
    return pd.DataFrame(rows)


def _places(jobs: Sequence[Job], folder: Path) -> list[str]:
    """A job is known by the digest that ends its folder's name, so it keeps the folder it has."""

    def look() -> dict[str, np.ndarray]:
        with reading(folder / _JOBS, "a folder of jobs"):
            held = [path.name for path in (folder / _JOBS).glob("*") if path.is_dir()]
        # Of a folder and its copies, such as "old-" and its name, the shortest name counts.
        known = {name[-DIGEST_LENGTH:]: name for name in sorted(held, key=lambda n: (-len(n), n))}
        names = [known.get(job.folder[-DIGEST_LENGTH:], job.folder) for job in jobs]
        return {"places": np.array([f"{_JOBS}/{name}" for name in names])}

    return list(map(str, cluster.on_primary(look)["places"]))


def _sharing(jobs: Sequence[Job]) -> Iterator[tuple[Job, Measured]]:
    """Each job, with the sections that earlier jobs of its file measured. No others are held."""
    for _, of_file in groupby(jobs, lambda job: job.axes["file"]):
        measured: Measured = {}
        yield from ((job, measured) for job in of_file)


def _study(job: Job, measured: Measured | None = None) -> Study:
    try:
        return Study(job.embeddings, job.labels, job.settings, measured=measured)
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
                    tabulate(roster.of_names([""]), [results])  # It fails if figures are lost.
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


def _run(job: Job, measured: Measured, folder: Path, progress: bool | None) -> None:
    study = _study(job, measured)
    try:
        carry_out(study, folder, report=False, restart=False, progress=progress)
    except Occupied:
        # The folder's name fixes the settings, so the input changed, or the files are damaged.
        message = "The checkpoint of %s is damaged or of other input. It starts afresh."
        _log.warning(message, printable(job.name))
        carry_out(study, folder, report=False, restart=True, progress=progress)


def _roster(jobs: Sequence[Job], places: list[str] | None) -> roster.Roster:
    names, captures = [job.name for job in jobs], [job.captures for job in jobs]
    return roster.of_jobs(names, captures, [job.axes for job in jobs], places)
