"""How torch and GPU kernels hold a 4-bit type: two to a byte along the last axis, low half first.

NumPy and JAX have such types, and there each element takes a byte. So it does in a case.
"""

import numpy as np

from oracle.errors import DeclarationError

from .dtypes import FP4, FP4_PAIR, RECORDS, is_sub_byte


def is_packed(dtype: np.dtype) -> bool:
    return dtype in RECORDS and RECORDS[dtype].bits == 4


def name_in_torch(dtype: np.dtype) -> str:
    """The torch dtype that holds a type. FP6 and 4-bit integers are in plain bytes."""
    if dtype == FP4:
        return FP4_PAIR
    return "uint8" if is_sub_byte(dtype) else dtype.name


def packed_shape(name: str, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The shape of the bytes that hold an array of a 4-bit type."""
    if not shape or shape[-1] % 2:
        raise DeclarationError(
            f"{name} is {dtype}, which is packed in pairs, so its last axis must be even; "
            "give that axis a Dim(multiple_of=2)"
        )
    return *shape[:-1], shape[-1] // 2


def packed(array: np.ndarray) -> np.ndarray:
    """An array as kernels hold it: bytes if its type has 4 bits, and else as it is."""
    if not is_packed(array.dtype):
        return array
    shape = packed_shape("an array", array.shape, array.dtype)
    pairs = array.view(np.uint8).reshape(*shape, 2)
    return pairs[..., 0] & 15 | pairs[..., 1] << 4


def unpacked(pairs: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The elements of a 4-bit type that some bytes hold."""
    pairs = np.atleast_1d(pairs).view(np.uint8)
    halves = np.stack([pairs & 15, pairs >> 4], -1)
    return halves.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(dtype)
