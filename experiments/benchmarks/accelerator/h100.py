"""One program, compiled for an H100 by XLA's GPU compiler, which also runs without a card."""

import re
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from compjax.compiling import Launch

# What a sweep takes by default: half of the three quarters of the card that JAX reserves.
MEMORY_BUDGET = 32 * 10**9

_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_FUSED = re.compile(r" fusion\(.*?calls=%([^\s,]+)")
_KERNEL = re.compile(r"^\s*(?:ROOT )?%\S+ = .*? (?:fusion|custom-call|copy|sort)\(")
_PRODUCT = re.compile(r'"kind":"__triton\w*_gemm\w*"|custom_call_target="__cublas')


class Program(NamedTuple):
    """What a compiled program costs."""

    name: str
    kernels: int
    products: int
    """The kernels that are matrix products. On a card, XLA autotunes these while it compiles."""
    bytes: int
    """Of device memory: arguments, results and temporaries."""
    seconds: float
    """To compile, without autotuning."""


@cache
def device() -> jax.Device:
    """Describe the card to JAX. Raises NotImplementedError if the compiler is not installed."""
    description = Path(__file__).with_suffix(".txtpb").read_text()
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=description, topology="1x1x1"
    )
    return topology.devices[0]


def compile_program(launch: Launch) -> Program:
    """Compile a launch's program for the card, and see that it can be lowered for a TPU too."""
    moved = launch._replace(
        arguments=jax.tree.map(_array_on_card, launch.arguments),
        static={name: _mesh_on_card(value) for name, value in launch.static.items()},
    )
    jitted = moved.jitted()
    start = time.perf_counter()
    # Autotuning would run kernels.
    compiled = jitted.lower(*moved.arguments).compile({"xla_gpu_autotune_level": "0"})
    seconds = time.perf_counter() - start
    jax.export.export(jitted, platforms=["tpu"])(*moved.arguments)

    kernels = kernels_in(compiled.as_text() or "")
    memory: Any = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return Program(
        name=launch.name,
        kernels=len(kernels),
        products=sum(map(is_product, kernels)),
        bytes=held + memory.temp_size_in_bytes,
        seconds=round(seconds, 2),
    )


def kernels_in(text: str) -> list[str]:
    """List the fusions, custom calls, copies and sorts of compiled HLO, outside of fusions."""
    fused = set(_FUSED.findall(text))
    bodies = [body for name, body in _COMPUTATION.findall(text) if name not in fused]
    return [line for body in bodies for line in body.splitlines() if _KERNEL.match(line)]


def is_product(kernel: str) -> bool:
    """Tell whether an instruction is a Triton GEMM fusion or a call of cuBLAS."""
    return _PRODUCT.search(kernel) is not None


def _array_on_card(array: Any) -> jax.ShapeDtypeStruct:
    sharding = getattr(array, "sharding", None)
    moved: jax.sharding.Sharding = SingleDeviceSharding(device())
    if isinstance(sharding, NamedSharding):
        moved = NamedSharding(_mesh_on_card(sharding.mesh), PartitionSpec(*sharding.spec))
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=moved, weak_type=kind.weak_type)


def _mesh_on_card(value: Any) -> Any:
    """Put the card in a mesh's place. Any other value stays."""
    if not isinstance(value, Mesh):
        return value
    devices = np.array([device()]).reshape(value.devices.shape)
    return Mesh(devices, value.axis_names, value.axis_types)
