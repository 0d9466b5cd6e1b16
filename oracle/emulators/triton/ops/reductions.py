"""Reductions, scans and maps. Their functions run on all lanes at once, as if each were a program.

The order of a sum depends on its block's shape alone, and never on a batch's size.
A reduction or a scan is also a barrier, behind which its threads exchange their parts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import Op
from ..memory import Batch
from ..values import whole
from .arithmetic import ON_BITS, ON_FLOATS, ON_SIGNED
from .kinds import Body, Builder, Function

Arrays = Sequence[np.ndarray]
LEAST_FOR_NUMPY = 8  # elements along an axis, from which on its own reductions are the quicker


def _on_lanes(body: Body, batch: Batch, arrays: Arrays, outer: Sequence[Any]) -> Arrays:
    """Apply a function of scalars to arrays of one shape."""
    shape, size = arrays[0].shape, arrays[0].size
    lanes = Batch(batch.launch, np.broadcast_to(batch.programs[0], size), batch.caller)
    results = body(lanes, [x.reshape(-1) for x in arrays], outer)
    return [x.reshape(shape) if len(x) == size else np.broadcast_to(x, shape) for x in results]


def _ufunc(op: Op) -> np.ufunc | None:
    """The function that combines two elements, if NumPy has the very same."""
    block, dtype = op.blocks[0], op.type.dtype
    while len(block.ops) == 2 and len(op.operands) == 1 and dtype.itemsize >= 4:
        step, end = block.ops
        if step.operands != block.arguments or end.operands != step.results:
            break
        if step.name != "tt.call":
            function = (ON_FLOATS | ON_SIGNED | ON_BITS).get(step.name)
            return function if isinstance(function, np.ufunc) else None
        block = step.blocks[0]
    return None


def _with_axis_first(op: Op, values: Arrays) -> Arrays:
    arrays = [whole(x, op.operands[0].type.shape) for x in values[: len(op.operands)]]
    return [np.moveaxis(x, op.number("axis") + 1, 0) for x in np.broadcast_arrays(*arrays)]


def _reduce(op: Op, body: Body) -> Function:
    shape, axis, ufunc = op.operands[0].type.shape, op.number("axis") + 1, _ufunc(op)

    def in_numpy(batch: Batch, x: np.ndarray) -> Arrays:
        assert ufunc
        batch.meet()
        x = whole(x, shape)
        if x.shape[axis] >= LEAST_FOR_NUMPY:
            return [ufunc.reduce(np.ascontiguousarray(x), axis, x.dtype)]
        x = np.moveaxis(x, axis, 0)
        while len(x) > 1:
            x = ufunc(x[::2], x[1::2])
        return [x[0]]

    def in_pairs(batch: Batch, *values: np.ndarray) -> Arrays:
        batch.meet()
        arrays, outer = _with_axis_first(op, values), values[len(op.operands) :]
        while len(arrays[0]) > 1:
            arrays = _on_lanes(body, batch, _pairs(arrays), outer)
        return [x[0] for x in arrays]

    return in_numpy if ufunc else in_pairs


def _pairs(arrays: Arrays) -> Arrays:
    return [x[::2] for x in arrays] + [x[1::2] for x in arrays]


def _scan(op: Op, body: Body) -> Function:
    axis, ufunc = op.number("axis") + 1, _ufunc(op)
    direction = slice(None, None, -1 if op.has("reverse") else 1)

    def running(batch: Batch, arrays: Arrays, outer: Arrays) -> Arrays:
        if len(arrays[0]) == 1:
            return arrays
        odd = running(batch, _on_lanes(body, batch, _pairs(arrays), outer), outer)
        results = [x.copy() for x in arrays]
        for result, own in zip(results, odd, strict=True):
            result[1::2] = own
        if len(arrays[0]) > 2:
            even = _on_lanes(body, batch, [x[:-1] for x in odd] + [x[2::2] for x in arrays], outer)
            for result, own in zip(results, even, strict=True):
                result[2::2] = own
        return results

    def run(batch: Batch, *values: np.ndarray) -> Arrays:
        batch.meet()
        arrays: Arrays = [x[direction] for x in _with_axis_first(op, values)]
        if ufunc:
            arrays = [ufunc.accumulate(arrays[0], 0, arrays[0].dtype)]
        else:
            arrays = running(batch, arrays, values[len(arrays) :])
        return [np.moveaxis(x[direction], 0, axis) for x in arrays]

    return run


def _map(op: Op, body: Body) -> Function:
    """With a `pack` of several, the function takes and gives so many neighbours of each block."""
    pack, shape = op.number("pack"), op.type.shape

    def run(batch: Batch, *values: np.ndarray) -> Arrays:
        arrays = np.broadcast_arrays(*[whole(x, shape) for x in values[: len(op.operands)]])
        lanes = [lane for x in arrays for lane in x.reshape(-1, pack).T]
        results = _on_lanes(body, batch, lanes, values[len(arrays) :])
        packs = (results[start : start + pack] for start in range(0, len(results), pack))
        return [np.stack(own, -1).reshape(-1, *shape) for own in packs]

    return run


WITH_BLOCKS: dict[str, Builder] = {
    "tt.map_elementwise": _map,
    "tt.reduce": _reduce,
    "tt.scan": _scan,
}
