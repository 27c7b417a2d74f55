"""One small sweep, run here or in a process of its own, and how two of them are compared."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import compjax
from compjax import compiling
from tests.references import toy

EMBEDDINGS, COLUMNS = toy()
# 37 supports fill no number of devices and no chunk.
OPTIONS = {"supports": 37, "controls": 3, "chunk_size": 4, "only": "readouts"}


def analyze(embeddings=EMBEDDINGS, labels=COLUMNS, **options):
    defaults = OPTIONS | {"keep_weights": True, "report": False}
    if "out" in options:
        defaults["checkpoint_every"] = 0
    return compjax.analyze(embeddings, labels, **(defaults | options))


def start(folder, *flags, mishap="none", devices=1):
    """`analyze`, as a command that writes to `folder / "out"`."""
    if not (folder / "x.npy").exists():
        np.save(folder / "x.npy", EMBEDDINGS)
        pd.DataFrame(COLUMNS).to_csv(folder / "labels.csv", index=False)
    arguments = ["analyze", folder / "x.npy", "--labels", folder / "labels.csv"]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    arguments += ["--keep-weights", "--checkpoint-every=0", "--no-report", "--out", folder / "out"]
    return subprocess.Popen(
        [sys.executable, "-m", "tests.sweep.mishaps", mishap, *arguments, *flags],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate()
    return process.returncode, output, errors


@contextmanager
def programs():
    """Collect one launch of each program."""
    launches = {}

    def record(launch):
        launches.setdefault(launch.signature(), launch)
        return launch.run()

    with compiling.intercepting(record):
        yield launches


def figures(analysis):
    summary = analysis.to_dict()
    return {key: summary[key] for key in summary.keys() - {"data", "settings"}}


def assert_identical(left, right):
    assert figures(left) == figures(right)
    pd.testing.assert_frame_equal(left.supports, right.supports, check_dtype=False, rtol=0, atol=0)
    pd.testing.assert_frame_equal(left.cells, right.cells, check_dtype=False, rtol=0, atol=0)
    np.testing.assert_equal(left.arrays, right.arrays)


def assert_close(left, right, embeddings=EMBEDDINGS):
    """Each fit is within 1e-3 of the optimum, so two are within 2e-3 of one another."""
    assert left["readouts.fingerprint"] == right["readouts.fingerprint"]
    assert left["readouts.converged"] == right["readouts.converged"] == left["readouts.fits"]
    for j in range(left["readouts.supports"]):
        ours, theirs = (side.weights(j).posteriors(embeddings) for side in (left, right))
        assert max(np.abs(ours[name] - theirs[name]).max() for name in ours) < 2e-3
    for section in ("transfer", "stability", "divisibility"):
        for key, value in left[section].items():
            if isinstance(value, float):
                assert abs(value - right[section][key]) < 2e-3, key
