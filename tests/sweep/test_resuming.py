"""Whatever stops a run, the same command finishes it with the same results."""

import signal

import jax
import pytest

import compjax
from compjax.results.folder import claim
from compjax.sweep.checkpoint import FOLDER
from compjax.sweep.runner import Runner
from compjax.sweep.totals import Totals
from tests.sweep.runs import (
    COLUMNS,
    EMBEDDINGS,
    analyze,
    assert_close,
    assert_identical,
    finish,
    start,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uninterrupted():
    return analyze()


def interrupt(folder, monkeypatch, **options):
    add = Totals.absorb

    def add_until_interrupted(totals, chunk):
        if totals.supports == 8:
            raise KeyboardInterrupt
        add(totals, chunk)

    with monkeypatch.context() as patch:
        patch.setattr(Totals, "absorb", add_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            analyze(out=folder, **options)


@pytest.mark.parametrize(
    ("mishap", "secured"),
    [
        ("killed between checkpoints", 8),
        ("killed in a checkpoint", 4),
        ("killed deleting a checkpoint", 8),
        ("killed writing results", 37),
        ("disk full in a checkpoint", 4),
        ("disk full writing results", 37),
    ],
)
def test_a_run_resumes_to_exactly_the_same_results(uninterrupted, mishap, secured, tmp_path):
    code, _, errors = finish(start(tmp_path, mishap=mishap))
    if mishap.startswith("killed"):
        assert code == -signal.SIGKILL, errors
    else:
        assert code == 2, errors
        assert "Cannot write results" in errors
        assert "Traceback" not in errors
    assert not (tmp_path / "out/results.json").exists()
    resumed = analyze(tmp_path / "x.npy", tmp_path / "labels.csv", out=tmp_path / "out")
    assert resumed["settings.resumed_supports"] == secured
    assert_identical(compjax.load(tmp_path / "out"), uninterrupted)
    assert len(list((tmp_path / "out" / FOLDER).iterdir())) == 1


def test_a_run_that_is_asked_to_end_saves_first(uninterrupted, tmp_path, monkeypatch):
    absorb = Totals.absorb

    def absorb_and_terminate(totals, state):
        absorb(totals, state)
        if totals.supports == 12:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Totals, "absorb", absorb_and_terminate)
        with pytest.raises(SystemExit, match="143"):
            analyze(out=tmp_path, checkpoint_every=999)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed = analyze(out=tmp_path)
    assert resumed["settings.resumed_supports"] == 12
    assert_identical(resumed, uninterrupted)


def test_a_run_resumes_on_other_devices(uninterrupted, tmp_path, monkeypatch):
    interrupt(tmp_path / "out", monkeypatch)
    assert finish(start(tmp_path, devices=4))[0] == 0
    resumed = compjax.load(tmp_path / "out")
    assert resumed["settings.resumed_supports"] == 8
    assert_close(resumed, uninterrupted)


def test_asking_for_more_supports_extends_a_finished_run(uninterrupted, tmp_path):
    analyze(out=tmp_path, supports=20)
    extended = analyze(out=tmp_path)
    assert extended["settings.resumed_supports"] == 20
    assert_identical(extended, uninterrupted)


def test_an_unfinished_run_is_neither_mixed_with_another_nor_lost(tmp_path, monkeypatch):
    interrupt(tmp_path, monkeypatch)
    changes = {
        "l2": {"l2": 1e-3},
        "seed": {"seed": 1},
        "embeddings": {"embeddings": EMBEDDINGS[::-1]},
        "labels": {"labels": COLUMNS | {"size": 1 - COLUMNS["size"]}},
        "fewer than are done": {"supports": 4},
        "other supports": {"accept": lambda cells: cells[0]["shape"] != "0"},
    }
    for named, change in changes.items():
        with pytest.raises(compjax.InputError, match=f"{named}.*--restart"):
            analyze(out=tmp_path, **change)
    assert analyze(out=tmp_path, supports=8)["settings.resumed_supports"] == 8


def test_restart_and_new_settings_on_a_finished_run_start_afresh(tmp_path, monkeypatch):
    interrupt(tmp_path, monkeypatch)
    assert analyze(out=tmp_path, supports=8, restart=True)["settings.resumed_supports"] == 0
    assert_identical(analyze(out=tmp_path, supports=8, l2=1e-2), analyze(supports=8, l2=1e-2))


def test_a_damaged_checkpoint_says_so(tmp_path, monkeypatch):
    interrupt(tmp_path, monkeypatch)
    for path in (tmp_path / FOLDER).rglob("*"):
        if path.is_file() and path.parent.name == "d":
            path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(compjax.InputError, match=r"damaged.*--restart"):
        analyze(out=tmp_path)


def test_two_runs_cannot_write_to_one_folder(tmp_path):
    with claim(tmp_path / "out"):
        code, _, errors = finish(start(tmp_path))
    assert code == 2
    assert "Another run is writing" in errors


def out_of_memory_above(chunk, monkeypatch, *, from_support):
    run = Runner.run

    def limited(self, supports, drawn, tallies, plan):
        if plan.chunk > chunk and supports.start >= from_support:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 GB.")
        return run(self, supports, drawn, tallies, plan)

    monkeypatch.setattr(Runner, "run", limited)


def test_running_out_of_memory_shrinks_the_chunk(uninterrupted, monkeypatch, caplog):
    out_of_memory_above(4, monkeypatch, from_support=16)
    assert_close(analyze(chunk_size=16), uninterrupted)
    assert "chunks of 4 supports" in caplog.text


def test_running_out_of_memory_for_one_support_is_an_error(monkeypatch):
    out_of_memory_above(0, monkeypatch, from_support=0)
    with pytest.raises(compjax.InputError, match="one support at a time"):
        analyze()
