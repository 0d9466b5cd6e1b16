"""Tensor descriptors, as Hopper's tensor memory accelerator reads and writes through them."""

from collections.abc import Sequence

import numpy as np
from triton._C.libtriton import ir

from oracle.model.dtypes import is_float
from oracle.model.problem import Kind

from ..faults import fault, unsupported
from ..ir import Op
from ..memory import Batch
from ..values import Pointers, whole
from .floats import nearest_tf32
from .kinds import Builder, Function
from .memory import UPDATES, read, update, write

TMA_BYTES = 16  # the unit in which a descriptor's rows are addressed and stored

# A descriptor is its base, its sizes and its strides for each axis, and its options.
Descriptor = tuple[Pointers, np.ndarray, np.ndarray, np.ndarray]
PADS_WITH_NAN, ROUNDS_TO_TF32 = 1, 2


def _make_descriptor(op: Op) -> Function:
    options = np.array([PADS_WITH_NAN * (op.number("padding") == ir.PADDING_OPTION.PAD_NAN.value)])

    def run(batch: Batch, base: Pointers, *numbers: np.ndarray) -> list[Descriptor]:
        sizes, strides = np.split(np.stack(np.broadcast_arrays(*numbers), 1).astype(np.int64), 2, 1)
        return [(base, sizes, strides, options)]

    return run


def _locate(
    batch: Batch,
    op: Op,
    descriptor: Descriptor,
    starts: Sequence[np.ndarray],
    is_store: bool = False,
) -> tuple[Pointers, np.ndarray]:
    """The pointers and the mask of a descriptor's block. A gather's first start lists rows."""
    (base, sizes, strides, _), shape = descriptor, op.operands[0].type.shape
    unit, rank = TMA_BYTES // base.width, len(shape)
    if any((x % unit).any() for x in (base.offsets, strides[:, :-1], starts[-1])):
        what = f"has a descriptor's base, stride or offset that is not {TMA_BYTES}-byte aligned"
        raise fault(Kind.CRASH, op.line or batch.caller, what)
    offsets, mask = base.offsets.reshape(-1, *[1] * rank), np.ones((), bool)
    for axis, start in enumerate(starts):
        along = (slice(None), *[slice(None) if own == axis else None for own in range(rank)])
        indices = start if start.ndim > 1 else start[:, None] + np.arange(shape[axis])
        size = sizes[:, axis, None]
        if is_store and axis == rank - 1:  # the hardware writes whole units, also past a row's end
            size = -(-size // unit) * unit
        offsets = offsets + (indices * strides[:, axis, None])[along]
        mask = mask & ((indices >= 0) & (indices < size))[along]
    return base.at(offsets), mask


def _descriptor_load(op: Op) -> Function:
    def run(batch: Batch, descriptor: Descriptor, *starts: np.ndarray) -> list[np.ndarray]:
        pointers, mask = _locate(batch, op, descriptor, starts)
        options, type = int(descriptor[3][0]), op.type._replace(shape=pointers.offsets.shape[1:])
        other = None
        if options & PADS_WITH_NAN and is_float(type.dtype):
            other = np.full((1,) * mask.ndim, np.nan, type.dtype)
        block = whole(read(batch, op, type, pointers, mask, other), type.shape)
        block = nearest_tf32(block) if options & ROUNDS_TO_TF32 else block
        return [block.reshape(-1, *op.type.shape)]

    return run


def _descriptor_store(op: Op) -> Function:
    def run(batch: Batch, descriptor: Descriptor, *operands: np.ndarray) -> None:
        is_scatter = op.name == "tt.descriptor_scatter"
        values, *starts = (operands[-1], *operands[:-1]) if is_scatter else operands
        pointers, mask = _locate(batch, op, descriptor, starts, is_store=True)
        write(batch, op, pointers.offsets.shape[1:], pointers, values, mask)

    return run


def _descriptor_reduce(op: Op) -> Function:
    def run(batch: Batch, descriptor: Descriptor, values: np.ndarray, *starts: np.ndarray) -> None:
        if (how := ir.DESCRIPTOR_REDUCE_KIND(op.number("kind")).name) not in UPDATES:
            raise unsupported(f"a descriptor's reduction {how}")
        how = f"U{how}" if op.operands[0].type.is_unsigned and how in ("MIN", "MAX") else how
        update(batch, op, how, op.operands[1].type, *_locate(batch, op, descriptor, starts), values)

    return run


EFFECTS: dict[str, Builder] = {
    **dict.fromkeys(["tt.descriptor_gather", "tt.descriptor_load"], _descriptor_load),
    **dict.fromkeys(["tt.descriptor_scatter", "tt.descriptor_store"], _descriptor_store),
    "tt.descriptor_reduce": _descriptor_reduce,
    "tt.make_tensor_descriptor": _make_descriptor,
}
