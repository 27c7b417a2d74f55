"""Whatever results hold, they come back from their folder as they went in."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from compjax.results import FORMAT_VERSION, Results
from compjax.results.folder import check_complete, load_results, save_results

# What a parser or a spreadsheet would take for something else.
LOOK_ALIKES = ["007", "1e3", "1.50", "NA", "nan", "True", "2024-01-02", "=1+1", "'a", "-x", "a,b"]
BREAKS = ["\ufeffa", '"', "a\nb", "a\rb", " a ", "\ta"]
TEXTS = st.sampled_from(LOOK_ALIKES + BREAKS) | st.text(min_size=1, max_size=6)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
ARRAYS = hnp.arrays(
    st.sampled_from(["?", "u1", "i4", "i8", "f4", "f8", "U3"]),
    hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
)


@st.composite
def any_results(draw):
    rows = draw(st.integers(1, 4))

    def column(entries):
        return draw(st.lists(entries, min_size=rows, max_size=rows))

    # A concept is never called as one of the figures beside it.
    names = draw(
        st.lists(TEXTS.filter(lambda name: name != "rows"), min_size=1, max_size=3, unique=True)
    )
    cells = {name: column(TEXTS) for name in names}
    concepts = [{"name": name, "values": values} for name, values in cells.items()]
    targets = draw(st.integers(1, len(names)))
    cells["rows"] = column(st.integers(0, 2**40))
    cells[f"accuracy.{names[0]}"] = column(st.floats())
    supports = {
        "concept": column(TEXTS),
        "held_out": column(TEXTS),
        "accuracy": column(st.floats()),
        "converged": column(st.booleans()),
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "data": {
            "concepts": concepts[:targets],
            "other_concepts": concepts[targets:],
            "cells": rows,
            "provenance": draw(JSON),
        },
        "settings": {},
        "readouts": {"fits": rows},
        "tallies": draw(st.dictionaries(TEXTS, JSON, max_size=2)),
        "warnings": [],
    }
    tables = {"supports": pd.DataFrame(supports), "cells": pd.DataFrame(cells)}
    array_names = st.sampled_from(["labels", "weights", "terms.transfer.accuracy.rows"])
    return Results(summary, tables, draw(st.dictionaries(array_names, ARRAYS)))


@given(any_results())
def test_results_survive_a_save_and_a_load(results):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_results(results, folder)
        check_complete(folder)
        loaded = load_results(folder)
    assert loaded.summary == results.summary
    for name, table in results.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert loaded.arrays.keys() == results.arrays.keys()
    for name, array in results.arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, strict=True)
