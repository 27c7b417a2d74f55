"""Picture models without a Flax tower, such as CNNs, through transformers or timm."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from compjax.encoders.encoder import Batched
from compjax.encoders.hub import ModelFiles
from compjax.encoders.library import require, transformers
from compjax.encoders.outputs import Choice
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.device import best_device, inference, to_host
from compjax.messages import InputError

_PIXELS_A_CPU_BATCH = 8 * 224**2
_PIXELS_AN_ACCELERATOR_BATCH = 64 * 224**2
_LEADING_TOKENS = ("cls_token", "class_embedding", "distillation_token", "register_tokens")
_Layers = tuple[list[torch.Tensor], torch.Tensor | None]
"""Each layer's (batch, channels, height, width) or (batch, tokens, channels), and the pooled."""


class _PictureModel(Batched):
    """One blank picture shows which layers and poolings the model has."""

    _library: str
    _model: Any
    _transform: Callable[[Image.Image], Any]
    _leading = 0
    """Tokens that come before the patches."""

    def __init__(
        self,
        files: ModelFiles,
        choice: Choice,
        *,
        size: int | None,
        crop: bool,
        dtype: str,
        random_init: int | None,
    ) -> None:
        self._files, self._device, self._dtype = files, best_device(), getattr(torch, dtype)
        preprocessing = self._load(size, crop=crop, dtype=dtype, seed=random_init)
        blank = self.prepare(Image.new("RGB", (64, 64)))
        doing = f"read pictures of {blank.shape[1]} x {blank.shape[0]} pixels"
        with inference(self._device, 1), checkpoint.explained(files, doing):
            self._model.to(self._device, self._dtype)
            layers, pooled = self._layers(self._placed(blank[None]))
        depth, pools = len(layers) - 1, ["mean"] + ["pooled"] * (pooled is not None)
        if self._leading and all(layer.ndim == 3 for layer in layers):
            self.outputs = choice.numbered(files.name, depth, ["cls", *pools])
        else:
            self._leading = 0
            self.outputs = choice.numbered(files.name, depth, pools, first=0)
        if any(pool == "pooled" for _, pool in self.outputs):
            if (depth, "pooled") not in self.outputs:
                raise InputError(f"--pool pooled belongs to the last layer, {depth}. Ask for that.")
            self.outputs = [(n, pool) for n, pool in self.outputs if pool != "pooled" or n == depth]
        self.about = checkpoint.describe(files, self._library, dtype, random_init)
        self.about["preprocessing"] = {"size": list(blank.shape[:2]), **preprocessing}
        on_cpu = self._device.type == "cpu"
        budget = _PIXELS_A_CPU_BATCH if on_cpu else _PIXELS_AN_ACCELERATOR_BATCH
        self.batch_size = min(256, max(1, budget // blank[..., 0].size))

    @abstractmethod
    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        """Set `_model` and `_transform`, and describe the latter."""

    @abstractmethod
    def _layers(self, pixels: torch.Tensor) -> _Layers: ...

    def prepare(self, picture: Image.Image) -> np.ndarray:
        return np.moveaxis(np.asarray(self._transform(picture), np.float32), 0, -1)

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        with inference(self._device, len(batch)):
            layers, pooled = self._layers(self._placed(batch))

            def read(layer: torch.Tensor, pool: str) -> torch.Tensor:
                if pool == "pooled" and pooled is not None:
                    return pooled.flatten(1)
                if pool == "cls":
                    return layer[:, 0]
                if layer.ndim == 3:
                    return layer[:, self._leading :].float().mean(1)
                return layer.float().mean((2, 3))

            return [to_host(read(layers[number], pool)) for number, pool in self.outputs]

    def _placed(self, batch: np.ndarray) -> torch.Tensor:
        pixels = torch.from_numpy(np.ascontiguousarray(batch.transpose(0, 3, 1, 2)))
        return pixels.to(self._device, self._dtype)


class _Timm(_PictureModel):
    _library = "timm"

    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        files = self._files
        timm = require("timm", files.name)

        def build() -> Any:
            # The library reads the config alone: it would open a pickle for lack of safetensors.
            return timm.create_model(f"local-dir:{files.local}", pretrained=False)

        with checkpoint.explained(files):
            self._model = checkpoint.drawn(build, seed or 0).eval()
            if seed is None:
                files.tensors()  # Fetches them, and names a file that is damaged or a pickle.
                weights = {k: v for shard in files.shards for k, v in load_file(shard).items()}
                self._model.load_state_dict(weights)
            settings = timm.data.resolve_model_data_config(self._model)
            if size is not None:
                settings["input_size"] = 3, size, size
            if not crop:
                settings |= {"crop_pct": 1.0, "crop_mode": "squash"}
            self._transform = timm.data.create_transform(**settings)
        return {name: value for name, value in settings.items() if name != "input_size"}

    def _layers(self, pixels: torch.Tensor) -> _Layers:
        last, layers = self._model.forward_intermediates(pixels)
        return layers, self._model.forward_head(last, pre_logits=True)


class _Transformers(_PictureModel):
    _library = "transformers"

    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        files, config = self._files, checkpoint.read_config(self._files)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # MAE hides random patches, in evaluation too.
        files.processor_settings()  # Fetches them, or says that they are missing.
        with checkpoint.explained(files):
            processor = transformers().AutoImageProcessor.from_pretrained(
                files.local, backend="pil", trust_remote_code=False
            )
            self._transform, steps = _adjusted(processor, size, crop=crop)
        self._model = checkpoint.load_model(files, config, dtype, seed, lambda model: model)
        self._leading = sum(
            weight.numel() // weight.shape[-1]
            for name, weight in self._model.named_parameters()
            if name.endswith(_LEADING_TOKENS)
        )
        return steps

    def _layers(self, pixels: torch.Tensor) -> _Layers:
        result = self._model(pixel_values=pixels, output_hidden_states=True)
        # Some hierarchical models have their channels last, and put them first only in these.
        layers = result.get("reshaped_hidden_states") or result.hidden_states
        if any(layer.ndim not in (3, 4) for layer in layers):
            raise ValueError("its hidden states are neither maps nor tokens")
        if any(layer.ndim == 4 and _channels_last(layer, pixels) for layer in layers):
            layers = [x.movedim(-1, 1) if x.ndim == 4 else x for x in layers]
        return list(layers), result.get("pooler_output")


def picture_model(files: ModelFiles) -> type[_PictureModel]:
    return _Timm if checkpoint.is_timm(files) else _Transformers


def _channels_last(layer: torch.Tensor, pixels: torch.Tensor) -> bool:
    square = pixels.shape[2] == pixels.shape[3]
    return square and layer.shape[1] == layer.shape[2] != layer.shape[3]


def _adjusted(
    processor: Any, size: int | None, *, crop: bool
) -> tuple[Callable[[Image.Image], np.ndarray], dict[str, Any]]:
    """The processor at another size, where its crop keeps the same share, or without its crop."""
    changes: dict[str, Any] = {}

    def process(picture: Image.Image) -> np.ndarray:
        return np.asarray(processor(picture, **changes)["pixel_values"][0])

    def squashed(picture: Image.Image) -> np.ndarray:
        return process(picture.resize(target[::-1], int(processor.resample)))

    own, oblong = (process(Image.new("RGB", (width, 64))).shape[1:] for width in (64, 96))
    target, steps = own if size is None else (size, size), processor.to_dict()
    # A batch needs one shape, whatever the pictures' proportions.
    if not crop or own != oblong:
        changes |= {"do_resize": False, "do_center_crop": False}
        return squashed, {"processor": steps | changes}
    for name in ("size", "crop_size") if size is not None else ():
        if sides := {key: side for key, side in dict(steps.get(name) or {}).items() if side}:
            changes[name] = {key: round(side * target[0] / own[0]) for key, side in sides.items()}
    return process, {"processor": steps | changes}
