"""Reading ten times the input: `python -m experiments.benchmarks.reading`.

Each reading is a fresh process. Memory is its peak, less what a reading of 100 rows took.
The search for copies is part of every reading. It is also measured alone, with each row twice.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from compjax import Settings
from compjax.inputs.copies import find_copies
from compjax.inputs.dataset import read_dataset
from experiments.benchmarks import harness

Files = tuple[Path, Path | None]
Writer = Callable[[Path, pd.DataFrame, np.ndarray], object]


def _shards(path: Path, _: pd.DataFrame, numbers: np.ndarray) -> None:
    path.mkdir()
    for number, start in enumerate(range(0, len(numbers), 50)):
        np.save(path / f"{number}.npy", numbers[start : start + 50])


def _hdf5(path: Path, ids: pd.DataFrame, numbers: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["features"], file["files"] = numbers, ids["file"].tolist()


# Those that name their rows are joined to labels in another order.
_WRITERS: dict[str, Writer] = {
    "npz with ids": lambda path, ids, x: np.savez(path, x=x, files=ids["file"].to_numpy(str)),
    "hdf5 with ids": _hdf5,
    "shards": _shards,
    "parquet with ids": lambda path, ids, x: ids.assign(x=list(x)).to_parquet(path),
    "jsonl with ids": lambda path, ids, x: ids.assign(x=list(x)).to_json(
        path, lines=True, orient="records", double_precision=4
    ),
    "csv with ids": lambda path, ids, x: ids.join(pd.DataFrame(x)).to_csv(
        path, index=False, float_format="%.4f"
    ),
    "savetxt": lambda path, _, x: np.savetxt(path, x, "%.4f"),
}


def write(folder: Path, way: str, rows: int, dim: int) -> Files:
    rng = np.random.default_rng(0)
    ids = pd.DataFrame({"file": [f"{row}.png" for row in range(rows)]})
    labels = ids.assign(color=rng.integers(8, size=rows), shape=rng.integers(5, size=rows))
    stem = folder / f"{way} {rows} by {dim}"
    files = stem.with_suffix(f".{way.split()[0]}"), stem.with_suffix(".labels")
    labels.sample(frac=1, random_state=0).to_csv(files[1], index=False)
    _WRITERS[way](files[0], ids, rng.normal(size=(rows, dim)).astype(np.float32))
    return files


def measure(warm_up: Files, files: Files) -> tuple[float, float]:
    """Seconds of processor time, and megabytes."""
    read_dataset(*warm_up, Settings())
    before, start = harness.peak_megabytes(), time.process_time()
    read_dataset(*files, Settings())
    return time.process_time() - start, harness.peak_megabytes() - before


def measure_copies(rows: int, dim: int, times: int) -> tuple[float, float]:
    """Seconds and megabytes to find the copies, where each row occurs so many times."""
    rng = np.random.default_rng(0)
    order = rng.permutation(rows) // times
    embeddings = rng.standard_normal((order.max() + 1, dim), np.float32)[order]
    cells = order % 40
    seconds = []
    for _ in range(3):
        start = time.process_time()
        find_copies(embeddings, cells, cells)
        seconds.append(time.process_time() - start)
    # The process's peak would hide so little behind the making of the input.
    tracemalloc.start()
    find_copies(embeddings, cells, cells)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(seconds), peak / 1e6


def _line(name: str, small: tuple[float, float], large: tuple[float, float]) -> dict[str, str]:
    small_seconds, small_megabytes = small
    large_seconds, large_megabytes = large
    return {
        "format": name,
        "CPU seconds": f"{small_seconds:.3f}, {large_seconds:.3f}",
        "time": f"{large_seconds / small_seconds:.1f}x",
        "megabytes": f"{small_megabytes:.1f}, {large_megabytes:.1f}",
        "memory": f"{large_megabytes / max(small_megabytes, 1):.1f}x",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--grow", choices=["rows", "dim"], default="rows")
    parser.add_argument("--formats", nargs="+", choices=list(_WRITERS), default=list(_WRITERS))
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    rows, dim = (500, 16) if options.quick else (options.rows, options.dim)
    sizes = [(rows, dim), (10 * rows, dim) if options.grow == "rows" else (rows, 10 * dim)]
    lines = []
    for way in ["csv with ids"] if options.quick else options.formats:
        with tempfile.TemporaryDirectory() as folder:
            warm_up, *inputs = (write(Path(folder), way, *size) for size in [(100, 8), *sizes])
            small, large = (harness.in_fresh_process(measure, warm_up, files) for files in inputs)
        lines.append(_line(way, small, large))
    for name, times in (("finding no copies", 1), ("finding copies", 2)):
        lines.append(_line(name, *(measure_copies(*size, times) for size in sizes)))
    shapes = " and ".join(f"{size[0]:,} x {size[1]:,}" for size in sizes)
    print(f"{harness.hardware()}\n{shapes}\n\n{harness.markdown_table(lines)}")


if __name__ == "__main__":
    main()
