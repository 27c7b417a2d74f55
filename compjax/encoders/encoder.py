"""What embedding needs of an encoder, and the two that have no tower."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from compjax import limits
from compjax.datasets.image_set import Loader
from compjax.datasets.pictures import as_picture
from compjax.io.arrays import as_array
from compjax.messages import InputError
from compjax.threads import ahead

_MOST_DECODERS = 16


class Encoder(ABC):
    """Pictures in, features out. `compjax.encoders.load` makes one.

    Its public parts are `features`, `text_features`, `outputs` and `about`.
    """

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

    def features(self, images: Iterable[Any]) -> dict[tuple[int, str], np.ndarray]:
        """Features by (layer, pooling) of PIL images or channels-last arrays, in memory."""
        # Converted here, because a PIL image that is not loaded yet cannot be shared by threads.
        batches = list(self.stream(as_picture(image).copy for image in images))
        if not batches:
            raise InputError("There are no images. Give at least one.")
        joined = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self.outputs, joined, strict=True))

    def stream(self, loaders: Iterator[Loader]) -> Generator[list[np.ndarray], None, None]:
        """Each batch's features, while later batches are decoded."""
        batches = iter(lambda: list(islice(loaders, self.batch_size)), [])
        decoders = min(limits.host_cores(), _MOST_DECODERS)
        with closing(ahead(self._batch, batches, decoders)) as prepared:
            if self.concurrent_batches == 1:
                # On the caller's thread: a user's function may rely on it, as torch.no_grad does.
                yield from map(self.encode, prepared)
            else:
                yield from ahead(self.encode, prepared, self.concurrent_batches)

    def _batch(self, loaders: list[Loader]) -> np.ndarray:
        prepared = [self.prepare(load()) for load in loaders]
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
        size, box = (self.size, self.size), Image.Resampling.BOX
        return np.dstack([np.asarray(b.convert("F").resize(size, box)) for b in picture.split()])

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
