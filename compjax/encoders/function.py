"""The user's function from a batch of pictures or texts to features."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image

from compjax.encoders.encoder import Batched
from compjax.inputs.formats.arrays import as_array
from compjax.messages import InputError, check_known, listing

_POOL = "function"


class Function(Batched):
    """From uint8 (batch, height, width, 3), or a list of strings, to (batch, width) arrays.

    Unless `layers` names them, the keys of a dict of layers are known only after the first batch,
    which then changes `outputs`.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        layers: Sequence[str],
        size: int | None,
        revision: str | None,
        reads_text: bool,
    ) -> None:
        self.function, self.size, self.reads_text = function, size, reads_text
        named = [] if "all" in layers else [int(n) if n.isdecimal() else n for n in layers]
        self.outputs = [(layer, _POOL) for layer in dict.fromkeys(named or [0])]
        self._by_name = bool(named)
        self._first: tuple[Any, list[np.ndarray]] | None = None
        self.repeatable = revision is not None
        self.about = {
            "model": f"function {getattr(function, '__name__', type(function).__name__)}",
            "revision": revision,
            "preprocessing": resizing(size),
        }

    def prepare(self, picture: Any) -> Any:
        return picture.text if self.reads_text else np.asarray(resized(picture, self.size))

    def collate(self, prepared: list[Any]) -> Any:
        return prepared if self.reads_text else super().collate(prepared)

    def encode(self, batch: Any) -> list[np.ndarray]:
        # A run that has learnt the layers starts again, and need not pay for this batch twice.
        first, self._first = self._first, None
        if first is not None and first[0] == _contents(batch):
            return first[1]
        contents = None if self._by_name else _contents(batch)
        result, model = self.function(batch), self.about["model"]
        if not isinstance(result, Mapping):
            if self._by_name:
                raise InputError(
                    f"--layer does not apply to a function that returns one array, as {model} "
                    "does. Leave it out, or return a dict of layers."
                )
            return [self._checked(result, len(batch), "")]
        if not result:
            raise InputError(f"{model} returned an empty dict. Give it an array for each layer.")
        if not self._by_name:
            self.outputs = [(int(k) if isinstance(k, Integral) else str(k), _POOL) for k in result]
        returned = {str(key): value for key, value in result.items()}
        names = [str(layer) for layer, _ in self.outputs]
        check_known(f"layer of {model}:", *names, among=returned)
        features = [self._checked(returned[n], len(batch), f" as {listing([n])!r}") for n in names]
        if not self._by_name:
            self._by_name, self._first = True, (contents, features)
        return features

    def _checked(self, result: Any, rows: int, layer: str) -> np.ndarray:
        features = as_array(result, f"the result of {self.about['model']}")
        numeric = np.can_cast(features.dtype, np.float64)
        if not numeric or features.ndim != 2 or len(features) != rows or not features.size:
            raise InputError(
                f"For {rows} rows, {self.about['model']} returned {features.dtype} of shape "
                f"{features.shape}{layer}. It must return numbers of shape ({rows}, width)."
            )
        return features.astype(np.float32)


def resized(picture: Image.Image, size: int | None) -> Image.Image:
    return picture if size is None else picture.resize((size, size), Image.Resampling.BICUBIC)


def resizing(size: int | None) -> dict[str, Any]:
    """What `resized` does, for the record."""
    return {"size": [size] * 2, "resample": "bicubic"} if size else {}


def _contents(batch: Any) -> Any:
    return tuple(batch) if isinstance(batch, list) else (batch.shape, batch.tobytes())
