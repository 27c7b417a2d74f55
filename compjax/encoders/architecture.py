"""A checkpoint's config.json as the few facts that tell the families apart."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from compjax.encoders.library import detail, transformers
from compjax.messages import InputError

# By `model_type`. MetaCLIP 2 differs from CLIP in its tokenizer alone.
FAMILIES = {
    "vit": "vit",
    "deit": "vit",
    "dinov2": "dinov2",
    "dinov2_with_registers": "dinov2",
    "dinov3_vit": "dinov3",
    "clip": "clip",
    "clip_vision_model": "clip",
    "metaclip_2": "clip",
    "siglip": "siglip",
    "siglip_vision_model": "siglip",
}


@dataclass(frozen=True)
class Stack:
    """A tower's blocks, all of one shape."""

    width: int
    depth: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    gated: bool = False
    layer_scale: float | None = None
    unbiased: frozenset[str] = frozenset()
    """Which of query, key, value, out and mlp have no bias."""


@dataclass(frozen=True)
class Vision:
    stack: Stack
    patch: tuple[int, int]
    image: tuple[int, int]
    leading: int = 1
    """Tokens before the patches that have a learned position: CLS, and DeiT's distillation."""
    registers: int = 0
    rope_base: float | None = None
    antialias: bool = False
    """Whether position embeddings are smoothed when they are shrunk."""
    patch_bias: bool = True
    first_norm: bool = False
    head: Literal["linear", "attention"] | None = None
    projected_width: int = 0

    @property
    def grid(self) -> tuple[int, int]:
        return self.image[0] // self.patch[0], self.image[1] // self.patch[1]

    @property
    def pools(self) -> tuple[str, ...]:
        """The poolings that the tower has, the default first."""
        offered = {"cls": self.leading > 0, "projected": self.head is not None, "mean": True}
        return tuple(pool for pool, present in offered.items() if present)


@dataclass(frozen=True)
class Text:
    stack: Stack
    vocabulary: int
    length: int
    projected_width: int
    causal: bool
    """CLIP reads its end token under a causal mask; SigLIP its last position, under none."""


@dataclass(frozen=True)
class Architecture:
    family: str
    vision: Vision
    text: Text | None = None
    initial_deviation: float = 0.02


def read_architecture(settings: dict[str, Any], name: str) -> Architecture:
    kind = settings["model_type"]
    try:
        # Checkpoints leave out what equals the library's defaults.
        config = transformers().CONFIG_MAPPING[kind].from_dict(dict(settings))
        return _architecture(kind, config)
    except Exception as error:  # The library's validators have exceptions of their own.
        cause = detail(error)
        raise InputError(f"The config.json of {name} is invalid ({cause}). Mend it.") from error


def _architecture(kind: str, config: Any) -> Architecture:
    family = FAMILIES[kind]
    tower = getattr(config, "vision_config", config)
    vision = Vision(_stack(family, tower), _pair(tower.patch_size), _pair(tower.image_size))
    if kind == "deit":
        vision = replace(vision, leading=2)
    elif kind == "dinov2_with_registers":
        vision = replace(vision, registers=tower.num_register_tokens, antialias=True)
    elif family == "dinov3":
        vision = replace(vision, registers=tower.num_register_tokens, rope_base=tower.rope_theta)
    elif family == "clip":
        vision = replace(vision, patch_bias=False, first_norm=True)
        if tower is not config or "CLIPVisionModelWithProjection" in (config.architectures or ()):
            vision = replace(vision, head="linear", projected_width=config.projection_dim)
    elif family == "siglip":
        vision = replace(vision, leading=0)
        if getattr(tower, "vision_use_head", True):
            vision = replace(vision, head="attention", projected_width=tower.hidden_size)
    text = None
    if tower is not config and vision.head:
        words = config.text_config
        text = Text(
            _stack(family, words),
            words.vocab_size,
            words.max_position_embeddings,
            config.projection_dim if family == "clip" else words.projection_size,
            causal=family == "clip",
        )
    return Architecture(family, vision, text, getattr(tower, "initializer_range", 0.02))


def _stack(family: str, config: Any) -> Stack:
    width, activation = config.hidden_size, config.hidden_act
    gated = getattr(config, "use_gated_mlp", False)
    if family == "dinov2":
        hidden, gated = int(width * config.mlp_ratio), config.use_swiglu_ffn
        if gated:
            hidden, activation = (int(hidden * 2 / 3) + 7) // 8 * 8, "silu"
    else:
        hidden = config.intermediate_size
    biases = dict.fromkeys(("query", "key", "value"), getattr(config, "qkv_bias", True))
    if family == "dinov3":
        biases = {part: getattr(config, f"{part}_bias") for part in (*biases, "mlp")}
        biases["out"] = config.proj_bias
    if width % config.num_attention_heads:
        raise ValueError("hidden_size is no multiple of num_attention_heads")
    return Stack(
        width,
        config.num_hidden_layers,
        config.num_attention_heads,
        hidden,
        activation,
        config.layer_norm_eps,
        gated,
        config.layerscale_value if family in ("dinov2", "dinov3") else None,
        frozenset(part for part, present in biases.items() if not present),
    )


def _pair(size: Any) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
