"""Running out of device memory, at any launch."""

from contextlib import contextmanager
from itertools import count

import jax
import numpy as np
import pytest

from compjax import InputError, compiling, sweep
from compjax.readouts import Means
from tests.sweep.runs import COLUMNS, EMBEDDINGS, analyze

LABELS = np.column_stack([*COLUMNS.values()])
MASKS = np.random.default_rng(0).random((9, 96)) < 0.4
# JAX raises the second once a compiled function has been called before.
ERRORS = [jax.errors.JaxRuntimeError, ValueError]


class Piloted(Means):
    def prepare(self, pilot):
        assert len(pilot.fit_first(self, 3)) == 3
        return self


@contextmanager
def room_for(supports, error, from_launch=0, message="RESOURCE_EXHAUSTED: Out of memory"):
    launches = count()

    def launch_if_it_fits(launch):
        too_wide = len(launch.arguments[-1].roles) > supports
        if next(launches) >= from_launch and too_wide:
            raise error(message)
        return launch.run()

    with compiling.intercepting(launch_if_it_fits):
        yield


def biases(learner, masks=MASKS, chunk_size=4):
    tallies = {"readouts": sweep.Readouts()}
    found = sweep.run(learner, EMBEDDINGS, LABELS, masks, tallies, chunk_size=chunk_size)
    return found["readouts"].bias


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize(
    ("learner", "supports", "from_launch"),
    [(Means(), 9, 0), (Means(), 9, 2), (Means(), 1, 0), (Piloted(), 9, 0)],
    ids=["first chunk", "later chunk", "one support", "pilots"],
)
def test_the_chunk_is_halved_until_it_fits(error, learner, supports, from_launch, caplog):
    expected = biases(Means(), chunk_size=1)[:supports]
    with room_for(1, error, from_launch):
        found = biases(learner, MASKS[:supports])
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert "chunks of 2 supports" in caplog.text
    assert "chunks of 1 supports" in caplog.text


def test_no_room_for_one_support_is_an_input_error():
    with room_for(0, ValueError), pytest.raises(InputError, match="one support at a time"):
        biases(Means())


@pytest.mark.parametrize("error", ERRORS)
def test_other_errors_are_not_taken_for_a_lack_of_memory(error, caplog):
    with room_for(1, error, message="Something else"), pytest.raises(error, match="Something"):
        biases(Means())
    assert "Memory ran out" not in caplog.text


@pytest.mark.slow
def test_the_trials_of_tuning_narrow_too(caplog):
    options = {"l2": "auto", "supports": 2, "controls": 0}
    expected = analyze(chunk_size=2, **options).supports
    with room_for(2, ValueError):
        found = analyze(chunk_size=4, **options).supports
    assert "chunks of 2 supports" in caplog.text
    assert found[["l2", "accuracy"]].equals(expected[["l2", "accuracy"]])
