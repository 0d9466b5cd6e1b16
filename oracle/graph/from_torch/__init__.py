"""A torch reference as a JAX function, so that both languages lead to one graph.

The reference is called on `tensors` that hold no data. `dispatch` takes each op that it calls to a
rule in `ops`, and `functions` sees to what never reaches torch's dispatcher. That gives a
`recording` of `steps`. Its `loops` are folded, and then JAX takes them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from jax import lax

from oracle.errors import DeclarationError
from oracle.model.dtypes import FP4, is_sub_byte
from oracle.model.names import flatten_result
from oracle.model.packing import is_packed, name_in_torch, packed_shape

from ..arrays import as_tensor, holds_fp4_pairs
from ..tracing import Read
from .dispatch import Dispatch
from .functions import traced_by
from .recording.steps import given


def call_torch(
    reference: Callable[[dict[str, Any]], Any],
    arrays: Mapping[str, Any],
    reads: list[Read],
    values: Mapping[str, np.ndarray] | None = None,
    writes: Sequence[str] = (),
) -> dict[str, Any]:
    """Call a torch function of named tensors on JAX's arrays, and return its results by name.

    reads: gets each value that Python looks at, which needs the `values` of the arrays behind it.
    writes: the inputs that are results too, as the function leaves them, unless it returns them.
    """

    def run(keeps_doubles: bool) -> tuple[Dispatch, dict[str, torch.Tensor]]:
        dispatch, tensors = Dispatch(values is not None, keeps_doubles), {}
        for name, x in arrays.items():
            held, dtype = _packed(name, x), getattr(torch, name_in_torch(x.dtype))
            real = as_tensor(values[name]) if values and name in values else None
            tensors[name] = dispatch.tensor(given(held), held.shape, dtype, real)
        results = traced_by(dispatch, lambda: _named_tensors(reference(dict(tensors))))
        for name in (name for name in writes if name not in results):
            results = {key: x for key, x in results.items() if x is not tensors[name]}
            results[name] = tensors[name]
        if not results:
            raise DeclarationError("it returns nothing; if it works in place, declare writes=[...]")
        return dispatch, results

    # A `.double()` between coarser inputs and results is for the reference's own accuracy.
    takes_doubles = any(x.dtype == np.float64 for x in arrays.values())
    dispatch, results = run(takes_doubles)
    if not takes_doubles and any(x.dtype == torch.float64 for x in results.values()):
        dispatch, results = run(True)
    steps = [*map(dispatch.value, results.values()), *(read.value for read in dispatch.reads)]
    found = dispatch.recording.values(steps)
    pairs = zip(dispatch.reads, found[len(results) :], strict=True)
    reads[:] = [read._replace(value=value) for read, value in pairs]
    outputs = dict(zip(results, found, strict=False))
    dtypes = {name: FP4 for name, x in results.items() if holds_fp4_pairs(x.dtype)}
    dtypes |= {name: arrays[name].dtype for name in writes if is_packed(arrays[name].dtype)}
    return outputs | {name: _unpacked(outputs[name], dtype) for name, dtype in dtypes.items()}


def _packed(name: str, x: Any) -> Any:
    """An input as torch holds it."""
    if is_packed(x.dtype):
        pairs = lax.reshape(x, (*packed_shape(name, x.shape, x.dtype), 2))
        return lax.bitcast_convert_type(pairs, np.uint8)
    if is_sub_byte(x.dtype):
        raise DeclarationError(
            f"torch has no {x.dtype}. Declare {name} as uint8 with range=(0, 63), or use JAX"
        )
    return x


def _unpacked(pairs: Any, dtype: np.dtype) -> Any:
    *outer, last = pairs.shape or (1,)
    return lax.reshape(lax.bitcast_convert_type(pairs, dtype), (*outer, 2 * last))


def _named_tensors(result: Any) -> dict[str, torch.Tensor]:
    results = {} if result is None else flatten_result(result)
    return {name: _as_tensor(name, x) for name, x in results.items() if x is not None}


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor | bool | int | float):
        raise DeclarationError(f"its result {name} is a {type(value).__name__}, not a tensor")
    return torch.as_tensor(value)
