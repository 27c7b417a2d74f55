"""From a picture to a tower's input, as the checkpoint's own image processor does it."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from compjax.encoders.architecture import Architecture
from compjax.encoders.library import transformers
from compjax.messages import InputError

_USUAL_PROCESSOR = {"vit": "ViT", "dinov2": "Bit", "dinov3": "DINOv3ViT", "clip": "CLIP"}
_PIL_PROCESSORS = ("ViT", "DeiT", "Bit", "CLIP", "Siglip")
# DINOv3's processor needs torchvision. With these defaults, and in float, it equals ViT's.
_DINOV3_DEFAULTS = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


@dataclass(frozen=True)
class Preprocessing:
    resize: int | tuple[int, int] | None
    """The shorter side, or height and width."""
    size: tuple[int, int]
    """Of the result. A centre crop makes up the difference from `resize`."""
    resample: str
    in_float: bool
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def adjusted(self, size: int | None, *, crop: bool) -> Self:
        """For another input size. The crop keeps the same share of the picture."""
        target = self.size if size is None else (size, size)
        if not crop or self.resize in (None, self.size):
            unchanged = crop and size is None
            return self if unchanged else replace(self, resize=target, size=target)
        down, across = (new / old for new, old in zip(target, self.size, strict=True))
        if isinstance(self.resize, tuple):
            resize = round(self.resize[0] * down), round(self.resize[1] * across)
            return replace(self, resize=resize, size=target)
        return replace(self, resize=round((self.resize or 0) * max(down, across)), size=target)

    def fit(self, picture: Image.Image) -> np.ndarray:
        """Resized and cropped, from 0 to 255. Normalising is left to the device."""
        if self.in_float:
            return np.stack([self._fit(band.convert("F")) for band in picture.split()], axis=-1)
        return self._fit(picture)

    def _fit(self, picture: Image.Image) -> np.ndarray:
        resample = Image.Resampling[self.resample.upper()]
        if isinstance(self.resize, tuple):
            picture = picture.resize(self.resize[::-1], resample)
        elif self.resize is not None:
            width, height = (self.resize * side // min(picture.size) for side in picture.size)
            picture = picture.resize((width, height), resample)
        height, width = self.size
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
        return np.asarray(picture.crop((left, top, left + width, top + height)))


def read_preprocessing(settings: dict[str, Any], shape: Architecture, name: str) -> Preprocessing:
    usual = "DeiT" if shape.vision.leading == 2 else _USUAL_PROCESSOR.get(shape.family, "Siglip")
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type") or usual
    kind = re.sub(r"(ImageProcessor|FeatureExtractor).*", "", str(named))
    in_float = kind == "DINOv3ViT"
    if in_float:
        kind = "ViT"
        settings = _DINOV3_DEFAULTS | {k: v for k, v in settings.items() if v is not None}
    if kind not in _PIL_PROCESSORS:
        raise InputError(
            f"{name} is unsupported: it needs a {named}, and compjax follows the processors of "
            f"{', '.join(_PIL_PROCESSORS)} and DINOv3. Pass compjax.embed a function instead."
        )
    try:
        # The library fills in defaults, and knows what a bare number means as a size.
        processor = getattr(transformers(), f"{kind}ImageProcessorPil").from_dict(dict(settings))
        return _preprocessing(processor, shape.vision.image, in_float)
    except (ValueError, TypeError) as error:
        raise InputError(f"The image processor of {name} is invalid ({error}). Mend it.") from error


def _preprocessing(processor: Any, trained: tuple[int, int], in_float: bool) -> Preprocessing:
    resize, size = None, trained
    if processor.do_resize:
        given = processor.size
        if given.longest_edge or not (given.shortest_edge or given.height):
            raise ValueError("size needs shortest_edge alone, or height and width")
        resize = given.shortest_edge or (given.height, given.width)
        size = resize if isinstance(resize, tuple) else (resize, resize)
    if processor.do_center_crop:
        size = processor.crop_size.height, processor.crop_size.width
    else:
        resize = size  # A batch needs one shape, whatever the pictures' proportions.
    moments = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (tuple(np.broadcast_to(np.asarray(m, float), 3).tolist()) for m in moments)
    resample = Image.Resampling(int(processor.resample)).name.lower()
    scale = processor.rescale_factor if processor.do_rescale else 1.0
    return Preprocessing(resize, size, resample, in_float, scale, mean, std)
