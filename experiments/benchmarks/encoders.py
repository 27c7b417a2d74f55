"""Images a second of one encoder, against its PyTorch model on the same cores.

    python -m experiments.benchmarks.encoders [--model NAME] [--images 32] [--rounds 3] [--quick]

Needs the `parity` extra. compjax starts from pictures; PyTorch is handed tensors that are already
preprocessed, and runs in several arrangements, of which the fastest is the peer. Loading and
compiling are left out. The contenders take turns, so that a busy machine slows them alike.
"""

import argparse
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from typing import Any

import jax
import numpy as np
from PIL import Image

from compjax import datasets, encoders
from experiments.benchmarks.harness import cores, hardware, markdown_table, timed

Contender = Callable[[list[Image.Image]], Callable[[], np.ndarray]]


def ours(name: str, dtype: str, pools: list[str] | None) -> Contender:
    encoder = encoders.load(name, dtype=dtype, pool=pools)
    return lambda pictures: lambda: encoder.features(pictures)[encoder.outputs[0]]


def pytorch_contenders(name: str) -> dict[str, Contender]:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name, attn_implementation="sdpa").eval()
    tower = getattr(model, "vision_model", model)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")

    def forward(threads: int, batch: Any) -> np.ndarray:
        torch.set_num_threads(threads)
        with torch.inference_mode():
            output = tower(pixel_values=batch)
        return (output.last_hidden_state[:, 0] if tower is model else output.pooler_output).numpy()

    def arranged(size: int, streams: int, pictures: list[Image.Image]) -> Callable[[], np.ndarray]:
        batches = processor(pictures, return_tensors="pt")["pixel_values"].split(size)
        step = partial(forward, cores() // streams)

        def run() -> np.ndarray:
            with ThreadPoolExecutor(streams) as pool:
                return np.concatenate(list(pool.map(step, batches)))

        return run

    return {
        "PyTorch, batches of 8": partial(arranged, 8, 1),
        "PyTorch, batches of 2": partial(arranged, 2, 1),
        "PyTorch, a batch of 2 on each core": partial(arranged, 2, cores()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="One round of 8 images.")
    options = parser.parse_args()
    if options.quick:
        options.images, options.rounds = 8, 1
    if min(options.images, options.rounds) < 1:
        parser.error("--images and --rounds must be 1 or more.")
    jax.config.update("jax_platforms", "cpu")

    pictures = list(datasets.roles().sample(options.images).images())
    peers = pytorch_contenders(options.model)
    default_pool = encoders.load(options.model).outputs[0][1]
    contenders = peers | {
        "compjax": ours(options.model, "float32", None),
        "compjax, with mean pooling too": ours(options.model, "float32", [default_pool, "mean"]),
        "compjax, bfloat16": ours(options.model, "bfloat16", None),
    }
    for contender in contenders.values():
        contender(pictures[:8])()
    runs = {name: contender(pictures) for name, contender in contenders.items()}
    rounds = [{name: timed(run) for name, run in runs.items()} for _ in range(options.rounds)]
    rates = {name: len(pictures) / statistics.median(r[name][0] for r in rounds) for name in runs}
    peer = max(peers, key=rates.__getitem__)
    expected = rounds[0][peer][1]
    rows = [
        {
            "Encoder": name,
            "Images a second": f"{rate:.1f}",
            "Ratio": f"{rate / rates[peer]:.2f}",
            "Error": f"{np.abs(rounds[0][name][1] - expected).max() / np.abs(expected).max():.0e}",
        }
        for name, rate in rates.items()
    ]
    print(f"{options.model}; {hardware()}, torch {metadata.version('torch')}\n")
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
