import os
import tempfile

import hypothesis
import pytest
from jaxtyping import install_import_hook

# Through the environment, so that commands started by tests are as strict.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
# One compilation cache for the run, its workers and its commands; never the user's. Runs that
# follow each other, as in CI, can share one by naming it.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="compjax-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("COMPJAX_TESTS_CACHE", _cache.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
os.environ["MPLBACKEND"] = "agg"
install_import_hook(
    ["compjax.metrics", "compjax.numerics", "compjax.readouts"], "beartype.beartype"
)
# Property tests try the same few cases in every run, and are never timed.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # The package's tests compile far longer than they run. The other kinds run optimised code.
    if config.option.markexpr.startswith(("not ", "slow")):
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "experiments":
            item.add_marker("examples")


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `compjax ARGUMENTS...`, and returns its exit code, output and error output."""
    from compjax.cli import main

    monkeypatch.setenv("COLUMNS", "120")

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
