"""`compjax.embed`. It imports its parts when it is called, to keep `import compjax` quick."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from compjax.messages import InputError

if TYPE_CHECKING:
    from compjax.datasets import ImageSet


def embed(
    dataset: "ImageSet | str | os.PathLike[str]",
    model: str | os.PathLike[str] | Callable[[np.ndarray], Any],
    *,
    out: str | os.PathLike[str],
    layer: int | str | Sequence[int] | None = None,
    pool: str | Sequence[str] | None = None,
    size: int | None = None,
    crop: bool = True,
    dtype: str = "float32",
    random_init: int | None = None,
    revision: str | None = None,
    batch_size: int | None = None,
    prompts: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    store: str = "float32",
    progress: bool | None = None,
    **dataset_options: Any,
) -> dict[tuple[int, str], Path]:
    """Embed a data set's pictures, and write an embeddings file for each layer and pooling.

    An interrupted call resumes when it is repeated, and a finished one does nothing. A function
    is run afresh each time, unless `revision` names its version.

    Args:
        dataset: An `ImageSet`, or what `compjax.datasets.load` takes, with `dataset_options`.
        model: With `layer` to `batch_size`, as for `compjax.encoders.load`.
        out: A .npz file. For several files, '{layer}' and '{pool}' in it are filled, or added.
        prompts: Templates for zero-shot readouts: a TOML file, a dict like it, or 'builtin'.
        store: The type of the saved embeddings, 'float32' or 'float16'.
        progress: Whether to show a bar. Default: in a terminal or a notebook.

    Returns:
        The files, by (layer, pooling).
    """
    from compjax import datasets, encoders
    from compjax.embedding.work import write_embeddings

    if isinstance(dataset, str | os.PathLike):
        dataset = datasets.load(dataset, **dataset_options)
    elif not isinstance(dataset, datasets.ImageSet):
        raise InputError(
            "The data set must be a name, a folder or an ImageSet. For pictures in memory, use "
            "compjax.datasets.from_images(images, labels)."
        )
    elif dataset_options:
        raise InputError(
            f"{next(iter(dataset_options))!r} is no option of embed for a ready ImageSet. Check "
            "its spelling, or give it to the function that makes the data set."
        )
    encoder = encoders.load(
        model,
        layer=layer,
        pool=pool,
        size=size,
        crop=crop,
        dtype=dtype,
        random_init=random_init,
        revision=revision,
        batch_size=batch_size,
    )
    if prompts is not None and pool is None and encoder.text_output:
        encoder.outputs = [(number, "projected") for number, _ in encoder.outputs]
    return write_embeddings(
        dataset, encoder, os.fspath(out), prompts=prompts, store=store, progress=progress
    )
