"""A probe recovers two latents from any wide MLP; only a regularised one is linear in them.

Reproduces Figures 3 and 4 and Table 1 of Kutluozen, Internò and Klindt (arXiv 2610.22655).
"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer
from flax import nnx

from compjax import metrics, synthetic
from experiments import simulation_figures
from experiments.benchmarks.harness import markdown_table
from experiments.store import Arrays, output_folder, stored, write_json

WIDTHS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
DECAYS = {"random": None, "trained": 0.0, "weight decay": 1.0}
MEASURES = {
    "forward_r2": "Forward R²",
    "reverse_r2": "Reverse R²",
    "ceiling": "Top two components' share",
    "spectral_concentration": "Spectral concentration",
    "unwhitened_concentration": "Unwhitened concentration",
    "radial_r2": "Radial transfer R²",
}
# Means over five seeds, from the authors' result tables (klindtlab/linear-probe-nullspace, MIT).
# A single number is for width 1,024; a tuple is for each of WIDTHS.
_PUBLISHED: dict[str, dict[str, float | tuple[float, ...]]] = {
    "random": {
        "forward_r2": (0.312, 0.562, 0.764, 0.941, 0.991, 0.999, 1.0, 1.0, 0.999994),
        "reverse_r2": (0.181, 0.194, 0.221, 0.202, 0.2, 0.201, 0.21, 0.207, 0.2133),
        "ceiling": 0.2579,
        "spectral_concentration": (0.159, 0.168, 0.285, 0.296, 0.307, 0.402, 0.571, 0.596, 0.7127),
        "unwhitened_concentration": (
            0.157,
            0.146,
            0.161,
            0.127,
            0.117,
            0.125,
            0.157,
            0.155,
            0.1811,
        ),
        "radial_r2": (0.15, 0.202, 0.404, 0.487, 0.688, 0.78, 0.861, 0.89, 0.8922),
    },
    "trained": {
        "forward_r2": 0.999998,
        "reverse_r2": (0.916, 0.809, 0.718, 0.709, 0.658, 0.673, 0.729, 0.701, 0.7856),
        "ceiling": 0.7967,
        "spectral_concentration": (0.956, 0.968, 0.952, 0.981, 0.992, 0.995, 0.999, 0.999, 0.983),
        "unwhitened_concentration": 0.7814,
        "radial_r2": 0.9957,
    },
    "weight decay": {
        "forward_r2": 0.99998,
        "reverse_r2": (0.997, 0.997, 0.998, 0.995, 0.997, 0.998, 0.999, 0.997, 0.9956),
        "ceiling": 0.9957,
        "spectral_concentration": 0.9999,
        "unwhitened_concentration": 0.9946,
        "radial_r2": 0.9998,
    },
}
_TRAIN_ROWS, _TEST_ROWS, _ALPHA, _INNER_RADIUS, _MESH = 8000, 2000, 1e-3, 0.8, 41

_train = jax.jit(synthetic.train_mlp, static_argnames="steps")


def published(condition: str, measure: str) -> dict[int, float]:
    values = _PUBLISHED[condition][measure]
    return dict(zip(WIDTHS, values, strict=True)) if isinstance(values, tuple) else {1024: values}


def _measure(features: np.ndarray, latents: np.ndarray) -> Arrays:
    test = np.arange(len(latents)) >= _TRAIN_ROWS
    found = metrics.linearity(features, latents, test=test, alpha=_ALPHA)
    # The probe sees the training rows near the centre, and is scored on the test rows outside.
    kept = (np.linalg.norm(latents, axis=1) >= _INNER_RADIUS) == test
    radial = metrics.linearity(features[kept], latents[kept], test=test[kept], alpha=_ALPHA)
    # Dead units lower the rank, and so shorten the spectrum.
    spectrum = np.pad(found.spectrum, (0, features.shape[1] - len(found.spectrum)))
    values = found._asdict() | {"radial_r2": radial.forward_r2, "spectrum": spectrum}
    return {name: np.asarray(values[name]) for name in (*MEASURES, "spectrum")}


def _surface(features: np.ndarray) -> np.ndarray:
    """The features of a square mesh of latents, on their top three principal components."""
    centred = features - features.mean(axis=0, keepdims=True)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1]
    return (centred @ axes).reshape(_MESH, _MESH, 3)


def run(width: int, seed: int, steps: int) -> Arrays:
    """Every measure, for each condition. The seed draws data, lift, weights and batches."""
    data_key, lift_key, model_key, batch_key = jax.random.split(jax.random.key(seed), 4)
    rows = _TRAIN_ROWS + _TEST_ROWS
    latents = np.asarray(jax.random.uniform(data_key, (rows, 2), minval=-1, maxval=1))
    mesh = np.stack(np.meshgrid(*[np.linspace(-1, 1, _MESH)] * 2), axis=2).reshape(-1, 2)
    inputs = synthetic.fourier_features(lift_key, jax.numpy.vstack([latents, mesh]))
    start = synthetic.MLP(inputs.shape[1], width, 2, rngs=nnx.Rngs(model_key))
    train = partial(_train, batch_key, start, inputs[:_TRAIN_ROWS], latents[:_TRAIN_ROWS])
    results = []
    for decay in DECAYS.values():
        model = start if decay is None else train(weight_decay=decay, steps=steps)
        features = np.asarray(model(inputs), float)
        results.append(_measure(features[:rows], latents) | {"surface": _surface(features[rows:])})
    print(f"Finished width {width}, seed {seed}.", file=sys.stderr)
    return _stack(results)


def _stack(results: list[Arrays]) -> Arrays:
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _tables(results: dict[int, Arrays]) -> str:
    widest = max(results)

    def cell(measure: str, condition: str, values: np.ndarray) -> str:
        digits = 6 if measure == "forward_r2" else 4
        mean, low, high = (f"{v:.{digits}f}" for v in (values.mean(), values.min(), values.max()))
        paper = published(condition, measure).get(widest)
        return f"{mean} [{low}, {high}]" + (f" ({paper})" if paper else "")

    summary = [
        {"Measure": title}
        | {c.capitalize(): cell(name, c, results[widest][name][:, i]) for i, c in enumerate(DECAYS)}
        for name, title in MEASURES.items()
    ]
    by_width = [
        {"Width": f"{width:,}"}
        | {
            title: " / ".join(f"{mean:.3f}" for mean in result[name].mean(axis=0))
            for name, title in MEASURES.items()
        }
        for width, result in results.items()
    ]
    return (
        f"At width {widest:,}: mean [least, most] over seeds (published mean):\n\n"
        f"{markdown_table(summary)}\n\n"
        f"Means over seeds, as {' / '.join(DECAYS)}:\n\n{markdown_table(by_width)}\n"
    )


def main(
    out: Annotated[Path, typer.Option(help="Runs found here are not repeated.")] = Path(
        "compjax-results-simulation"
    ),
    widths: Annotated[
        list[int] | None,
        typer.Option("--width", min=3, max=8192, help="Repeatable.", show_default="4 to 1024"),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    steps: Annotated[int, typer.Option(min=1)] = 2000,
    quick: Annotated[bool, typer.Option("--quick", help="Widths 8 and 64, one seed.")] = False,
) -> None:
    """Measure the linearity of random and trained MLPs on random Fourier features."""
    if quick:
        widths, seeds = widths or [8, 64], 1
    output_folder(out)

    def run_once(**settings: int) -> Arrays:
        return stored(out, settings, partial(run, **settings))

    # Each array is (seeds, conditions, ...).
    results = {
        width: _stack([run_once(width=width, seed=seed, steps=steps) for seed in range(seeds)])
        for width in sorted(set(widths or WIDTHS))
    }
    by_width = {
        width: {
            condition: {name: result[name][:, i].tolist() for name in MEASURES}
            for i, condition in enumerate(DECAYS)
        }
        for width, result in results.items()
    }
    write_json(out / "simulation.json", {"seeds": seeds, "steps": steps, "widths": by_width})
    tables = _tables(results)
    (out / "simulation.md").write_text(tables, encoding="utf-8")
    widest, conditions = results[max(results)], list(DECAYS)
    for name, figure in {
        "widths": simulation_figures.against_width(results, conditions, MEASURES, published),
        "spectra": simulation_figures.spectra(widest["spectrum"], conditions),
        "surfaces": simulation_figures.surfaces(widest["surface"][0], conditions),
    }.items():
        figure.savefig(out / f"simulation-{name}.png", dpi=100)
    print(tables)


if __name__ == "__main__":
    typer.run(main)
