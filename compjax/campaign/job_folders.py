"""Where each job of a sweep is stored, and whose work is there.

The primary process does the looking, so all processes must call these functions together.
"""

import os
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from compjax.campaign import roster
from compjax.campaign.comparison import tabulate
from compjax.campaign.job import DIGEST_LENGTH, Job
from compjax.campaign.stored import JOBS
from compjax.earlier_work import defaults_in, going_on_in, judge_checkpoint
from compjax.identity import Identity
from compjax.inputs.formats.reading import Unreadable, reading
from compjax.messages import InputError
from compjax.results.folder import check_complete, check_destination, load_results, result_files
from compjax.study import Study
from compjax.sweep import checkpoint_folder, cluster
from compjax.sweep.checkpoint import Found


class Status(StrEnum):
    """What the results in a job's folder are to the job."""

    NEW = "to run"
    FINISHED = "finished"
    CHANGED = "changed"
    """They are of other input or other settings."""
    DAMAGED = "damaged"


class Place(NamedTuple):
    """A job's folder."""

    path: str
    """Relative to the sweep's folder."""
    status: Status
    kept_defaults: dict[str, Any]
    """The defaults of an earlier compjax that the job keeps there."""


class JobFolders:
    """Hands out the folders of one sweep to its jobs."""

    def __init__(self, jobs: Sequence[Job], folder: Path) -> None:
        self._jobs = jobs
        self._folder = folder
        names = _job_folders(folder)
        self._by_digest = _by_digest(names)
        digests = {job.digest for job in jobs}
        self._spare = [name for digest, name in self._by_digest.items() if digest not in digests]
        self._stored: dict[str, Identity | None] = {}
        self._defaults: dict[str, dict[str, Any]] = {}

    def place_of(self, job: Job, study: Study) -> Place:
        """The folder that ends in the job's digest, or else a spare one of its run, or a new one.

        One run has several digests if options that it does not use come or go.
        """
        name = self.named_for(job) or self._adopt(job, study) or job.folder
        folder = self._folder / JOBS / name
        study = going_on_in(folder, study)
        self._refuse_twins(job, study.kept_defaults)
        return Place(f"{JOBS}/{name}", status_of(study, folder), study.kept_defaults)

    def named_for(self, job: Job) -> str | None:
        """The folder that ends in the job's digest: today's, or that of the folder's own time.

        A digest leaves out defaults, so it changes if the job names a value that once was one.
        """
        if job.digest in self._by_digest:
            return self._by_digest[job.digest]
        for name in self._spare_of(job):
            if name.endswith(job.digest_under(self._defaults_in(name))):
                self._spare.remove(name)
                return name
        return None

    def _refuse_twins(self, job: Job, kept_defaults: dict[str, Any]) -> None:
        """A sweep that sets today's default against the earlier one would compare equal runs."""
        for option, kept in kept_defaults.items():
            if any(other.axes.get(option) == kept for other in self._jobs):
                raise InputError(
                    f"In {self._folder}, the job {job.name} keeps {option}={kept} from an earlier "
                    "compjax, and the sweep lists that value too. Choose another folder."
                )

    def _spare_of(self, job: Job) -> list[str]:
        return [name for name in self._spare if name.startswith(job.stem)]

    def _defaults_in(self, name: str) -> dict[str, Any]:
        if name not in self._defaults:
            self._defaults[name] = defaults_in(self._folder / JOBS / name)
        return self._defaults[name]

    def _adopt(self, job: Job, study: Study) -> str | None:
        for name in self._spare_of(job):
            if self._holds(study.keeping(self._defaults_in(name)), name):
                self._spare.remove(name)
                return name
        return None

    def _holds(self, study: Study, name: str) -> bool:
        """Whether a folder holds a study's results, or work that the study only has to extend."""
        folder = self._folder / JOBS / name
        identity = study.identity
        differences = cluster.decided(lambda: self._differences(identity, name))
        if not set(differences) <= {"supports", "sections"}:
            return False
        try:
            status = status_of(study, folder)
        except InputError:
            return False  # What is wrong with a spare folder need not stop the sweep.
        if status is Status.FINISHED:
            return True
        is_extended = status is Status.CHANGED and differences == ["supports"]
        return (status is Status.NEW or is_extended) and checkpoint_of(study, folder) is Found.OWN

    def _differences(self, identity: Identity, name: str) -> list[str]:
        """How a run differs from the results in a folder, if any. Each folder is read once."""
        if name not in self._stored:
            folder = self._folder / JOBS / name
            try:
                with reading(folder, "results"):
                    self._stored[name] = Identity.of(load_results(folder, whole=False))
            except InputError:
                self._stored[name] = None
        stored = self._stored[name]
        return [] if stored is None else identity.differences(stored)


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
    """Judge the checkpoint in a results folder, for the study as it would run there."""
    return judge_checkpoint(folder, going_on_in(folder, study))


def holds_only_work_of(jobs: Sequence[Job], folder: Path) -> bool:
    """Whether a sweep's folder holds some work of these jobs, and none of any other run."""
    names = _job_folders(folder)
    begun = cluster.decided(lambda: [name for name in names if _holds_work(folder / JOBS / name)])
    folders = JobFolders(jobs, folder)
    by_folder = {folders.named_for(job): job for job in jobs}
    if not begun or not by_folder.keys() >= set(begun):
        return False
    return all(_is_work_of(by_folder[name].study(), folder / JOBS / name) for name in begun)


def _is_work_of(study: Study, folder: Path) -> bool:
    status = status_of(going_on_in(folder, study), folder)
    if status is Status.NEW:
        return checkpoint_of(study, folder) is Found.OWN
    return status is Status.FINISHED


def _holds_work(folder: Path) -> bool:
    return bool(result_files(folder)) or checkpoint_folder.newest(folder) is not None


def _by_digest(names: Sequence[str]) -> dict[str, str]:
    """Of a folder and its copies, such as "old-" and its name, the shortest name counts."""
    longest_first = sorted(names, key=lambda name: (-len(name), name))
    return {name[-DIGEST_LENGTH:]: name for name in longest_first}


def _job_folders(folder: Path) -> list[str]:
    def look() -> list[str]:
        with reading(folder / JOBS, "a folder of jobs"):
            return sorted(path.name for path in (folder / JOBS).glob("*") if path.is_dir())

    return cluster.decided(look)
