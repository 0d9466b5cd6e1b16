"""The names of the arrays in a function's result, and of their gradients and cotangents."""

from collections.abc import Mapping, Sequence
from typing import Any

ANY_COTANGENT = "cotangent:*"


def flatten_result(result: Any) -> dict[str, Any]:
    """Name a result's arrays: by key or field, as "out0", "out1"... in a tuple, or else "out"."""
    if isinstance(result, Mapping):
        return {str(name): value for name, value in result.items()}
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", None) or [f"out{i}" for i in range(len(result))]
        return dict(zip(names, result, strict=True))
    return {"out": result}


def match_result(result: Any, names: Sequence[str], written: Sequence[str] = ()) -> dict[str, Any]:
    """A kernel's result under the reference's names: a dict's by key, and others' in order.

    It may leave out those that are `written` in place, and hold None where the reference does.
    """
    whole = flatten_result(result)
    needed = [name for name in names if name not in written]
    for found in whole, {name: x for name, x in whole.items() if x is not None}:
        if set(needed) <= set(found) <= set(names):
            return {name: found[name] for name in names if name in found}
        if result is not None and not isinstance(result, Mapping):
            for own in needed, names:
                if len(found) == len(own):
                    return dict(zip(own, found.values(), strict=True))
    if not needed:
        return {}
    gives = "None" if result is None else f"({', '.join(found)})"
    raise ValueError(f"it gives {gives}, and the reference ({', '.join(needed)})")


def match_gradients(result: Any, inputs: Sequence[str]) -> dict[str, Any]:
    """A backward kernel's result, as "grad:x". A dict may go by those names or by the inputs'."""
    if isinstance(result, Mapping):
        result = {str(name).removeprefix("grad:"): value for name, value in result.items()}
    return {f"grad:{name}": value for name, value in match_result(result, inputs).items()}


def cotangent_key(output: str) -> str:
    return f"cotangent:{output}"


def is_cotangent(name: str) -> bool:
    return str(name).startswith(cotangent_key(""))
