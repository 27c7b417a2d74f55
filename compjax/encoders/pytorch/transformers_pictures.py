"""A picture model in the format of transformers that has no Flax tower, such as a CNN."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from compjax.encoders.library import transformers
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.vision import Layer, Pass, PictureModel

_LEADING_TOKENS = ("cls_token", "class_embedding", "distillation_token", "register_tokens")


class TransformersModel(PictureModel):
    """Its layers are `hidden_states`, but the last is `last_hidden_state`."""

    _library = "transformers"
    _norms_every_layer = False

    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        files = self._files
        config = checkpoint.read_config(files)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # MAE hides random patches, in evaluation too.
        files.processor_settings()  # Fetches them, or says that they are missing.
        with checkpoint.explained(files):
            processor = transformers().AutoImageProcessor.from_pretrained(
                files.local, backend="pil", trust_remote_code=False
            )
            self._transform, steps = _adjusted(processor, size, crop=crop)

        takes_mean = getattr(config, "use_mean_pooling", False)
        # The final norm of such a model is in its pooler, which some leave out unless asked.
        options: dict[str, Any] = {"add_pooling_layer": True} if takes_mean else {}
        model = checkpoint.load_model(files, config, dtype, seed, **options)
        self._model = model
        self._prefers_cls = not takes_mean
        # BERT's kind of pooler, a dense layer and tanh, is a head for one task.
        self._pooled_is_embedding = not hasattr(getattr(model, "pooler", None), "dense")
        self._leading_tokens = sum(
            weight.numel() // weight.shape[-1]
            for name, weight in model.named_parameters()
            if name.endswith(_LEADING_TOKENS)
        )
        return steps

    def _run(self, pixels: torch.Tensor, *, normed: bool) -> Pass:
        result = self._model(pixel_values=pixels, output_hidden_states=True)
        # Some hierarchical models have their channels last, and put them first only in these.
        states = list(result.get("reshaped_hidden_states") or result.hidden_states)
        if any(state.ndim not in (3, 4) for state in states):
            raise ValueError("its hidden states are neither maps nor tokens")
        only_tokens = all(state.ndim == 3 for state in states)
        leading = self._leading_tokens if only_tokens else 0

        pooled = result.get("pooler_output")
        final = result.get("last_hidden_state")
        if normed and final is not None:
            # A head that widens the last stage, as EfficientNet's does, belongs to `pooled`.
            is_head = pooled is not None and final.numel() != states[-1].numel()
            if not is_head:
                states[-1] = final
        if any(_channels_last(state, pixels) for state in states):
            states = [state.movedim(-1, 1) if state.ndim == 4 else state for state in states]
        layers = {number: _layer(state, leading) for number, state in enumerate(states)}
        return Pass(layers, pooled)


def _layer(state: torch.Tensor, leading: int) -> Layer:
    """From a hidden state in which so many tokens come before the patches."""
    if not leading:
        return Layer(state)
    return Layer(patches=state[:, leading:], cls=state[:, 0])


def _channels_last(state: torch.Tensor, pixels: torch.Tensor) -> bool:
    is_square = pixels.shape[2] == pixels.shape[3]
    return state.ndim == 4 and is_square and state.shape[1] == state.shape[2] != state.shape[3]


def _adjusted(
    processor: Any, size: int | None, *, crop: bool
) -> tuple[Callable[[Image.Image], np.ndarray], dict[str, Any]]:
    """The processor at another size, where its crop keeps the same share, or without its crop."""
    changes: dict[str, Any] = {}

    def process(picture: Image.Image) -> np.ndarray:
        return np.asarray(processor(picture, **changes)["pixel_values"][0])

    def squashed(picture: Image.Image) -> np.ndarray:
        return process(picture.resize((width, height), int(processor.resample)))

    of_square = process(Image.new("RGB", (64, 64))).shape
    of_oblong = process(Image.new("RGB", (96, 64))).shape
    _, own_height, own_width = of_square
    height = size or own_height
    width = size or own_width
    steps = processor.to_dict()
    # A batch needs one shape, whatever the pictures' proportions.
    if not crop or of_square != of_oblong:
        changes |= {"do_resize": False, "do_center_crop": False}
        return squashed, {"processor": steps | changes}

    if size is not None:
        for name in ("size", "crop_size"):
            sides = dict(steps.get(name) or {})
            scaled = {key: round(side * size / own_height) for key, side in sides.items() if side}
            if scaled:
                changes[name] = scaled
    return process, {"processor": steps | changes}
