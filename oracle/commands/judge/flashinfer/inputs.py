"""What a definition's inputs may hold, which only their names, words and constraints tell."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.inputs import Array, Derived, Input, OneOf
from oracle.declare.sizes import Shape
from oracle.errors import OracleError
from oracle.model.dtypes import DTYPES, dtype_name, is_float

from .files import Definition, Shapes
from .samplers import sampler_input

_OFFSETS = re.compile(r"(\w+) == (\w+)\[-1\]\.item\(\)")  # a constraint: a total, and its offsets
_PACKED_ROUTES = re.compile("high 16 bits = expert.*low 16 bits = bfloat16")  # in a description
_READ_POOLS = "num_pages", "max_seq_len", "vocab_size"  # axes that indices point into
_WRITTEN_POOLS = "pool_size", "state_cache_size", "num_experts"  # with no index twice


def declared_input(definition: Definition, name: str, workloads: Sequence[Shapes]) -> Input:
    tensor, axes = definition.inputs[name], definition.axes
    if tensor.shape is None:
        return OneOf(*dict.fromkeys(own.scalars[name] for own in workloads))

    def spelt(axis: str) -> str:
        return str(definition.constants.get(axis, axis))

    shape, dtypes = " ".join(map(spelt, tensor.shape)), [tensor.dtype]
    dtype = DTYPES[dtype_name(tensor.dtype)]
    if sampled := sampler_input(definition, name, shape, dtype):
        return sampled
    if is_float(dtype) or dtype.itemsize == 1:
        return Array(shape, dtypes)
    if total := totals_of(definition).get(name):
        return Derived(shape, partial(_even_offsets, tensor.shape[0], total, dtype))
    if _PACKED_ROUTES.search(tensor.description or ""):
        experts = definition.constants["num_experts"]
        return Derived(shape, partial(_packed_routes, Shape(shape), experts))
    if name.endswith("last_page_len"):
        return Array(shape, dtypes, range=(1, spelt("page_size")))
    if pool := next((axis for axis in _WRITTEN_POOLS if axis in axes), None):
        return Array(shape, dtypes, index_of=spelt(pool), unique="last_axis")
    if pool := next((axis for axis in _READ_POOLS if axis in axes), None):
        return Array(shape, dtypes, index_of=spelt(pool))
    if all(name in own.arrays for own in workloads):
        return Array(shape, dtypes, values=np.unique(workloads[0].arrays[name]).tolist())
    raise OracleError(
        f"{definition.name}: cannot tell what {name} may hold; give each workload a stored tensor"
    )


def totals_of(definition: Definition) -> dict[str, str]:
    """For each input that holds offsets, the axis that they cut up."""
    found = map(_OFFSETS.fullmatch, definition.constraints)
    return {own[2]: own[1] for own in found if own}


def _packed_routes(shape: Shape, experts: int, rng: Any, sizes: Mapping[str, int]) -> np.ndarray:
    """For each token some distinct experts, each above the bits of its share."""
    tokens, count = shape(sizes)
    chosen = rng.random((tokens, experts)).argsort(1)[:, :count]
    shares = rng.uniform(0.05, 1, chosen.shape).astype(DTYPES["bfloat16"])
    return (chosen << 16 | shares.view(np.uint16)).astype(np.int32)


def _even_offsets(
    axis: str, total: str, dtype: np.dtype, rng: Any, sizes: Mapping[str, int]
) -> np.ndarray:
    """Groups of nearly one length, so that no sequence has more queries than keys by chance."""
    groups = sizes[axis] - 1
    length, longer = divmod(sizes[total], groups)
    return np.cumsum([0, *(length + (n < longer) for n in range(groups))]).astype(dtype)
