"""Where each job of a sweep is stored, and whose work is there.

The primary process does the looking, so all processes must call these functions together.
"""

import os
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from compjax.campaign import roster
from compjax.campaign.comparison import tabulate
from compjax.campaign.job import DIGEST_LENGTH, Job
from compjax.campaign.stored import JOBS
from compjax.inputs.formats.reading import Unreadable, reading
from compjax.messages import InputError
from compjax.results.folder import check_complete, check_destination, load_results, result_files
from compjax.study import Study
from compjax.sweep import checkpoint, checkpoint_folder, cluster
from compjax.sweep.checkpoint import Found


class Status(StrEnum):
    """What the results in a job's folder are to the job."""

    NEW = "to run"
    FINISHED = "finished"
    CHANGED = "changed"
    """They are of other input or other settings."""
    DAMAGED = "damaged"


def places_of(jobs: Sequence[Job], folder: Path) -> list[str]:
    """Each job's folder, relative to the sweep's. One that ends in the job's digest is its own."""
    # Of a folder and its copies, such as "old-" and its name, the shortest name comes last.
    names = sorted(_job_folders(folder), key=lambda name: (-len(name), name))
    by_digest = {name[-DIGEST_LENGTH:]: name for name in names}
    return [f"{JOBS}/{by_digest.get(job.digest, job.folder)}" for job in jobs]


def status_of(study: Study, folder: Path) -> Status:
    """Judge the results in a job's folder, and refuse a folder that could not take new ones."""
    identity = study.identity

    def look() -> Status:
        if not result_files(folder):
            if os.path.lexists(folder.parent):
                check_destination(folder)
            return Status.NEW
        try:
            check_complete(folder)
            with reading(folder, "results"):
                results = load_results(folder, whole=False)
                if identity.is_finished_in(results):
                    tabulate(roster.of_names([""]), [results])  # It fails if figures are lost.
                    return Status.FINISHED
            check_destination(folder)
        except Unreadable:
            raise
        except InputError:
            return Status.DAMAGED
        return Status.CHANGED

    return Status(cluster.decided(look))


def checkpoint_of(study: Study, folder: Path) -> Found:
    """Judge the checkpoint in a results folder. A study without a sweep has no use for any."""
    if study.setup is None:
        return Found.NOTHING
    identity = study.identity.of_totals()
    splits = study.setup.splits
    return Found(cluster.decided(lambda: checkpoint.find(folder, identity, splits)))


def holds_only_work_of(jobs: Sequence[Job], folder: Path) -> bool:
    """Whether a sweep's folder holds some work of these jobs, and none of any other run."""
    by_place = dict(zip(places_of(jobs, folder), jobs, strict=True))
    places = [f"{JOBS}/{name}" for name in _job_folders(folder)]
    begun = cluster.decided(lambda: [place for place in places if _holds_work(folder / place)])
    if not begun or not by_place.keys() >= set(begun):
        return False
    return all(_is_work_of(by_place[place].study(), folder / place) for place in begun)


def _is_work_of(study: Study, folder: Path) -> bool:
    status = status_of(study, folder)
    if status is Status.NEW:
        return checkpoint_of(study, folder) is Found.OWN
    return status is Status.FINISHED


def _holds_work(folder: Path) -> bool:
    return bool(result_files(folder)) or checkpoint_folder.newest(folder) is not None


def _job_folders(folder: Path) -> list[str]:
    def look() -> list[str]:
        with reading(folder / JOBS, "a folder of jobs"):
            return sorted(path.name for path in (folder / JOBS).glob("*") if path.is_dir())

    return cluster.decided(look)
