"""The time to a first answer: `python -m experiments.benchmarks.first_answer`.

This is the processor time, over all threads, of a default analysis of 216 rows in a new process
with nothing cached. `--against CHECKOUT` measures another version too, in turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import compjax
from experiments.benchmarks import harness, shapes
from experiments.benchmarks.shapes import Shape

_SHAPE = Shape(rows=216, dim=64, sizes=(6, 6, 6))
# It uses only what every version has.
_PROGRAM = """
import json, sys, time
import compjax
analyze = compjax.analyze
imported = time.process_time()
analyze(sys.argv[1])
answered = time.process_time()
analyze(sys.argv[1])
print(json.dumps({
    "imports": imported,
    "first analysis": answered - imported,
    "both": answered,
    "second analysis": time.process_time() - answered,
}))
"""


def processor_seconds(checkout: Path, data: Path) -> dict[str, float]:
    """Run the analysis in a new process, with the code of a checkout."""
    environment = os.environ | {
        "PYTHONPATH": str(checkout),
        "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    command = [sys.executable, "-c", _PROGRAM, str(data)]
    done = subprocess.run(command, cwd=data.parent, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"The analysis failed in {checkout}:\n{done.stderr}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--repeats", type=int, default=3, help="turns of each; the best counts")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    checkouts = {"this version": Path(compjax.__file__).parents[1]}
    if options.against:
        if not (options.against / "compjax").is_dir():
            parser.error(f"{options.against} is no checkout of compjax.")
        checkouts["the other"] = options.against.absolute()

    print(harness.hardware(()), flush=True)
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as folder:
        data = shapes.file_of(_SHAPE, Path(folder))
        for _ in range(1 if options.quick else options.repeats):
            for name, checkout in checkouts.items():
                turns[name].append(processor_seconds(checkout, data))

    best = {name: min(turns[name], key=lambda turn: turn["both"]) for name in turns}
    rows = []
    for part, ours in best["this version"].items():
        row = {"processor time": part} | {name: f"{best[name][part]:.1f} s" for name in best}
        if options.against:
            row["share"] = f"{ours / best['the other'][part]:.2f}"
        rows.append(row)
    print(f"\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
