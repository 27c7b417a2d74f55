"""An encoder made of a checkpoint's towers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from PIL import Image

from compjax import compiling, limits
from compjax.encoders import checkpoint
from compjax.encoders.architecture import read_architecture
from compjax.encoders.encoder import Batched
from compjax.encoders.hub import ModelFiles
from compjax.encoders.initialisation import initial
from compjax.encoders.outputs import Choice, Offer
from compjax.encoders.preprocessing import read_preprocessing
from compjax.encoders.tokens import tokenize
from compjax.encoders.towers import empty_towers, parameters
from compjax.messages import InputError

# A CPU is fastest with a small batch on each core, which stays in its cache.
_TOKENS_A_CPU_BATCH = 600
_TOKENS_AN_ACCELERATOR_BATCH = 16_384
_PROMPTS_A_BATCH = 16


class Transformer(Batched):
    """Options are checked when it is made; weights are read when they are first needed."""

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
        self._files = files
        self._dtype = dtype
        self._seed = random_init
        self.architecture = read_architecture(files.config, files.name)
        vision = self.architecture.vision
        offer = Offer(vision.stack.depth, vision.pools)
        self.outputs = list(choice.numbered(files.name, offer))
        self.makers = offer.makers
        if self.architecture.text is not None:
            self.text_output = vision.stack.depth, "projected"
        if size is not None and any(size % side for side in vision.patch):
            side = max(vision.patch)
            raise InputError(
                f"--size {size} would cut off pixels: {files.name} has patches of {side}. Use a "
                f"multiple, such as {max(1, round(size / side)) * side}."
            )
        own = read_preprocessing(files.processor_settings(), self.architecture, files.name)
        self.preprocessing = own.adjusted(size, crop=crop)
        self._towers = empty_towers(self.architecture)
        self._readers = self._weight_readers()
        self.about = {
            "model": files.name,
            "revision": files.revision(with_weights=random_init is None),
            "random_init": random_init,
            "dtype": dtype,
            "preprocessing": asdict(self.preprocessing),
        }
        tokens = int(np.prod(np.floor_divide(self.preprocessing.size, vision.patch)))
        on_cpu = jax.default_backend() == "cpu"
        budget = _TOKENS_A_CPU_BATCH if on_cpu else _TOKENS_AN_ACCELERATOR_BATCH
        self.batch_size = min(256, max(1, budget // tokens))
        self.concurrent_batches = limits.host_cores() if on_cpu else 2
        self._loading = Lock()

    def prepare(self, picture: Image.Image) -> np.ndarray:
        return self.preprocessing.fit(picture)

    def encode(self, batch: np.ndarray) -> list[np.ndarray]:
        with self._loading:
            forward = self._vision
        features = forward(_padded(batch, self.batch_size))
        return [np.asarray(array)[: len(batch)] for array in features]

    def text_features(self, prompts: Sequence[str]) -> tuple[np.ndarray, float]:
        if self.architecture.text is None:
            return super().text_features(prompts)
        ids, read_at = tokenize(self._files, self.architecture.text, prompts)
        forward = self._compiled("text", lambda tower, *x: (tower(*x), tower.log_scale[...]))
        step = min(len(ids), _PROMPTS_A_BATCH)
        batches = [
            forward(_padded(ids[i : i + step], step), _padded(read_at[i : i + step], step))
            for i in range(0, len(ids), step)
        ]
        vectors = np.concatenate([batch for batch, _ in batches])[: len(ids)]
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit, float(np.exp(batches[0][1]))

    @cached_property
    def _vision(self) -> Callable[..., Any]:
        steps = self.preprocessing
        outputs = self.outputs

        def forward(tower: Any, batch: jax.Array) -> list[jax.Array]:
            mean = np.array(steps.mean, "float32").reshape(1, 1, 1, 3)
            std = np.array(steps.std, "float32").reshape(1, 1, 1, 3)
            return tower((batch.astype(jnp.float32) * steps.scale - mean) / std, outputs)

        return self._compiled("vision", forward)

    def _weight_readers(self) -> dict[str, Callable[[], np.ndarray]]:
        shapes = {
            name: variable.shape
            for part, tower in self._towers.items()
            for name, variable in parameters(part, tower).items()
        }
        if self._seed is None:
            return checkpoint.match(self._files.tensors(), shapes, self._files.name)
        draw = partial(initial, self.architecture, self._seed)
        return {name: partial(draw, name, shape) for name, shape in shapes.items()}

    def _compiled(self, part: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        """`forward` of the tower with its weights. These are arguments, or XLA would copy them."""
        tower = nnx.clone(self._towers[part])
        for name, variable in parameters(part, tower).items():
            dtype = jnp.dtype(self._dtype if name.endswith(".kernel") else "float32")
            variable.set_value(jax.device_put(np.asarray(self._readers[name](), dtype, order="C")))
        weights, structure = jax.tree.flatten(tower)

        @compiling.program
        def run_tower(weights: list[jax.Array], *inputs: jax.Array) -> Any:
            return forward(jax.tree.unflatten(structure, weights), *inputs)

        return partial(run_tower, weights)


def _padded(batch: np.ndarray, size: int) -> np.ndarray:
    """One shape compiles once, and gives a row the same bits wherever a batch begins."""
    return np.pad(batch, [(0, size - len(batch))] + [(0, 0)] * (batch.ndim - 1), mode="edge")
