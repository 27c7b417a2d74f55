"""The user's own `torch.nn.Module`, read at its named layers in one pass."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from compjax.datasets.image_set import Loader
from compjax.encoders.encoder import Advance, Batched, Stream
from compjax.encoders.function import resized, resizing
from compjax.encoders.outputs import Choice
from compjax.encoders.pytorch.device import best_device, inference, to_host
from compjax.messages import InputError, unknown

_POOLS = ("mean", "cls", "last")
_WHOLE = "output"
_Inputs = dict[str | None, torch.Tensor]
"""One row's arguments by keyword. None stands for the positional one."""


class Module(Batched):
    """Only rows of one shape share a call, so nothing is padded. The module is left as it was."""

    def __init__(
        self,
        module: Any,
        choice: Choice,
        preprocess: Callable[[Any], Any] | None,
        *,
        size: int | None,
        revision: str | None,
        reads_text: bool,
    ) -> None:
        name = f"module {type(module).__name__}"
        if reads_text and preprocess is None:
            raise InputError(f"For texts, {name} needs preprocess=, such as its tokenizer.")
        self._module, self._preprocess, self._size = module, preprocess, size
        self._layers = _layers(module, choice, name)
        pools = choice.pools_among(_POOLS, name)
        self.outputs = [(layer, pool) for layer in self._layers for pool in pools]
        self.reads_text, self.repeatable = reads_text, revision is not None
        self.about = {
            "model": name,
            "revision": revision,
            "weights": _digest(module),
            "preprocessing": resizing(size),
        }
        if preprocess is not None:
            known_as = getattr(preprocess, "__name__", type(preprocess).__name__)
            self.about["preprocessing"]["preprocess"] = known_as

    def stream(self, loaders: Iterator[Loader], advance: Advance) -> Stream:
        module = self._module
        weights = list(chain(module.parameters(), module.buffers()))
        self._dtype = next((w.dtype for w in weights if w.is_floating_point()), torch.float32)
        on_host = all(weight.device.type == "cpu" for weight in weights)
        self._device = best_device() if on_host else weights[0].device
        with ExitStack() as restore:
            for part in module.modules():
                restore.callback(setattr, part, "training", part.training)
            module.eval()
            if on_host and self._device.type != "cpu":
                restore.callback(module.cpu)
                module.to(self._device)
            yield from super().stream(loaders, advance)

    def prepare(self, picture: Any) -> Any:
        return picture.text if self.reads_text else resized(picture, self._size)

    def collate(self, prepared: list[Any]) -> Any:
        """The user's `preprocess` is left to the caller's thread: tokenizers share no others."""
        return prepared

    def encode(self, batch: list[Any]) -> list[np.ndarray]:
        inputs, alike = list(map(self._inputs, batch)), defaultdict(list)
        for row, tensors in enumerate(inputs):
            alike[tuple((key, tensor.shape) for key, tensor in tensors.items())].append(row)
        parts = [self._forward([inputs[row] for row in rows]) for rows in alike.values()]
        order = np.argsort(np.concatenate(list(alike.values())))
        return [np.concatenate(output)[order] for output in zip(*parts, strict=True)]

    def _inputs(self, row: Any) -> _Inputs:
        if self._preprocess is None:
            return {None: torch.from_numpy(np.array(row)).permute(2, 0, 1) / 255}
        given = self._preprocess(row)
        try:
            if not isinstance(given, Mapping):
                return {None: _tensor(given)}
            # The processors of transformers put even one row into a batch.
            tensors = {key: _tensor(value) for key, value in given.items()}
            return {k: t[0] if t.ndim > 1 and len(t) == 1 else t for k, t in tensors.items()}
        except (TypeError, ValueError):
            raise InputError(
                f"preprocess returned {type(given).__name__}. It must return a tensor, an array or "
                "a list of numbers for one row, or a dict of those."
            ) from None

    def _forward(self, rows: list[_Inputs]) -> list[np.ndarray]:
        features: dict[tuple[str, str], np.ndarray] = {}

        def record(layer: str, part: Any, arguments: Any, result: Any) -> None:
            for output in self.outputs:
                if output[0] != layer:
                    continue
                if output in features:
                    raise InputError(f"The layer {layer!r} runs twice in a pass. Name another.")
                features[output] = to_host(_pooled(result, *output, len(rows)))

        with ExitStack() as hooks, inference(self._device, len(rows)):
            for layer, part in self._layers.items():
                hooks.enter_context(part.register_forward_hook(partial(record, layer)))
            batch: dict[Any, torch.Tensor] = {
                key: torch.stack([row[key] for row in rows]) for key in rows[0]
            }
            for key, tensor in batch.items():
                dtype = self._dtype if tensor.is_floating_point() else None
                batch[key] = tensor.to(self._device, dtype)
            self._module(batch[None]) if None in batch else self._module(**batch)
        if idle := [output[0] for output in self.outputs if output not in features]:
            raise InputError(f"The layer {idle[0]!r} does not run in a pass. Name another.")
        return [features[output] for output in self.outputs]


def _layers(module: Any, choice: Choice, name: str) -> dict[str, Any]:
    """'all' is the module's children, and the entries of those that are lists."""
    known = dict(module.named_modules(remove_duplicate=False))
    known.setdefault(_WHOLE, known[""])
    children = []
    for child, part in module.named_children():
        listed = isinstance(part, torch.nn.ModuleList | torch.nn.ModuleDict)
        children += (
            [f"{child}.{entry}" for entry, _ in part.named_children()] if listed else [child]
        )
    asked = [n for layer in choice.layers for n in (children if layer == "all" else [layer])]
    for layer in asked:
        if layer not in known:
            raise unknown(f"layer of {name}:", layer, filter(None, known))
    return {layer: known[layer] for layer in asked} or {_WHOLE: module}


def _pooled(result: Any, layer: str, pool: str, rows: int) -> torch.Tensor:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, tuple | list) and result:
        result = result[0]
    if not isinstance(result, torch.Tensor) or result.ndim < 2 or len(result) != rows:
        found = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        raise InputError(
            f"For {rows} rows, the layer {layer!r} gives {found}. It needs a tensor with the batch "
            "first. Name another layer, or pass a function that returns a dict of features."
        )
    if pool == "mean":
        axes = (1,) if result.ndim == 3 else tuple(range(2, result.ndim))
        return result.float().mean(axes) if axes else result
    if result.ndim != 3:
        raise InputError(
            f"--pool {pool} needs (batch, tokens, width), and the layer {layer!r} gives "
            f"{tuple(result.shape)}. Use mean."
        )
    return result[:, 0 if pool == "cls" else -1]


def _tensor(values: Any) -> torch.Tensor:
    return values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values))


def _digest(module: Any) -> str:
    digest = hashlib.sha256()
    for name, weight in module.state_dict().items():
        if isinstance(weight, torch.Tensor) and not weight.is_meta:
            plain = weight.dequantize() if weight.is_quantized else weight.to_dense()
            digest.update(name.encode())
            digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"
