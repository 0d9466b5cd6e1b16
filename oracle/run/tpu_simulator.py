"""Pallas TPU kernels on the CPU, in JAX's simulator. What it would only print becomes a failure.

JAX offers no hooks for this, so the worker patches the simulator's internals.
"""

import itertools
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax._src import dispatch, source_info_util
from jax._src.pallas.mosaic.interpret import interpret_pallas_call as simulator
from jax._src.pallas.mosaic.interpret import race_detection_state, shared_memory, utils
from jax.experimental.pallas import tpu as pltpu

from oracle.errors import short_path

from .interpreter import budget
from .messages import Problem, Stop

CHIP = "TPU v5p"  # for kernels that ask. It has two cores.
CLOCKS = 64  # the race detector tells apart about so many DMAs in flight
MOST_ACCESSES = 20_000  # in any call: the race detector's time grows as their square
TINY = 256  # input elements. Such a case has no budget, so that an endless loop is a hang.

_problems: list[Problem] = []  # in this call. An exception cannot carry one out through XLA.
_poison, _is_tiny = 0, False


def install() -> None:
    """From now on, every Pallas kernel that is made in this process is simulated."""
    turns = itertools.count()
    pltpu.set_tpu_interpret_mode(
        pltpu.InterpretParams(
            detect_races=True, dma_execution_mode="on_wait", vector_clock_size=CLOCKS, random_seed=0
        )
    )
    _wrap(simulator, "interpret_pallas_call", _on_enough_cores)
    _wrap(simulator, "_validate", _at_exit)
    _wrap(race_detection_state.RaceDetectionState, "check_read", _access)
    _wrap(race_detection_state.RaceDetectionState, "check_write", _access)
    _wrap(shared_memory.SharedMemory, "set_failed", _failed)
    _wrap(utils, "get_uninitialized_array", _poisoned)
    # It would choose at random, and miss a race between two DMAs that drew the same.
    _wrap(
        shared_memory.SharedMemory,
        "get_random_virtual_device_id",
        lambda _, memory: memory.num_cores + next(turns) % (CLOCKS - memory.num_cores),
    )
    vars(race_detection_state)["print"] = _race


@contextmanager
def watched(poison: int) -> Iterator[None]:
    """One call of a subject, in which memory that nothing wrote holds the poison."""
    global _poison
    _poison = poison
    _problems.clear()
    try:
        with jax.sharding.use_abstract_mesh(_chip()):
            yield
        jax.effects_barrier()
    except BaseException:
        with suppress(Exception):
            jax.effects_barrier()
        dispatch.runtime_tokens.clear()  # or every later call would raise this one's error
        pltpu.reset_tpu_interpret_mode_state()
        if not _problems:
            raise
    if _problems:
        raise Stop(_problems[0].kind, _problems[0].message)


def expect(elements: int) -> None:
    """The size of this call's inputs."""
    global _is_tiny
    _is_tiny = elements <= TINY


def cannot_model(error: Exception) -> bool:
    """Whether the simulator has met something that it lacks, rather than a fault."""
    where = traceback.extract_tb(error.__traceback__)[-1].filename
    lacks = isinstance(error, NotImplementedError | AssertionError)
    return (lacks and "/mosaic/interpret/" in where) or "not found for platform cpu" in str(error)


def _chip() -> Any:
    chip = jax.sharding.AbstractDevice(device_kind=CHIP, num_cores=2, platform="tpu")
    return jax.sharding.AbstractMesh((), (), abstract_device=chip)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _on_enough_cores(original: Any, *args: Any, interpret_params: Any, **params: Any) -> Any:
    """A second core is slow to simulate, and has work only along a parallel axis of the grid."""
    semantics = getattr(params["compiler_params"], "dimension_semantics", None) or ()
    axes = zip(semantics, params["grid_mapping"].grid, strict=False)
    cores = 1 + any("parallel" in str(kind).lower() and size != 1 for kind, size in axes)
    own = replace(interpret_params, num_cores_or_threads=cores)
    return original(*args, interpret_params=own, **params)


def _poisoned(original: Any, shape: tuple[int, ...], dtype: np.dtype, mode: str) -> Any:
    """Filled when it runs, so that one compiled kernel serves for both poisons."""
    if jax.dtypes.itemsize_bits(dtype) < 8 or dtype == np.bool_:
        return original(shape, dtype, mode)

    def element() -> np.ndarray:
        return np.full(np.dtype(dtype).itemsize, _poison, np.uint8).view(dtype).reshape(())

    return jax.numpy.full(shape, jax.pure_callback(element, jax.ShapeDtypeStruct((), dtype)))


def _access(original: Any, *args: Any, source_info: Any = None) -> None:
    """The simulator would read a negative index from the end, as NumPy does."""
    starts = [getattr(index, "start", index) for index in args[-1]]
    if any(start is not None and start < 0 for start in starts):
        raise IndexError(f"Out-of-bounds access at {starts}")
    is_allowed = budget.allows_a_step(MOST_ACCESSES)
    if not _is_tiny:
        if not is_allowed:
            _problems.append(Problem("over_budget", "too much work for the TPU simulator"))
            raise RuntimeError("over budget")
        budget.on_progress()
    original(*args, source_info=source_info)


def _race(report: str) -> None:
    accesses = re.findall(r"^  (read|write) of \('(\w+)'(.*)$", report, re.MULTILINE)
    later, earlier = (f"a {verb} {_at(rest)}" for verb, _, rest in accesses)
    space = accesses[0][1].upper().replace("ANY", "HBM")
    message = f"{later} races with {earlier}, in {space}: no wait or barrier orders them"
    _problems.append(Problem("race", message))


def _failed(original: Any, memory: Any, error: Exception, *args: Any, **kwargs: Any) -> None:
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    source = next((own["source_info"] for own in frames[::-1] if own.get("source_info")), None)
    where = _at(source_info_util.summarize(source) if source else "")
    if str(error).startswith("Out-of-bounds"):
        _problems.append(Problem("out_of_bounds", f"{where}: {_readable(str(error))}"))
    else:
        kind = "unsupported" if cannot_model(error) else "exception"
        _problems.append(Problem(kind, f"{where}: {type(error).__name__}: {error}"))
    original(memory, error, *args, **kwargs)


def _at_exit(original: Any, *args: Any) -> Any:
    """A TPU halts if a kernel leaves a semaphore signalled."""
    memory: Any = simulator._get_shared_memory()
    semaphores = [*memory.sem.values(), *memory.fixed_id_sem.values()]
    for copy in (task.__self__ for own in semaphores for tasks in own.tasks for task in tasks):
        if copy.state.name != "COMPLETED":
            where = _at(source_info_util.summarize(copy.source_info))
            _problems.append(Problem("race", f"nothing waits for the DMA that starts {where}"))
    if any(own.count_by_core.any() for own in semaphores):
        _problems.append(Problem("race", "the kernel ends with a semaphore still signalled"))
    return original(*args)


def _at(text: str) -> str:
    """Where the simulator's own words put something. The copies for a BlockSpec have no line."""
    place = re.search(r"(?:^|[,)\d] )([^,()]+\.py):(\d+)", text)
    return f"at {short_path(place[1].strip())}:{place[2]}" if place else "in a BlockSpec's copy"


def _readable(message: str) -> str:
    message = re.sub(r"slice\((-?\d+), (-?\d+), \w+\)", r"\1:\2", message)
    message = re.sub(r"\[\((.*?),?\)\]", r"[\1]", message)
    return re.sub(r"\(\d+ \d+ (\w+) \d+\)", lambda m: m[1].upper().replace("ANY", "HBM"), message)
