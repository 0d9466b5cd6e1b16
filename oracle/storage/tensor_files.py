"""Writing tensors as safetensors, and reading those, .npz or torch.save without running code."""

import math
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from oracle.declare.inputs import Scalar
from oracle.errors import OracleError, extra
from oracle.model.dtypes import DTYPES, FP4, FP4_PAIR, RECORDS, dtype_name, is_sub_byte
from oracle.model.packing import unpacked

SUFFIXES = ".safetensors", ".npz", ".pt", ".pth"
MOST_BYTES = 4 * 2**30  # of a file, and of its tensors

Tensors = dict[str, np.ndarray | Scalar]

_STORED_AS = {row.stored_as: row.name for row in RECORDS.values() if row.stored_as}
# A dtype that safetensors lacks, or packs, is saved as its bits, under a name such as "x@DTYPE".
_AS_BITS = {row.name for row in RECORDS.values() if not row.stored_as}


def encode_tensors(named: Mapping[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    arrays = {name: np.require(array, requirements="C") for name, array in named.items()}
    specs = {}
    for name, x in arrays.items():
        dtype = x.dtype.name
        if dtype in _AS_BITS:
            name, dtype = f"{name}@{dtype}", f"uint{8 * x.itemsize}"
        specs[name] = safetensors.TensorSpec(
            dtype=dtype, shape=list(x.shape), data_ptr=x.ctypes.data, data_len=x.nbytes
        )
    return safetensors.serialize(specs, metadata)


def read_tensors(path: Path) -> tuple[Tensors, Mapping[str, str]]:
    """Read a file's tensors and metadata. Its format is told by its content, whatever its name."""
    require_within(path.stat().st_size, MOST_BYTES)
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise OracleError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        raise OracleError("it holds one array with no name; save it with np.savez(file, x=x)")
    if start.startswith(b"PK") and start[8:9] != b"{":
        return _from_archive(path), {}
    if start.startswith(pickle.PROTO) and start[8:9] != b"{":
        return _from_torch(path), {}
    return _from_safetensors(path)


def require_within(size: int, most: int) -> None:
    if size > most:
        raise OracleError(
            f"it claims {size / 2**30:,.1f} GiB, and the limit is {most >> 30} GiB; save fewer rows"
        )


def _from_safetensors(path: Path) -> tuple[Tensors, Mapping[str, str]]:
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise OracleError(f"it is not a whole safetensors file ({error}); save it again") from None
    values: Tensors = {}
    for name, tensor in tensors.items():
        if tensor["dtype"] == "F4":  # in pairs, though its shape counts values
            pairs = np.frombuffer(tensor["data"], np.uint8)
            values[name] = unpacked(pairs, FP4).reshape(tensor["shape"])
            continue
        dtype = _dtype(name, _STORED_AS.get(tensor["dtype"], tensor["dtype"]))
        if (suffix := name.rpartition("@")[2]) in _AS_BITS:
            name, dtype = name.removesuffix(f"@{suffix}"), DTYPES[suffix]
        values[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return values, metadata


def _from_archive(path: Path) -> Tensors:
    try:
        with zipfile.ZipFile(path) as archive:
            require_within(sum(member.file_size for member in archive.infolist()), MOST_BYTES)
            names = archive.namelist()
            if any(name.endswith("data.pkl") for name in names):
                return _from_torch(path)
            return {name.removesuffix(".npy"): _member(archive, name) for name in names}
    except (OracleError, MemoryError):
        raise
    except Exception as error:  # damage shows as many kinds, from zip, zlib and NumPy's parser
        problem = f"it is not a whole .npz or torch.save file ({error}); save it again"
        raise OracleError(problem) from None


def _member(archive: zipfile.ZipFile, member: str) -> np.ndarray | str:
    npy, name = np.lib.format, member.removesuffix(".npy")
    with archive.open(member) as file:
        is_1_0 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_1_0 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        require_within(math.prod(shape) * dtype.itemsize, MOST_BYTES)
        if dtype.kind in "OV":
            raise OracleError(
                f"{name} holds {'objects' if dtype.hasobject else 'raw bytes'}, not numbers. "
                "An .npz loses bfloat16 and FP8, so save those with safetensors or torch.save"
            )
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    if dtype.kind == "U" and not shape:
        return array.item()
    return array.astype(_dtype(name, dtype.name), order="C", copy=False)


def _from_torch(path: Path) -> Tensors:
    try:
        import torch
    except ImportError:
        raise OracleError(f"a torch.save file needs {extra('torch')}") from None
    wanted = 'save a dict of tensors and scalars, as in torch.save({"x": x}, file)'
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise OracleError(f"it holds objects, which are never unpickled; {wanted}") from None
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise OracleError(f"it is not a whole torch.save file ({reason}); save it again") from None
    if not isinstance(saved, Mapping):
        raise OracleError(f"it holds a {type(saved).__name__}; {wanted}")
    tensors = {name: x for name, x in saved.items() if isinstance(x, torch.Tensor)}
    require_within(sum(x.numel() * x.itemsize for x in tensors.values()), MOST_BYTES)

    def converted(name: str, x: Any) -> np.ndarray | Scalar:
        if isinstance(x, Scalar):
            return x
        if name not in tensors or x.layout != torch.strided or x.is_meta or x.is_nested:
            raise OracleError(f"{name} is neither a dense tensor nor a scalar; {wanted}")
        if x.dtype == getattr(torch, FP4_PAIR):
            return unpacked(x.view(torch.uint8).numpy(), FP4)
        if is_sub_byte(dtype := _dtype(name, x.dtype)):
            raise OracleError(f"{name} is {x.dtype}, which torch gives no values; pack it in uint8")
        flat = torch.empty(x.numel(), dtype=x.dtype).copy_(x.detach().reshape(-1))
        return flat.view(torch.uint8).numpy().view(dtype).reshape(x.shape)

    return {str(name): converted(name, x) for name, x in saved.items()}


def _dtype(name: str, spelt: object) -> np.dtype:
    try:
        return DTYPES[dtype_name(spelt)]
    except OracleError:
        raise OracleError(f"{name} is {spelt}, which the oracle does not know") from None
