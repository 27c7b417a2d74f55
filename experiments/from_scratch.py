"""How many dimensions do freely trained embeddings need for k concepts of n values?

Reproduces Figure 40 of Uselis, Dittadi and Oh (arXiv 2602.24264).
"""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

import jax
import numpy as np
import typer

from compjax import metrics, synthetic
from experiments import from_scratch_tables as tables
from experiments.from_scratch_tables import GEOMETRY, TARGETS, Row
from experiments.store import Arrays, output_folder, stored, write_json

# On a grid of more cells than this, the paper's 50,000 epochs take minutes for each width.
LARGE_GRID = 2000
RECIPES = {
    "CE Euclidean": ("ce", False),
    "CE spherical": ("ce", True),
    "BCE Euclidean": ("bce", False),
    "BCE spherical": ("bce", True),
}
_VALUES, _MOST_CELLS = (2, 3, 6), 100_000


class Setting(NamedTuple):
    loss: str
    spherical: bool
    concepts: int
    values: int
    epochs: int
    seeds: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.values,) * self.concepts

    @property
    def cells(self) -> np.ndarray:
        return np.array(list(np.ndindex(self.sizes)))


@lru_cache(maxsize=2)
def _trainer(setting: Setting, padded_dim: int) -> Callable[..., synthetic.FreeEmbeddings]:
    def train_seed(key: jax.Array, cells: jax.Array, dim: int) -> synthetic.FreeEmbeddings:
        return synthetic.train_embeddings(
            key,
            cells,
            sizes=setting.sizes,
            dim=padded_dim,
            loss=setting.loss,
            spherical=setting.spherical,
            epochs=setting.epochs,
            used_dim=dim,
        )

    return jax.jit(jax.vmap(train_seed, (0, None, None)))


def train(setting: Setting, dim: int) -> Arrays:
    """All seeds at one width."""
    keys = jax.vmap(jax.random.key)(np.arange(setting.seeds))
    trained = _trainer(setting, -(-dim // 8) * 8)(keys, setting.cells, dim)
    accuracy = np.asarray(trained.accuracy, float).mean(axis=1)
    print(f"{setting}, d = {dim}: accuracy {accuracy.round(4)}", file=sys.stderr)
    return {
        "embeddings": np.asarray(trained.embeddings)[..., :dim],
        "weights": np.asarray(trained.readout.weights)[..., :dim],
        "accuracy": accuracy,
    }


def _half(seeds: int) -> int:
    return -(-seeds // 2)


def _smallest(tried: dict[int, Arrays], target: str, seeds: int) -> int | None:
    """The smallest width at which that many seeds reach the target."""
    enough = (d for d, run in tried.items() if np.sum(run["accuracy"] >= TARGETS[target]) >= seeds)
    return min(enough, default=None)


def search(run: Callable[[int], Arrays], start: int, largest: int) -> dict[int, Arrays]:
    """Try widths downwards until no seed reaches 99%, and upwards until half reach 100%."""
    tried = {start: run(start)}
    while (dim := min(tried)) > 1 and _smallest(tried, "99%", 1) == dim:
        tried[dim - 1] = run(dim - 1)
    half = _half(len(tried[start]["accuracy"]))
    while (dim := max(tried)) < largest and _smallest(tried, "100%", half) is None:
        tried[dim + 1] = run(dim + 1)
    return dict(sorted(tried.items()))


def _reaching(tried: dict[int, Arrays], target: str, seeds: int, cells: np.ndarray) -> Row | None:
    """The smallest width at which that many seeds reach the target, and their mean geometry."""
    dim = _smallest(tried, target, seeds)
    if dim is None:
        return None
    good = tried[dim]["accuracy"] >= TARGETS[target]
    embeddings = tried[dim]["embeddings"][good]
    geometry = [
        (
            metrics.factorization_r2(seed, cells),
            metrics.projected_r2(seed, cells, weights),
            metrics.orthogonality(metrics.fit_factors(seed, cells)).across,
        )
        for seed, weights in zip(embeddings, tried[dim]["weights"][good], strict=True)
    ]
    means = np.array(geometry, float).mean(axis=0).tolist()
    return {"dim": dim, "seeds": int(good.sum())} | dict(zip(GEOMETRY, means, strict=True))


def _row(recipe: str, setting: Setting, out: Path) -> Row:
    def run(dim: int) -> Arrays:
        return stored(out, setting._asdict() | {"dim": dim}, partial(train, setting, dim))

    k, n = setting.concepts, setting.values
    # Two-level scores fit into 1 + k(n - 1) dimensions; the rest is room for the optimiser.
    tried = search(run, k, k * n + 2)
    if published := tables.published(recipe, n, k):
        tried = dict(sorted((tried | {published: run(published)}).items()))
    return {
        "recipe": recipe,
        "k": k,
        "n": n,
        "epochs": setting.epochs,
        "published": published,
        # Unlike the best seed's width, the median seed's does not fall as seeds are added.
        "typical": _reaching(tried, "99%", _half(setting.seeds), setting.cells),
        **{target: _reaching(tried, target, 1, setting.cells) for target in TARGETS},
        "successes": {
            dim: {name: int(np.sum(result["accuracy"] >= bar)) for name, bar in TARGETS.items()}
            for dim, result in tried.items()
        },
        "accuracy": {dim: result["accuracy"].tolist() for dim, result in tried.items()},
    }


def main(
    out: Annotated[Path, typer.Option(help="Runs found here are not repeated.")] = Path(
        "compjax-results-from-scratch"
    ),
    concepts: Annotated[int, typer.Option(min=1, max=16, help="The largest k.")] = 5,
    values: Annotated[
        list[int] | None, typer.Option(min=2, help="n; repeat for several.", show_default="2 3 6")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    epochs: Annotated[int, typer.Option(min=1)] = 50_000,
    large_epochs: Annotated[
        int, typer.Option(min=1, help=f"The most on grids of over {LARGE_GRID:,} cells.")
    ] = 10_000,
    quick: Annotated[bool, typer.Option("--quick", help="k ≤ 2, n = 3, 2,000 epochs.")] = False,
    most_cells: Annotated[
        int | None,
        typer.Option(min=2, max=_MOST_CELLS, help="Skip larger grids, and mark them as not run."),
    ] = None,
) -> None:
    """Count the seeds whose free embeddings and readout reach 99% and 100%, width by width."""
    values = sorted(set(values or _VALUES))
    if quick:
        concepts, values, epochs = min(concepts, 2), [3], 2000
    if most_cells is None and values[-1] ** concepts > _MOST_CELLS:
        raise typer.BadParameter(
            f"{concepts} concepts of {values[-1]} values make over {_MOST_CELLS:,} cells. "
            "Lower --concepts or --values, or skip such grids with --most-cells."
        )
    grids = [
        (n, k)
        for n, k in product(values, range(1, concepts + 1))
        if n**k <= (most_cells or _MOST_CELLS)
    ]
    if not grids:
        raise typer.BadParameter(f"Every grid has over {most_cells} cells. Raise --most-cells.")
    output_folder(out)
    rows = []
    for recipe, (n, k) in product(RECIPES, grids):
        length = min(epochs, large_epochs) if n**k > LARGE_GRID else epochs
        rows.append(_row(recipe, Setting(*RECIPES[recipe], k, n, length, seeds), out))
    text = tables.markdown(rows, seeds)
    write_json(out / "from-scratch.json", {"seeds": seeds, "rows": rows})
    (out / "from-scratch.md").write_text(text, encoding="utf-8")
    tables.every_width(rows, seeds).to_csv(out / "from-scratch.csv", index=False)
    tables.draw(rows, out / "from-scratch.png")
    print(text)


if __name__ == "__main__":
    typer.run(main)
