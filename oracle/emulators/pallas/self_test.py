"""A small kernel with faults, which the patched simulator must find before it judges any other.

A patch may be in place and yet do nothing, in a JAX that no longer calls what it wrapped.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from oracle.model.memory import POISONS, pattern
from oracle.model.problem import Kind, Stop

from .watch import watched

# What each of the kernel's parts does, and the kind of failure that this must be.
_PARTS = {
    "a right kernel": None,
    "a read of unwritten scratch": Kind.UNWRITTEN,
    "a read before the wait": Kind.RACE,
    "a DMA that nothing waits for": Kind.RACE,
    "an index before the start": Kind.OUT_OF_BOUNDS,
    "an index past the end": Kind.OUT_OF_BOUNDS,
}
_ROWS = np.arange(8, dtype=np.int32).reshape(2, 1, 4)


def find_flaw() -> str | None:
    """Why kernels cannot be judged with this JAX, if they cannot."""
    launch = pl.pallas_call(
        _kernel,
        jax.ShapeDtypeStruct(_ROWS.shape[1:], _ROWS.dtype),
        in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
        scratch_shapes=[pltpu.VMEM(_ROWS.shape[1:], _ROWS.dtype), pltpu.SemaphoreType.DMA],
    )
    for number, (part, kind) in enumerate(_PARTS.items()):
        if _failure(launch, number) != kind:
            return f"its guards misjudge {part}"
    return None


def _kernel(part: Any, rows: Any, out: Any, row: Any, done: Any) -> None:
    """Do one of the `_PARTS`, chosen as it runs so that one compilation serves for all."""
    _, unwritten, early, unawaited, before, past = (part[0] == n for n in range(len(_PARTS)))
    copy = pltpu.make_async_copy(rows.at[1 - 2 * before + past], row, done)
    pl.when(~unwritten)(copy.start)
    pl.when(~(unwritten | early | unawaited))(copy.wait)
    out[...] = row[...]
    pl.when(early)(copy.wait)


def _failure(launch: Callable[..., Any], part: int) -> str | None:
    try:
        with watched(POISONS[1]):
            out = np.asarray(launch(np.array([part], np.int32), _ROWS))
    except Stop as stop:
        return stop.problem.kind
    if (out == pattern(POISONS[1], out.itemsize)).all():
        return Kind.UNWRITTEN
    return None if np.array_equal(out, _ROWS[1]) else Kind.VALUE
