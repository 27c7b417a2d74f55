"""The vision and text towers. Their weights come from `checkpoint` or `initialisation`."""

from collections.abc import Sequence

import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from compjax.encoders import positions
from compjax.encoders.architecture import Architecture, Stack, Text, Vision
from compjax.encoders.block import Attention, Block, Dense, Mlp, Tokens, layer_norm


def _table(rows: int, width: int) -> nnx.Param | None:
    return nnx.Param(jnp.zeros((rows, width))) if rows else None


class AttentionPool(nnx.Module):
    """SigLIP's head: one learned token attends to the patches."""

    def __init__(self, stack: Stack, rngs: nnx.Rngs) -> None:
        self.probe = nnx.Param(jnp.zeros((1, stack.width)))
        self.attention, self.mlp = Attention(stack, rngs), Mlp(stack, rngs)
        self.mlp_norm = layer_norm(stack, rngs)

    def __call__(self, tokens: Tokens) -> Float[Array, "batch width"]:
        pooled = self.attention(jnp.tile(self.probe[...][None], (len(tokens), 1, 1)), tokens)
        return (pooled + self.mlp(self.mlp_norm(pooled)))[:, 0]


class VisionTower(nnx.Module):
    def __init__(self, shape: Vision, rngs: nnx.Rngs) -> None:
        stack, width = shape.stack, shape.stack.width
        self.shape = shape
        pixels = 3 * shape.patch[0] * shape.patch[1]
        self.patches = Dense(pixels, width, use_bias=shape.patch_bias, rngs=rngs)
        self.cls = _table(shape.leading > 0, width)
        self.distillation = _table(shape.leading > 1, width)
        self.registers = _table(shape.registers, width)
        learned = shape.leading + shape.grid[0] * shape.grid[1]
        self.positions = _table(0 if shape.rope_base else learned, width)
        self.first_norm = layer_norm(stack, rngs) if shape.first_norm else None
        self.blocks = nnx.List([Block(stack, rngs) for _ in range(stack.depth)])
        self.norm = layer_norm(stack, rngs)
        self.head = AttentionPool(stack, rngs) if shape.head == "attention" else None
        self.projection = (
            Dense(width, shape.projected_width, use_bias=False, rngs=rngs)
            if shape.head == "linear"
            else None
        )

    def __call__(
        self, pixels: Float[Array, "batch height width 3"], wanted: Sequence[tuple[int, str]]
    ) -> list[Float[Array, "batch _"]]:
        """The features for each (layer, pooling). Blocks past the deepest layer do not run."""
        shape = self.shape
        grid = pixels.shape[1] // shape.patch[0], pixels.shape[2] // shape.patch[1]
        rotation = None
        if shape.rope_base:
            head_width = shape.stack.width // shape.stack.heads
            before = shape.leading + shape.registers
            rotation = positions.rotation(grid, before, head_width, shape.rope_base)
        deepest = max(layer for layer, _ in wanted)
        cls_suffices = shape.leading > 0 and (deepest, "mean") not in wanted
        states = [self._tokens(pixels, grid)]
        for layer, block in enumerate(list(self.blocks)[:deepest], start=1):
            first_only = cls_suffices and layer == deepest
            states.append(block(states[-1], rotation=rotation, first_only=first_only))
        return [self._pooled(states[layer], pool) for layer, pool in wanted]

    def _tokens(self, pixels: Array, grid: tuple[int, int]) -> Tokens:
        shape = self.shape
        covered = pixels[:, : grid[0] * shape.patch[0], : grid[1] * shape.patch[1]]
        tokens = self.patches(
            rearrange(covered, "b (h i) (w j) c -> b (h w) (c i j)", h=grid[0], w=grid[1])
        )
        extra = [t[...] for t in (self.cls, self.distillation, self.registers) if t is not None]
        before = jnp.concatenate([*extra, tokens[0, :0]])
        if self.positions is not None:
            own, table = jnp.split(self.positions[...], [shape.leading])
            before = before.at[: shape.leading].add(own)
            tokens += positions.resized(table, shape.grid, grid, antialias=shape.antialias)[None]
        tokens = jnp.concatenate([jnp.tile(before[None], (len(tokens), 1, 1)), tokens], axis=1)
        return tokens if self.first_norm is None else self.first_norm(tokens)

    def _pooled(self, tokens: Tokens, pool: str) -> Array:
        if pool == "mean":
            return self.norm(tokens[:, self.shape.leading + self.shape.registers :]).mean(axis=1)
        if self.head is not None:
            return self.head(self.norm(tokens))
        cls = self.norm(tokens[:, 0])
        return cls if pool == "cls" or self.projection is None else self.projection(cls)


class TextTower(nnx.Module):
    def __init__(self, shape: Text, rngs: nnx.Rngs) -> None:
        stack = shape.stack
        self.causal = shape.causal
        self.words = nnx.Param(jnp.zeros((shape.vocabulary, stack.width)))
        self.positions = nnx.Param(jnp.zeros((shape.length, stack.width)))
        self.blocks = nnx.List([Block(stack, rngs) for _ in range(stack.depth)])
        self.norm = layer_norm(stack, rngs)
        self.projection = Dense(
            stack.width, shape.projected_width, use_bias=not shape.causal, rngs=rngs
        )
        self.log_scale = nnx.Param(jnp.zeros(()))

    def __call__(
        self, ids: Int[Array, "batch tokens"], read_at: Int[Array, " batch"]
    ) -> Float[Array, "batch projected"]:
        tokens = self.words[...][ids] + self.positions[...][None, : ids.shape[1]]
        for block in self.blocks:
            tokens = block(tokens, causal=self.causal)
        return self.projection(self.norm(tokens[jnp.arange(len(ids)), read_at]))


def empty_towers(architecture: Architecture) -> dict[str, nnx.Module]:
    """'vision' and perhaps 'text', with shapes in place of weights."""

    def build() -> dict[str, nnx.Module]:
        rngs = nnx.Rngs(0)
        towers: dict[str, nnx.Module] = {"vision": VisionTower(architecture.vision, rngs)}
        if architecture.text is not None:
            towers["text"] = TextTower(architecture.text, rngs)
        return towers

    return nnx.eval_shape(build)


def parameters(name: str, tower: nnx.Module) -> dict[str, nnx.Variable]:
    """By dotted name, such as 'vision.blocks.0.mlp.up.kernel'."""
    flat = nnx.to_flat_state(nnx.state(tower))
    return {".".join(map(str, (name, *path))): variable for path, variable in flat}
