"""The shapes of data that people have. All but the demo are synthetic."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct

import compjax
from experiments.benchmarks.harness import timed

FEW = 32


class Shape(NamedTuple):
    rows: int
    dim: int
    sizes: tuple[int, ...]


class Case(NamedTuple):
    shape: Shape | None
    """None stands for the demo."""
    rule: str
    supports: int
    """Some five seconds of work for two cores."""
    checked: int
    """How many a peer is timed on, and all errors are measured on."""


CASES = {
    "1%": Case(None, "fraction:0.01", 2000, 32),
    "10%": Case(None, "fraction:0.1", 1000, 16),
    "50%": Case(None, "fraction:0.5", 256, 8),
    # Two binary concepts have four cells, so the supports are halves of the rows.
    "language": Case(Shape(4000, 4096, (2, 2)), "folds:2", 1024, 4),
    "faces": Case(Shape(10_000, 512, (2,) * 40), "fraction:0.9", 96, 2),
    "large": Case(Shape(20_000, 1024, (8, 6, 5, 4, 4)), "fraction:0.1", 320, 4),
    "wide": Case(Shape(6000, 768, (64, 68, 3, 3)), "fraction:0.1", 160, 4),
    "attributes": Case(Shape(20_000, 512, (115, 245)), "fraction:0.5", 32, 2),
}


def file_of(shape: Shape | None, folder: Path) -> Path:
    """Additive factors and noise, in a power-law spectrum. Cells repeat only where they must."""
    if shape is None:
        return compjax.demo_path()
    (rows, dim, sizes), rng = shape, np.random.default_rng(0)
    cells = rng.choice(math.prod(sizes), rows, replace=rows > math.prod(sizes))
    labels = np.stack(np.unravel_index(cells, sizes), axis=1)
    signal = sum(rng.normal(size=(n, dim))[codes] for n, codes in zip(sizes, labels.T, strict=True))
    embeddings = (signal + 2 * rng.normal(size=(rows, dim))) / np.sqrt(1 + np.arange(dim))
    # Turned, since a real spectrum does not lie along the columns.
    embeddings = dct(embeddings, norm="ortho")
    path = folder / f"{rows}x{dim}x{sum(sizes)}.npz"
    np.savez(path, embeddings=embeddings.astype(np.float32), labels=labels)
    return path


def options_of(rule: str, supports: int) -> dict[str, Any]:
    """For `analyze`: the readouts alone, which is what a peer computes."""
    return {"rule": rule, "supports": supports, "only": "readouts", "controls": 0}


def few_and_more(run: Callable[[int], object], more: int) -> list[float]:
    """The seconds of two runs, from whose difference all that is paid once drops out."""
    return [timed(partial(run, count))[0] for count in (FEW, FEW + more)]
