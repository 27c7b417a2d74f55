"""What embedding needs of an encoder, and the control that has no network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Set
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from compjax import limits
from compjax.datasets.image_set import Loader
from compjax.datasets.pictures import as_pictures
from compjax.datasets.text_set import Passage
from compjax.encoders.outputs import Output
from compjax.messages import InputError
from compjax.threads import ahead

_MOST_DECODERS = 16
Stream = Generator[list[np.ndarray], None, None]
"""For one run of rows after another, a (rows, width) array for each of `outputs`."""
Advance = Callable[[int], object]
"""Is told of each batch's number of rows, as soon as it is done."""


class Encoder(ABC):
    """Pictures or texts in, features out. `compjax.encoders.load` makes one.

    Its public parts are `features`, `text_features`, `outputs` and `about`.
    """

    outputs: list[Output]
    """The (layer, pooling) of each kind of feature that it gives."""
    about: dict[str, Any]
    """What all of its features depend on, as it is recorded in an embeddings file."""
    makers: Set[Output] = frozenset()
    """The outputs that are the embedding which the model's makers mean."""
    raw: bool = False
    """Whether hidden states are pooled as their library returns them."""
    reads_text: bool = False
    text_output: Output | None = None
    """The kind of feature that shares a space with `text_features`, if any does."""
    repeatable: bool = True
    """Whether `about` fixes the features, so that an earlier run's can be kept."""
    batch_size: int = 32

    @abstractmethod
    def stream(self, loaders: Iterator[Loader], advance: Advance) -> Stream:
        """The rows' features, in their order."""

    def steps(self, output: Output) -> dict[str, Any]:
        """What this output depends on beyond `about`, such as a start token."""
        return {}

    def read_spans(self) -> None:
        """Get ready for texts of which only a span is pooled. This may change `outputs`."""
        raise InputError(
            f"--span needs a language model's tokens, and {self.about['model']} gets whole "
            "texts. Leave it out, or name a model in the format of transformers."
        )

    def check(self, loaders: Iterator[Loader]) -> None:  # noqa: B027 - most can encode any row
        """Refuse, before any work, the rows that it cannot encode."""

    def features(self, images: Iterable[Any]) -> dict[Output, np.ndarray]:
        """Features by (layer, pooling), in memory, of PIL images, channels-last arrays or texts."""
        loaders: Iterator[Loader]
        if self.reads_text:
            texts = [] if isinstance(images, str) else list(images)
            if not texts or not all(isinstance(text, str) for text in texts):
                raise InputError(f"{self.about['model']} reads text. Give a list of strings.")
            rows = [partial(Passage, str(text), None, f"text {i}") for i, text in enumerate(texts)]
            self.check(iter(rows))
            loaders = iter(rows)
        else:
            # Converted here: a PIL image that is not loaded yet cannot be shared by threads.
            loaders = (picture.copy for picture in as_pictures(images))
        batches = list(self.stream(loaders, lambda rows: None))
        if not batches:
            raise InputError("There are no images. Give at least one.")
        joined = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self.outputs, joined, strict=True))

    def text_features(self, prompts: Sequence[str]) -> tuple[np.ndarray, float]:
        """A unit vector for each prompt, and the factor that turns cosines into logits."""
        raise InputError(
            f"{self.about['model']} has no text tower. Leave out --prompts, or use CLIP or SigLIP."
        )


class Batched(Encoder):
    """An encoder of `batch_size` rows at a time, while later batches are decoded."""

    concurrent_batches: int = 1

    @abstractmethod
    def prepare(self, picture: Any) -> Any:
        """One RGB picture, or passage, as `collate` takes it. Several threads call this at once."""

    @abstractmethod
    def encode(self, batch: Any) -> list[np.ndarray]:
        """A (rows, width) array for each of `outputs`."""

    def collate(self, prepared: list[Any]) -> Any:
        """Prepared rows as the batch that `encode` takes."""
        shapes = {array.shape[:2] for array in prepared}
        if len(shapes) > 1:
            first, second = sorted(shapes)[:2]
            raise InputError(
                f"The pictures differ in size, such as {first} and {second}. Give size=, and they "
                "are all resized to that."
            )
        return np.stack(prepared)

    def stream(self, loaders: Iterator[Loader], advance: Advance) -> Stream:
        with closing(self._encoded(loaders)) as batches:
            for features in batches:
                advance(len(features[0]))
                yield features

    def _encoded(self, loaders: Iterator[Loader]) -> Stream:
        batches = iter(lambda: list(islice(loaders, self.batch_size)), [])
        decoders = min(limits.host_cores(), _MOST_DECODERS)
        with closing(ahead(self._batch, batches, decoders)) as prepared:
            if self.concurrent_batches == 1:
                # On the caller's thread: a user's function may rely on it, as torch.no_grad does.
                yield from map(self.encode, prepared)
            else:
                yield from ahead(self.encode, prepared, self.concurrent_batches)

    def _batch(self, loaders: list[Loader]) -> Any:
        return self.collate([self.prepare(load()) for load in loaders])


class Pixels(Batched):
    """The control with no network: RGB values from 0 to 1, averaged over blocks."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.outputs = [(0, "pixels")]
        self.about = {"model": "pixels", "preprocessing": {"size": [size] * 2, "resample": "box"}}

    def prepare(self, picture: Image.Image) -> np.ndarray:
        # In float: rounding the averages would lose the position of small objects.
        size = (self.size, self.size)
        bands = [band.convert("F").resize(size, Image.Resampling.BOX) for band in picture.split()]
        return np.dstack([np.asarray(band) for band in bands])

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        return [batch.reshape(len(batch), -1) / np.float32(255)]
