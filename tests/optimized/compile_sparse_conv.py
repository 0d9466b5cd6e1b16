"""Compile the sparse convolution's kernels for Hopper, with no GPU. Each prints a line of JSON.

Usage: compile_sparse_conv.py DTYPE:CI:CO ...
"""

import json
import sys
from unittest.mock import patch

import torch

import optimized.sparse_conv as kernels
from tests.optimized.hopper import compiled_only


def report(kernel):
    found = {word: word in kernel.asm["ptx"] for word in ("wgmma", "cp.async.cg", "tf32")}
    found |= {"layer": layer, "name": kernel.name, "shared": kernel.metadata.shared}
    print(json.dumps(found))


with (
    compiled_only(report),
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
