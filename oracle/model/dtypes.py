"""The element types that the oracle knows, and their limits. A new one is a row of `_TABLE`."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import ml_dtypes
import numpy as np

from oracle.errors import DeclarationError, unknown


@dataclass(frozen=True)
class DType:
    """One element type, under the name that NumPy or ml_dtypes gives it."""

    name: str
    kind: Literal["float", "integer", "bool"]
    bits: int
    stored_as: str | None  # its name in a safetensors file, if the format has it
    aliases: tuple[str, ...] = ()

    @property
    def numpy(self) -> np.dtype:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))


_TABLE = (
    DType("float64", "float", 64, "F64", ("fp64", "f64", "double")),
    DType("float32", "float", 32, "F32", ("fp32", "f32")),
    DType("float16", "float", 16, "F16", ("fp16", "f16", "half")),
    DType("bfloat16", "float", 16, "BF16", ("bf16",)),
    DType("float8_e4m3fn", "float", 8, "F8_E4M3"),
    DType("float8_e4m3fnuz", "float", 8, "F8_E4M3FNUZ"),
    DType("float8_e5m2", "float", 8, "F8_E5M2"),
    DType("float8_e5m2fnuz", "float", 8, "F8_E5M2FNUZ"),
    DType("float8_e8m0fnu", "float", 8, "F8_E8M0"),
    *(DType(f"int{bits}", "integer", bits, f"I{bits}") for bits in (8, 16, 32, 64)),
    *(DType(f"uint{bits}", "integer", bits, f"U{bits}") for bits in (8, 16, 32, 64)),
    DType("bool", "bool", 8, "BOOL"),
)

RECORDS = {row.numpy: row for row in _TABLE}
DTYPES = {row.name: row.numpy for row in _TABLE}
FLOATS = tuple(row.name for row in _TABLE if row.kind == "float")
INTEGERS = tuple(row.name for row in _TABLE if row.kind == "integer")
_ALIASES = {alias: row.name for row in _TABLE for alias in row.aliases}


def dtype_name(dtype: object) -> str:
    """The one name of a dtype, however NumPy, JAX, torch or a person spells it."""
    name = str(getattr(dtype, "__name__", dtype)).lower().rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise DeclarationError(unknown("dtype", name, DTYPES))
    return name


def is_float(dtype: np.dtype) -> bool:
    return dtype in RECORDS and RECORDS[dtype].kind == "float"


def bit_width(dtype: np.dtype) -> int:
    """The bits of one element. Use `itemsize` only for the bytes that it takes in memory."""
    return RECORDS[dtype].bits


def is_fp8(dtype: np.dtype) -> bool:
    return is_float(dtype) and bit_width(dtype) == 8


def stands_for(found: str, wanted: np.dtype) -> bool:
    """Whether an output has the reference's dtype. JAX says int32 where others say int64."""
    return found == wanted.name or (found, wanted.name) in (
        ("int64", "int32"),
        ("uint64", "uint32"),
    )


def passes_32_bits(array: np.ndarray) -> bool:
    """Whether an array holds integers past 32 bits, which JAX loses: it reads int64 as int32."""
    if array.dtype.kind not in "iu" or bit_width(array.dtype) < 64:
        return False
    return not np.array_equal(array.astype(f"{array.dtype.kind}4"), array)


def is_wider(found: str, wanted: np.dtype) -> bool:
    """Whether both are floats or both integers, and the one found has more bits."""
    alike = any(found in kind and wanted.name in kind for kind in (FLOATS, INTEGERS))
    return alike and bit_width(DTYPES[found]) > bit_width(wanted)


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
