"""A sweep's configuration file, as a list of jobs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any, TypeGuard

from compjax import limits
from compjax.campaign.job import ALWAYS_SHOWN, NOT_IN_DIGEST, Job, job_of
from compjax.campaign.patterns import Match, expand
from compjax.inputs.formats.configs import read_toml
from compjax.messages import InputError, unknown
from compjax.readouts.learners import LEARNERS, options_of
from compjax.settings import LISTS, Settings

_KEYS = ("embeddings", "labels", *(option.name for option in fields(Settings)))
_TABLE_COLUMNS = ("name", "file", "folder", "rows", "dim", "fits", "converged", "train_rows")
# A job whose readout lacks one of these is not given it. Stored folders' digests rest on that.
_OF_TRAINING = frozenset({"epochs", "learning_rate", "batch_size"})


def read_jobs(path: Path) -> list[Job]:
    """A job for each file of a TOML configuration, under each combination of its settings."""
    config = read_toml(path, "Use a pattern.")
    try:
        return _jobs(config, path.parent)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _jobs(config: Mapping[str, Any], base: Path) -> list[Job]:
    options = _checked_keys(config)
    files = _files(options.pop("embeddings", None), base)
    labels = _path(options.pop("labels"), "labels", base) if "labels" in options else None
    if "supports_from" in options:
        options["supports_from"] = _path(options["supports_from"], "supports_from", base)

    lists = _lists_to_try(options)
    count = len(files) * math.prod(map(len, lists.values()))
    limits.check_limit(count, limits.MAX_JOBS, "Jobs", "Split the sweep.")
    choices = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    combinations = _settings([options | choice for choice in choices])
    varied = [option for option, values in lists.items() if len(values) > 1]
    _check_captures(files, varied)

    jobs = [
        job_of(file, base / file.name, labels, settings, varied)
        for file in files
        for settings in combinations
    ]
    _check_distinct(jobs)
    return jobs


def _checked_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration with its keys spelt as in Python."""
    options = {}
    for key, value in config.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise InputError(f"[{key}] is a section. Write all keys at the top, without sections.")
        if name not in _KEYS:
            raise unknown("key", key, _KEYS)
        if name in options:
            raise InputError(f"{name} is given twice.")
        options[name] = value
    return options


def _lists_to_try(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    lists = {
        option: values
        for option, values in options.items()
        if isinstance(values, list) and option not in LISTS
    }
    for option, values in lists.items():
        if option in NOT_IN_DIGEST:
            raise InputError(f"{option} takes one value, not a list.")
        if not values:
            raise InputError(f"{option} is an empty list.")
    return lists


def _files(patterns: object, base: Path) -> list[Match]:
    if isinstance(patterns, str):
        patterns = [patterns]
    if not (isinstance(patterns, list) and patterns and all(map(_is_path, patterns))):
        raise InputError(
            'embeddings must name a file, a pattern such as "acts/{layer}.npy", or a list of them.'
        )
    return [match for pattern in patterns for match in expand(pattern, base)]


def _settings(combinations: Sequence[Mapping[str, Any]]) -> list[Settings]:
    """Each combination's settings, with options of training only for the readouts that take them.

    One that no readout takes stays in, to be refused like any option that no job uses.
    """
    taken = [_taken_by(options.get("readout")) for options in combinations]
    taken_by_some = _OF_TRAINING & set().union(*taken)
    settings = []
    for options, own in zip(combinations, taken, strict=True):
        for_others = taken_by_some - own
        kept = {option: value for option, value in options.items() if option not in for_others}
        settings.append(Settings(**kept))
    return settings


def _taken_by(readout: object) -> set[str]:
    is_known = isinstance(readout, str) and readout in LEARNERS
    return options_of(str(readout)) if is_known else set()


def _check_captures(files: Sequence[Match], varied: Sequence[str]) -> None:
    columns = {*ALWAYS_SHOWN, *varied, *_TABLE_COLUMNS}
    for file in files:
        for capture in file.captures:
            if capture in columns:
                raise InputError(
                    f"The table has a column {capture!r} already. Rename {{{capture}}}."
                )


def _check_distinct(jobs: Sequence[Job]) -> None:
    digests = set()
    for job in jobs:
        if job.digest in digests:
            raise InputError(f"The job {job.name!r} comes up twice. Remove the repeated entry.")
        digests.add(job.digest)


def _is_path(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value != "" and "\0" not in value


def _path(value: object, key: str, base: Path) -> Path:
    if not _is_path(value):
        raise InputError(f"{key} must name one file.")
    return base / Path(value).expanduser()
