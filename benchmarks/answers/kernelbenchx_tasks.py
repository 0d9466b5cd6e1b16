"""KernelBenchX's tasks as problems in KernelBench's format: one for each way that a test calls."""

import ast
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from oracle.emulators.cuda import simulated_cuda

TEST = re.compile(r"^#{20,}", re.MULTILINE)  # the line above a file's test
MODULE = """

class {kind}(__import__("torch").nn.Module):
    def forward(self, {names}):
        import torch
        from math import inf
        from torch import device
        return {call}
"""
INPUTS = """
import torch

def get_init_inputs():
    return []

def get_inputs():
    return [{}]
"""
# The corpus has answers to these tasks, with their tests, but no longer the tasks' references.
OURS = {
    "exp": "torch.exp",
    "sqrt": "torch.sqrt",
    "max": "lambda *args, **kwargs: tuple(torch.max(*args, **kwargs))",
    "gather": "torch.gather",
    "logsumexp": "torch.logsumexp",
    "l1_loss": "F.l1_loss",
    "max_pool2d": "F.max_pool2d",
    "tile_clamp": "lambda x, dims, low, high: x.tile(dims).clamp(low, high)",
    "scaled_add_dot": "lambda y, x, alpha: y.add_(alpha * x) @ y",
    "scaled_add_norm": "lambda y, x, alpha: y.add_(alpha * x).norm()",
    "fused_sigmoid_argmax": "lambda x, **options: x.sigmoid().argmax(**options)",
    "fused_sigmoid_conv2d": "lambda *args, **kwargs: F.conv2d(*args, **kwargs).sigmoid()",
    "fused_silu_batch_norm": "lambda *args, **kwargs: F.silu(F.batch_norm(*args, **kwargs))",
    "fused_softmax_mul": (
        "lambda x, other, dim, dtype=None, out=None: "
        "torch.mul(x.softmax(dim, dtype), other, out=out)"
    ),
    "least_squares_qr": "lambda a, b, mode=None: torch.linalg.lstsq(a, b).solution",
}


class Source(str):
    __repr__ = str.__str__


@dataclass
class Way:
    """A way to call a task's function: its largest call, and the test's own inputs to each."""

    size: int
    names: str
    call: str
    inputs: str
    tested: list = field(default_factory=list)

    def problem(self, reference):
        return reference + self._module("Model") + INPUTS.format(self.inputs)

    def answer(self, code):
        return TEST.split(code)[0] + self._module("ModelNew")

    def _module(self, kind):
        return MODULE.format(kind=kind, names=self.names, call=self.call)


def reference_and_test(root, name, answer):
    """A task's two parts, and the name of its function."""
    for path in root.glob(f"data/kernelbenchx/*/{name}.py"):
        reference, test = TEST.split(path.read_text(), 1)
        defined = [x.name for x in ast.parse(reference).body if isinstance(x, ast.FunctionDef)]
        return reference, test, name if name in defined else defined[-1]
    reference = f"import torch\nimport torch.nn.functional as F\n\n{name} = {OURS[name]}\n"
    return reference, TEST.split(answer, 1)[1], name


def ways_to_call(root, reference, test, name):
    """Run a task's test on its reference. Return the ways in which it calls, the largest first."""
    scope, ways = {"__name__": "task", "__file__": str(root / "task.py")}, {}
    sys.path.append(str(root / "utils"))

    def recording(*args, **kwargs):
        before = tree_map_only(torch.Tensor, lambda x: x.detach().cpu().clone(), (args, kwargs))
        result, way = scope[name](*args, **kwargs), _way_of(name, before)
        key = way.call, re.sub(r"\d+(?=[,)\]])", "", way.inputs)[:200]
        known = ways.get(key, way)
        ways[key] = max(known, way, key=lambda x: x.size)
        ways[key].tested = way.tested if known is way else known.tested + way.tested
        return result

    with nullcontext() if torch.cuda.is_available() else simulated_cuda():
        exec(reference, scope)
        exec(test, scope | {name: recording})
    return sorted(ways.values(), key=lambda way: -way.size)


def _way_of(name, arguments):
    leaves, tree = tree_flatten(arguments)
    drawn, tested = {}, []
    for place, x in enumerate(leaves):
        if isinstance(x, torch.Tensor | float):
            leaves[place] = Source(f"x{len(drawn)}")
            drawn[leaves[place]] = _drawing(x)
            tested.append(x)
    args, kwargs = tree_unflatten(leaves, tree)
    size = sum(x.numel() for x in tested if torch.is_tensor(x))
    call = f"{name}(*{args!r}, **{kwargs!r})"
    return Way(size, ", ".join(drawn), call, ", ".join(drawn.values()), [tested])


def _drawing(x):
    if isinstance(x, float):
        return f"float('{x}')"
    if x.is_floating_point():
        return f"torch.{'rand' if (x > 0).all() else 'randn'}({tuple(x.shape)}).to({x.dtype})"
    return f"torch.tensor({x.tolist()}, dtype={x.dtype})"
