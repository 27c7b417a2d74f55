import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import compjax
from tests.sweep.runs import COLUMNS, EMBEDDINGS

CONFIG = """
embeddings = "x.npy"
labels = "labels.csv"
rule = "cross"
supports = 5
controls = 0
only = "readouts"
epochs = 20
readout = ["logistic", "factor", "max-margin", "paper", "mlp"]
"""


@pytest.mark.slow
def test_kept_traces_give_what_fresh_ones_do(tmp_path):
    np.save(tmp_path / "x.npy", EMBEDDINGS)
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "labels.csv", index=False)
    traces = tmp_path / "cache" / "traces"
    variables = {"JAX_COMPILATION_CACHE_DIR": str(traces.parent), "JAX_NUM_CPU_DEVICES": "2"}

    def run(out, l2):
        (tmp_path / "sweep.toml").write_text(f"{CONFIG}l2 = {l2}\n")
        command = [sys.executable, "-m", "compjax", "sweep", tmp_path / "sweep.toml", "--out", out]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {path: path.stat().st_mtime_ns for path in traces.iterdir()}

    # Another penalty runs the same code, and must not get the first one's results.
    first = run(tmp_path / "first", 1e-4)
    assert len(first) >= 5
    assert run(tmp_path / "kept", 0.3) == first
    compjax.run_sweep(tmp_path / "sweep.toml", out=tmp_path / "fresh")
    folders = [path.parent for path in (tmp_path / "kept").rglob("results.json")]
    assert len(folders) == 5
    for folder in folders:
        fresh = tmp_path / "fresh" / folder.relative_to(tmp_path / "kept")
        for key in ("transfer.accuracy", "stability.js_divergence"):
            assert compjax.load(folder)[key] == pytest.approx(compjax.load(fresh)[key], abs=1e-4)
