"""A run that goes on with the work in a folder keeps the defaults that the work began with.

So totals of two methods are never added up, and a finished job stays finished. Results and
checkpoints say what those defaults were, as `earlier_defaults`: a value for each option.
"""

from pathlib import Path
from typing import Any

from compjax.identity import Identity
from compjax.results.folder import load_summary
from compjax.study import Study
from compjax.sweep import checkpoint, cluster
from compjax.sweep.checkpoint import Found


def going_on_in(folder: Path, study: Study) -> Study:
    """The study as it runs in this folder. All processes must call this together.

    One that would replace the folder's work, and not go on with it, has today's defaults.
    """
    if study.earlier_defaults:
        return study  # It has been through here.
    if cluster.decided(lambda: _has_todays_sweep(folder)):
        return study

    # The checkpoint comes first, since it can be of a later run than the results beside it.
    of_checkpoint = study.keeping(checkpoint.earlier_defaults(folder))
    if judge_checkpoint(folder, of_checkpoint) is Found.OWN:
        return of_checkpoint

    defaults = cluster.decided(lambda: _defaults_of_results(folder))
    if not defaults:
        return study
    of_results = study.keeping(defaults)
    identity = of_results.identity
    return of_results if cluster.decided(lambda: _goes_on_from(folder, identity)) else study


def defaults_in(folder: Path) -> dict[str, Any]:
    """The earlier defaults of a folder's results, or else of its checkpoint."""
    if cluster.decided(lambda: _has_todays_sweep(folder)):
        return {}
    of_results = cluster.decided(lambda: _defaults_of_results(folder))
    return of_results or checkpoint.earlier_defaults(folder)


def judge_checkpoint(folder: Path, study: Study) -> Found:
    """What a folder's checkpoint is to a study. One without a sweep has no use for any."""
    if study.setup is None:
        return Found.NOTHING
    return checkpoint.find(folder, study.identity.of_totals(), study.setup.splits)


def _has_todays_sweep(folder: Path) -> bool:
    """Whether a sweep with today's defaults ended here, which leaves no earlier checkpoint."""
    stored = load_summary(folder)
    if stored is None or stored.get("readouts.fingerprint") is None:
        return False
    return not stored.get("settings.earlier_defaults")


def _defaults_of_results(folder: Path) -> dict[str, Any]:
    stored = load_summary(folder)
    return {} if stored is None else stored.get("settings.earlier_defaults") or {}


def _goes_on_from(folder: Path, identity: Identity) -> bool:
    stored = load_summary(folder)
    return stored is not None and identity.goes_on_from(Identity.of(stored))
