"""Device programs: each is compiled once for a shape, one at a time, and not kept for ever."""

import logging
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax

from compjax.compiling.disk import PREFIX, compile_or_load
from compjax.compiling.target import compiler_options, is_small, platform

# On a CPU a program holds up to some hundred memory mappings, and Linux allows a process 65,530.
MOST_PROGRAMS = 48

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_log = logging.getLogger("compjax")


class Launch(NamedTuple):
    """One call of a program."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    static: Mapping[str, Any]
    planned_bytes: int | None
    """The memory of one device that a plan counts on for it, with its arguments and results."""
    is_brief: bool
    """Whether all its calls together take less time than compiling it for speed would."""

    def run(self) -> Any:
        """Compile the program, unless that was done, and call it."""
        jitted = _compiled(self)
        if platform() == jax.default_backend():
            return jitted(*self.arguments)
        # A CPU in an accelerator's place gets batches of decompositions. In JAX 0.10 each waits
        # for the thread pool that it runs on, so as many at once as it has threads never end.
        with _pretending:
            return jax.block_until_ready(jitted(*self.arguments))

    @property
    def name(self) -> str:
        """The function's name, as far as it can be part of a file's."""
        return re.sub(r"\W", "", self.function.__name__, flags=re.ASCII).strip("_")

    def signature(self) -> Hashable:
        """Say what the compiled code depends on. Launches that agree in it share their code."""
        leaves, structure = jax.tree.flatten(self.arguments)
        arrays = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
        static = frozenset(self.static.items())
        settings = jax.enable_x64.value, platform(), self.is_brief
        return self.function, structure, arrays, static, settings

    def jitted(self) -> jax.stages.Wrapped:
        """Make a jitted function of the arguments.

        It is a new one each time. JAX keeps compiled code for as long as its function lives, so
        dropping this one frees its code, and nothing else.
        """
        # Without `self`, which would keep the arguments' memory.
        function, static = self.function, self.static

        def bound(*arguments: Any) -> Any:
            return function(*arguments, **static)

        bound.__name__ = PREFIX + self.name
        return jax.jit(bound, compiler_options=compiler_options(is_brief=self.is_brief))


@dataclass
class _Runs:
    """Whether the user has been told of compiling since the outermost run began."""

    open: int = 0
    told: bool = False


# The most recently used program is the last.
_kept: OrderedDict[Hashable, jax.stages.Wrapped] = OrderedDict()
_runs = _Runs()
_launchers: list[Callable[[Launch], Any]] = [Launch.run]
_planned_bytes: ContextVar[int | None] = ContextVar("planned_bytes", default=None)
_is_brief: ContextVar[bool] = ContextVar("is_brief", default=False)
_bookkeeping = threading.Lock()
# Compilers that work at once repeat each other, and on a GPU they disturb each other's autotuning.
_compiling = threading.RLock()
_pretending = threading.Lock()


def program(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a function, as `jax.jit` does. Positional arguments are traced, keywords are static.

    Under another transformation, such as `jax.grad` or an outer program, it is the plain function.
    """

    @wraps(function)
    def launch_program(*arguments: _Arguments.args, **static: _Arguments.kwargs) -> _Result:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
            return function(*arguments, **static)
        is_brief = _is_brief.get() or is_small(arguments)
        launcher = _launchers[-1]
        return launcher(Launch(function, arguments, static, _planned_bytes.get(), is_brief))

    return launch_program


@contextmanager
def as_one_run() -> Iterator[None]:
    """Log one line for all that is compiled within. A run inside another is part of that one."""
    with _bookkeeping:
        if not _runs.open:
            _runs.told = False
        _runs.open += 1
    try:
        yield
    finally:
        with _bookkeeping:
            _runs.open -= 1


@contextmanager
def counting_on(device_bytes: int) -> Iterator[None]:
    """Note the memory that a plan allows each of this thread's launches, for a check to read."""
    token = _planned_bytes.set(device_bytes)
    try:
        yield
    finally:
        _planned_bytes.reset(token)


@contextmanager
def briefly(is_brief: bool) -> Iterator[None]:
    """Say whether this thread's programs are to be compiled quickly, though they run slower."""
    token = _is_brief.set(is_brief)
    try:
        yield
    finally:
        _is_brief.reset(token)


@contextmanager
def intercepting(launcher: Callable[[Launch], Any]) -> Iterator[None]:
    """Hand the launches of all threads to `launcher`, which returns their results.

    It is called on the launch's thread, under that thread's settings of JAX. It may record the
    launch and return `launch.run()`, or answer in the device's place.
    """
    _launchers.append(launcher)
    try:
        yield
    finally:
        _launchers.pop()


def _compiled(launch: Launch) -> jax.stages.Wrapped:
    signature = launch.signature()
    jitted = _recall(signature)
    if jitted is None:
        with _compiling:
            # Another thread may have compiled it while this one waited.
            jitted = _recall(signature)
            if jitted is None:
                jitted = _compile(launch)
                _keep(signature, jitted)
    return jitted


def _compile(launch: Launch) -> jax.stages.Wrapped:
    if not _runs.told:
        _runs.told = True
        _log.info("Compiling for the %s. This happens once for these shapes.", platform().upper())
    _log.debug("Compiling %s.", launch.name)
    jitted = launch.jitted()
    # Ahead of the call, which finds this code, so that the lock is not held while it runs.
    compile_or_load(jitted.lower(*launch.arguments), launch.name)
    return jitted


def _recall(signature: Hashable) -> jax.stages.Wrapped | None:
    with _bookkeeping:
        if signature not in _kept:
            return None
        _kept.move_to_end(signature)
        return _kept[signature]


def _keep(signature: Hashable, jitted: jax.stages.Wrapped) -> None:
    with _bookkeeping:
        _kept[signature] = jitted
        if len(_kept) > MOST_PROGRAMS:
            _kept.popitem(last=False)
