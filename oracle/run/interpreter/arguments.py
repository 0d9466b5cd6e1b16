"""The type that each of a launch's arguments has in a compiled kernel."""

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from triton.runtime.jit import mangle_type

from .floats import held
from .statements import constant, map_tuple


def passed(value: Any, parameter: Any) -> Any:
    if parameter.is_constexpr or type(value) is tl.constexpr:
        return constant(value)
    if isinstance(value, tuple):
        return map_tuple(lambda item: passed(item, parameter), value)
    if not isinstance(value, int | float):
        converted = interpreter._implicit_cvt(value)  # a tensor, a descriptor, or such as None
        handle = getattr(converted, "handle", None)
        for owner in getattr(getattr(handle, "base", handle), "owners", ()):
            owner.parameter = parameter.name
        return converted
    # Triton compiles a kernel of its own for an integer that is 1, with that as a constant.
    name = parameter.annotation_type or mangle_type(value, not parameter.do_not_specialize)
    if name == "constexpr":
        return value
    kind = tl.str_to_ty(name, None)
    if kind.is_floating():
        return tl.tensor(held(np.array([value], float), kind), kind)
    data = np.array([value]).astype(interpreter._get_np_dtype(kind))
    return tl.tensor(TensorHandle(data, kind), kind)
