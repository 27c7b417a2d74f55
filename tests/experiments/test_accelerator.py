import subprocess
import sys
from pathlib import Path


def test_the_accelerators_benchmark_runs_without_what_such_machines_lack(tmp_path):
    lacking = "PIL resvg_py openpyxl beartype sklearn matplotlib flax optax orbax transformers bs4"
    for name in lacking.split():
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    root = Path(__file__).parents[2]
    program = (
        f"import runpy, sys; sys.path[:0] = [{str(tmp_path)!r}];"
        "runpy.run_module('experiments.benchmarks.accelerator', None, '__main__', True)"
    )
    command = [sys.executable, "-c", program, "--quick"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "converged: all" in done.stdout
