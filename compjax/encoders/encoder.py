"""What embedding needs of an encoder, and the two that have no tower."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from compjax.datasets.pictures import as_picture
from compjax.io.arrays import as_array
from compjax.messages import InputError


class Encoder(ABC):
    """Pictures in, features out. `compjax.encoders.load` makes one."""

    outputs: list[tuple[int, str]]
    """The (layer, pooling) of each kind of feature that it gives."""
    about: dict[str, Any]
    """Everything that its features depend on, as it is recorded in an embeddings file."""
    text_output: tuple[int, str] | None = None
    """The kind of feature that shares a space with `text_features`, if any does."""
    repeatable: bool = True
    """Whether `about` fixes the features, so that an earlier run's can be kept."""
    batch_size: int = 32
    concurrent_batches: int = 1

    @abstractmethod
    def prepare(self, picture: Image.Image) -> np.ndarray:
        """One RGB picture as `encode` takes it. Several threads call this at once."""

    @abstractmethod
    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        """A (pictures, width) array for each of `outputs`."""

    def features(self, images: Sequence[Any]) -> dict[tuple[int, str], np.ndarray]:
        """Features by (layer, pooling) of PIL images or arrays, in memory."""
        if not len(images):
            raise InputError("There are no images. Give at least one.")
        batches = [
            self.encode(self.batch([as_picture(x) for x in images[i : i + self.batch_size]]))
            for i in range(0, len(images), self.batch_size)
        ]
        joined = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self.outputs, joined, strict=True))

    def batch(self, pictures: Iterable[Image.Image]) -> np.ndarray:
        prepared = [self.prepare(picture) for picture in pictures]
        if len(shapes := {array.shape[:2] for array in prepared}) > 1:
            first, second = sorted(shapes)[:2]
            raise InputError(
                f"The pictures differ in size, such as {first} and {second}. Give size=, and they "
                "are all resized to that."
            )
        return np.stack(prepared)

    def text_features(self, prompts: Sequence[str]) -> tuple[np.ndarray, float]:
        """A unit vector for each prompt, and the factor that turns cosines into logits."""
        raise InputError(
            f"{self.about['model']} has no text tower. Leave out --prompts, or use CLIP or SigLIP."
        )


class Pixels(Encoder):
    """The control with no network: RGB values from 0 to 1, averaged over blocks."""

    def __init__(self, size: int) -> None:
        self.size, self.outputs = size, [(0, "pixels")]
        self.about = {"model": "pixels", "preprocessing": {"size": [size] * 2, "resample": "box"}}

    def prepare(self, picture: Image.Image) -> np.ndarray:
        # In float: rounding the averages would lose the position of small objects.
        bands = [band.convert("F") for band in picture.split()]
        return np.stack([b.resize((self.size,) * 2, Image.Resampling.BOX) for b in bands], axis=-1)

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        return [batch.reshape(len(batch), -1) / np.float32(255)]


class Function(Encoder):
    """The user's function from uint8 (batch, height, width, 3) to (batch, width)."""

    def __init__(
        self, function: Callable[[np.ndarray], Any], size: int | None, revision: str | None
    ) -> None:
        self.function, self.size, self.outputs = function, size, [(0, "function")]
        self.repeatable = revision is not None
        self.about = {
            "model": f"function {getattr(function, '__name__', type(function).__name__)}",
            "revision": revision,
            "preprocessing": {"size": [size] * 2, "resample": "bicubic"} if size else {},
        }

    def prepare(self, picture: Image.Image) -> np.ndarray:
        if self.size is not None:
            picture = picture.resize((self.size,) * 2, Image.Resampling.BICUBIC)
        return np.asarray(picture)

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        features = as_array(self.function(batch), f"the result of {self.about['model']}")
        numeric = np.can_cast(features.dtype, np.float64)
        if not numeric or features.ndim != 2 or len(features) != len(batch) or not features.size:
            raise InputError(
                f"For {len(batch)} images, {self.about['model']} returned {features.dtype} of "
                f"shape {features.shape}. It must return numbers of shape ({len(batch)}, width)."
            )
        return [features.astype(np.float32)]
