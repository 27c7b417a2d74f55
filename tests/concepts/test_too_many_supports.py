"""Supports whose results cannot fit in memory."""

import numpy as np
import pytest

import compjax
from compjax import limits
from tests.references import full_grid, named


@pytest.mark.parametrize("rule", ["auto", "fraction:0.5"])
def test_they_are_refused_before_one_is_drawn(rule, monkeypatch):
    def accept(cells):
        pytest.fail("A support was drawn.")

    monkeypatch.setattr(limits, "host_memory", lambda: 64 * 10**9)
    labels = named(full_grid((10, 10)))
    with pytest.raises(compjax.InputError, match=r"100,000,000 supports would take .*fewer"):
        compjax.analyze(np.eye(100), labels, rule=rule, supports=limits.MAX_SUPPORTS, accept=accept)
