"""The layers of one model, side by side."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compjax.campaign.comparison import Comparison
from compjax.campaign.config import job_of
from compjax.campaign.jobs import run_jobs
from compjax.campaign.patterns import Match, expand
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
    named = _named(layers, layer_axis, settings.key)
    if len(named) < 2:
        raise InputError(f"This takes two layers or more, and there are {len(named)}.")
    check_limit(len(named), MAX_JOBS, "Layers", "Pick some.")
    jobs = [
        job_of(Match(f"layer {name}", {"layer": name}), given, labels, settings, [])
        for name, given in named.items()
    ]
    return run_jobs(jobs, None if out is None else Path(out), progress, reference)


def _named(layers: Any, axis: int | None, key: str | None) -> dict[str, Any]:
    if axis is not None:
        if isinstance(layers, Mapping) or isinstance(axis, bool) or not hasattr(axis, "__index__"):
            raise InputError("--layer-axis is a whole number, for one array or file.")
        return {str(i): layer for i, layer in enumerate(layers_along(layers, axis, key))}
    if isinstance(layers, Mapping):
        # `embed` names its files by layer and pooling.
        pools = {name[1:] if isinstance(name, tuple) else None for name in layers}
        short = len(pools) == 1 and None not in pools
        names = [str(name[0] if short else name) for name in layers]
        found = list(zip(names, layers.values(), strict=True))
    elif isinstance(layers, str | os.PathLike) and "{layer}" in (pattern := os.fspath(layers)):
        found = [(match.captures["layer"], match.name) for match in expand(pattern, Path())]
    else:
        raise InputError(
            'Give a pattern such as "x-{layer}.npz", one file with --layer-axis, or in Python a '
            "dict of layers."
        )
    if len(dict(found)) < len(found):
        raise InputError("Several files or arrays have the same layer name. Narrow them down.")
    return dict(found)
