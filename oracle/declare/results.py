"""How the arrays in a function's result get their names."""

from collections.abc import Mapping, Sequence
from typing import Any


def flatten_result(result: Any) -> dict[str, Any]:
    """A dict's keys, a named tuple's fields, "out0", "out1"... for a tuple, or else "out"."""
    if isinstance(result, Mapping):
        return {str(name): value for name, value in result.items()}
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", None) or [f"out{i}" for i in range(len(result))]
        return dict(zip(names, result, strict=True))
    return {"out": result}


def match_result(result: Any, names: Sequence[str]) -> dict[str, Any]:
    """A kernel's result under the reference's names: a dict's by key, and others' in order."""
    found = flatten_result(result)
    if set(found) == set(names):
        return {name: found[name] for name in names}
    if len(found) != len(names) or isinstance(result, Mapping):
        raise ValueError(f"it gives ({', '.join(found)}), and the reference ({', '.join(names)})")
    return dict(zip(names, found.values(), strict=True))
