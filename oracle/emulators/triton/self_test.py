"""Small wrong kernels, which the guards must catch before any other kernel is launched.

A patch may be in place and yet do nothing, in a Triton that no longer calls what it replaced.
"""

from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl

from oracle.model.problem import Kind, Stop

from . import budget, language, patching
from .watch import watching

_SIZE = 8

# What each of the kernel's parts does, and the kind of failure that this must be.
_PARTS = {
    "a right kernel": None,
    "a load out of bounds": Kind.OUT_OF_BOUNDS,
    "a store out of bounds": Kind.OUT_OF_BOUNDS,
    "an atomic out of bounds": Kind.OUT_OF_BOUNDS,
    "a compare-and-swap out of bounds": Kind.OUT_OF_BOUNDS,
    "a descriptor out of bounds": Kind.OUT_OF_BOUNDS,
    "a misaligned load": Kind.CRASH,
    "a race": Kind.RACE,
}


@triton.jit
def _kernel(x: tl.tensor, PART: tl.constexpr, SIZE: tl.constexpr) -> None:
    lanes = tl.arange(0, SIZE)
    if PART == "a right kernel":
        total = tl.full([SIZE], 2.5, tl.bfloat16) + lanes.to(tl.bfloat16)
        tl.store(x + lanes, (2 * total).to(tl.int32), tl.program_id(0) == 0)
    if PART == "a load out of bounds":
        tl.load(tl.trans((x + lanes)[:, None] + lanes[None, :]).reshape(SIZE * SIZE))
    if PART == "a store out of bounds":
        tl.store(tl.where(lanes > 0, x + lanes, x + SIZE), lanes)
    if PART == "an atomic out of bounds":
        tl.atomic_add(x + SIZE, 1)
    if PART == "a compare-and-swap out of bounds":
        tl.atomic_cas(x + SIZE, 0, 1)
    if PART == "a descriptor out of bounds":
        tl.make_tensor_descriptor(x, [2 * SIZE], [1], [SIZE]).load([SIZE])
    if PART == "a misaligned load":
        tl.load(x + tl.multiple_of(tl.arange(1, 5), 4))
    if PART == "a race":
        tl.store(x, tl.load(x) + 1)


def find_flaw() -> str | None:
    """Why kernels cannot be judged with this Triton, if they cannot."""
    try:
        language.prepare()
        if patching.missing:
            return f"it has no {', '.join(dict.fromkeys(patching.missing))}"
        with patch.dict(vars(budget)):  # this work is not the subject's, so it is put back
            budget.begin(None)
            wrong = (part for part, kind in _PARTS.items() if _failure(part) != kind)
            return next((f"its guards misjudge {part}" for part in wrong), None)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _failure(part: str) -> str | None:
    memory = np.zeros(8 * _SIZE, np.int32)  # with room for the accesses that no guard stops
    x = memory[-memory.ctypes.data % 16 // memory.itemsize :][:_SIZE]
    try:
        with watching(interleaves=True) as watch:
            _kernel[(2,)](torch.from_numpy(x), part, _SIZE)
    except Stop as stop:
        return stop.problem.kind
    if watch.race:
        return Kind.RACE
    return None if np.array_equal(x, 5 + 2 * np.arange(_SIZE)) else Kind.VALUE
