"""Reductions and scans. Like a GPU's, they round to the operands' type at each step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import standard
from triton.runtime.interpreter import TensorHandle

from .faults import KernelError, unsupported
from .floats import values
from .statements import assigned, constant

Arrays = list[np.ndarray]

_UFUNCS: dict[Any, np.ufunc] = {
    standard._sum_combine: np.add,
    standard._prod_combine: np.multiply,
    standard._elementwise_max: np.fmax,
    standard._elementwise_min: np.fmin,
    standard._xor_combine: np.bitwise_xor,
    standard._or_combine: np.bitwise_or,
}
_SEARCHES: dict[Any, Callable[..., Any]] = {
    standard._argmax_combine_tie_break_left: np.argmax,
    standard._argmax_combine_tie_break_fast: np.argmax,
    standard._argmin_combine_tie_break_left: np.argmin,
    standard._argmin_combine_tie_break_fast: np.argmin,
}


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **ignored: Any) -> Any:
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    arrays, types = [x.handle.data for x in input], [x.dtype for x in input]
    if constant(axis) is None:
        arrays, axis = [x.ravel() for x in arrays], 0
        kept, dropped = (1,) * len(input[0].shape), ()
    else:
        axis, shape = _axis(input, axis), arrays[0].shape
        kept, dropped = (*shape[:axis], 1, *shape[axis + 1 :]), (*shape[:axis], *shape[axis + 1 :])

    if ufunc := _ufunc(combine_fn, types[0]):
        arrays = [ufunc.reduce(arrays[0], axis, arrays[0].dtype, keepdims=True)]
    elif combine_fn in _SEARCHES and not np.isnan(keys := values(input[0].handle)).any():
        places = _SEARCHES[combine_fn](keys, axis, keepdims=True)
        arrays = [np.take_along_axis(x, places, axis) for x in arrays]
    else:
        arrays = [np.moveaxis(x, axis, 0) for x in arrays]
        while len(arrays[0]) > 1:
            arrays = _combined(
                combine_fn, types, [x[::2] for x in arrays], [x[1::2] for x in arrays]
            )
    shape = kept if keep_dims else dropped
    return tuple(_tensor(x, type, shape) for x, type in zip(arrays, types, strict=True))


def associative_scan(
    input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **ignored: Any
) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan((input,), axis, combine_fn, reverse)[0]
    axis, order = _axis(input, axis), slice(None, None, -1 if reverse else 1)
    types = [x.dtype for x in input]
    arrays = [np.moveaxis(x.handle.data, axis, 0)[order] for x in input]
    if ufunc := _ufunc(combine_fn, types[0]):
        arrays = [ufunc.accumulate(arrays[0], 0, arrays[0].dtype)]
    else:
        for level in range(int(math.log2(len(arrays[0])))):
            gap = 2**level
            earlier, later = [x[:-gap] for x in arrays], [x[gap:] for x in arrays]
            tails = _combined(combine_fn, types, earlier, later)
            arrays = [np.concatenate([x[:gap], y]) for x, y in zip(arrays, tails, strict=True)]
    arrays = [np.moveaxis(x[order], 0, axis) for x in arrays]
    return tuple(_tensor(x, type, x.shape) for x, type in zip(arrays, types, strict=True))


def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    if pack != 1:
        raise unsupported("tl.map_elementwise on packs of elements")
    shape = np.broadcast_shapes(*(tuple(map(int, x.shape)) for x in args))
    arrays = np.broadcast_arrays(*(x.handle.data for x in args))
    results = _on_lanes(scalar_fn, [x.dtype for x in args], arrays)
    tensors = tuple(_tensor(x, type, shape) for x, type in results)
    return tensors if len(tensors) > 1 else tensors[0]


def _ufunc(combine_fn: Any, type: Any) -> np.ufunc | None:
    """NumPy would add narrow floats in a wider type, and booleans with no carry to drop."""
    is_native = type.primitive_bitwidth >= (32 if type.is_floating() else 8)
    return _UFUNCS.get(combine_fn) if is_native else None


def _axis(tensors: Sequence[Any], axis: Any) -> int:
    shapes = {tuple(map(int, x.shape)) for x in tensors}
    if len(shapes) > 1:
        raise KernelError(f"the operands of a reduction or scan differ in shape: {sorted(shapes)}")
    rank = len(shapes.pop())
    if not -rank <= constant(axis) < rank:
        raise KernelError(f"a tensor of {rank} dimensions has no axis {constant(axis)}")
    return constant(axis) % rank


def _tensor(data: np.ndarray, type: Any, shape: tuple[int, ...]) -> Any:
    handle = TensorHandle(np.ascontiguousarray(data).reshape(shape or 1), type)
    return tl.tensor(handle, tl.block_type(type, list(shape)) if shape else type)


def _combined(combine_fn: Any, types: list[Any], earlier: Arrays, later: Arrays) -> Arrays:
    results = _on_lanes(combine_fn, types * 2, earlier + later)
    if [type for _, type in results] != types:
        raise KernelError(f"{combine_fn.__name__} must return the types that it is given")
    return [x for x, _ in results]


def _on_lanes(
    function: Any, types: list[Any], arrays: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, Any]]:
    """A scalar function, on all lanes at once: its tensors have scalar types but hold many."""
    shape, lanes = arrays[0].shape, [x.ravel() for x in arrays]
    try:
        returned = assigned(
            function(*(tl.tensor(TensorHandle(x, t), t) for x, t in zip(lanes, types, strict=True)))
        )
    except Exception:  # the lanes took different paths, or it made a block of a scalar
        if len(lanes[0]) == 1:
            raise
        parts = zip(*(np.array_split(x, 2) for x in lanes), strict=True)
        halves = zip(*(_on_lanes(function, types, part) for part in parts), strict=True)
        return [(np.concatenate([x, y]).reshape(shape), type) for (x, type), (y, _) in halves]
    results = returned if isinstance(returned, tuple) else (returned,)
    return [(np.resize(x.handle.data, shape), x.dtype) for x in results]
