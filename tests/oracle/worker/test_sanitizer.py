"""`--sanitize`. With no GPU, a script stands in for compute-sanitizer."""

import os
import shutil
import sys

import pytest

from oracle import OracleError
from oracle.worker.process import sanitizer

pytestmark = pytest.mark.usefixtures("unshrunk")

REPORT = """\
========= Invalid __global__ read of size 4 bytes
=========     at double+0x70 in kernels.py:4
=========     by thread (3,0,0) in block (0,0,0)
=========     Access to 0x7f0c1a00000c is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7f0c1a000000 of size 12 bytes
=========
========= ERROR SUMMARY: 1 error
"""

# Like the real one, it starts the program as its child, and prints once that has ended.
STAND_IN = f"""#!{sys.executable}
import subprocess, sys
print("========= COMPUTE-SANITIZER", flush=True)
status = subprocess.call(sys.argv[sys.argv.index({sys.executable!r}) :], close_fds=False)
print({REPORT!r} if status == 9 else "")
"""

DOUBLE = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(values=[1, 2, 3, 4])})
def double(x):
    return 2 * x
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").write_text(STAND_IN)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_a_report_becomes_the_failure_and_the_run_goes_on(gate, stand_in, device):
    found = gate(DOUBLE + """
@double.subject(framework="jax")
def stopped(x): __import__("os")._exit(9)
@double.subject(framework="jax")
def right(x): return x + x
""", sanitize=True, cases=2)  # fmt: skip
    assert found.wrong == {"stopped": "out_of_bounds"}
    failure = found["stopped"].failure
    assert "read of size 4 bytes at double in kernels.py:4" in failure.message
    assert "0x" not in failure.message and "--sanitize" in failure.command
    if device == "cpu":
        assert found["right"].unchecked == ["with compute-sanitizer, which sees only CUDA devices"]


def test_a_device_that_it_refuses_is_no_verdict():
    problem = sanitizer.first_error(["========= Error: Device not supported. Please refer to"])
    assert problem.kind == "missing"
    assert sanitizer.first_error(["========= ERROR SUMMARY: 0 errors", "  at home"]) is None


def test_without_the_program_it_is_an_error(gate, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(OracleError, match="CUDA toolkit"):
        gate(DOUBLE + "double.subject(framework='torch')(lambda x: x + x)", sanitize=True)


TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, n, more):
    i = tl.arange(0, 8)
    tl.store(y + i, 2 * tl.load(x + i, i < n + more), i < n)

def launch(x, more):
    kernel[(1,)](x, y := torch.empty_like(x), len(x), more)
    return y
"""
CUPY = """
SOURCE = '''extern "C" __global__ void kernel(const volatile float* x, float* y, int n, int more) {
    int i = threadIdx.x;
    float own = i < n + more ? x[i] : 0;
    if (i < n) y[i] = 2 * own;
}'''

def launch(x, more):
    import cupy
    sizes = np.int32(len(x)), np.int32(more)
    cupy.RawKernel(SOURCE, "kernel")((1,), (8,), (x, y := cupy.empty_like(x), *sizes))
    return y
"""


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_read_past_the_end_that_leaves_the_values_right(framework, gate):
    pytest.importorskip(framework)
    try:
        sanitizer.command()
    except OracleError as error:
        pytest.skip(str(error))
    found = gate(DOUBLE + {"torch": TRITON, "cupy": CUPY}[framework] + f"""
subject = double.subject(framework="{framework}", layouts=["contiguous"])
@subject
def right(x): return launch(x, 0)
@subject
def reads_on(x): return launch(x, 1)
""", sanitize=True, cases=4)  # fmt: skip
    if "cannot run here" in (found["right"].reason or ""):
        pytest.skip(found["right"].reason)
    assert found.wrong == {"reads_on": "out_of_bounds"}, found["reads_on"].failure
    assert found["right"].device.endswith("under compute-sanitizer")
    assert "read of size 4" in found["reads_on"].failure.message
