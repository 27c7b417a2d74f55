"""Running the jobs of a sweep, and gathering their results."""

import logging
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from compjax.analysis import carry_out
from compjax.campaign import roster, stored
from compjax.campaign.comparison import Comparison, tabulate
from compjax.campaign.config import read_jobs
from compjax.campaign.doubts import warnings_about
from compjax.campaign.job import Job
from compjax.campaign.job_folders import JobFolders, Place, Status, checkpoint_of
from compjax.earlier_work import going_on_in
from compjax.files.ownership import COMPARISON_FILES
from compjax.messages import InputError, byte_size
from compjax.numerics.features import ConstantEmbeddings
from compjax.options import as_flags
from compjax.report.terminal import printable
from compjax.results import Results
from compjax.results.folder import check_replaceable, claim, load_results, set_aside
from compjax.study import Measured, Study
from compjax.sweep import checkpoint_folder, cluster
from compjax.sweep.checkpoint import Found

# A run holds the embeddings, and up to this many copies of their features.
_COPIES_OF_FEATURES = 3
_log = logging.getLogger("compjax")


def run_sweep(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    progress: bool | None = None,
    reference: str | None = None,
) -> Comparison:
    """Run every job of a TOML configuration that `out` does not hold yet, and compare them.

    Call it again to resume, or to extend. A job whose folder is damaged runs again, and one whose
    embeddings do not vary is left out, each with a warning.

    Args:
        config: The configuration's path. It names the `embeddings`, perhaps the `labels`, and
            options of `analyze`, each with one value or a list of those to try.
        out: The folder for the comparison. Each job gets a results folder under `out/jobs`.
        progress: Whether to show progress bars. By default, in a terminal or a notebook.
        reference: What the paired differences subtract: a job's name, or a condition such as
            "model=random", as in `compare`.
    """
    return run_jobs(read_jobs(Path(config)), Path(out), progress=progress, reference=reference)


def run_jobs(
    jobs: Sequence[Job], folder: Path | None, *, progress: bool | None, reference: str | None
) -> Comparison:
    """Check all jobs, run them, and compare them. Without a folder, nothing is stored."""
    if folder is None:
        _check(jobs, None, reference)
        return _run_in_memory(jobs, progress, reference)
    cluster.on_primary(lambda: check_replaceable(folder, COMPARISON_FILES))
    places = [checked.place for checked in _check(jobs, folder, reference)]
    with ExitStack() as held:
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        return _run_in_folder(jobs, places, folder, progress, reference)


def survey(jobs: Sequence[Job], folder: Path | None, reference: str | None = None) -> pd.DataFrame:
    """Check every job's input, and say what it needs and whether it is done."""
    return pd.DataFrame(
        {"job": job.name, **checked.needs, "status": checked.place.status.value}
        for job, checked in zip(jobs, _check(jobs, folder, reference), strict=True)
    )


class _Checked(NamedTuple):
    needs: dict[str, int | str]
    place: Place


def _check(jobs: Sequence[Job], folder: Path | None, reference: str | None) -> list[_Checked]:
    """Refuse all that can be refused before any work. One job's input is held at a time."""
    _roster(jobs).references(reference)
    folders = None if folder is None else JobFolders(jobs, folder)
    checked = []
    used: set[str] = set()
    unused: dict[str, str] = {}
    for job in jobs:
        study = job.study()
        used |= job.settings.given() - study.unused.keys()
        unused = study.unused | unused
        place = Place("", Status.NEW, {}) if folders is None else folders.place_of(job, study)
        checked.append(_Checked(_needs(study), place))
    for option, message in unused.items():
        if option not in used:
            raise InputError(f"No job uses {option}. {message}")
    return checked


def _needs(study: Study) -> dict[str, int | str]:
    """The size of a job, as columns of `survey`."""
    embeddings = study.dataset.embeddings
    rows, dim = embeddings.shape
    feature_bytes = rows * min(rows, dim) * np.dtype(study.settings.precision).itemsize
    setup = study.setup
    return {
        "rows": rows,
        "dim": study.dataset.dim,
        "rule": setup.splits.rule if setup else "",
        "supports": setup.splits.total if setup else 0,
        "device memory": byte_size(setup.plan.bytes_needed if setup else 0),
        "host memory": byte_size(embeddings.nbytes + _COPIES_OF_FEATURES * feature_bytes),
    }


def _run_in_memory(jobs: Sequence[Job], progress: bool | None, reference: str | None) -> Comparison:
    results = {}
    left_out = []
    for job, measured in _sharing(jobs):
        study = job.study(measured)
        try:
            study.prepare()
        except ConstantEmbeddings as error:
            left_out.append(_leave_out(job, error))
            continue
        with warnings_about(job.name):
            results[job.name] = study.run(None, restart=False, progress=progress)
    return _compare(jobs, results, None, left_out, reference)


def _run_in_folder(
    jobs: Sequence[Job],
    places: Sequence[Place],
    folder: Path,
    progress: bool | None,
    reference: str | None,
) -> Comparison:
    """Run the jobs that are not finished, in a folder that is claimed."""
    done = {}
    left_out = []
    for index, (job, measured) in enumerate(_sharing(jobs)):
        path, status = places[index].path, places[index].status
        _log.info("Job %d of %d (%s): %s", index + 1, len(jobs), status, job.name)
        try:
            if status is not Status.FINISHED:
                _run(job, measured, status, folder / path, progress)
        except ConstantEmbeddings as error:
            left_out.append(_leave_out(job, error))
        else:
            done[job.name] = path

    _warn_of_earlier_defaults(places)
    cluster.gather({})  # No host may read a folder before it is written.
    results = {name: load_results(folder / path, whole=False) for name, path in done.items()}
    comparison = _compare(jobs, results, list(done.values()), left_out, reference)

    def save() -> None:
        stored.save_left_out(folder, left_out)
        comparison.save(folder)

    cluster.on_primary(save)
    return comparison


def _sharing(jobs: Sequence[Job]) -> Iterator[tuple[Job, Measured]]:
    """Each job, with the sections that earlier jobs of its file measured. No others are held."""
    for _, jobs_of_file in groupby(jobs, lambda job: job.axes["file"]):
        measured: Measured = {}
        for job in jobs_of_file:
            yield job, measured


def _run(job: Job, measured: Measured, status: Status, folder: Path, progress: bool | None) -> None:
    """Run one job, after moving aside what is in its way. Nothing of that is deleted."""
    study = going_on_in(folder, job.study(measured))
    with warnings_about(job.name):
        study.prepare()
    if status is Status.DAMAGED:
        aside = cluster.decided(lambda: str(set_aside(folder)))
        _warn(
            f"The results of {job.name} are damaged or incomplete, so it runs again. What was left "
            f"of them is in {aside}."
        )
    if checkpoint_of(study, folder) is Found.IN_THE_WAY:
        aside = cluster.decided(lambda: _set_checkpoint_aside(folder))
        _warn(
            f"The checkpoint of {job.name} is damaged, or of an unfinished run on other input. The "
            f"job starts afresh, and that checkpoint is kept in {aside}."
        )
    with warnings_about(job.name):
        carry_out(study, folder, report=False, restart=False, progress=progress)


def _warn_of_earlier_defaults(places: Sequence[Place]) -> None:
    """One line for all finished jobs that keep such defaults. Those that ran have said so."""
    finished = [place for place in places if place.status is Status.FINISHED]
    kept = [place.kept_defaults for place in finished if place.kept_defaults]
    if kept:
        _warn(
            f"An earlier compjax began {len(kept):,} of the finished jobs. They keep its defaults "
            f"for what you left open: {as_flags(ChainMap(*kept))}. For today's, choose another "
            "folder."
        )


def _set_checkpoint_aside(folder: Path) -> str:
    with claim(folder):
        return str(checkpoint_folder.set_aside(folder))


def _leave_out(job: Job, error: ConstantEmbeddings) -> str:
    """Warn that a job cannot run, and return the warning for the comparison."""
    warning = f"Left out {job.name}: {error}"
    _warn(warning)
    return warning


def _compare(
    jobs: Sequence[Job],
    results: Mapping[str, Results],
    places: Sequence[str] | None,
    left_out: Sequence[str],
    reference: str | None,
) -> Comparison:
    """The comparison of those jobs that have results, which come by name and in order."""
    if not results:
        raise InputError(f"No job has embeddings that vary. {left_out[0]}")
    kept = _roster([job for job in jobs if job.name in results], places)
    warnings = list(left_out)
    try:
        kept.references(reference)
    except InputError:
        # It was checked against all jobs. The hours that the others took must not end in an error.
        warnings.append(f"The reference {reference} was left out, so the default pairs are shown.")
        reference = None
    return tabulate(kept, list(results.values()), reference, warnings)


def _roster(jobs: Sequence[Job], places: Sequence[str] | None = None) -> roster.Roster:
    return roster.of_jobs(
        names=[job.name for job in jobs],
        captures=[job.captures for job in jobs],
        settings=[job.axes for job in jobs],
        folders=places,
    )


def _warn(message: str) -> None:
    _log.warning("%s", printable(message))
