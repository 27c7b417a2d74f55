import itertools
import logging
import time

import pytest

from compjax.progress import progress_bar, with_progress


@pytest.fixture(autouse=True)
def fast_clock(monkeypatch, caplog):
    """Each look at the clock finds it a second later."""
    seconds = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(seconds))
    caplog.set_level(logging.INFO, "compjax")


def test_redirected_progress_is_logged_ever_less_often(caplog, capsys):
    with progress_bar(1000, shown=None, title="Supports") as advance:
        for _ in range(40):
            advance(25)
    assert caplog.messages == [f"Supports: {done} of 1,000." for done in (275, 800)]
    assert capsys.readouterr().err == ""


def test_progress_that_is_turned_off_is_silent(caplog, capsys):
    with progress_bar(40, shown=False) as advance:
        for _ in range(40):
            advance(1)
    assert caplog.messages == []
    assert capsys.readouterr().err.strip() == ""


def test_only_a_long_loop_logs(caplog):
    assert list(with_progress(range(3), 3, "Rows")) == [0, 1, 2]
    assert caplog.messages == []
    assert len(list(with_progress(range(20), 20, "Rows"))) == 20
    assert caplog.messages == ["Rows: 11 of 20."]
