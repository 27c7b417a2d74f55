"""Does training towards additive, orthogonal embeddings make readouts transfer?

Uselis, Dittadi and Oh (arXiv 2602.24264) show that the two go together. Here a small encoder is
trained on half of two concepts' combinations, with and without each term of `geometry_penalty`.
"""

import sys
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import linen as nn
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import stats

from compjax import concepts, datasets, metrics, readouts
from compjax.metrics import Interval
from experiments.findings import Findings
from experiments.store import Arrays, output_folder, stored

TASKS = {"sprites": (6, 6), "roles": (8, 8)}
# Which of (additivity, orthogonality) each arm adds to the cross-entropy.
ARMS = {"additivity": (1, 0), "orthogonality": (0, 1), "both": (1, 1)}
WEIGHTS = (0.1, 1.0, 10.0)
READOUTS = ("own head", "factor")
GEOMETRY = ("r2", "additivity", "cosine")
TRAINED, VALIDATION, SCORED = range(3)
_SIDE, _SHIFT, _BATCH, _WIDTH = 24, 4, 64, 32
# Each combination has this many variations. Only the first ones train, and the others are scored.
_VARIATIONS, _KNOWN = 48, 36

# The published table was made with this shrinkage.
_fit_factor = jax.jit(partial(readouts.fit_factor, shrinkage="oracle"), static_argnames="sizes")


class Run(NamedTuple):
    task: str
    seed: int
    steps: int
    additivity: float
    orthogonality: float


@cache
def pictures(task: str) -> np.ndarray:
    """(combinations, variations, shifts down, shifts across, side, side, 3)"""
    side = _SIDE + _SHIFT
    if task == "sprites":
        values = {"color": 6, "shape": 6, "size": 4, "rotation": 12, "x": 1, "y": 1}
        middle = (42 - side // 2, 42 - side // 2, 42 + side // 2, 42 + side // 2)
        small = [p.crop(middle) for p in datasets.sprites(values=values, render_size=84).images()]
    else:
        drawn = datasets.roles(repeats=_VARIATIONS, render_size=56).images()
        small = [picture.resize((side, side), Image.Resampling.LANCZOS) for picture in drawn]
    pixels = np.array(small, np.float32).reshape(-1, _VARIATIONS, side, side, 3)
    pixels = pixels[:, np.random.default_rng(0).permutation(_VARIATIONS)]
    pixels = (pixels - pixels.mean()) / pixels.std()
    return sliding_window_view(pixels, (_SIDE, _SIDE, 3), (2, 3, 4))[:, :, :, :, 0]


def split(sizes: tuple[int, ...], seed: int) -> np.ndarray:
    """Each combination's part. Half of each value's train, and a third of the rest validate."""
    rule = f"diagonal:{sizes[1] // 2},0,1"
    (trained,) = concepts.draw_supports(concepts.full_grid(sizes), rule, supports=1, seed=seed)
    parts = np.where(trained, TRAINED, SCORED)
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~trained))
    parts[others[: len(others) // 3]] = VALIDATION
    return parts


class Encoder(nn.Module):
    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """Embeddings, and the logits of a linear head for each concept."""
        for channels in (16, 32, 32):
            x = nn.relu(nn.Conv(channels, (3, 3), strides=2)(x))
        embeddings = nn.Dense(_WIDTH)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))
        return embeddings, [nn.Dense(size)(embeddings) for size in self.sizes]


class Trainer(NamedTuple):
    start: Any
    step: Any
    apply: Any


@cache
def _trainer(sizes: tuple[int, ...], steps: int) -> Trainer:
    encoder, optimiser = Encoder(sizes), optax.adam(optax.cosine_decay_schedule(3e-3, steps))

    def start(seed: int) -> Any:
        parameters = encoder.init(jax.random.key(seed), jnp.zeros((1, _SIDE, _SIDE, 3)))
        return parameters, optimiser.init(parameters)

    def loss(parameters: Any, batch: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
        embeddings, heads = encoder.apply(parameters, batch)
        errors = sum(map(optax.softmax_cross_entropy_with_integer_labels, heads, labels.T))
        penalty = metrics.geometry_penalty(embeddings, labels, sizes=sizes)
        return jnp.mean(errors) + weights @ jnp.array(penalty)

    def step(parameters: Any, moments: Any, *batch: jax.Array) -> Any:
        updates, moments = optimiser.update(jax.grad(loss)(parameters, *batch), moments)
        return optax.apply_updates(parameters, updates), moments

    return Trainer(jax.jit(start), jax.jit(step), jax.jit(encoder.apply))


def train(run: Run) -> Arrays:
    """Accuracy by readout and combination, and the geometry of the whole grid.

    One seed has the same split, start and batches, whatever the penalty.
    """
    sizes, pixels = TASKS[run.task], pictures(run.task)
    cells, trained = concepts.full_grid(sizes), np.flatnonzero(split(sizes, run.seed) == TRAINED)
    trainer, rng = _trainer(sizes, run.steps), np.random.default_rng([run.seed, 1])

    def shifted(combinations: np.ndarray, variations: np.ndarray) -> np.ndarray:
        return pixels[
            combinations, variations, *rng.integers(_SHIFT + 1, size=(2, len(variations)))
        ]

    state, weights = trainer.start(run.seed), np.array([run.additivity, run.orthogonality])
    # Not a `scan`, within which a CPU's convolutions are ten times slower.
    for _ in range(run.steps):
        chosen = rng.choice(trained, _BATCH)
        batch = shifted(chosen, rng.integers(_KNOWN, size=_BATCH))
        state = trainer.step(*state, batch, cells[chosen], weights)

    combinations, variations = concepts.full_grid((len(cells), _VARIATIONS)).T
    outputs = trainer.apply(state[0], shifted(combinations, variations))
    (embeddings, heads), labels = jax.device_get(outputs), cells[combinations]
    known, fresh = np.isin(combinations, trained) & (variations < _KNOWN), variations >= _KNOWN
    factor = jax.device_get(_fit_factor(embeddings[known], labels[known], sizes=sizes))
    factor_heads = np.split(embeddings @ factor.weights.T + factor.bias, sizes[:1], axis=1)
    guesses = np.array([[head.argmax(axis=1) for head in each] for each in (heads, factor_heads)])
    right = (guesses == labels.T).mean(axis=1)[:, fresh].reshape(len(READOUTS), len(cells), -1)
    means = embeddings[fresh].reshape(len(cells), -1, _WIDTH).mean(axis=1)
    print(f"Trained {run}", file=sys.stderr)
    return {
        "accuracy": right.mean(axis=2),
        "r2": np.array(metrics.factorization_r2(means, cells)),
        "additivity": np.array(metrics.geometry_penalty(means, cells).additivity),
        "cosine": np.array(metrics.orthogonality(metrics.fit_factors(means, cells)).across),
    }


def over_seeds(values: np.ndarray) -> Interval:
    """The mean, with Student's 95% interval. For a paired one, pass each seed's difference."""
    mean, half = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return Interval(float(mean), float(mean - half), float(mean + half))


def figures_of(runs: list[list[Arrays]], parts: np.ndarray, readout: int) -> Arrays:
    """For each seed, the figures of its run that does best on its validation combinations."""
    rows = []
    for tried, part in zip(runs, parts, strict=True):
        accuracies = [run["accuracy"][readout] for run in tried]
        best = int(np.argmax([accuracy[part == VALIDATION].mean() for accuracy in accuracies]))
        seen, unseen = (accuracies[best][part == which].mean() for which in (TRAINED, SCORED))
        rows.append((seen, unseen, *(tried[best][name] for name in GEOMETRY)))
    return dict(zip(("seen", "unseen", *GEOMETRY), np.array(rows).T, strict=True))


def compare(task: str, seeds: int, steps: int, weights: tuple[float, ...], out: Path) -> Findings:
    parts, findings = np.array([split(TASKS[task], seed) for seed in range(seeds)]), Findings()

    def runs(terms: tuple[int, int], tried: tuple[float, ...]) -> list[list[Arrays]]:
        return [
            [
                stored(out, run._asdict(), partial(train, run))
                for run in (Run(task, seed, steps, w * terms[0], w * terms[1]) for w in tried)
            ]
            for seed in range(seeds)
        ]

    plain = runs((0, 0), (0.0,))

    def row(arm: str, readout: int, tried: tuple[float, ...], weight: str) -> dict[str, Any]:
        figures = figures_of(runs(ARMS[arm], tried) if tried else plain, parts, readout)
        if tried or readout:
            # A penalty is set against the plain encoder with the same readout, and the plain
            # encoder's factor readout against its own head.
            base = figures_of(plain, parts, readout if tried else 0)
            figures["gain"] = figures["unseen"] - base["unseen"]
        about = {"data": task, "readout": READOUTS[readout], "penalty": arm, "weight": weight}
        return about | {name: over_seeds(values) for name, values in figures.items()}

    both = range(len(READOUTS))
    findings.tables["Weight chosen on validation combinations"] = [
        row(arm, readout, *((weights, "chosen") if arm in ARMS else ((), "0")))
        for readout, arm in product(both, ("none", *ARMS))
    ]
    findings.tables["Each weight"] = [
        row(arm, readout, (w,), f"{w:g}") for readout, arm, w in product(both, ARMS, weights)
    ]
    return findings


def main(
    out: Annotated[Path, typer.Option(help="Runs found here are not repeated.")] = Path(
        "compjax-results-intervention"
    ),
    seeds: Annotated[int, typer.Option(min=2)] = 8,
    steps: Annotated[int, typer.Option(min=1)] = 400,
    quick: Annotated[
        bool, typer.Option("--quick", help="Sprites, 2 seeds, 30 steps: too small to judge by.")
    ] = False,
) -> None:
    """Train with and without each term of the penalty, and score unseen combinations."""
    output_folder(out)
    findings = Findings()
    seeds, steps, weights = (2, 30, WEIGHTS[1:]) if quick else (seeds, steps, WEIGHTS)
    for task in ["sprites"] if quick else TASKS:
        found = compare(task, seeds, steps, weights, out)
        for title, rows in found.tables.items():
            findings.tables.setdefault(title, []).extend(rows)
    chosen = next(iter(findings.tables.values()))
    for arm in ("none", *ARMS):
        cause = f"The penalty ({arm})" if arm in ARMS else "The factor readout"
        gains = [row for row in chosen if row["penalty"] == arm and "gain" in row]
        findings.claim(
            f"{cause} raises accuracy on unseen combinations",
            {f"{row['data']} ({row['readout']})": row["gain"] for row in gains},
        )
    findings.save(out, "intervention", {})
    print(findings.markdown({}))


if __name__ == "__main__":
    typer.run(main)
