"""Pallas TPU kernels on the CPU, in JAX's simulator. What it would only print becomes a failure.

JAX offers no hooks for this, so the worker patches the simulator's internals.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from jax._src import core, source_info_util
from jax._src.pallas.mosaic import pipeline
from jax._src.pallas.mosaic.interpret import interpret_pallas_call as simulator
from jax._src.pallas.mosaic.interpret import race_detection_state, shared_memory, utils
from jax.experimental.pallas import tpu as pltpu

from .. import wrap
from . import memory
from .self_test import find_flaw
from .watch import call, cannot_model, chip, watched

__all__ = ["call", "cannot_model", "find_flaw", "install", "watched"]
CLOCKS = 64  # the race detector tells apart about so many DMAs in flight
_dmas = itertools.count()


def install() -> None:
    """From now on, every Pallas kernel that is made in this process is simulated.

    It raises if this JAX lacks something that is to be wrapped.
    """
    options: dict[str, Any] = {"detect_races": True, "vector_clock_size": CLOCKS, "random_seed": 0}
    if hasattr(pltpu.InterpretParams, "on_race"):  # from JAX 0.12 on, it would raise at the first
        options["on_race"] = "warn"
    pltpu.set_tpu_interpret_mode(pltpu.InterpretParams(dma_execution_mode="on_wait", **options))
    wrap(simulator, "interpret_pallas_call", _as_on_a_tpu)
    wrap(simulator, "_interpret_jaxpr", _with_lines)
    wrap(simulator, "_get_padded_shape", _on_the_chip)

    wrap(utils, "get_uninitialized_array", memory.poisoned)
    wrap(utils, "to_range", memory.within_views)
    wrap(race_detection_state.RaceDetectionState, "check_read", memory.on_access)
    wrap(race_detection_state.RaceDetectionState, "check_write", memory.on_access)
    wrap(shared_memory.SharedMemory, "set_failed", memory.on_failed)
    log = SimpleNamespace(warning=memory.on_race)  # JAX 0.12 logs a race that earlier ones print
    vars(race_detection_state).update(print=memory.on_race, logger=log, logging=log)

    wrap(shared_memory.Semaphore, "enqueue_task", memory.start_dma)
    wrap(shared_memory.Semaphore, "wait", memory.wait)
    wrap(simulator, "_validate", memory.at_exit)
    wrap(shared_memory.SharedMemory, "get_random_virtual_device_id", _next_clock)


def _next_clock(original: Any, shared: Any) -> int:
    """Give DMAs the clocks in turn. At random, a race between two that drew the same is missed."""
    return shared.num_cores + next(_dmas) % (CLOCKS - shared.num_cores)


def _as_on_a_tpu(original: Any, *args: Any, interpret_params: Any, **params: Any) -> list[Any]:
    """Trace a kernel for the simulator, which takes less than a TPU's compiler does."""
    mapping, options = params["grid_mapping"], params["compiler_params"]
    sizes = [size for block in mapping.block_mappings for size in block.block_shape]
    if any(any(getattr(size, "padding", ())) for size in sizes):
        raise NotImplementedError("a pl.Element with padding")

    cores = 1
    if getattr(options, "dimension_semantics", None):
        parallel = _parallel_axes(options.dimension_semantics, mapping)
        semantics = ["parallel"] * parallel + ["arbitrary"] * (len(mapping.grid) - parallel)
        params["compiler_params"] = replace(options, dimension_semantics=semantics)
        cores += any(size > 1 for size in mapping.grid[:parallel])  # a second is slow to simulate

    # JAX's own pipeline copies whole tiles, which a TPU's memory always has room for.
    bounds = "padded" if any(map(_is_pipeline, _equations(params["jaxpr"]))) else "logical"
    own = replace(interpret_params, num_cores_or_threads=cores, buffer_bounds=bounds)
    results = original(*args, interpret_params=own, **params)
    # One that takes an input's place comes back with that input's last block filled out.
    pairs = zip(results, params["out_avals"], strict=True)
    return [x if x.shape == like.shape else x[(*map(slice, like.shape),)] for x, like in pairs]


def _with_lines(original: Any, jaxpr: Any, *args: Any, **options: Any) -> Any:
    """Give the operations of a helper, such as `sync_copy`, the line that called it."""
    outer = source_info_util.current()
    equations = [
        own
        if source_info_util.user_frame(own.source_info.traceback)
        else own.replace(source_info=outer)
        for own in jaxpr.eqns
    ]
    return original(jaxpr.replace(eqns=equations), *args, **options)


def _on_the_chip(original: Any, *args: Any) -> Any:
    """Describe the chip also to a function that runs on a thread of XLA's own."""
    with chip():
        return original(*args)


def _parallel_axes(semantics: Any, mapping: Any) -> int:
    """How many of the grid's first axes are static and parallel, as each that vmap adds is."""
    declared = iter(semantics)
    flags = (
        (axis in mapping.vmapped_dims or "parallel" in str(next(declared)).lower())
        and isinstance(size, int)
        for axis, size in enumerate(mapping.grid)
    )
    return sum(itertools.takewhile(bool, flags))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _is_pipeline(equation: Any) -> bool:
    trace = equation.source_info.traceback
    return bool(trace) and any(x.co_filename == pipeline.__file__ for x in trace.raw_frames()[0])
