"""From a model's name and options to an encoder."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from compjax.datasets.options import items, whole
from compjax.encoders.encoder import Encoder, Pixels
from compjax.encoders.function import Function
from compjax.encoders.library import require
from compjax.encoders.outputs import Choice
from compjax.messages import InputError, check_known, unknown

Model = str | os.PathLike[str] | Callable[[Any], Any]
_DTYPES = ("float32", "bfloat16")
_INPUTS = ("pictures", "texts")
_LARGEST_SIZE = 2048


def load(
    model: Model,
    *,
    layer: int | str | Sequence[int | str] | None = None,
    pool: str | Sequence[str] | None = None,
    size: int | None = None,
    crop: bool = True,
    dtype: str = "float32",
    random_init: int | None = None,
    revision: str | None = None,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    inputs: str | None = None,
) -> Encoder:
    """An encoder from a hub name, a local folder, 'pixels', a function or a `torch.nn.Module`.

    Args:
        model: A function takes uint8 (batch, height, width, 3) or a list of strings, and returns
            (batch, width) or a dict of such layers. A module needs `layer` or `preprocess`, and
            is otherwise called as a function is.
        layer: Blocks to read after: one, several or 'all'. Default: the last, which is also -1.
            For a module or a function, the names of its layers.
        pool: One or more of 'cls', 'mean', 'last', 'projected' and 'pooled', as the model has them.
        size: The input's side in pixels. Default: the checkpoint's; for 'pixels', 32.
        crop: False resizes the whole picture where the checkpoint would crop its centre.
        dtype: 'bfloat16' multiplies matrices in that type. Features are float32 either way.
        random_init: A seed. The architecture gets random weights, and none are downloaded.
        revision: A branch, tag or commit on the hub. For your own model, your name for its version.
        batch_size: Rows a call. Default: chosen for the device.
        max_tokens: Cut longer texts to this length. By default, a text that is too long is refused.
        preprocess: For a module: from one PIL image or string to a tensor, or to a dict of them.
        inputs: 'pictures' or 'texts', for a model that could read either. Default: pictures.

    >>> import numpy as np
    >>> white = np.full((64, 64, 3), 255, np.uint8)
    >>> load("pixels", size=1).features([white])
    {(0, 'pixels'): array([[1., 1., 1.]], dtype=float32)}
    """
    check_known("--dtype", dtype, among=_DTYPES)
    if inputs not in (None, *_INPUTS):
        raise unknown("inputs", str(inputs), _INPUTS)
    size = None if size is None else whole(size, "size", 1, _LARGEST_SIZE)
    seed = None if random_init is None else whole(random_init, "random-init", 0)
    max_tokens = None if max_tokens is None else whole(max_tokens, "max-tokens", 1)
    batch_size = None if batch_size is None else whole(batch_size, "batch-size", 1, 65_536)
    choice, text = Choice(items(layer), items(pool)), inputs == "texts"
    given = {
        "layer": layer,
        "pool": pool,
        "size": size,
        "no-crop": None if crop else True,
        "dtype": None if dtype == "float32" else dtype,
        "random-init": seed,
        "revision": revision,
        "max-tokens": max_tokens,
        "preprocess": preprocess,
    }

    def only(kind: str, options: str, *, text: bool) -> None:
        allowed = options.split() + ([] if text else ["size", "no-crop"])
        if stray := [name for name in given if given[name] is not None and name not in allowed]:
            raise InputError(f"--{stray[0]} does not apply to {kind}. Leave it out.")

    encoder: Encoder
    if _is_module(model) and (layer is not None or preprocess is not None):
        from compjax.encoders.pytorch.module import Module

        only("a module", "layer pool revision preprocess", text=text)
        encoder = Module(model, choice, preprocess, size=size, revision=revision, reads_text=text)
    elif callable(model):
        only("a function", "layer revision", text=text)
        encoder = Function(
            model, layers=choice.layers, size=size, revision=revision, reads_text=text
        )
    elif model == "pixels":
        if text:
            raise InputError("Texts have no pixels. For a control, give a model --random-init 0.")
        only("pixels", "", text=False)
        encoder = Pixels(size or 32)
    else:
        # Flax, PyTorch and the hub's client take seconds to import, and only checkpoints need them.
        from compjax.encoders.architecture import FAMILIES
        from compjax.encoders.hub import ModelFiles

        files = ModelFiles(os.fspath(model), revision)
        has_tower = not text and str(files.config.get("model_type")) in FAMILIES
        if not has_tower:
            require("torch", files.name)
            from compjax.encoders.pytorch.checkpoint import reads_text

            text = reads_text(files, inputs)
        options = "layer pool dtype random-init revision" + " max-tokens" * text
        only(f"{files.name}, which reads {_INPUTS[text]}", options, text=text)
        common: dict[str, Any] = {"dtype": dtype, "random_init": seed}
        if has_tower:
            from compjax.encoders.transformer import Transformer

            encoder = Transformer(files, choice, size=size, crop=crop, **common)
        elif text:
            from compjax.encoders.pytorch.language import LanguageModel

            encoder = LanguageModel(files, choice, max_tokens=max_tokens, **common)
        else:
            from compjax.encoders.pytorch.vision import picture_model

            encoder = picture_model(files)(files, choice, size=size, crop=crop, **common)
    if batch_size is not None:
        encoder.batch_size = batch_size
    return encoder


def _is_module(model: Any) -> bool:
    """Whoever has a module has imported PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)
