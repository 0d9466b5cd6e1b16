"""Which of a launch's tensors each pointer was made from. Each access must stay in that one."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.errors import short_path
from oracle.model.problem import Kind, Stop

from . import arithmetic, floats, shortcuts  # noqa: F401 - they replace what is wrapped here
from .faults import IN_KERNEL
from .patching import HAS_BLOCK_POINTERS, replaces
from .watch import Extent, extent_of

_MOVES = "addptr splat unsplat broadcast expand_dims reshape trans select gather cat join bitcast"
WRAP = 2**31  # elements


@dataclass(eq=False)
class Owner:
    """A tensor that a kernel was passed."""

    extent: Extent
    parameter: str = "a tensor"

    @property
    def name(self) -> str:
        own = self.extent.name
        return f"{self.parameter} ({own})" if own not in ("", self.parameter) else self.parameter


# None are known of a pointer that was cast from an integer. One that `where` chose has several.
TensorHandle.owners = ()


def kernel_line() -> str:
    """The line that is running, in the innermost function that is not Triton's own."""
    frame: Any = sys._getframe()
    while IN_KERNEL not in frame.f_globals or "/triton/language/" in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}"


@replaces(interpreter)
def _implicit_cvt(original: Callable[..., Any], argument: Any) -> Any:
    converted = original(argument)
    tensor = interpreter._unwrap_tensor(argument)
    if hasattr(tensor, "untyped_storage"):
        converted.handle.owners = (Owner(extent_of(tensor)),)
    return converted


def _keeping_owners(original: Callable[..., Any], builder: Any, *operands: Any) -> Any:
    result = original(builder, *operands)
    if result.dtype.scalar.is_ptr():
        sources = [
            x.owners for x in operands if type(x) is TensorHandle and x.dtype.scalar.is_ptr()
        ]
        if len(sources) == 1:
            result.owners = sources[0]
        elif all(sources):
            result.owners = tuple(dict.fromkeys(sum(sources, ())))
    return result


for _move in _MOVES.split():
    replaces(InterpreterBuilder, f"create_{_move}")(_keeping_owners)


def _from_base(original: Callable[..., Any], block: Any, *arguments: Any) -> Any:
    addresses, mask = original(block, *arguments)
    addresses.owners = block.base.owners
    return addresses, mask


replaces(interpreter.TensorDescHandle, "materialize_pointers")(_from_base)
if HAS_BLOCK_POINTERS:
    replaces(interpreter.BlockPointerHandle, "materialize_pointers")(_from_base)


def require_inside(owners: tuple[Owner, ...], addresses: np.ndarray, width: int, verb: str) -> None:
    """`addresses` are those of the live lanes. A load from between strided elements is harmless."""
    low, high = addresses.min(), addresses.max() + width
    for owner in owners:
        extent = owner.extent
        if extent.start <= low and high <= extent.stop and (verb == "reads" or not extent.axes):
            return
    outside = np.ones(addresses.shape, bool)
    for extent in (owner.extent for owner in owners):
        inside = (extent.start <= addresses) & (addresses + width <= extent.stop)
        outside &= ~inside if verb == "reads" else ~inside | extent.in_gaps(addresses)
    if owners and outside.any():
        first = int(addresses[outside][0])
        owner = min(owners, key=lambda owner: abs(first - owner.extent.start))
        lanes = f", the first of {outside.sum()} such lanes" if outside.sum() > 1 else ""
        where = kernel_line()
        message = f"{where} {verb} outside {owner.name}: {_place(first, owner)}{lanes}"
        raise Stop(Kind.OUT_OF_BOUNDS, message, prevented=True, line=Path(where).name)


def _place(address: int, owner: Owner) -> str:
    extent = owner.extent
    offset, size = ((x - extent.start) // extent.width for x in (address, extent.stop))
    if 0 <= offset < size and extent.axes:
        return f"offset {offset} lies between its elements"
    wrapped = ", as if it had wrapped in int32" if -WRAP <= offset < 0 and size > WRAP else ""
    return f"offset {offset} of {size}{wrapped}"
