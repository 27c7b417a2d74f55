"""Seeded random weights for controls, at the scale of each family's own initialiser."""

import math
import zlib

import numpy as np

from compjax.encoders.architecture import Architecture, Stack


def initial(architecture: Architecture, seed: int, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Depends on the seed and the name alone: not on JAX's version, the device or the order."""
    text = architecture.text if name.startswith("text.") else None
    stack = (text or architecture.vision).stack
    constants = {
        "bias": 0.0,
        "scale": 1.0,
        "attention_gain": stack.layer_scale,
        "mlp_gain": stack.layer_scale,
        "log_scale": math.log(1 / 0.07) if architecture.family == "clip" else 0.0,
    }
    if (last := name.rpartition(".")[2]) in constants:
        return np.full(shape, constants[last], np.float32)
    part = name.removesuffix(".kernel").rpartition(".")[2]
    deviation = architecture.initial_deviation
    if architecture.family == "clip":
        deviation = _clip_deviations(stack).get(part, deviation)
    elif architecture.family == "siglip":
        deviation = _siglip_deviation(part, shape, in_head=".head." in name)
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return random.standard_normal(shape, np.float32) * np.float32(deviation)


def _clip_deviations(stack: Stack) -> dict[str, float]:
    unit = stack.width**-0.5
    return {
        **dict.fromkeys(("query", "key", "value", "down"), unit * (2 * stack.depth) ** -0.5),
        **dict.fromkeys(("cls", "out", "projection"), unit),
        "up": unit * 2**-0.5,
    }


def _siglip_deviation(part: str, shape: tuple[int, ...], *, in_head: bool) -> float:
    if part in ("positions", "words", "probe"):
        return shape[1] ** -0.5
    if part in ("patches", "projection") or (in_head and part == "out"):
        # LeCun's scale. transformers widens it to make up for a truncation that never bites.
        return shape[0] ** -0.5 / 0.8796
    # Glorot's scale. The head draws its three inputs as one matrix.
    stacked = 3 if in_head and part in ("query", "key", "value") else 1
    return (2 / (shape[0] + stacked * shape[1])) ** 0.5
