"""Checkpoints of format versions 1 and 2, as today's. No other module knows of them."""

import ast
import json
from pathlib import Path
from typing import Any

import numpy as np

from compjax.identity import Identity
from compjax.messages import InputError
from compjax.packing import unpack
from compjax.readouts import Learner, Status
from compjax.readouts.learners import LEARNERS
from compjax.results.folder import load_results
from compjax.results.migrations import released_defaults
from compjax.settings import Settings
from compjax.sweep.checkpoint_record import About, Checkpoint, differing_keys
from compjax.sweep.tallies.weights import sampled
from compjax.sweep.totals import State

# Version 1 knew its tallies by name.
_RENAMED = {
    "sums.by_concept": "readouts/transfer/overall/hits",
    "sums.accuracy_parts": "readouts/transfer/overall/parts",
    "sums.directions": "readouts/directions/overall/total",
    "sums.directed": "readouts/directions/overall/count",
    "divisibility.counts": "readouts/divisibility/overall/counts",
    "kept.weights": "readouts/weights/per_support/weights",
    "kept.biases": "readouts/weights/per_support/biases",
    "kept.support_masks": "readouts/masks/per_support/support_masks",
    "kept.ridge_errors": "ridge/residuals/per_support/errors",
    "kept.ridge_totals": "ridge/residuals/per_support/totals",
}


def read_older(step: Path, folder: Path) -> Checkpoint:
    """Read the numbered folder `step` of the results folder `folder`."""
    from orbax.checkpoint import Checkpointer, PyTreeCheckpointHandler, options

    # Both versions are one array in Orbax's format. Only the primary process reads it.
    alone = options.MultiprocessingOptions(
        primary_host=0, active_processes={0}, barrier_sync_key_prefix="compjax"
    )
    handler = PyTreeCheckpointHandler(multiprocessing_options=alone)
    with Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        totals = unpack(np.asarray(checkpointer.restore(step.absolute())["state"]))
    stored = json.loads(totals.pop("about").item())
    about = About(
        identity=stored["identity"],
        supports=totals.pop("supports").item(),
        done=stored["done"],
        wanted=stored["wanted"],
        earlier_defaults={},
    )
    if stored["format_version"] == 1:
        identity = about.identity | {"readout": about.identity["recipe"], "own_code": ""}
        about = about._replace(identity=identity)
        totals = _totals_of_version_1(about, totals)

    finished = about.done == about.wanted
    # Only `sweep.run` named its tallies. It returns its results, and stores none.
    if "tallies" in about.identity:
        identity = _identity_of_sweep_run(about.identity)
    else:
        identity = _identity_of_analysis(about.identity)
        finished = finished and _has_its_results(about, folder)
    about = about._replace(earlier_defaults=released_defaults(identity))
    identity |= about.earlier_defaults
    # The hash of a user's code covers compjax's kernels too, which have changed. An unfinished run
    # goes on with a warning. A finished one loses nothing by starting afresh.
    has_unchecked_code = identity["own_code"] != "" and not finished
    if has_unchecked_code:
        del identity["own_code"]
    return Checkpoint(about._replace(identity=identity), totals, finished, has_unchecked_code)


def _has_its_results(about: About, folder: Path) -> bool:
    """Whether the results beside a checkpoint are its run's. These versions left no mark."""
    try:
        stored = Identity.of(load_results(folder, whole=False))
    except InputError:
        return False
    identity = {"embeddings": stored.embeddings, "labels": stored.labels, **stored.options}
    of_checkpoint = about.identity | released_defaults(about.identity)
    return stored.supports == about.supports and not differing_keys(of_checkpoint, identity)


def _identity_of_analysis(old: dict[str, Any]) -> dict[str, Any]:
    """`recipe` repeated `readout`, and `learner` was the repr of any instance, built in or not."""
    identity = {key: value for key, value in old.items() if key != "recipe"}
    learner = _built_in_learner(old.get("learner", ""))
    if learner is None:
        return identity
    settings = Settings(readout=learner, l2="auto" if old["l2"] == "auto" else Settings.l2)
    values = settings.to_dict()
    identity |= {option: values[option] for option in learner.options.keys() & values.keys()}
    identity["readout"] = settings.readout_name
    identity["learner"] = "" if settings.own_learner is None else repr(learner)
    return identity


def _identity_of_sweep_run(old: dict[str, Any]) -> dict[str, Any]:
    """`readout` was the hash of the user's own code, or else the learner's repr."""
    # It did not record its rule. If that was `auto`, it stood for what it did in an analysis.
    identity = old | {"own_code": "", "rule": "auto"}
    if old["readout"].isalnum():
        identity["own_code"] = identity.pop("readout")
    elif (learner := _built_in_learner(old["readout"])) is not None:
        identity |= {"readout": learner.name, **learner.options}
    return identity


def _built_in_learner(text: str) -> Learner | None:
    """The learner whose repr this is, such as "Logistic(l2=np.float64(0.1), _shared=None)".

    Any other repr stays in the identity as text, so it is never resumed by mistake.
    """
    classes = {learner.__name__: learner for learner in LEARNERS.values()}
    class_name = text.partition("(")[0]
    if class_name not in classes:
        return None
    try:
        call = ast.parse(text, mode="eval").body
        assert isinstance(call, ast.Call)
        options = {}
        for field in call.keywords:
            if field.arg and not field.arg.startswith("_"):
                value = field.value.args[0] if isinstance(field.value, ast.Call) else field.value
                options[field.arg] = ast.literal_eval(value)
        return classes[class_name](**options)
    except (SyntaxError, ValueError, IndexError, TypeError):
        return None


def _totals_of_version_1(about: About, old: State) -> State:
    """It lacks the votes and the ridge errors on held-out rows. Later supports alone give those."""
    new = {name: old[key] for key, name in _RENAMED.items() if key in old}
    new["done"] = np.array(about.done)

    columns = {name: old[f"per_support.{name}"] for name in old["columns"].tolist()}
    stopped = Status.FINISHED if about.identity["readout"] == "paper" else Status.STEP_LIMIT
    status = np.where(columns["converged"], Status.CONVERGED, stopped)
    columns["status"] = np.where(columns["finite"], status, Status.NOT_FINITE).astype(np.int32)
    columns["rarest_rows"] = np.zeros_like(columns["absent_values"])
    for name, column in columns.items():
        new[f"readouts/transfer/per_support/{name}"] = column
    for name in ("scored", "joint"):
        new[f"readouts/transfer/overall/{name}"] = old[f"sums.{name}"][0]

    new["readouts/agreement/overall/supports"] = np.array([about.done])
    for name in ("votes", "posteriors", "entropy", "lowest", "highest"):
        new[f"readouts/agreement/overall/{name}"] = old[f"rows.{name}"]

    sample = [
        sampled(
            about.identity["seed"],
            int(support),
            old["divisibility.noise"][i],
            old["divisibility.bias"][i],
            old["divisibility.weights"][i],
        )
        for i, support in enumerate(old["divisibility.supports"])
    ]
    if sample:
        new["readouts/divisibility/overall/sample"] = np.array(sample)

    if "kept.ridge_errors" in old:
        residuals = old["sums.ridge_residuals"].T
        # Only the squares' sum over rows is ever read, so each row gets an equal part.
        squares = old["sums.ridge_squares"][:, None] / residuals.shape[1]
        new["ridge/directions/overall/total"] = old["sums.ridge_directions"]
        new["ridge/directions/overall/count"] = old["sums.ridge_directed"]
        new["ridge/residuals/overall/residuals"] = residuals
        new["ridge/residuals/overall/squares"] = np.broadcast_to(squares, residuals.shape)
        for name in ("heldout_squares", "scored"):
            new[f"ridge/residuals/overall/{name}"] = np.zeros(residuals.shape[1])
    return new
