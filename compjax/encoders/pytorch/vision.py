"""What the picture models without a Flax tower share, whichever library runs them."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from compjax.encoders.encoder import Batched
from compjax.encoders.hub import ModelFiles
from compjax.encoders.outputs import POOLED, Choice, Offer, Output
from compjax.encoders.pytorch import checkpoint
from compjax.encoders.pytorch.device import best_device, inference, to_host

_PIXELS_A_CPU_BATCH = 8 * 224**2
_PIXELS_AN_ACCELERATOR_BATCH = 64 * 224**2
_LARGEST_BATCH = 256
_ROUNDING = 1e-5


class Layer(NamedTuple):
    """One layer's features of a batch."""

    patches: torch.Tensor
    """(batch, channels, height, width) or (batch, tokens, channels)"""
    cls: torch.Tensor | None = None

    def mean(self) -> torch.Tensor:
        """The mean over positions, in float32."""
        axes = (1,) if self.patches.ndim == 3 else (2, 3)
        return self.patches.float().mean(axes)


class Pass(NamedTuple):
    """All that a model gives for a batch."""

    layers: dict[int, Layer]
    """By number."""
    pooled: torch.Tensor | None
    """What the model's own pooling gives, if it has one."""

    def read(self, number: int, pool: str) -> torch.Tensor:
        """One output's (batch, width)."""
        layer = self.layers[number]
        if pool == "mean":
            return layer.mean()
        features = self.pooled if pool == POOLED else layer.cls
        assert features is not None, "Only the poolings that a model has are offered."
        return features.flatten(1)


class PictureModel(Batched):
    """A picture model in PyTorch. A trial on one picture shows its layers and poolings."""

    _library: str
    _model: Any
    _transform: Callable[[Image.Image], Any]
    _prefers_cls: bool
    """Whether the model reads its CLS token, if it has one, and not the mean of its patches."""
    _norms_every_layer: bool
    """Whether the library can give any layer after the final norm, or the last alone."""
    _pooled_is_embedding = True
    """False where the model's own pooling is a layer for one task."""

    def __init__(
        self,
        files: ModelFiles,
        choice: Choice,
        *,
        size: int | None,
        crop: bool,
        raw: bool,
        dtype: str,
        random_init: int | None,
    ) -> None:
        self._files = files
        self._device = best_device()
        self._dtype = getattr(torch, dtype)
        self.raw = raw
        preprocessing = self._load(size, crop=crop, dtype=dtype, seed=random_init)

        sample = self.prepare(_trial_picture())
        height, width, _ = sample.shape
        doing = f"read pictures of {width} x {height} pixels"
        with inference(self._device, 1), checkpoint.explained(files, doing):
            self._model.to(self._device, self._dtype)
            pixels = self._placed(sample[None])
            plain = self._run(pixels, normed=False)
            trial = plain if raw else self._run(pixels, normed=True)
        offer = self._offer(trial)
        self._numbered = choice.numbered(files.name, offer)
        self.outputs = list(self._numbered)
        self.makers = offer.makers
        candidates = list(trial.layers) if self._norms_every_layer else [offer.depth]
        self._normed_layers = {
            number
            for number in candidates
            if not self._alike(trial.read(number, "mean"), plain.read(number, "mean"))
        }

        self.about = checkpoint.describe(files, self._library, dtype, random_init)
        self.about["preprocessing"] = {"size": [height, width], **preprocessing}
        self.about |= self._numbering()
        on_cpu = self._device.type == "cpu"
        budget = _PIXELS_A_CPU_BATCH if on_cpu else _PIXELS_AN_ACCELERATOR_BATCH
        self.batch_size = min(_LARGEST_BATCH, max(1, budget // (height * width)))

    @abstractmethod
    def _load(self, size: int | None, *, crop: bool, dtype: str, seed: int | None) -> dict:
        """Set `_model`, `_prefers_cls` and `_transform`, and describe the last."""

    @abstractmethod
    def _run(self, pixels: torch.Tensor, *, normed: bool) -> Pass:
        """Run a batch. `normed` applies the final normalisation where the library offers it."""

    def _numbering(self) -> dict[str, int]:
        """For the record, how the layers' numbers differ from the library's."""
        return {}

    def steps(self, output: Output) -> dict[str, Any]:
        layer, pool = output
        if pool != POOLED and layer in self._normed_layers:
            return {"final_norm": True}
        return {}

    def prepare(self, picture: Image.Image) -> np.ndarray:
        return np.moveaxis(np.asarray(self._transform(picture), np.float32), 0, -1)

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        with inference(self._device, len(batch)):
            result = self._run(self._placed(batch), normed=not self.raw)
            return [to_host(result.read(number, pool)) for number, pool in self._numbered]

    def _offer(self, trial: Pass) -> Offer:
        lowest = min(trial.layers)
        depth = max(trial.layers)
        has_cls = all(layer.cls is not None for layer in trial.layers.values())
        pools = ["mean"]
        if has_cls:
            pools = ["cls", "mean"] if self._prefers_cls else ["mean", "cls"]

        pools_itself = False
        if trial.pooled is not None:
            pools.append(POOLED)
            # Where the model's own pooling is a plain one, as in a ResNet, it goes by that name.
            is_plain = self._alike(trial.read(depth, POOLED), trial.read(depth, pools[0]))
            pools_itself = self._pooled_is_embedding and not is_plain and not self.raw
        all_from = 1 if has_cls else lowest
        return Offer(depth, pools, pools_itself, lowest, all_from)

    def _alike(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Whether two features are equal but for rounding."""
        if one.shape != other.shape:
            return False
        rounding = max(_ROUNDING, torch.finfo(self._dtype).eps)
        return bool((one - other).abs().max() <= rounding * one.abs().max())

    def _placed(self, batch: np.ndarray) -> torch.Tensor:
        pixels = torch.from_numpy(np.ascontiguousarray(batch.transpose(0, 3, 1, 2)))
        return pixels.to(self._device, self._dtype)


def _trial_picture() -> Image.Image:
    """A picture that varies from place to place, or different poolings could agree on it."""
    ramp = Image.linear_gradient("L")
    return Image.merge("RGB", [ramp, ramp.rotate(90), Image.radial_gradient("L")])
