"""`compjax.embed`. It imports its parts when it is called, to keep `import compjax` quick."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compjax.messages import InputError

if TYPE_CHECKING:
    from compjax.datasets import ImageSet, TextSet


def embed(
    dataset: "ImageSet | TextSet | str | os.PathLike[str]",
    model: str | os.PathLike[str] | Callable[[Any], Any],
    *,
    out: str | os.PathLike[str],
    layer: int | str | Sequence[int | str] | None = None,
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
    max_tokens: int | None = None,
    prompt: str | None = None,
    raw: bool = False,
    preprocess: Callable[[Any], Any] | None = None,
    **dataset_options: Any,
) -> dict[tuple[Any, str], Path]:
    """Embed pictures or texts, and write an embeddings file for each layer and pooling.

    An interrupted call resumes when it is repeated, and a finished one does nothing. A function
    or a module is run afresh each time, unless `revision` names its version.

    Args:
        dataset: An `ImageSet`, a `TextSet`, or what `compjax.datasets.load` takes, with
            `dataset_options`. With `text=`, also a DataFrame or a dict of columns.
        model: With `layer` to `batch_size`, and `max_tokens` to `preprocess`, as for
            `compjax.encoders.load`.
        out: A .npz file. For several files, '{layer}' and '{pool}' in it are filled, or added.
        prompts: Templates for zero-shot readouts: a TOML file, a dict like it, or 'builtin'.
        store: The type of the saved embeddings, 'float32' or 'float16'.
        progress: Whether to show a bar. Default: in a terminal or a notebook.

    Returns:
        The files, by (layer, pooling).
    """
    from compjax import datasets, encoders
    from compjax.embedding.work import write_embeddings
    from compjax.inputs.formats.table import is_table

    if isinstance(dataset, str | os.PathLike) or (is_table(dataset) and "text" in dataset_options):
        dataset = datasets.load(dataset, **dataset_options)
    elif not isinstance(dataset, datasets.ImageSet | datasets.TextSet):
        raise InputError(
            "The data set must be a name, a path, an ImageSet, a TextSet, or a table with text=. "
            "For pictures in memory, use compjax.datasets.from_images(images, labels)."
        )
    elif dataset_options:
        raise InputError(
            f"{next(iter(dataset_options))!r} is no option of embed for a ready data set. Check "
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
        max_tokens=max_tokens,
        prompt=prompt,
        raw=raw,
        preprocess=preprocess,
        inputs=f"{dataset.noun}s",
    )
    if dataset.about.get("span") is not None:
        encoder.read_spans()
    if prompts is not None and pool is None and encoder.text_output:
        encoder.outputs = [(number, "projected") for number, _ in encoder.outputs]
    return write_embeddings(
        dataset, encoder, os.fspath(out), prompts=prompts, store=store, progress=progress
    )
