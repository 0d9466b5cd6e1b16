"""Case files: safetensors, with the op's inputs by name. A file never names code to run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import safetensors

from oracle.declare.results import cotangent_key, is_cotangent
from oracle.declare.subject import COTANGENT_LAYOUTS, LAYOUTS
from oracle.dtypes import DTYPES
from oracle.errors import OracleError, unknown

from .case import Case, Repeat, Tuning

VERSION = 1
METADATA_KEY = "kernel_oracle"

_STORED_AS = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip


class Header(msgspec.Struct):
    """What a case holds beside its arrays. A plain safetensors file has none of it."""

    version: Literal[1] = 1
    op: str | None = None
    dims: dict[str, Annotated[int, msgspec.Meta(ge=0)]] = {}
    scalars: dict[str, Any] = {}
    layouts: dict[str, str] = {}
    repeat: Repeat | None = None
    tuning: Tuning = Tuning()


@dataclass(frozen=True)
class CaseFile:
    path: Path
    header: Header
    arrays: Mapping[str, np.ndarray]
    cotangents: Mapping[str, np.ndarray]


def encode_case(op_name: str, case: Case) -> bytes:
    header = Header(
        op=op_name,
        dims=dict(case.dims),
        scalars=dict(case.scalars),
        layouts=dict(case.layouts),
        repeat=case.repeat,
        tuning=case.tuning,
    )
    named = {**case.arrays, **{cotangent_key(name): a for name, a in case.cotangents.items()}}
    arrays = {name: np.require(array, requirements="C") for name, array in named.items()}
    specs = {
        name: safetensors.TensorSpec(
            dtype=a.dtype.name, shape=list(a.shape), data_ptr=a.ctypes.data, data_len=a.nbytes
        )
        for name, a in arrays.items()
    }
    # json, unlike msgspec, keeps an infinite scalar.
    return safetensors.serialize(specs, {METADATA_KEY: json.dumps(msgspec.to_builtins(header))})


def read_case_file(path: Path) -> CaseFile:
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
        with safetensors.safe_open(path, "numpy") as file:
            header = _header((file.metadata() or {}).get(METADATA_KEY))
        arrays = {name: _array(name, tensors[name]) for name in sorted(tensors)}
    except OSError as error:
        raise OracleError(f"cannot read {path}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise OracleError(f"{path} is not a whole safetensors file: {error}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise OracleError(f"{path}: {error}") from None
    prefix = cotangent_key("")
    inputs = {name: array for name, array in arrays.items() if not is_cotangent(name)}
    cotangents = {n.removeprefix(prefix): a for n, a in arrays.items() if n not in inputs}
    return CaseFile(path, header, inputs, cotangents)


def _header(text: str | None) -> Header:
    fields = json.loads(text or "{}")
    version = fields.get("version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it is version {version}; upgrade kernel-oracle to read it")
    header = msgspec.convert(fields, Header)
    for name, layout in header.layouts.items():
        if layout not in (known := COTANGENT_LAYOUTS if is_cotangent(name) else LAYOUTS):
            raise ValueError(unknown("layout", layout, known))
    return header


def _array(name: str, tensor: Mapping[str, Any]) -> np.ndarray:
    if tensor["dtype"] not in _STORED_AS:
        raise ValueError(f"{name} is {tensor['dtype']}, which the oracle does not know")
    dtype = DTYPES[_STORED_AS[tensor["dtype"]]]
    return np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
