"""Running the real compiler, which needs no GPU, to learn what it refuses and adds."""

from collections.abc import Sequence
from typing import Any

from triton import knobs
from triton.compiler import compiler
from triton.runtime.errors import OutOfResources

from oracle.model.dtypes import is_fp8

from ..cuda.hardware import PROPERTIES
from . import budget
from .host import TARGET
from .ir import Op

# Elements of a tile for each thread, past which compiling takes long. Products are worth more time,
# since it is they that run out of shared memory.
MOST_FOR_A_THREAD, MOST_WITH_PRODUCTS = 32, 512


def tile_of(source: Any, ops: Sequence[Op], warps: int) -> dict[str, int]:
    """How large a kernel's tiles are, if it is worth compiling, under a name for its sort.

    Those with FP8 are a sort of their own, since the compiler refuses arithmetic on it. Of equal
    tiles, those with more aligned arguments count as larger: only aligned loads are pipelined.
    """
    types = [x.type for op in ops for x in op.results if not x.type.is_pointer]
    has_products = any(op.name.startswith("tt.dot") for op in ops)
    most = (
        warps * PROPERTIES.warp_size * (MOST_WITH_PRODUCTS if has_products else MOST_FOR_A_THREAD)
    )
    if max((own.size for own in types), default=0) > most:
        return {}
    loads = (op.type for op in ops if op.name.endswith("load"))
    sort = source.name + (" with FP8" if any(is_fp8(own.dtype) for own in types) else "")
    numbers = sum(type != "constexpr" for type in source.signature.values())
    unaligned = numbers - sum(map(bool, source.attrs.values()))
    return {sort: (sum(own.size * own.dtype.itemsize for own in loads) + 1) * 256 - unaligned}


def compiled(source: Any, options: Any) -> Any:
    """The kernel as it is compiled for an H100. Triton keeps that in its cache."""
    with budget.compiling(), knobs.runtime.scope(), knobs.compilation.scope():
        knobs.runtime.interpret = knobs.compilation.disable_line_info = False
        return compiler.compile(source, TARGET, vars(options))


def require_resources(built: Any) -> None:
    """Raise what a launch would on a GPU, for a compiled kernel with this metadata."""
    needs = {
        "shared memory": (built.shared, PROPERTIES.shared_memory_per_block_optin),
        "threads": (built.num_warps * PROPERTIES.warp_size, PROPERTIES.max_threads_per_block),
    }
    for resource, (needed, most) in needs.items():
        if needed > most:
            raise OutOfResources(needed, most, resource)
