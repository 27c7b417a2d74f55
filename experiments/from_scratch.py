"""How many dimensions do freely trained embeddings need for k concepts of n values?

Reproduces Figure 40 of Uselis, Dittadi and Oh (arXiv 2602.24264).
"""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
import typer
from matplotlib.figure import Figure

from compjax import metrics, synthetic
from experiments.benchmarks.harness import markdown_table
from experiments.store import Arrays, output_folder, stored, write_json

TARGETS = {"99%": 0.99, "100%": 1.0}
# On a grid of more cells than this, the paper's 50,000 epochs take minutes for each width.
LARGE_GRID = 2000
RECIPES = {
    "CE Euclidean": ("ce", False),
    "CE spherical": ("ce", True),
    "BCE Euclidean": ("bce", False),
    "BCE spherical": ("bce", True),
}
# Figure 40: for each n and recipe, the smallest d that reaches 99% at k = 1 to 10.
PUBLISHED = {
    2: ("2 3 3 4 5 5 6 6 7 8", "2 3 3 4 5 6 6 6 7 8", "2 3 3 4 5 5 6 6 7 8", "2 3 3 4 5 6 6 7 7 8"),
    3: (
        "2 3 3 4 5 6 7 7 8 9",
        "2 3 4 5 6 7 8 8 9 10",
        "2 3 3 5 6 8 9 7 11 11",
        "2 3 5 7 8 9 9 11 11 14",
    ),
    6: (
        "2 3 3 4 5 6 7 8 9 10",
        "2 3 4 5 7 7 8 9 10 11",
        "2 4 6 8 10 12 14 15 17 18",
        "3 4 6 9 11 13 16 17 19 21",
    ),
}
_MOST_CELLS = 100_000

Row = dict[str, Any]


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


def search(run: Callable[[int], Arrays], start: int, largest: int) -> dict[int, Arrays]:
    """Try widths downwards until no seed reaches 99%, and upwards until one reaches 100%."""
    tried = {start: run(start)}
    while (dim := min(tried)) > 1 and tried[dim]["accuracy"].max() >= min(TARGETS.values()):
        tried[dim - 1] = run(dim - 1)
    while (dim := max(tried)) < largest and all(r["accuracy"].max() < 1 for r in tried.values()):
        tried[dim + 1] = run(dim + 1)
    return dict(sorted(tried.items()))


def _reaching(tried: dict[int, Arrays], target: float, cells: np.ndarray) -> Row | None:
    """The smallest width at which a seed reaches the target, and such seeds' mean geometry."""
    dim = min((d for d, run in tried.items() if run["accuracy"].max() >= target), default=None)
    if dim is None:
        return None
    good = tried[dim]["accuracy"] >= target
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
    names = ("r2", "r2_projected", "cosine_across")
    return {"dim": dim, "seeds": int(good.sum())} | dict(zip(names, means, strict=True))


def _row(recipe: str, setting: Setting, out: Path) -> Row:
    def run(dim: int) -> Arrays:
        return stored(out, setting._asdict() | {"dim": dim}, partial(train, setting, dim))

    k, n = setting.concepts, setting.values
    # Two-level scores fit into 1 + k(n - 1) dimensions; the rest is room for the optimiser.
    tried = search(run, k, k * n + 2)
    published = PUBLISHED[n][list(RECIPES).index(recipe)].split() if n in PUBLISHED else []
    return {
        "recipe": recipe,
        "k": k,
        "n": n,
        "epochs": setting.epochs,
        "published": int(published[k - 1]) if k <= len(published) else None,
        **{name: _reaching(tried, target, setting.cells) for name, target in TARGETS.items()},
        "accuracy": {dim: result["accuracy"].tolist() for dim, result in tried.items()},
    }


def _dims(row: Row) -> str:
    found = [str(row[name]["dim"]) if row[name] else f">{max(row['accuracy'])}" for name in TARGETS]
    return " / ".join(found) + (f" ({row['published']})" if row["published"] else "")


def _geometry(row: Row) -> str:
    found = row["99%"] or {}
    values = (found.get(name, np.nan) for name in ("r2", "r2_projected", "cosine_across"))
    return " / ".join(f"{value:.2f}" if np.isfinite(value) else "-" for value in values)


def _table(rows: list[Row], cell: Callable[[Row], str]) -> str:
    lines: dict[tuple[str, int], dict[str, str]] = {}
    for row in rows:
        start = {"Recipe": row["recipe"], "n": str(row["n"])}
        lines.setdefault((row["recipe"], row["n"]), start)[f"k = {row['k']}"] = cell(row)
    return markdown_table(list(lines.values()))


def _draw(rows: list[Row], path: Path) -> None:
    figure = Figure((12, 3.3), layout="constrained")
    concepts, values = (sorted({row[key] for row in rows}) for key in "kn")
    (panels,) = figure.subplots(1, len(RECIPES), sharey=True, squeeze=False)
    for axes, recipe in zip(panels, RECIPES, strict=True):
        axes.plot(concepts, concepts, color="0.8", lw=5, label="d = k")
        for i, n in enumerate(values):
            line = [row for row in rows if (row["recipe"], row["n"]) == (recipe, n)]
            found = [row["99%"]["dim"] if row["99%"] else np.nan for row in line]
            axes.plot(concepts, found, f"C{i % 10}.-", label=f"n = {n}")
            published = [row["published"] or np.nan for row in line]
            axes.plot(concepts, published, f"C{i % 10}o", mfc="none", ms=7 + 2 * i)
        axes.plot([], [], "ko", mfc="none", label="published")
        axes.set(title=recipe, xlabel="Concepts k", xticks=concepts)
    figure.axes[0].set_ylabel("Smallest d that reaches 99%")
    figure.axes[0].legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=100)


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
) -> None:
    """Find the smallest width at which free embeddings and their readout reach 99% and 100%."""
    values = sorted(set(values or PUBLISHED))
    if quick:
        concepts, values, epochs = min(concepts, 2), [3], 2000
    if values[-1] ** concepts > _MOST_CELLS:
        raise typer.BadParameter(
            f"{concepts} concepts of {values[-1]} values make over {_MOST_CELLS:,} cells. "
            "Lower --concepts or --values."
        )
    output_folder(out)
    rows = []
    for recipe, n, k in product(RECIPES, values, range(1, concepts + 1)):
        length = min(epochs, large_epochs) if n**k > LARGE_GRID else epochs
        rows.append(_row(recipe, Setting(*RECIPES[recipe], k, n, length, seeds), out))
    tables = (
        f"The smallest d at which one of {seeds} seeds reaches 99% / 100% (published, 99%):\n\n"
        f"{_table(rows, _dims)}\n\n"
        "At the d for 99%: R² / projected, whitened R² / mean |cosine| across concepts:\n\n"
        f"{_table(rows, _geometry)}\n"
    )
    write_json(out / "from-scratch.json", {"seeds": seeds, "rows": rows})
    (out / "from-scratch.md").write_text(tables, encoding="utf-8")
    _draw(rows, out / "from-scratch.png")
    print(tables)


if __name__ == "__main__":
    typer.run(main)
