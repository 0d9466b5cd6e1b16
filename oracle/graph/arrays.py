"""Bringing a user's array to NumPy, whichever library it is from."""

import sys
from typing import Any

import numpy as np

from oracle.errors import OracleError
from oracle.model.dtypes import DTYPES, bit_width, dtype_name


def is_array(value: Any) -> bool:
    return isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_numpy(value: Any) -> np.ndarray:
    if is_tensor(value):
        dtype = DTYPES[dtype_name(value.dtype)]
        bits = value.detach().cpu().view(getattr(sys.modules["torch"], f"int{bit_width(dtype)}"))
        return bits.numpy().view(dtype)
    array = np.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if array.dtype.name not in DTYPES:
        raise OracleError(f"expected a torch, JAX or NumPy array of real numbers, not {value!r}")
    return array
