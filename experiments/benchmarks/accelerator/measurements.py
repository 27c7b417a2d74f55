"""The steps of the benchmark on a card. Each runs in a process of its own."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import compjax
from experiments.benchmarks import arithmetic, harness, shapes

# The supports whose posteriors are compared with the CPU's.
CHECKED = 2
_MOST_SUPPORTS = 10_240
_DEMO_FIGURES = (
    "transfer.accuracy",
    "stability.js_divergence",
    "composition.unseen_accuracy",
)


class Answers(NamedTuple):
    """What an analysis found, as far as it is compared between devices."""

    masks: list[np.ndarray]
    posteriors: list[np.ndarray]
    figures: list[float]
    converged: bool

    def distance_to(self, other: "Answers") -> float:
        """Find the largest difference in any posterior or figure. It is NaN if one of them is."""
        posteriors = np.subtract(self.posteriors, other.posteriors)
        figures = np.subtract(self.figures, other.figures)
        return float(np.abs(np.append(posteriors, figures)).max())


class Measured(NamedTuple):
    figures: dict[str, float]
    answers: Answers


class Device(NamedTuple):
    platform: str
    description: str


def find_device() -> Device:
    """Start JAX, and run a product, which fails here if the driver or the libraries are wrong."""
    ones = jax.numpy.ones((8, 8))
    (ones @ ones).block_until_ready()
    first = jax.local_devices()[0]
    return Device(first.platform, f"{jax.local_device_count()} x {first.device_kind}")


def time_demo(options: dict[str, Any]) -> Measured:
    """Time the whole demo, first with its compiling and then without."""
    _show_the_log()
    run = partial(compjax.analyze, compjax.demo_path(), **options)
    first_seconds, analysis = harness.timed(run)
    logging.getLogger("compjax").setLevel(logging.ERROR)
    print("  Once more, now that it is compiled.", flush=True)
    later_seconds, _ = harness.timed(run)
    figures = {
        "seconds": later_seconds,
        "compile_seconds": first_seconds - later_seconds,
        "peak_megabytes": _peak_megabytes(),
    }
    return Measured(figures, _answers(analysis, compjax.demo_path(), _DEMO_FIGURES))


def demo_on_the_cpu(options: dict[str, Any]) -> Answers:
    _use_the_cpu()
    analysis = compjax.analyze(compjax.demo_path(), **options)
    return _answers(analysis, compjax.demo_path(), _DEMO_FIGURES)


def time_case(path: Path, rule: str, seconds: float) -> Measured:
    """Time one more support of a case, on as many supports as take about so many seconds."""
    _show_the_log()
    run = partial(_analyze, path, rule)
    # From one chunk on each device, more supports reuse the compiled code.
    few = 16 if jax.default_backend() == "cpu" else 512 * jax.local_device_count()
    first_seconds, analysis = harness.timed(partial(run, few))
    answers = _answers(analysis, path)
    logging.getLogger("compjax").setLevel(logging.ERROR)
    few_seconds, _ = harness.timed(partial(run, few))

    # Even if all of that time went to the supports, these take no longer than wanted.
    many = few * int(np.clip(seconds / few_seconds, 2, 1 + _MOST_SUPPORTS // few))
    print(f"  Timing {many:,} supports.", flush=True)
    many_seconds, analysis = harness.timed(partial(run, many))
    support_seconds = (many_seconds - few_seconds) / (many - few)
    peak_megabytes = _peak_megabytes()
    seconds_at_peak = arithmetic.operations_per_support(analysis) / arithmetic.matmul_peak()
    figures = {
        "supports": many,
        "seconds": many_seconds,
        "support_seconds": support_seconds,
        "compile_seconds": first_seconds - few_seconds,
        "share_of_matmul_peak": seconds_at_peak / support_seconds,
        "peak_megabytes": peak_megabytes,
    }
    return Measured(figures, answers._replace(converged=_has_converged(analysis)))


def case_on_the_cpu(path: Path, rule: str) -> Answers:
    _use_the_cpu()
    return _answers(_analyze(path, rule, CHECKED), path)


def time_peer(name: str, path: Path, reference: Answers) -> dict[str, float]:
    """Time a peer's L-BFGS on the same card, until it is as close to the CPU's posteriors."""
    # Here, because it imports what the rest of the benchmark does without.
    from experiments.benchmarks import lbfgs_peers

    outcome = lbfgs_peers.run(name, path, reference.masks, reference.posteriors)
    return {"support_seconds": outcome.seconds_per_support, "error": outcome.error}


def _analyze(path: Path, rule: str, supports: int) -> compjax.Analysis:
    return compjax.analyze(path, **shapes.options_of(rule, supports))


def _answers(analysis: compjax.Analysis, path: Path, keys: tuple[str, ...] = ()) -> Answers:
    with np.load(path) as file:
        embeddings = file["embeddings"]
    by_concept = [analysis.weights(j).posteriors(embeddings) for j in range(CHECKED)]
    return Answers(
        masks=[analysis.support(j) for j in range(CHECKED)],
        posteriors=[np.hstack(list(posteriors.values())) for posteriors in by_concept],
        figures=[analysis[key] for key in keys],
        converged=_has_converged(analysis),
    )


def _has_converged(analysis: compjax.Analysis) -> bool:
    return analysis["readouts.converged"] == analysis["readouts.fits"]


def _peak_megabytes() -> float:
    """Read the device's peak, or else the process's."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] / 1e6 if statistics else harness.peak_megabytes()


def _use_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
    logging.getLogger("compjax").setLevel(logging.ERROR)


def _show_the_log() -> None:
    """Print all that compjax logs, which names each program as it starts to compile."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("  %(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("compjax")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False
