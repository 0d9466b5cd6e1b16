"""Case files: safetensors, with the op's inputs by name. A file never names code to run."""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from oracle.declare.targets import Check
from oracle.errors import OracleError, unknown
from oracle.model.case import Case, Repeat, Tuning
from oracle.model.memory import COTANGENT_LAYOUTS, LAYOUTS
from oracle.model.names import cotangent_key, is_cotangent

from .tensor_files import encode_tensors, read_tensors, require_within

VERSION = 1
METADATA_KEY = "kernel_oracle"
MOST_REPEATED = 64 * 2**30  # bytes of one array, on the device


class Header(msgspec.Struct):
    """What a case holds beside its arrays. A plain safetensors file has none of it."""

    version: Literal[1] = 1
    op: str | None = None
    dims: dict[str, Annotated[int, msgspec.Meta(ge=0)]] = {}
    scalars: dict[str, Any] = {}
    layouts: dict[str, str] = {}
    repeat: Repeat | None = None
    tuning: Tuning = Tuning()
    dry: dict[str, Annotated[int, msgspec.Meta(ge=0)]] | None = None


@dataclass(frozen=True)
class CaseFile:
    path: Path
    header: Header
    arrays: Mapping[str, np.ndarray]
    cotangents: Mapping[str, np.ndarray]


def file_name(check: Check, identity: bytes, suffix: str) -> str:
    """A safe name for a file of this check: its op and subject, and a hash of `identity`."""
    stem = re.sub(r"[^\w.-]+", "_", f"{check.op.name}-{check.subject.name}")
    encoding = sys.getfilesystemencoding()  # it may lack a letter, and a name's limit is in bytes
    stem = stem.encode(encoding, "ignore")[:100].decode(encoding, "ignore").lstrip(".-")
    return f"{stem}-{hashlib.sha256(identity).hexdigest()[:6]}{suffix}"


def encode_case(op_name: str, case: Case) -> bytes:
    header = Header(
        op=op_name,
        dims=dict(case.dims),
        scalars=dict(case.scalars),
        layouts=dict(case.layouts),
        repeat=case.repeat,
        tuning=case.tuning,
        dry=dict(case.dry) if case.dry else None,
    )
    # json, unlike msgspec, keeps an infinite scalar.
    return encode_tensors(case.inputs, {METADATA_KEY: json.dumps(msgspec.to_builtins(header))})


def read_case_file(path: Path) -> CaseFile:
    try:
        values, metadata = read_tensors(path)
        header = _header(metadata.get(METADATA_KEY))
        arrays = {name: x for name, x in sorted(values.items()) if isinstance(x, np.ndarray)}
        if repeat := header.repeat:
            largest = max((x.nbytes for x in arrays.values()), default=0)
            times = repeat.size // max(header.dims.get(repeat.dim, 1), 1)
            require_within(largest * times, MOST_REPEATED)
    except OSError as error:
        raise OracleError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, OracleError) as error:
        raise OracleError(f"{path}: {error}") from None
    header.scalars |= {name: x for name, x in values.items() if name not in arrays}
    inputs = {name: array for name, array in arrays.items() if not is_cotangent(name)}
    prefix = cotangent_key("")
    cotangents = {n.removeprefix(prefix): a for n, a in arrays.items() if n not in inputs}
    return CaseFile(path, header, inputs, cotangents)


def _header(text: str | None) -> Header:
    try:
        fields = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its metadata is not JSON ({error}); save it again") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it is version {version}; upgrade kernel-oracle to read it")
    try:
        header = msgspec.convert(fields, Header)
    except msgspec.ValidationError as error:
        raise ValueError(f"in its metadata: {error}") from None
    if min(header.tuning.params, header.tuning.config) < 0:
        raise ValueError("in its metadata: `tuning` counts from 0")
    for name, layout in header.layouts.items():
        if layout not in (known := COTANGENT_LAYOUTS if is_cotangent(name) else LAYOUTS):
            raise ValueError(unknown("layout", layout, known))
    return header
