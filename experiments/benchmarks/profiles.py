"""Where a support's time goes on the device: `python -m experiments.benchmarks.profiles`."""

import argparse
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

import compjax
from compjax import compiling
from compjax.numerics.products import SCOPE
from experiments.benchmarks import harness, shapes
from experiments.benchmarks.shapes import CASES

_STAGES = {"fit_chunk": "fit", "tally_chunk": "scoring"}


def _products(code: str) -> set[str]:
    """The operations of compiled code that are, or hold, one of the large products."""
    marked = rf" (?:dot|custom-call)\(.*{SCOPE}"
    computations = re.findall(r"^%(\S+) (.*?)^}", code, re.MULTILINE | re.DOTALL)
    holding = {name for name, body in computations if re.search(marked, body)}
    return {
        name
        for name, rest in re.findall(r"%(\S+) =(.*)", code)
        if re.search(marked, rest) or holding.intersection(re.findall(r"calls=%([\w.-]+)", rest))
    }


def _operations(launch: compiling.Launch) -> Iterator[tuple[str, float]]:
    """Each operation that a launch runs, with its time. Loops and branches hold others."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(launch.run())
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
        name = dict(event.stats).get("hlo_op")
        if name and not name.startswith(("while", "cond", "call")):
            yield name, event.duration_ns


def profile(path: Path, rule: str, supports: int) -> dict[str, str]:
    """Each part's share of the time of the sweep's last chunk."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    last: dict[str, compiling.Launch] = {}

    def record(launch: compiling.Launch) -> Any:
        last[launch.name] = launch
        return launch.run()

    with compiling.intercepting(record):
        analysis = compjax.analyze(path, progress=False, **shapes.options_of(rule, supports))
    times: Counter[str] = Counter()
    for name, stage in _STAGES.items():
        launch = last[name]
        products = _products(launch.jitted().lower(*launch.arguments).compile().as_text() or "")
        times.update({f"{stage}: products": 0, f"{stage}: the rest": 0})
        for operation, time in _operations(launch):
            times[f"{stage}: {'products' if operation in products else 'the rest'}"] += int(time)
    steps = analysis.supports.groupby("support")["steps"].max().mean()
    return {"steps": f"{steps:.0f}"} | {k: f"{t / times.total():.0%}" for k, t in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    # Cached code may carry the names of another version.
    jax.config.update("jax_enable_compilation_cache", False)
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for name in ["1%"] if options.quick else options.cases:
            case = CASES[name]
            # Enough that they share a start, as in a long sweep.
            supports = min(case.supports, 256)
            rows.append(
                {"case": name}
                | profile(shapes.file_of(case.shape, Path(folder)), case.rule, supports)
            )
    print(f"{harness.hardware(())}\n\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
