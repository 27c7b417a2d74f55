import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax import compiling
from compjax.compiling.programs import MOST_PROGRAMS
from tests.compiles import compiled_names

ONES = np.ones(3, np.float32)


def new_program():
    """A program that no other test has compiled."""

    @compiling.program
    def scaled(values, factor, *, power=1):
        return factor * values**power

    return scaled


def test_a_program_is_compiled_once_for_each_shape_and_keyword():
    scaled = new_program()
    with compiled_names() as names:
        results = [scaled(2 * ONES, 2.0), scaled(3 * ONES, 5.0)]
        assert names == ["jit(compjax_scaled)"]
        results += [scaled(2 * ONES, 2.0, power=3), scaled(ONES[:1], 7.0)]
        assert len(names) == 3
    assert [result.tolist() for result in results] == [[4] * 3, [15] * 3, [16] * 3, [7]]


def test_brief_work_on_large_arrays_has_code_of_its_own_with_the_same_numbers():
    scaled = new_program()
    large = np.linspace(0, 1, 200_000, dtype=np.float32)
    with compiled_names() as names:
        usual = scaled(large, 2.0)
        with compiling.briefly(True):
            brief = scaled(large, 2.0)
        scaled(large, 3.0)
    assert len(names) == 2
    np.testing.assert_array_equal(usual, 2 * large)
    np.testing.assert_array_equal(brief, 2 * large)


def test_a_program_follows_the_precision_of_its_thread():
    scaled = new_program()
    assert scaled(np.ones(3), 2.0).dtype == np.float32
    with jax.enable_x64(True):
        assert scaled(np.ones(3), 2.0).dtype == np.float64


def test_a_program_can_be_differentiated():
    scaled = new_program()
    assert jax.grad(lambda value: scaled(value, 2.0, power=3))(2.0) == 24


def test_threads_compile_in_turns_and_never_twice():
    at_work, crowds = [], []
    together = threading.Barrier(4)

    @compiling.program
    def slow_to_trace(values):
        at_work.append(values.shape)
        time.sleep(0.05)
        crowds.append(len(at_work))
        at_work.pop()
        return values + 1

    def launch(length):
        together.wait()
        return slow_to_trace(ONES[:length])

    with compiled_names() as names, ThreadPoolExecutor(4) as pool:
        list(pool.map(launch, [1, 1, 2, 2]))
    assert crowds == [1, 1]
    assert len(names) == 2


def test_a_run_logs_one_line_and_none_when_nothing_is_compiled(caplog):
    scaled = new_program()

    def lines_of_a_run(*lengths):
        caplog.clear()
        with caplog.at_level(logging.INFO, "compjax"), compiling.as_one_run():
            for length in lengths:
                with compiling.as_one_run():
                    scaled(ONES[:length], 1.0)
        return [message.split()[0] for message in caplog.messages]

    assert lines_of_a_run(1, 2) == ["Compiling"]
    assert lines_of_a_run(1, 2) == []
    assert lines_of_a_run(3) == ["Compiling"]


def test_a_pretended_platform_has_programs_of_its_own():
    @compiling.program
    def on_gpu():
        return jnp.array(compiling.platform() == "gpu")

    with compiling.as_if_on("gpu"):
        assert on_gpu()
    with compiling.as_if_on("cpu"):
        assert not on_gpu()
    assert compiling.platform() == jax.default_backend()


def test_a_launcher_sees_the_planned_memory_and_can_answer_itself():
    scaled = new_program()
    with compiling.intercepting(lambda launch: (launch.name, launch.planned_bytes)):
        with compiling.counting_on(100):
            assert scaled(ONES, 1.0) == ("scaled", 100)
        assert scaled(ONES, 1.0) == ("scaled", None)


def test_compiled_code_does_not_keep_its_arguments():
    scaled = new_program()
    before = len(jax.live_arrays())
    scaled(jax.device_put(ONES), 1.0)
    assert len(jax.live_arrays()) <= before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_old_programs_release_their_mappings_and_the_users_stay():
    scaled = new_program()
    users_own = jax.jit(lambda values: values + 1)
    users_own(ONES)

    def code_mappings_after(lengths):
        for length in lengths:
            scaled(np.ones(length, np.float32), 2.0).block_until_ready()
        return Path("/proc/self/maps").read_text().count(" r-xp ")

    full = code_mappings_after(range(2, MOST_PROGRAMS + 2))
    later = code_mappings_after(range(100, 130))
    # Each program that was kept would add at least one.
    assert later - full < 10
    with compiled_names() as names:
        users_own(ONES)
        assert scaled(ONES[:2], 2.0).tolist() == [2, 2]
    assert names == ["jit(compjax_scaled)"]


CACHED_RUN = """
import jax, numpy as np
from compjax import compiling

compiling.use_disk_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))

@compiling.program
def doubled(values):
    return 2 * values

assert doubled(np.ones(2)).tolist() == [2, 2]
print("loaded" if "/jax/compilation_cache/cache_hits" in events else "compiled")
"""


def run_with_cache_in(home):
    environment = os.environ | {"XDG_CACHE_HOME": str(home)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-c", CACHED_RUN]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout.strip()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache's folder is elsewhere")
def test_a_truncated_cache_entry_heals(tmp_path):
    assert run_with_cache_in(tmp_path) == "compiled"
    (entry,) = (tmp_path / "compjax" / "jax").glob("*doubled*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run_with_cache_in(tmp_path) == "compiled"
    assert run_with_cache_in(tmp_path) == "loaded"


@pytest.mark.slow
def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run_with_cache_in(tmp_path / "file") == "compiled"


def test_small_and_large_work_give_the_same_numbers():
    @compiling.program
    def growth(values):
        return jnp.expm1(values)

    # On a CPU, these two sizes are compiled with different options.
    for length in (100, 200_000):
        values = np.linspace(-3, 3, length, dtype=np.float32)
        np.testing.assert_allclose(growth(values), np.expm1(values.astype(float)), rtol=1e-6)
