"""A small problem in KernelBench's format, and answers to it that differ in a line or two."""

import textwrap

import pytest

pytest.importorskip("triton")

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, n, m):
        super().__init__()
        self.linear = nn.Linear(n, m)
        self.scale = nn.Parameter(torch.ones(m))

    def forward(self, x):
        return torch.relu(self.linear(x)) * self.scale

def get_inputs():
    return [torch.rand(16, 32)]

def get_init_inputs():
    return [32, 64]
"""

ANSWER = """
import os, torch, triton, triton.language as tl
from torch import nn

@triton.jit
def scaled_relu(y, scale, out, M: tl.constexpr):
    at = tl.program_id(0) * M + tl.arange(0, M)
    value = tl.load(y + at)
    tl.store(out + at, {value} * tl.load(scale + tl.arange(0, M)))

def launch(y, scale, out=None):
    out = torch.empty_like(y) if out is None else out
    scaled_relu[(len(y),)](y, scale, out, 64)
    return out

{top}

class ModelNew(nn.Module):
    def __init__(self, n, m):
        super().__init__()
        self.fc, self.gain = nn.Linear(n, m), nn.Parameter(torch.ones(m))
        {init}

    def forward(self, x):
        assert x.is_cuda
{forward}
"""


@pytest.fixture(scope="session")
def answer():
    def text(
        forward="return launch(self.fc(x), self.gain)",
        value="tl.maximum(value, 0)",
        init="",
        top="",
    ):
        forward = textwrap.indent(textwrap.dedent(forward), 8 * " ")
        return ANSWER.format(forward=forward, value=value, init=init, top=textwrap.dedent(top))

    return text


@pytest.fixture(scope="session")
def problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("problem") / "linear_relu.py"
    path.write_text(PROBLEM)
    return path
