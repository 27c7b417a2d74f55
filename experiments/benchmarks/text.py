"""Texts a second of a language model, against batched PyTorch loops; and memory against rows.

    python -m experiments.benchmarks.text [--model NAME] [--texts 512] [--rounds 3] [--quick]

Needs the `torch` extra. Every contender starts from strings, and ends with the mean over tokens of
every block in NumPy. Loading is left out. The contenders take turns, so that a busy machine slows
them alike. Memory is the peak of a whole `compjax.embed` of a CSV file, in a fresh process.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

import compjax
from compjax import datasets, encoders
from experiments.benchmarks import harness

Contender = Callable[[list[str]], np.ndarray]
_COLORS = ["red", "green", "blue", "black", "white", "yellow", "purple", "turquoise"]
_OBJECTS = ["cat", "dog", "chair", "bicycle", "teapot", "giraffe", "house", "saxophone"]
_PLACES = ["on a hill", "in the rain", "at night", "by the sea"]


def grid(rows: int, template: str = "a {color} {object} {place}, seen {times} times") -> dict:
    concepts = {"color": _COLORS, "object": _OBJECTS, "place": _PLACES}
    return {"templates": template, "concepts": concepts | {"times": [*range(-(-rows // 256))]}}


def workloads(rows: int) -> dict[str, list[str]]:
    """A grid needs almost no padding. The lengths of prose are roughly log-normal."""
    sentences = list(datasets.text_grid(grid(rows)).texts())[:rows]
    random, words = np.random.default_rng(0), " ".join(sentences).split()
    lengths = random.lognormal(np.log(16), 0.6, rows).astype(int).clip(2, 150)
    return {"grid": sentences, "prose": [" ".join(random.choice(words, n)) for n in lengths]}


def pytorch_loops(name: str) -> dict[str, Contender]:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    model.config.use_cache = False
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def loop(size: int, texts: list[str]) -> np.ndarray:
        batches = []
        for start in range(0, len(texts), size):
            inputs = tokenizer(texts[start : start + size], padding=True, return_tensors="pt")
            mask = inputs["attention_mask"][..., None]
            with torch.inference_mode():
                states = model(**inputs, output_hidden_states=True).hidden_states[1:]
            batches.append(torch.stack([(s * mask).sum(1) / mask.sum(1) for s in states], 1))
        return torch.cat(batches).numpy()

    def by_length(texts: list[str]) -> np.ndarray:
        order = np.argsort([len(ids) for ids in tokenizer(texts).input_ids])
        return loop(32, [texts[row] for row in order])[np.argsort(order)]

    loops: dict[str, Contender] = {
        f"PyTorch, batches of {n}": partial(loop, n) for n in (8, 32, 128)
    }
    return loops | {"PyTorch, batches of 32, sorted by length": by_length}


def speed(name: str, rows: int, rounds: int, *, one_thread: bool) -> list[dict[str, str]]:
    import torch

    if one_thread:
        torch.set_num_threads(1)
    clock = time.process_time if one_thread else time.perf_counter
    # Raw, because the loops add no start token or prompt.
    encoder = encoders.load(name, layer="all", pool="mean", raw=True)
    peers = pytorch_loops(name)
    contenders = peers | {"compjax": lambda texts: np.stack([*encoder.features(texts).values()], 1)}
    table = {contender: {"Loop": contender} for contender in contenders}
    for title, texts in workloads(rows).items():
        for contender in contenders.values():
            contender(texts[:16])
        runs = {key: partial(contender, texts) for key, contender in contenders.items()}
        timings = [{key: _timed(run, clock) for key, run in runs.items()} for _ in range(rounds)]
        rates = {key: rows / statistics.median(t[key][0] for t in timings) for key in runs}
        peer = max((key for key in peers if "sorted" not in key), key=rates.__getitem__)
        expected = timings[0][peer][1]
        for key, rate in rates.items():
            error = np.abs(timings[0][key][1] - expected).max() / np.abs(expected).max()
            table[key] |= {
                f"{title.title()}: texts a second": f"{rate:.0f}",
                f"{title.title()}: ratio": f"{rate / rates[peer]:.2f}",
                f"{title.title()}: error": f"{error:.0e}",
            }
    return list(table.values())


def _timed(run: Callable[[], np.ndarray], clock: Callable[[], float]) -> tuple[float, np.ndarray]:
    start, result = clock(), run()
    return clock() - start, result


def memory(name: str, rows: int) -> dict[str, str]:
    texts = datasets.text_grid(grid(rows, "{color} {object} {place} {times}"))
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "texts.csv")
        texts.labels.assign(line=list(texts.texts())).to_csv(table, index=False)
        peak = harness.in_fresh_process(_peak_of_embedding, table, name)
        written = sum(path.stat().st_size for path in table.parent.glob("*.npz")) / 1e6
    return {"Texts": f"{len(texts):,}", "Files, MB": f"{written:.0f}", "Peak, MB": f"{peak:.0f}"}


def _peak_of_embedding(table: Path, name: str) -> float:
    compjax.embed(table, name, text="line", layer="all", pool="mean", out=table.with_suffix(".npz"))
    return harness.peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--texts", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the speed.")
    parser.add_argument("--memory-rows", type=int, nargs="*", default=[4096, 40_960])
    parser.add_argument(
        "--one-thread", action="store_true", help="Count CPU time, for a machine that is shared."
    )
    parser.add_argument("--quick", action="store_true", help="One round of 64 texts.")
    options = parser.parse_args()
    if options.quick:
        options.texts, options.rounds, options.memory_rows = 64, 1, [256]
    if options.texts < 1 or options.rounds < 0:
        parser.error("--texts must be 1 or more, and --rounds 0 or more.")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "transformers"))
    print(f"{options.model}; {harness.hardware()}, {versions}")
    if options.rounds:
        rates = speed(options.model, options.texts, options.rounds, one_thread=options.one_thread)
        print("\n" + harness.markdown_table(rates))
    if options.memory_rows:
        peaks = [memory(options.model, rows) for rows in options.memory_rows]
        print("\n" + harness.markdown_table(peaks))


if __name__ == "__main__":
    main()
