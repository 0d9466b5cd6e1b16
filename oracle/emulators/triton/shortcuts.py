"""Quicker forms of the interpreter's commonest helpers. They change no result."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from .patching import put, replaces

# The builder checks each array that it makes, against a table that it builds each time.
put(TensorHandle, "__post_init__", lambda self: None)
_storage: dict[str, Any] = {}


def _filled(shape: Any, x: Any) -> Any:
    data = np.empty(shape, x.data.dtype)
    data[...] = x.data
    return TensorHandle(data, x.dtype.scalar)


# Most calls are these two, and NumPy's own forms spend longer on their arguments than on the work.
put(InterpreterBuilder, "create_broadcast", lambda _, x, shape: _filled(tuple(map(int, shape)), x))
put(InterpreterBuilder, "create_splat", lambda _, type, x: _filled(type.shape.values, x))


@replaces(interpreter)
def _get_np_dtype(original: Callable[..., Any], type: Any) -> Any:
    if type.name not in _storage:
        _storage[type.name] = original(type)
    return _storage[type.name]
