"""Pallas TPU kernels on the CPU, in JAX's simulator. What it would only print becomes a failure.

JAX offers no hooks for this, so the worker patches the simulator's internals.
"""

import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from jax._src.pallas.mosaic.interpret import interpret_pallas_call as simulator
from jax._src.pallas.mosaic.interpret import race_detection_state, shared_memory, utils
from jax.experimental.pallas import tpu as pltpu

from . import launch, memory
from .self_test import find_flaw
from .watch import call, cannot_model, watched

__all__ = ["call", "cannot_model", "find_flaw", "install", "watched"]
CLOCKS = 64  # the race detector tells apart about so many DMAs in flight


def install() -> None:
    """From now on, every Pallas kernel that is made in this process is simulated.

    It raises if this JAX lacks something that is to be wrapped.
    """
    options: dict[str, Any] = {"detect_races": True, "vector_clock_size": CLOCKS, "random_seed": 0}
    if hasattr(pltpu.InterpretParams, "on_race"):  # from JAX 0.12 on, it would raise at the first
        options["on_race"] = "warn"
    pltpu.set_tpu_interpret_mode(pltpu.InterpretParams(dma_execution_mode="on_wait", **options))
    _wrap(simulator, "interpret_pallas_call", launch.as_on_a_tpu)
    _wrap(simulator, "_interpret_jaxpr", launch.with_lines)
    _wrap(simulator, "_get_padded_shape", launch.on_the_chip)

    _wrap(utils, "get_uninitialized_array", memory.poisoned)
    _wrap(utils, "to_range", memory.within_views)
    _wrap(race_detection_state.RaceDetectionState, "check_read", memory.access)
    _wrap(race_detection_state.RaceDetectionState, "check_write", memory.access)
    _wrap(shared_memory.SharedMemory, "set_failed", memory.failed)
    log = SimpleNamespace(warning=memory.race)  # JAX 0.12 logs a race that earlier ones print
    vars(race_detection_state).update(print=memory.race, logger=log, logging=log)

    _wrap(shared_memory.Semaphore, "enqueue_task", memory.start)
    _wrap(shared_memory.Semaphore, "wait", memory.wait)
    _wrap(simulator, "_validate", memory.at_exit)

    # It would choose at random, and miss a race between two DMAs that drew the same.
    turns = itertools.count()
    _wrap(
        shared_memory.SharedMemory,
        "get_random_virtual_device_id",
        lambda _, own: own.num_cores + next(turns) % (CLOCKS - own.num_cores),
    )


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original first."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
