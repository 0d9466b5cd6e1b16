"""A torch reference as a JAX function, so that both languages lead to one graph.

The reference is called on `tensors` that hold JAX values. `dispatch` takes each op that it calls to
a rule in `ops`, and `functions` sees to what never reaches torch's dispatcher.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from oracle.errors import DeclarationError
from oracle.model.names import flatten_result

from ..tracing import Read
from .dispatch import Dispatch
from .functions import traced_by
from .tensors import from_numpy


def call_torch(
    reference: Callable[[dict[str, Any]], Any],
    arrays: Mapping[str, Any],
    reads: list[Read],
    values: Mapping[str, np.ndarray] | None = None,
    writes: Sequence[str] = (),
) -> dict[str, Any]:
    """Call a torch function of named tensors on JAX's arrays, and return its results by name.

    reads: gets each value that Python looks at, which needs the arrays' `values`.
    writes: the inputs that are results too, as the function leaves them, unless it returns them.
    """

    def run(keeps_doubles: bool) -> tuple[dict[str, Any], bool]:
        reads.clear()
        dispatch = Dispatch(values is not None, keeps_doubles, reads)
        tensors = {
            name: dispatch.tensor(
                x, getattr(torch, x.dtype.name), from_numpy(values[name]) if values else None
            )
            for name, x in arrays.items()
        }
        with traced_by(dispatch):
            result = reference(dict(tensors))
            results = {} if result is None else flatten_result(result)
            results = {name: _as_tensor(name, x) for name, x in results.items() if x is not None}
        for name in (name for name in writes if name not in results):
            results = {key: x for key, x in results.items() if x is not tensors[name]}
            results[name] = tensors[name]
        if not results:
            raise DeclarationError("it returns nothing; if it works in place, declare writes=[...]")
        gives_doubles = any(x.dtype == torch.float64 for x in results.values())
        return {name: dispatch.value(x) for name, x in results.items()}, gives_doubles

    # A `.double()` between coarser inputs and results is for the reference's own accuracy.
    takes_doubles = any(x.dtype == np.float64 for x in arrays.values())
    results, gives_doubles = run(takes_doubles)
    return run(True)[0] if gives_doubles and not takes_doubles else results


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor | bool | int | float):
        raise DeclarationError(f"its result {name} is a {type(value).__name__}, not a tensor")
    return torch.as_tensor(value)
