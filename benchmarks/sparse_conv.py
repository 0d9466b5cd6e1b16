"""The sparse convolution's backward pass, beside spconv-triton's and the floor. Needs a GPU.

    python -m benchmarks.sparse_conv [POINT_FILE] [--copies N] [--json FILE]

Both are first compared with float64; a peer that differs is timed all the same. It autotunes for
about a minute a layer, and keeps what it finds in Triton's cache.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import spconv_triton.pytorch as spconv
import torch
import triton
from torch import Tensor
from triton.testing import do_bench

from benchmarks.profiling import kernel_microseconds, on_cuda, peak_megabytes
from benchmarks.scans import LAYERS, sites_of
from optimized.sparse_conv import (
    Rulebook,
    rulebook,
    sparse_conv,
    sparse_conv_grad,
    submanifold_rulebook,
)
from oracle.worker.timing.stopwatch import in_turns

DEVICE = "cuda"
MOST_ERROR = 1e-3  # of a result's norm. Rounding it to float16 costs 2e-4.


class Layer:
    """One layer's tensors, and each contender's forward pass from the sites on."""

    def __init__(
        self, sites: Tensor, grid: list[int], stride: int | None, ci: int, co: int
    ) -> None:
        self.name = f"{f'stride {stride}' if stride else 'submanifold'}, {ci} to {co}"
        self._build = (
            partial(rulebook, sites, grid, 3, stride, 1)
            if stride
            else partial(submanifold_rulebook, sites, grid, 3)
        )
        self.book = self._build()
        self.x, self.w, self.g = (
            torch.randn(shape, dtype=torch.float16, device=DEVICE) / 4
            for shape in ((len(sites), ci), (3, 3, 3, ci, co), (len(self.book.sites), co))
        )
        self.x.requires_grad_(), self.w.requires_grad_()
        kind = spconv.SparseConv3d if stride else spconv.SubMConv3d
        self._module = kind(ci, co, 3, stride or 1, 1, bias=False).to(DEVICE).half()
        self._module.weight.data.copy_(self.w.detach().movedim(-1, 0))
        self._input = partial(spconv.SparseConvTensor, self.x, sites, grid, int(sites[-1, 0]) + 1)

        # The peer has its output rows in an order of its own.
        theirs = self._module(self._input()).indices
        place = torch.cat([theirs, self.book.sites]).unique(dim=0, return_inverse=True)[1]
        self.their_rows = place[len(theirs) :].argsort()[place[: len(theirs)]]
        self._their_g = self.g[self.their_rows]
        self._their_pairs: Any = None

    def ours(self, is_planned: bool) -> tuple[Tensor, Callable[[], tuple[Tensor, ...]]]:
        """The result, and its backward pass."""
        y = sparse_conv(self.x, self.w, (self.book if is_planned else self._build()).plan)
        return y, partial(torch.autograd.grad, y, (self.x, self.w), self.g, retain_graph=True)

    def theirs(self, is_planned: bool) -> tuple[Tensor, Callable[[], tuple[Tensor, ...]]]:
        build = spconv.ops.get_indice_pairs_implicit_gemm

        def remembered(*arguments: Any, **options: Any) -> Any:
            self._their_pairs = self._their_pairs or build(*arguments, **options)
            return self._their_pairs

        with patch.object(spconv.ops, build.__name__, remembered if is_planned else build):
            y = self._module(self._input()).features
        varied = self.x, self._module.weight
        return y, partial(torch.autograd.grad, y, varied, self._their_g, retain_graph=True)


def in_float64(x: Tensor, w: Tensor, g: Tensor, book: Rulebook) -> list[Tensor]:
    x, matrices, g = x.detach().double(), w.detach().double().flatten(0, 2), g.double()
    y, dx, dw = map(torch.zeros_like, (g, x, matrices))
    codes, rows = (
        book.sorted_indices[book.offsets[0] :],
        torch.repeat_interleave(book.offsets.diff()),
    )
    for k, matrix in enumerate(matrices):
        i, j = codes[codes % 27 == k] // 27, rows[codes % 27 == k]
        y.index_add_(0, j, x[i] @ matrix)
        dx.index_add_(0, i, g[j] @ matrix.T)
        dw[k] = x[i].T @ g[j]
    return [y, dx, dw.view(w.shape)]


def require_right(layer: Layer) -> None:
    wanted = in_float64(layer.x, layer.w, layer.g, layer.book)
    y, backward = layer.ours(True)
    their_y, their_backward = layer.theirs(True)
    dx, dw = their_backward()
    found = {
        "ours": (y, *backward()),
        "spconv-triton": (their_y[layer.their_rows.argsort()], dx, dw.movedim(0, -1)),
    }
    for name, results in found.items():
        errors = [
            float((a.detach() - b).norm() / b.norm()) for a, b in zip(results, wanted, strict=True)
        ]
        if not all(error < MOST_ERROR for error in errors):
            message = f"{layer.name}: {name} is off by {errors} in Y, dX and dW"
            if name == "ours":
                raise SystemExit(message)
            print(message)


def device_microseconds(call: Callable[[], object]) -> float:
    return in_turns(on_cuda()[1].on_device, {"": call})[""]


def under_do_bench(call: Callable[[], object]) -> float:
    """Seconds for each of many calls in a row, so the slower of host and device."""
    return do_bench(call, return_mode="median") / 1000


@cache
def operations_a_microsecond(side: int = 8192) -> float:
    matrix = torch.randn(side, side, dtype=torch.float16, device=DEVICE)
    return 2 * side**3 / device_microseconds(lambda: matrix @ matrix)


class Idle(torch.autograd.Function):
    """A layer whose backward pass only allocates its results."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, like: Tensor) -> Tensor:
        ctx.save_for_backward(x, w)
        return torch.empty_like(like)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.empty_like, ctx.saved_tensors), None


def floors(layer: Layer) -> dict[str, float]:
    """A copy of the operands and results, and the pairs' products at a large matmul's rate."""
    moved = 2 * layer.x.nbytes + 2 * layer.w.nbytes + layer.g.nbytes
    pairs = int(layer.book.offsets[-1] - layer.book.offsets[0])
    return {
        "bytes": device_microseconds(on_cuda()[0].copier(moved // 2)),
        "operations": 4 * pairs * layer.w[0, 0, 0].numel() / operations_a_microsecond(),
    }


def measure(layer: Layer) -> dict[str, Any]:
    """Each figure for ours, and then for the peer. A step is the forward and the backward pass."""
    require_right(layer)
    sides = {"ours": layer.ours, "theirs": layer.theirs}

    def step(name: str, is_planned: bool) -> object:
        return sides[name](is_planned)[1]()

    backward = {name: side(True)[1] for name, side in sides.items()}
    kernels = {name: kernel_microseconds(call) for name, call in backward.items()}
    idle = Idle.apply(layer.x, layer.w, layer.g)
    calls = backward | {
        "idle": partial(torch.autograd.grad, idle, (layer.x, layer.w), layer.g, retain_graph=True),
        "direct": partial(
            sparse_conv_grad, layer.x.detach(), layer.w.detach(), layer.g, layer.book.plan
        ),
    }
    _, stopwatch = on_cuda()
    queued, alone = in_turns(under_do_bench, calls, rounds=7), in_turns(stopwatch.whole, calls)
    kinds = [(name, is_planned) for name in sides for is_planned in (True, False)]
    steps = in_turns(stopwatch.whole, {kind: partial(step, *kind) for kind in kinds})
    figures = {
        "backward, in kernels (µs)": {name: sum(own.values()) for name, own in kernels.items()},
        "backward, the whole call (µs)": {name: queued[name] for name in sides},
        "backward, one call on an idle device (µs)": {name: alone[name] for name in sides},
        "backward, peak memory (MB)": {n: peak_megabytes(f) for n, f in backward.items()},
        "step, with a plan (µs)": {name: steps[name, True] for name in sides},
        "rulebook and plan (µs)": {n: steps[n, False] - steps[n, True] for n in sides},
        "step from the sites, peak memory (MB)": {
            name: peak_megabytes(partial(step, name, False)) for name in sides
        },
    }
    host = {
        "an empty backward pass": (queued["idle"], alone["idle"]),
        "`sparse_conv_grad`, with no autograd": (queued["direct"], alone["direct"]),
    }
    details = {"floors": floors(layer), "host": host, "kernels": kernels}
    return {"layer": layer.name, "figures": figures, **details}


def show(results: list[dict[str, Any]]) -> None:
    print("| ours / spconv-triton |", *(f"{r['layer']} |" for r in results), "geometric mean |")
    print("|---" * (len(results) + 2) + "|")
    for what in results[0]["figures"]:
        pairs = [tuple(result["figures"][what].values()) for result in results]
        mean = statistics.geometric_mean(theirs / ours for ours, theirs in pairs)
        print(
            f"| {what} |",
            *(f"{a:.1f} / {b:.1f} ({b / a:.2f}) |" for a, b in pairs),
            f"{mean:.2f} |",
        )
    for what in results[0]["floors"]:
        pairs = [(r["floors"][what], sum(r["kernels"]["ours"].values())) for r in results]
        cells = (f"{floor:.0f} ({ours / floor:.1f}) |" for floor, ours in pairs)
        print(f"| floor in {what} (µs), and ours over it |", *cells, "|")
    for what in results[0]["host"]:
        cells = ("{:.0f}, {:.0f} |".format(*result["host"][what]) for result in results)
        print(f"| {what}: whole call, and on an idle device (µs) |", *cells, "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("points", type=Path, nargs="?", help="by default, a synthetic scan")
    parser.add_argument("--copies", type=int, default=8, help="of the scan, in the batch")
    parser.add_argument("--json", type=Path, help="write every figure, and each kernel's time")
    arguments = parser.parse_args()
    sites, grid = sites_of(arguments.points, arguments.copies)
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA device")

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    print(f"{len(sites):,} sites, from {arguments.points or 'a synthetic scan'}")
    results = []
    for sizes in LAYERS:
        results.append(measure(Layer(torch.tensor(sites, device=DEVICE), grid, *sizes)))
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1))
    show(results)


if __name__ == "__main__":
    main()
