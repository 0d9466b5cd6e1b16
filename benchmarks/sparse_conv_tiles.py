"""Time many tiles for the sparse convolution's kernels, to choose those in `tile_for`. Needs a GPU.

python -m benchmarks.sparse_conv_tiles [POINT_FILE] [--copies N] [--dtype D] [--kernel K]
"""

import argparse
import itertools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.profiling import on_cuda
from benchmarks.scans import LAYERS, sites_of
from optimized.sparse_conv import Plan, gather_multiply, rulebook, submanifold_rulebook, weight_grad
from oracle import machine
from oracle.worker.timing.stopwatch import in_turns

DEVICE = "cuda"
SHOWN = 5
KERNELS = ("Y", "dX", "dW")


def candidates(kernel: str, ci: int, co: int, dtype: torch.dtype) -> list[Any]:
    """The present tile, and then its variations."""
    choices: dict[str, Any] = {"warps": (4, 8), "stages": (3, 5, 7)}
    if kernel == "dW":
        present = weight_grad.tile_for(max(ci, co), min(ci, co), dtype)
        choices |= {"pairs": (32, 64, 128), "resident": (1, 2, 3, 4, 6, 8)}
    else:
        depth, width = (co, ci) if kernel == "dX" else (ci, co)
        present = gather_multiply.tile_for(depth, width, dtype)
        choices |= {"height": (64, 128, 256), "depth": {min(depth, d) for d in (32, 64, 128)}}
        choices |= {"width": {min(width, w) for w in (64, 128)}}
    varied = (dict(zip(choices, own, strict=True)) for own in itertools.product(*choices.values()))
    return list(dict.fromkeys([present, *(present._replace(**own) for own in varied)]))


def call_with(
    kernel: str, plan: Plan, ci: int, co: int, dtype: torch.dtype
) -> Callable[[Any], Tensor]:
    shapes = (plan.inputs, ci), (3, 3, 3, ci, co), (plan.outputs, co)
    x, w, g = (torch.randn(shape, dtype=dtype, device=DEVICE) / 4 for shape in shapes)

    def call(tile: Any) -> Tensor:
        with patch.object(
            weight_grad if kernel == "dW" else gather_multiply, "tile_for", lambda *_: tile
        ):
            if kernel == "dW":
                return weight_grad.weight_grad(x, g, plan, "ieee")
            return gather_multiply.gather_multiply(
                g if kernel == "dX" else x, w, plan, kernel == "dX", "ieee"
            )

    return call


def compiles(kernel: str, ci: int, co: int, dtype: torch.dtype, tile: Any) -> bool:
    """It leaves the kernel in Triton's cache, so many processes can share the compiling."""
    plan = Plan(*(torch.tensor(x, device=DEVICE) for x in ([0], [0, 1])), inputs=1, window=3)
    try:
        call_with(kernel, plan, ci, co, dtype)(tile)
    except Exception:  # mostly for too much shared memory
        return False
    return True


def contest(call: Callable[[Any], Tensor], tiles: list[Any]) -> None:
    """The first tile is the present one."""
    wanted, right = call(tiles[0]).float(), {}
    for tile in tiles:
        if (call(tile) - wanted).norm() < 1e-2 * wanted.norm():
            right[str(tile)] = partial(call, tile)
        else:
            print(f"  WRONG with {tile}")
    _, stopwatch = on_cuda()
    times = in_turns(partial(stopwatch.on_device, head_start=3e-4), right)
    for name in [str(tiles[0]), *sorted(times, key=times.__getitem__)[:SHOWN]]:
        print(f"  {times[name]:7.1f} µs  {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("points", type=Path, nargs="?", help="by default, a synthetic scan")
    parser.add_argument("--copies", type=int, default=8, help="of the scan, in the batch")
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="float16")
    parser.add_argument("--kernel", choices=KERNELS, action="append", help="by default, all")
    arguments = parser.parse_args()
    (listed, grid), dtype = (
        sites_of(arguments.points, arguments.copies),
        getattr(torch, arguments.dtype),
    )
    sites = torch.tensor(listed, device=DEVICE)
    cores = min(machine.cores(), 16)  # each process holds a CUDA context
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        for (stride, ci, co), kernel in itertools.product(LAYERS, arguments.kernel or KERNELS):
            tiles = candidates(kernel, ci, co, dtype)
            compiled = {own: own._replace(resident=1) if kernel == "dW" else own for own in tiles}
            distinct = list(set(compiled.values()))
            outcomes = pool.map(partial(compiles, kernel, ci, co, dtype), distinct)
            usable = set(itertools.compress(distinct, outcomes))
            book = (
                rulebook(sites, grid, 3, stride, 1)
                if stride
                else submanifold_rulebook(sites, grid, 3)
            )
            print(f"{kernel}, {ci} to {co}: the present tile, and the best of {len(tiles)}")
            contest(
                call_with(kernel, book.plan, ci, co, dtype),
                [t for t in tiles if compiled[t] in usable],
            )


if __name__ == "__main__":
    main()
