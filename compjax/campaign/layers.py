"""The layers of one model, side by side."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from compjax.campaign.comparison import Comparison
from compjax.campaign.job import Job, job_of
from compjax.campaign.patterns import Match, expand
from compjax.campaign.running import run_jobs
from compjax.inputs.copies import Copies, in_every_layer
from compjax.inputs.dataset import read_dataset
from compjax.inputs.sources import layers_along
from compjax.limits import MAX_JOBS, check_limit
from compjax.messages import InputError
from compjax.settings import Settings


def analyze_layers(
    layers: Any,
    labels: Any = None,
    *,
    layer_axis: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    reference: str | None = None,
    **options: Any,
) -> Comparison:
    """Analyse each layer on the same supports, and set them side by side.

    A layer whose rows are all equal is left out, with a warning.

    Args:
        layers: A dict from a layer's name to its array or file; a pattern such as
            "x-{layer}.npz"; or, with `layer_axis`, one array or file that holds them all.
        labels: As in `analyze`, for all layers.
        layer_axis: The axis of the layers. The others are rows, perhaps tokens, and the width.
        out: A folder for the comparison and each layer's results. The same call resumes there.
        progress: Whether to show progress bars. By default, in a terminal or a notebook.
        reference: The layer that the paired differences subtract, as "layer=0". By default up to
            five are paired each with each, and more with the first.
        **options: Any option of `analyze` that is a field of `Settings`.
    """
    settings = Settings.from_options(options)
    if out is None and "checkpoint_every" in settings.given():
        raise InputError(
            "`checkpoint_every` would have no effect: checkpoints need a folder, as `out`."
        )
    jobs = layer_jobs(layers, labels, layer_axis, settings)
    folder = None if out is None else Path(out)
    return run_jobs(jobs, folder, progress=progress, reference=reference)


def layer_jobs(layers: object, labels: object, axis: int | None, settings: Settings) -> list[Job]:
    """A job for each layer. The arguments are those of `analyze_layers`."""
    named = _named(layers, axis, settings.key)
    if len(dict(named)) < len(named):
        raise InputError("Several files or arrays have the same layer name. Narrow them down.")
    if len(named) < 2:
        raise InputError(f"This takes two layers or more, and there are {len(named)}.")
    check_limit(len(named), MAX_JOBS, "Layers", "Pick some.")
    jobs = [
        job_of(Match(f"layer {name}", {"layer": name}), embeddings, labels, settings)
        for name, embeddings in named
    ]
    # With the same copies, all layers get the same supports and paired intervals.
    layers_copies = cache(lambda: in_every_layer(_copies_of(jobs)))
    return [job._replace(layers_copies=layers_copies) for job in jobs]


def _copies_of(jobs: list[Job]) -> Iterator[Copies]:
    """Each layer's own copies. One layer is held at a time."""
    for job in jobs:
        settings = replace(job.settings, copies="ignore")
        try:
            yield read_dataset(job.embeddings, job.labels, settings).copies
        except InputError:
            continue  # Its own job reports that, under its name.


def _named(layers: object, axis: int | None, key: str | None) -> list[tuple[str, object]]:
    """Each layer's name, with its embeddings."""
    if axis is not None:
        is_whole_number = hasattr(axis, "__index__") and not isinstance(axis, bool)
        if isinstance(layers, Mapping) or not is_whole_number:
            raise InputError("--layer-axis is a whole number, for one array or file.")
        return [(str(index), layer) for index, layer in enumerate(layers_along(layers, axis, key))]
    if isinstance(layers, Mapping):
        return list(zip(_names_of(list(layers)), layers.values(), strict=True))
    if isinstance(layers, str | os.PathLike) and "{layer}" in os.fspath(layers):
        matches = expand(os.fspath(layers), Path())
        return [(match.captures["layer"], match.name) for match in matches]
    raise InputError(
        'Give a pattern such as "x-{layer}.npz", one file with --layer-axis, or in Python a '
        "dict of layers."
    )


def _names_of(keys: list[Any]) -> list[str]:
    """`embed` names its files by (layer, pooling). Under one pooling, the layer is name enough."""
    if all(isinstance(key, tuple) and len(key) == 2 for key in keys):
        poolings = {pooling for _, pooling in keys}
        if len(poolings) == 1:
            return [str(layer) for layer, _ in keys]
    return [str(key) for key in keys]
