"""A sweep's configuration file, as a list of jobs."""

import hashlib
import json
import math
import re
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from compjax import limits
from compjax.campaign.patterns import Match, expand
from compjax.inputs.formats.configs import read_toml
from compjax.messages import InputError, unknown
from compjax.readouts.learners import LEARNERS, options_of
from compjax.settings import LISTS, RUN_ONLY, TRAINING, Settings

_SETTINGS = [option.name for option in fields(Settings)]
_ALWAYS_SHOWN = ("rule", "l2", "seed")
DIGEST_LENGTH = 10
_TABLE_COLUMNS = (
    "name",
    "file",
    "folder",
    "rows",
    "dim",
    "fits",
    "converged",
    "train_rows",
)


class Job(NamedTuple):
    name: str
    folder: str
    """The file, the varied settings, and a digest of all settings, by which the job is known."""
    embeddings: Any
    labels: Any
    settings: Settings
    captures: dict[str, str]
    axes: dict[str, Any]
    """The file, and the settings that the table shows."""


def read_jobs(path: Path) -> list[Job]:
    config = read_toml(path, "Use a pattern.")
    try:
        return _jobs(config, path.parent)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _jobs(config: dict[str, Any], base: Path) -> list[Job]:
    options: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            raise InputError(f"[{key}] is a section. Write all keys at the top, without sections.")
        if (name := key.replace("-", "_")) not in ("embeddings", "labels", *_SETTINGS):
            raise unknown("key", key, ["embeddings", "labels", *_SETTINGS])
        if name in options:
            raise InputError(f"{name} is given twice.")
        options[name] = value
    files = _files(options.pop("embeddings", None), base)
    labels = _path(options.pop("labels"), "labels", base) if "labels" in options else None
    if "supports_from" in options:
        options["supports_from"] = _path(options["supports_from"], "supports_from", base)

    varied = {k: v for k, v in options.items() if isinstance(v, list) and k not in LISTS}
    for key, values in varied.items():
        if key in RUN_ONLY:
            raise InputError(f"{key} takes one value, not a list.")
        if not values:
            raise InputError(f"{key} is an empty list.")
    count = len(files) * math.prod(map(len, varied.values()))
    limits.check_limit(count, limits.MAX_JOBS, "Jobs", "Split the sweep.")
    choices = [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]
    settings = _settings([options | choice for choice in choices])
    named = [key for key, values in varied.items() if len(values) > 1]
    for capture in {capture for file in files for capture in file.captures}:
        if capture in (*_ALWAYS_SHOWN, *named, *_TABLE_COLUMNS):
            raise InputError(f"The table has a column {capture!r} already. Rename {{{capture}}}.")
    jobs = [
        job_of(file, base / file.name, labels, one, named) for file in files for one in settings
    ]
    seen: set[str] = set()
    for job in jobs:
        if job.folder[-DIGEST_LENGTH:] in seen:
            raise InputError(f"The job {job.name!r} comes up twice. Remove the repeated entry.")
        seen.add(job.folder[-DIGEST_LENGTH:])
    return jobs


def _files(patterns: Any, base: Path) -> list[Match]:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not (isinstance(patterns, list) and patterns and all(map(_is_path, patterns))):
        raise InputError(
            'embeddings must name a file, a pattern such as "acts/{layer}.npy", or a list of them.'
        )
    return [match for pattern in patterns for match in expand(pattern, base)]


def _settings(jobs: list[dict[str, Any]]) -> list[Settings]:
    """An option of training goes to the readouts that take it. If none does, it is refused."""
    names = [str(job.get("readout") or job.get("recipe")) for job in jobs]
    taken = [options_of(name) if name in LEARNERS else set() for name in names]
    optional = set(TRAINING) & set().union(*taken)
    return [
        Settings(**{key: value for key, value in job.items() if key not in optional - own})
        for job, own in zip(jobs, taken, strict=True)
    ]


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _path(value: Any, key: str, base: Path) -> Path:
    if not _is_path(value):
        raise InputError(f"{key} must name one file.")
    return base / Path(value).expanduser()


def job_of(file: Match, embeddings: Any, labels: Any, settings: Settings, varied: list[str]) -> Job:
    plain, defaults = settings.to_dict(), Settings().to_dict()
    # Defaults stay out, so that an option added later renames no folder.
    chosen = {k: v for k, v in plain.items() if k not in RUN_ONLY and v != defaults[k]}
    chosen.pop("readout", None)  # `recipe` repeats it
    digest = hashlib.sha256(json.dumps([file.name, chosen], sort_keys=True).encode()).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9]+", "-", file.name.rpartition(".")[0] or file.name)[-60:].strip("-")
    name = " ".join([file.name, *(f"{key}={plain[key]}" for key in varied)])
    axes = {"file": file.name} | {key: plain[key] for key in (*_ALWAYS_SHOWN, *varied)}
    spelt = (f"{key}={re.sub(r'[^A-Za-z0-9.+]+', '-', str(plain[key]))[:40]}" for key in varied)
    folder = "_".join([stem, *spelt])[:150] + ("_" if varied else "-") + digest[:DIGEST_LENGTH]
    return Job(name, folder, embeddings, labels, settings, file.captures, axes)
