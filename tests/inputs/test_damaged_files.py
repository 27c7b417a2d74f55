"""Whatever a file holds, reading it gives data or one message."""

import faulthandler

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from compjax import InputError, Settings
from compjax.inputs.dataset import read_dataset
from tests.references import full_grid, named

pytestmark = pytest.mark.slow

LABELS = full_grid((3, 2), repeats=2)
NUMBERS = np.random.default_rng(0).normal(size=(12, 3))
ODD = [
    *("", " ", "\0", '"', "\n", ",", ";", "\t", "#", "=1+1", "nan", "inf", "-", "1e999", "1,5"),
    *("[1, 2]", "[", "١٢", "색", "\ud800", "9" * 400, "1.000,5", "sep=", "e1", "\x1b[2J", "²"),
]


@pytest.fixture(autouse=True)
def _end_a_hang():
    faulthandler.dump_traceback_later(900, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def outcome(embeddings, labels):
    try:
        dataset = read_dataset(embeddings, labels, Settings())
    except InputError as error:
        return "refused" if len(str(error)) < 2000 else "unreadable message"
    assert np.isfinite(dataset.embeddings).all()
    assert len(dataset.embeddings) == len(dataset.targets.labels)
    return "read"


def write(path):
    table = pd.DataFrame(named(LABELS) | {f"e{i}": NUMBERS[:, i] for i in range(3)})
    {
        ".npy": lambda: np.save(path, NUMBERS),
        ".npz": lambda: np.savez_compressed(path, embeddings=NUMBERS, labels=LABELS),
        ".safetensors": lambda: save_file({"embeddings": NUMBERS, "labels": LABELS}, path),
        ".parquet": lambda: table.to_parquet(path),
        ".xlsx": lambda: table.to_excel(path),
        ".csv": lambda: table.to_csv(path),
    }[path.suffix]()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "parquet", "xlsx", "csv"])
def test_cut_off_and_corrupted_files(suffix, tmp_path):
    path, rng = tmp_path / f"x.{suffix}", np.random.default_rng(0)
    write(path)
    whole, labels = path.read_bytes(), named(LABELS) if suffix == "npy" else None
    outcomes = {outcome(path, labels)}
    for trial in range(90):
        data, place = bytearray(whole), rng.integers(len(whole))
        data[place : [None, place + 1, place + 20][trial % 3]] = rng.bytes(trial % 3)
        path.write_bytes(data)
        outcomes.add(outcome(path, labels))
    assert outcomes == {"read", "refused"}


def test_wrong_shapes_and_types(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    keys = [
        *("embeddings", "labels", "concepts", "values_color", "ordered", "row_ids", "groups"),
        *("continuous", "continuous_names", "domain", "domain_names", "provenance"),
        *("format_version", "text_color", "prompts_color", "logit_scale"),
    ]
    shapes = [(), (0,), (1,), (2,), (3,), (12,), (12, 0), (12, 1), (12, 2), (3, 3), (12, 2, 2)]
    kinds = ["f4", "f2", "i1", "u8", "?", "c8", "U3", "S3", "M8[s]", "m8[s]", "V2", "i4,i4", "O"]
    good = {"embeddings": NUMBERS, "labels": LABELS, "concepts": np.array(["color", "shape"])}
    for _ in range(500):
        shape = shapes[rng.integers(len(shapes))]
        odd = np.asarray(rng.integers(0, 3, shape, np.int16)).astype(rng.choice(kinds))
        np.savez(tmp_path / "x.npz", **(good | {str(rng.choice(keys)): odd}))
        outcomes.add(outcome(tmp_path / "x.npz", None))
        if rng.random() < 0.3:
            outcomes |= {outcome(odd, LABELS), outcome(NUMBERS, odd), outcome(NUMBERS, {"a": odd})}
    assert outcomes == {"read", "refused"}


def test_odd_text(tmp_path):
    rng, outcomes, path = np.random.default_rng(0), set(), tmp_path / "x.csv"
    for _ in range(200):
        cells = np.array([["color", "shape"], *LABELS.astype(str)], object)
        for _ in range(rng.integers(1, 6)):
            cells[rng.integers(13), rng.integers(2)] = ODD[rng.integers(len(ODD))]
        lines = "\n".join(map(str(rng.choice([*",;\t"])).join, cells))
        path.write_text(lines, rng.choice(["utf-8", "utf-16", "cp1252"]), errors="replace")
        columns = dict(zip(cells[0], cells[1:].T, strict=True))
        outcomes |= {outcome(NUMBERS, path), outcome(path, None), outcome(NUMBERS, columns)}
    assert outcomes == {"read", "refused"}
