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
    DType("float8_e8m0fnu", "float", 8, "F8_E8M0", ("e8m0",)),
    DType("float6_e2m3fn", "float", 6, None, ("e2m3",)),
    DType("float6_e3m2fn", "float", 6, None, ("e3m2",)),
    DType("float4_e2m1fn", "float", 4, None, ("e2m1", "fp4")),
    DType("int4", "integer", 4, None),
    DType("uint4", "integer", 4, None),
    *(DType(f"int{bits}", "integer", bits, f"I{bits}") for bits in (8, 16, 32, 64)),
    *(DType(f"uint{bits}", "integer", bits, f"U{bits}") for bits in (8, 16, 32, 64)),
    DType("bool", "bool", 8, "BOOL"),
)

RECORDS = {row.numpy: row for row in _TABLE}
DTYPES = {row.name: row.numpy for row in _TABLE}
FLOATS = tuple(row.name for row in _TABLE if row.kind == "float")
INTEGERS = tuple(row.name for row in _TABLE if row.kind == "integer")
_ALIASES = {alias: row.name for row in _TABLE for alias in row.aliases}
FP4, E8M0 = DTYPES["float4_e2m1fn"], DTYPES["float8_e8m0fnu"]
FP4_PAIR = "float4_e2m1fn_x2"  # torch's name for a byte that holds two FP4 values


def dtype_name(dtype: object) -> str:
    """The one name of a dtype, however NumPy, JAX, torch or a person spells it."""
    name = str(getattr(dtype, "__name__", dtype)).lower().rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name == FP4_PAIR:
        raise DeclarationError(
            f'{name} holds two values a byte. Declare an Array of "{FP4}" whose shape counts '
            "the values, and torch gets them packed"
        )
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


def is_sub_byte(dtype: np.dtype) -> bool:
    """Whether it is FP6, FP4 or a 4-bit integer. None of them has a NaN or an infinity."""
    return dtype in RECORDS and RECORDS[dtype].bits < 8


def has_nan(dtype: np.dtype) -> bool:
    return is_float(dtype) and not is_sub_byte(dtype)


def integer_limits(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value of an integer type, or of bool."""
    if dtype == np.bool_:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def every_value(dtype: np.dtype) -> np.ndarray:
    """The values of a type of up to 8 bits, each at the index that its bits spell."""
    return np.arange(2 ** bit_width(dtype), dtype=np.uint8).view(dtype)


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
    """A float format. `unit` is its unit roundoff, and `tiny` its least normal value.

    A format that `saturates` has nothing past its largest value: no infinity, and no NaN.
    """

    unit: float
    largest: float
    tiny: float
    least: float
    saturates: bool


@cache
def float_format(dtype: np.dtype) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(
        unit=float(info.eps) / 2,
        largest=float(info.max),
        tiny=float(info.smallest_normal),
        least=float(info.smallest_subnormal),
        saturates=is_sub_byte(np.dtype(dtype)),
    )
