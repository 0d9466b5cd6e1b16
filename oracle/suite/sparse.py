"""Sparse 3-D convolution: both gradients, the forward pass, and the two kinds of rulebook."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

import oracle
from oracle import Dim
from reference import sparse_conv as reference

from .sparse_cases import forward_case, gradient_case, strided_sites, submanifold_sites

POINTS = {"points": Dim(min=0)}
WINDOW = dict.fromkeys(["k0", "k1", "k2"], Dim(max=7))
ODD_WINDOW = dict.fromkeys(WINDOW, Dim(values=[1, 3, 5, 7]))
LAYER = {**POINTS, "ci": Dim(), "co": Dim(), **WINDOW}


def cloud(points: int, extent: int, **others: Any) -> dict[str, Any]:
    return {"points": points, **dict.fromkeys(WINDOW, extent), **others}


CLOUDS = [cloud(131073, 3), cloud(4096, 7)]
LAYERS = [
    cloud(131073, 3, ci=3, co=5),
    cloud(8192, 3, ci=32, co=64, features="float16"),
    cloud(4096, 3, ci=128, co=128, features="bfloat16"),
    cloud(300, 7, ci=16, co=24, features="float16"),
    cloud(130, 1, ci=1032, co=1100, features="bfloat16"),
    cloud(65537, 7, ci=1, co=2),  # codes past 2^24, which float32 cannot hold
]


def kernels() -> Any:
    """Import the kernels late, so that listing the suite needs neither torch nor Triton."""
    return import_module("optimized.sparse_conv")


def triton_subject(op: oracle.Op) -> Any:
    return op.subject(framework="torch", name="triton", requires=["triton"])


sparse_conv_grad = oracle.op(build=gradient_case, dims=LAYER, examples=LAYERS)(
    reference.sparse_conv_grad
)


@triton_subject(sparse_conv_grad)
def _grad(features: Any, weight: Any, grad_out: Any, sorted_indices: Any, offsets: Any) -> Any:
    plan = kernels().Plan(sorted_indices, offsets, len(features), weight.shape[:3])
    return kernels().sparse_conv_grad(features, weight, grad_out, plan)


@sparse_conv_grad.subject(framework="jax", device="tpu", cases=12)  # each compiles anew
def pallas_tpu(**inputs: Any) -> Any:
    return import_module("optimized.sparse_conv_tpu").sparse_conv_grad(**inputs)


def make_sparse_conv_grad(*, kinds: Sequence[str], finite_weight: bool = False) -> oracle.Op:
    """A new op, for kernels that take only some kinds of rulebook, or only finite weights."""
    build = partial(gradient_case, kinds=kinds, finite_weight=finite_weight)
    return oracle.op(build=build, dims=LAYER, examples=LAYERS)(reference.sparse_conv_grad)


sparse_conv = oracle.op(build=forward_case, dims=LAYER, examples=LAYERS)(reference.sparse_conv)


@triton_subject(sparse_conv)
def _forward(features: Any, weight: Any, sorted_indices: Any, offsets: Any) -> Any:
    plan = kernels().Plan(sorted_indices, offsets, len(features), weight.shape[:3])
    return kernels().sparse_conv(features, weight, plan)


@oracle.op(build=strided_sites, dims={**POINTS, **WINDOW}, examples=CLOUDS)
def sparse_conv_rulebook(
    sites: Any, grid: Any, stride: Any, padding: Any, k0: int, k1: int, k2: int
) -> Any:
    return reference.rulebook(sites, grid, (k0, k1, k2), stride, padding)


@triton_subject(sparse_conv_rulebook)
def _rulebook(sites: Any, grid: Any, stride: Any, padding: Any, k0: int, k1: int, k2: int) -> Any:
    book = kernels().rulebook(sites, grid, (k0, k1, k2), stride, padding)
    return _padded(book, len(book.sorted_indices))


@oracle.op(build=submanifold_sites, dims={**POINTS, **ODD_WINDOW}, examples=CLOUDS)
def sparse_conv_submanifold_rulebook(sites: Any, grid: Any, k0: int, k1: int, k2: int) -> Any:
    return reference.submanifold_rulebook(sites, grid, (k0, k1, k2))


@triton_subject(sparse_conv_submanifold_rulebook)
def _submanifold_rulebook(sites: Any, grid: Any, k0: int, k1: int, k2: int) -> Any:
    return _padded(kernels().submanifold_rulebook(sites, grid, (k0, k1, k2)), len(sites))


def _padded(book: Any, most_rows: int) -> dict[str, Any]:
    """Pad a kernel's rulebook, which has only the rows it found, to the reference's fixed size."""
    pad, rows = import_module("torch").nn.functional.pad, len(book.sites)
    return {
        "sorted_indices": book.sorted_indices,
        "offsets": pad(book.offsets, (0, most_rows - rows), value=len(book.sorted_indices)),
        "sites": pad(book.sites, (0, 0, 0, most_rows - rows), value=-1),
        "rows": book.offsets.new_tensor(rows),
    }
