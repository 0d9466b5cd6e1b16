"""Bringing a user's array to NumPy, whichever library it is from, and an array to torch."""

import sys
from typing import Any

import numpy as np

from oracle.errors import DeclarationError, OracleError
from oracle.model.dtypes import DTYPES, FP4, FP4_PAIR, as_bits, dtype_name, is_sub_byte
from oracle.model.packing import name_in_torch, packed, unpacked


def is_array(value: Any) -> bool:
    return isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def holds_fp4_pairs(dtype: Any) -> bool:
    return str(dtype) == f"torch.{FP4_PAIR}"


def numpy_dtype(dtype: Any) -> np.dtype:
    """The dtype of a tensor's elements as torch counts them. A pair of FP4 values is one byte."""
    found = DTYPES["uint8" if holds_fp4_pairs(dtype) else dtype_name(dtype)]
    if is_sub_byte(found):
        raise DeclarationError(f"torch cannot compute with {dtype}; pack it in torch.uint8")
    return found


def tensor_elements(tensor: Any) -> np.ndarray:
    """A tensor as an array of the same shape."""
    dtype = numpy_dtype(tensor.dtype)
    bits = tensor.detach().cpu().view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    return bits.numpy().view(dtype)


def as_tensor(array: np.ndarray) -> Any:
    """A copy of an array as torch holds it, with a 4-bit type packed."""
    import torch

    bits = torch.from_numpy(as_bits(np.array(packed(array), order="C")))
    return bits.view(getattr(torch, name_in_torch(array.dtype)))


def as_numpy(value: Any) -> np.ndarray:
    if is_tensor(value):
        elements = tensor_elements(value)
        return unpacked(elements, FP4) if holds_fp4_pairs(value.dtype) else elements
    array = np.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if array.dtype.name not in DTYPES:
        raise OracleError(f"expected a torch, JAX or NumPy array of real numbers, not {value!r}")
    return array
