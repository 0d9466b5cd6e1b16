"""Compile the sparse convolution's kernels for Hopper, with no GPU. Each prints a line of JSON.

Usage: compile_sparse_conv.py DTYPE:CI:CO ...
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

import optimized.sparse_conv as kernels

run = triton.JITFunction.run


def compile_only(function, *arguments, warmup, **options):
    kernel = run(function, *arguments, warmup=True, **options)
    ptx = kernel.asm["ptx"]
    found = {word: word in ptx for word in ("wgmma", "cp.async.cg", "tf32")}
    print(
        json.dumps({"layer": layer, "name": kernel.name, "shared": kernel.metadata.shared} | found)
    )
    return kernel


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)
with (
    patch.object(triton.JITFunction, "run", compile_only),
    patch("optimized.sparse_conv.plan.common_device", lambda _: torch.device("cpu")),
    patch("optimized.sparse_conv.rulebooks.common_device"),
):
    layer = "rulebook"
    kernels.submanifold_rulebook(torch.ones(1, 4, dtype=torch.int32), 8, 3)
    plan = kernels.Plan(torch.arange(27), torch.tensor([0, 27]), 1, 3)
    for layer in sys.argv[1:]:
        dtype, ci, co = layer.split(":")
        x, w, g = (
            torch.zeros([*map(int, shape)], dtype=getattr(torch, dtype))
            for shape in ((1, ci), (3, 3, 3, ci, co), (1, co))
        )
        kernels.sparse_conv(x, w, plan)
        kernels.sparse_conv_grad(x, w, g, plan)
