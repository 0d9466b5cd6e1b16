"""The element types that the oracle knows, and the limits of each float format."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from .errors import DeclarationError, unknown

FLOATS = (
    "float64", "float32", "float16", "bfloat16",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
)  # fmt: skip
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in (*FLOATS, *INTEGERS, "bool")}

_FLOAT_DTYPES = frozenset(DTYPES[name] for name in FLOATS)
_ALIASES = {
    "bf16": "bfloat16",
    **dict.fromkeys(["fp16", "f16", "half"], "float16"),
    **dict.fromkeys(["fp32", "f32"], "float32"),
    **dict.fromkeys(["fp64", "f64", "double"], "float64"),
}


def dtype_name(dtype: object) -> str:
    """The one name of a dtype, however NumPy, JAX, torch or a person spells it."""
    name = str(getattr(dtype, "__name__", dtype)).lower().rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise DeclarationError(unknown("dtype", name, DTYPES))
    return name


def is_float(dtype: np.dtype) -> bool:
    return dtype in _FLOAT_DTYPES


def stands_for(found: str, wanted: np.dtype) -> bool:
    """Whether an output has the reference's dtype. JAX says int32 where others say int64."""
    return found == wanted.name or (found, wanted.name) == ("int64", "int32")


def passes_32_bits(array: np.ndarray) -> bool:
    """Whether it holds integers that JAX, which reads int64 as int32, cannot."""
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return False
    return not np.array_equal(array.astype(f"{array.dtype.kind}4"), array)


def is_wider(found: str, wanted: np.dtype) -> bool:
    """Whether both are floats or both integers, and the one found has more bits."""
    alike = any(found in kind and wanted.name in kind for kind in (FLOATS, INTEGERS))
    return alike and DTYPES[found].itemsize > wanted.itemsize


def as_bits(array: np.ndarray) -> np.ndarray:
    """The same memory as signed integers, which every framework can copy and compare exactly."""
    return array.view(f"i{array.itemsize}")


@dataclass(frozen=True)
class Format:
    """A float format. `unit` is its unit roundoff, and `tiny` its least normal value."""

    unit: float
    largest: float
    tiny: float
    least: float


@cache
def float_format(dtype: np.dtype) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(
        unit=float(info.eps) / 2,
        largest=float(info.max),
        tiny=float(info.smallest_normal),
        least=float(info.smallest_subnormal),
    )
