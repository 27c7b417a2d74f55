"""A checkpoint's tensors under our names. Every key is accounted for, both ways."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from compjax.inputs.formats.arrays import StoredArray
from compjax.messages import InputError, listing

Shapes = Mapping[str, tuple[int, ...]]

# Training aids, task heads and buffers, none of which a feature passes through. SigLIP's
# logit_bias is the same for every prompt, so it moves no prediction.
_UNUSED = re.compile(
    r"(cls_|distillation_)?classifier\.(weight|bias)|(\w+\.)?pooler\.dense\.(weight|bias)"
    r"|.*\.(mask_token|position_ids)|logit_bias"
)
# Applied in order. They cover the names on the hub, and those that transformers 5 uses in memory.
_RENAMES = (
    (r"^text_model\.", "text."),
    (r"^text_projection\.|^text\.head\.", "text.projection."),
    (r"^logit_scale$", "text.log_scale"),
    (r"^visual_projection\.", "projection."),
    (r"^(?!text\.)((vision_model|vit|deit|dinov2|dinov2_with_registers|model)\.)?", "vision."),
    (r"\.((encoder|model)\.)?layers?\.(?=\d)", ".blocks."),
    (r"\.embeddings\.patch_embeddings?(\.projection)?\.", ".patches."),
    (r"\.embeddings\.(cls_token|class_embedding)$", ".cls"),
    (r"\.embeddings\.distillation_token$", ".distillation"),
    (r"\.embeddings\.register_tokens$", ".registers"),
    (r"\.embeddings\.position_embedding(s|\.weight)$", ".positions"),
    (r"\.embeddings\.token_embedding\.weight$", ".words"),
    (r"\.pre_laye?rnorm\.", ".first_norm."),
    (r"\.(layernorm_before|layer_norm1|norm1)\.", ".attention_norm."),
    (r"\.(layernorm_after|layer_norm2|norm2|(?<=head\.)layernorm)\.", ".mlp_norm."),
    (r"\.(layernorm|post_layernorm|final_layer_norm)\.", ".norm."),
    (r"\.(self_attn|attention\.attention)\.", ".attention."),
    (r"\.q_proj\.", ".query."),
    (r"\.k_proj\.", ".key."),
    (r"\.v_proj\.", ".value."),
    (r"\.attention\.(output\.dense|o_proj|out_proj)\.", ".attention.out."),
    (r"\.in_proj_", ".query+key+value."),
    (r"\.(intermediate\.dense|mlp\.fc1|mlp\.up_proj)\.", ".mlp.up."),
    (r"\.(output\.dense|mlp\.fc2|mlp\.down_proj|mlp\.weights_out)\.", ".mlp.down."),
    (r"\.gate_proj\.", ".gate."),
    (r"\.weights_in\.", ".gate+up."),
    (r"\.layer_scale1\.lambda1$", ".attention_gain"),
    (r"\.layer_scale2\.lambda1$", ".mlp_gain"),
    (r"norm\.weight$", "norm.scale"),
    (r"\.weight$", ".kernel"),
)


def match(
    stored: Mapping[str, StoredArray], shapes: Shapes, model: str
) -> dict[str, Callable[[], np.ndarray]]:
    """A reader for each of our parameters. Only headers are read here."""
    readers: dict[str, Callable[[], np.ndarray]] = {}
    strays, misshapen = [], []
    for key, array in stored.items():
        # DINOv3 without registers saves an empty tensor for them.
        if _UNUSED.fullmatch(key) or 0 in array.shape:
            continue
        names = _our_names(key)
        if any(name not in shapes or name in readers for name in names):
            strays.append(key)
            continue
        for part, name in enumerate(names):
            if not _fits(array.shape, len(names), name, shapes[name]):
                misshapen.append(f"{key} {array.shape}")
            readers[name] = partial(_converted, array, part, len(names), name, shapes[name])
    problems = {
        "no tensor for": [name for name in shapes if name not in readers],
        "tensors that no layer uses:": strays,
        "tensors of the wrong shape:": misshapen,
    }
    if found := [f"{what} {listing(keys, 4)}" for what, keys in problems.items() if keys]:
        raise InputError(
            f"The weights of {model} do not fit its config.json: it has {'; and '.join(found)}. "
            "Save the whole model again with save_pretrained, with any adapters merged."
        )
    return readers


def _our_names(key: str) -> list[str]:
    """Several, where one tensor stacks them along its first axis."""
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key, count=1)
    stacked = re.search(r"\w+(\+\w+)+", key)
    return [key.replace(stacked[0], part) for part in stacked[0].split("+")] if stacked else [key]


def _fits(stored: tuple[int, ...], parts: int, name: str, shape: tuple[int, ...]) -> bool:
    if name.endswith(".kernel"):
        return (math.prod(stored[1:]), *stored[:1]) == (shape[0], parts * shape[1])
    ours = (parts * shape[0], *shape[1:]) if shape else ()
    return [n for n in stored if n != 1] == [n for n in ours if n != 1]


def _converted(
    array: StoredArray, part: int, parts: int, name: str, shape: tuple[int, ...]
) -> np.ndarray:
    tensor = np.split(np.atleast_1d(array.read()), parts)[part].astype(np.float32, copy=False)
    # PyTorch keeps outputs on the first axis, for convolutions too.
    return tensor.reshape(shape[::-1]).T if name.endswith(".kernel") else tensor.reshape(shape)
