"""Latents behind random Fourier features, and an MLP that encodes those features.

This is the controlled simulation of Kutluozen, Internò and Klindt (arXiv 2610.22655).
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from compjax.numerics.stacking import matmul


def fourier_features(
    key: Array, latents: Float[Array, "rows latents"], *, count: int = 256, frequency: float = 3.0
) -> Float[Array, "rows count"]:
    """cos(latents @ Ω + b), with Ω ~ N(0, frequency²) and b ~ U[0, 2π) drawn from the key alone.

    >>> fourier_features(jax.random.key(0), jnp.zeros((5, 2))).shape
    (5, 256)
    """
    frequency_key, phase_key = jax.random.split(key)
    frequencies = frequency * jax.random.normal(frequency_key, (latents.shape[1], count))
    phases = jax.random.uniform(phase_key, (1, count), maxval=2 * jnp.pi)
    return jnp.cos(matmul(latents, frequencies) + phases)


class MLP(nnx.Module):
    """Linear, ReLU, linear; and a linear head to the targets that only training uses.

    Weights and biases start uniform within ±1 / √fan-in, as in PyTorch.
    """

    def __init__(self, inputs: int, width: int, targets: int, *, rngs: nnx.Rngs) -> None:
        self.hidden = _linear(inputs, width, rngs)
        self.output = _linear(width, width, rngs)
        self.head = _linear(width, targets, rngs)

    def __call__(self, inputs: Float[Array, "rows inputs"]) -> Float[Array, "rows width"]:
        """The features: the second layer's output."""
        return self.output(nnx.relu(self.hidden(inputs)))

    def predict(self, inputs: Float[Array, "rows inputs"]) -> Float[Array, "rows targets"]:
        """The head on the features."""
        assert self.output.bias is not None
        # Multiplying the two linear layers first spares each row a width x width product.
        weights = matmul(self.output.kernel[...], self.head.kernel[...])
        bias = self.head(self.output.bias[...][None, :])
        return matmul(nnx.relu(self.hidden(inputs)), weights) + bias


def train_mlp(
    key: Array,
    model: MLP,
    inputs: Float[Array, "rows inputs"],
    targets: Float[Array, "rows targets"],
    *,
    weight_decay: ArrayLike,
    steps: int = 2000,
    batch_size: int = 256,
    learning_rate: float = 2e-3,
) -> MLP:
    """A copy of the model after AdamW on the head's mean squared error.

    Batches are drawn with replacement. The decay is decoupled, and covers biases and head.
    `steps` and `batch_size` are static under `jit`.
    """
    graph, start = nnx.split(model)
    optimizer = optax.adamw(learning_rate, weight_decay=weight_decay)

    def error(parameters: nnx.State, rows: Array) -> Array:
        return jnp.mean((nnx.merge(graph, parameters).predict(inputs[rows]) - targets[rows]) ** 2)

    def step(state: tuple, rows: Array) -> tuple[tuple, None]:
        parameters, moments = state
        updates, moments = optimizer.update(jax.grad(error)(parameters, rows), moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), None

    batches = jax.random.randint(key, (steps, batch_size), 0, len(inputs))
    (trained, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), batches)
    return nnx.merge(graph, trained)


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    def uniform(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
        return jax.random.uniform(key, shape, dtype, -(inputs**-0.5), inputs**-0.5)

    return nnx.Linear(
        inputs,
        outputs,
        kernel_init=uniform,
        bias_init=uniform,
        precision=jax.lax.Precision.HIGHEST,
        rngs=rngs,
    )
