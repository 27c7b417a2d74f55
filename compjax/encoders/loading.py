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
_OF_CHECKPOINTS = ("layer", "pool", "dtype", "random-init", "revision")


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
    prompt: str | None = None,
    raw: bool = False,
    preprocess: Callable[[Any], Any] | None = None,
    inputs: str | None = None,
) -> Encoder:
    """An encoder from a hub name, a local folder, 'pixels', a function or a `torch.nn.Module`.

    With neither `layer` nor `pool`, a checkpoint gives the embedding that its makers mean.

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
        max_tokens: Cut longer texts to this length. By default, a text that is too long is refused,
            unless a checkpoint of sentence-transformers declares where to cut it.
        prompt: A prefix for every text, such as 'query: '. Default: the checkpoint's own, if any.
        raw: Pool the hidden states of a checkpoint in PyTorch as its library returns them: with no
            final norm, no start token, and none of the settings of sentence-transformers.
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
    if prompt is not None and not isinstance(prompt, str):
        raise InputError(f"--prompt must be text, such as 'query: ', not {prompt!r}.")
    choice = Choice(items(layer), items(pool))
    reads_text = inputs == "texts"
    options = {
        "layer": layer,
        "pool": pool,
        "size": size,
        "no-crop": None if crop else True,
        "dtype": None if dtype == "float32" else dtype,
        "random-init": seed,
        "revision": revision,
        "max-tokens": max_tokens,
        "prompt": prompt,
        "raw": True if raw else None,
        "preprocess": preprocess,
    }

    def accept_only(kind: str, *accepted: str) -> None:
        if not reads_text:
            accepted += ("size", "no-crop")
        for name, value in options.items():
            if value is not None and name not in accepted:
                raise InputError(f"--{name} does not apply to {kind}. Leave it out.")

    encoder: Encoder
    if _is_module(model) and (layer is not None or preprocess is not None):
        from compjax.encoders.pytorch.module import Module

        accept_only("a module", "layer", "pool", "revision", "preprocess")
        encoder = Module(
            model, choice, preprocess, size=size, revision=revision, reads_text=reads_text
        )
    elif callable(model):
        accept_only("a function", "layer", "revision")
        encoder = Function(
            model, layers=choice.layers, size=size, revision=revision, reads_text=reads_text
        )
    elif model == "pixels":
        if reads_text:
            raise InputError("Texts have no pixels. For a control, give a model --random-init 0.")
        accept_only("pixels")
        encoder = Pixels(size or 32)
    else:
        # Flax, PyTorch and the hub's client take seconds to import, and only checkpoints need them.
        from compjax.encoders.architecture import FAMILIES
        from compjax.encoders.hub import ModelFiles

        files = ModelFiles(os.fspath(model), revision)
        common: dict[str, Any] = {"dtype": dtype, "random_init": seed}
        if not reads_text and str(files.config.get("model_type")) in FAMILIES:
            from compjax.encoders.transformer import Transformer

            accept_only(f"{files.name}, which reads pictures in Flax", *_OF_CHECKPOINTS)
            encoder = Transformer(files, choice, size=size, crop=crop, **common)
        else:
            # timm's extra brings PyTorch with it, so it is the one to name.
            require("timm" if files.is_timm else "torch", files.name)
            from compjax.encoders.pytorch import checkpoint
            from compjax.encoders.pytorch.language import LanguageModel
            from compjax.encoders.pytorch.timm_pictures import TimmModel
            from compjax.encoders.pytorch.transformers_pictures import TransformersModel

            reads_text = checkpoint.reads_text(files, inputs)
            if reads_text:
                kind = f"{files.name}, which reads texts"
                accept_only(kind, *_OF_CHECKPOINTS, "raw", "max-tokens", "prompt")
                encoder = LanguageModel(
                    files, choice, prompt=prompt, max_tokens=max_tokens, raw=raw, **common
                )
            else:
                accept_only(f"{files.name}, which reads pictures", *_OF_CHECKPOINTS, "raw")
                route = TimmModel if files.is_timm else TransformersModel
                encoder = route(files, choice, size=size, crop=crop, raw=raw, **common)
    if batch_size is not None:
        encoder.batch_size = batch_size
    return encoder


def _is_module(model: Any) -> bool:
    """Whoever has a module has imported PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)
