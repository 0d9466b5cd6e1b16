"""A `torch.nn.Module` as a reference or a subject. Its weights are inputs like any other.

A weight is a float parameter or buffer that the module's `state_dict` holds.
"""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from oracle.errors import DeclarationError
from oracle.model.dtypes import DTYPES, dtype_name, is_float

from .inputs import Array

Shapes = Mapping[str, tuple[int | None, ...]]  # None for a size that varies
LARGEST_VARIANCE = 2.0**15


def weights_of(module: Any) -> dict[str, Any]:
    """Its weights by name, in order. One that is shared has its first name."""
    firsts: dict[int, tuple[str, Any]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if hasattr(tensor, "is_floating_point") and tensor.is_floating_point():
            firsts.setdefault(id(tensor), (name, tensor))
    return dict(firsts.values())


def as_inputs(weights: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Array]:
    """An input for each weight. It follows the first declared float input that takes its dtype."""
    leaders = {
        name: spec.dtypes
        for name, spec in declared.items()
        if isinstance(spec, Array) and not spec.dtype_of and is_float(DTYPES[spec.dtypes[0]])
    }
    inputs = {}
    for name, weight in weights.items():
        dtype, shape = dtype_name(weight.dtype), " ".join(map(str, weight.shape))
        leader = next((n for n, own in leaders.items() if dtype in own and len(own) > 1), None)
        bounds = (0, LARGEST_VARIANCE) if name.endswith("running_var") else None
        inputs[name] = Array(shape, None if leader else [dtype], dtype_of=leader, range=bounds)
    return inputs


def paired(module: Any, inputs: Shapes) -> dict[str, str]:
    """The module's weight for each input that has one: by name, or else by order and shape."""
    free = {name: tuple(weight.shape) for name, weight in weights_of(module).items()}
    pairs = {name: name for name in inputs if name in free}
    for name in pairs:
        if not _fits(shape := free.pop(name), inputs[name]):
            raise DeclarationError(
                f"the module's {name} has shape {list(shape)}, and the reference's "
                f"{list(inputs[name])}"
            )
    for name in (name for name in inputs if name not in pairs):
        if own := next((n for n, shape in free.items() if _fits(shape, inputs[name])), None):
            pairs[name] = own
            del free[own]
    return pairs


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    sizes = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(other in (None, size) for size, other in sizes)


def call_with(module: Any, weights: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a module with these weights in place of its own, which stay as they are."""
    return sys.modules["torch"].func.functional_call(module, dict(weights), args, kwargs)


def lending(module: Any, weights: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Have a module hold these weights for a while, for a function that reads them from it."""
    return sys.modules["torch"].nn.utils.stateless._reparametrize_module(
        module, dict(weights), True
    )
