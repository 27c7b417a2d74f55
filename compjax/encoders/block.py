"""The one transformer block, which every vision and text tower is made of."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax import Array
from jaxtyping import Float

from compjax.encoders.architecture import Stack
from compjax.encoders.positions import Rotation, rotate
from compjax.messages import check_known

Tokens = Float[Array, "batch tokens width"]


def _exact_gelu(x: Array) -> Array:
    # jax.nn.gelu's exact form goes through erfc, which costs a CPU several times as much.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _exact_gelu,
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


class Dense(nnx.Linear):
    """Multiplies in the type of its kernel, which may be bfloat16, and sums in float32."""

    def __call__(self, inputs: Array) -> Array:  # type: ignore[override]
        kernel = self.kernel[...]
        rows = inputs.reshape(-1, inputs.shape[-1]).astype(kernel.dtype)
        outputs = jnp.matmul(rows, kernel, precision="highest", preferred_element_type=jnp.float32)
        if self.bias is not None:
            outputs += self.bias[...][None]
        return outputs.reshape(*inputs.shape[:-1], -1)


def layer_norm(stack: Stack, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # The fast variance loses digits to the few huge activations that these models have.
    return nnx.LayerNorm(stack.width, epsilon=stack.epsilon, use_fast_variance=False, rngs=rngs)


class Attention(nnx.Module):
    def __init__(self, stack: Stack, rngs: nnx.Rngs) -> None:
        self.heads = stack.heads
        self.query, self.key, self.value, self.out = (
            Dense(stack.width, stack.width, use_bias=part not in stack.unbiased, rngs=rngs)
            for part in ("query", "key", "value", "out")
        )

    def __call__(
        self,
        asking: Tokens,
        tokens: Tokens,
        *,
        rotation: Rotation | None = None,
        causal: bool = False,
    ) -> Tokens:
        query, key, value = (
            rearrange(x, "batch tokens (heads dim) -> batch heads tokens dim", heads=self.heads)
            for x in (self.query(asking), self.key(tokens), self.value(tokens))
        )
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        dtype = self.query.kernel.dtype
        product = partial(jnp.einsum, precision="highest", preferred_element_type=jnp.float32)
        query *= query.shape[-1] ** -0.5
        scores = product("bhqd,bhkd->bhqk", query.astype(dtype), key.astype(dtype))
        if causal:
            scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool)[None, None], scores, -jnp.inf)
        weights = jax.nn.softmax(scores)
        mixed = product("bhqk,bhkd->bhqd", weights.astype(dtype), value.astype(dtype))
        return self.out(rearrange(mixed, "batch heads tokens dim -> batch tokens (heads dim)"))


class Mlp(nnx.Module):
    def __init__(self, stack: Stack, rngs: nnx.Rngs) -> None:
        check_known("hidden_act in config.json:", stack.activation, among=_ACTIVATIONS)
        dense = partial(Dense, use_bias="mlp" not in stack.unbiased, rngs=rngs)
        self.activation = stack.activation
        self.gate = dense(stack.width, stack.hidden) if stack.gated else None
        self.up = dense(stack.width, stack.hidden)
        self.down = dense(stack.hidden, stack.width)

    def __call__(self, tokens: Tokens) -> Tokens:
        activate = _ACTIVATIONS[self.activation]
        if self.gate is None:
            return self.down(activate(self.up(tokens)))
        return self.down(activate(self.gate(tokens)) * self.up(tokens))


class Block(nnx.Module):
    def __init__(self, stack: Stack, rngs: nnx.Rngs) -> None:
        self.attention_norm, self.mlp_norm = layer_norm(stack, rngs), layer_norm(stack, rngs)
        self.attention, self.mlp = Attention(stack, rngs), Mlp(stack, rngs)
        self.attention_gain, self.mlp_gain = (
            None if stack.layer_scale is None else nnx.Param(jnp.ones(stack.width))
            for _ in range(2)
        )

    def __call__(
        self,
        tokens: Tokens,
        *,
        rotation: Rotation | None = None,
        causal: bool = False,
        first_only: bool = False,
    ) -> Tokens:
        """With `first_only`, just the first token comes out, which saves most of the work."""
        kept = slice(1 if first_only else None)
        normed = self.attention_norm(tokens)
        update = self.attention(normed[:, kept], normed, rotation=rotation, causal=causal)
        tokens = tokens[:, kept] + _scaled(update, self.attention_gain)
        return tokens + _scaled(self.mlp(self.mlp_norm(tokens)), self.mlp_gain)


def _scaled(update: Tokens, gain: nnx.Param | None) -> Tokens:
    return update if gain is None else update * gain[...][None, None]
