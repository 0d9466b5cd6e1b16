"""Wrappers that were written for a GPU, on a machine that has none."""

from pathlib import Path

import pytest
import torch

from oracle.errors import DeclarationError

WRAPPERS = Path(__file__).with_name("wrappers.py")

DOUBLE = """
import torch, triton, triton.language as tl

@op(inputs={"x": Array("4")})
def double(x):
    return 2 * x

@triton.jit
def kernel(x, out, factor):
    tl.store(out + tl.arange(0, 4), factor * tl.load(x + tl.arange(0, 4)))

def launch(x, factor):
    kernel[(1,)](x.contiguous(), out := torch.empty(4, device="cuda"), factor)
    return out

def add(name, function):
    double.subject(framework="torch", name=name)(function)
"""

MISTAKES = [
    "torch.zeros(splits, device='cuda')",
    "torch.zeros(3, devise='cuda')",
    "torch.cuda.current_devise()",
    "torch.cuda.get_device_properties(0).multiprocessor_count",
    "torch.cuda.current_stream().cuda_streem",
    "torch.cuda.synchronize(0, 1)",
    "triton.runtime.driver.active.get_curent_target()",
    "triton.runtime.driver.active.utils.get_device_properties(0)['cuda_cores']",
    "x.cuda().view(3)",
    "assert x.is_cuda and len(x) == 3, 'it needs 3 elements on CUDA'",
]
GAPS = [
    "torch.cuda.CUDAGraph().capture_begin()",
    "torch.cuda._sleep(1)",
    "torch.cuda.memory_stats()['active.all.peak']",
    "triton.runtime.driver.active.get_benchmarker()",
    "x.__cuda_array_interface__",
]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_each_style_of_wrapper_has_its_kernel_judged(gate, unshrunk):
    """On a GPU too, where this shows that the wrappers ask only what a real device answers."""
    before = torch.cuda.is_available(), torch.zeros(1).is_cuda, torch.cuda.Stream, torch.Generator
    found = gate(WRAPPERS, cases=2)
    wrong = [name for name in found if name.startswith("wrong")]
    assert len(wrong) == 10 and found.wrong == dict.fromkeys(wrong, "value")
    after = torch.cuda.is_available(), torch.zeros(1).is_cuda, torch.cuda.Stream, torch.Generator
    assert after == before


def test_a_mistake_fails_and_a_gap_is_not_run(gate, unshrunk, no_gpu):
    subjects = [
        f"def subject(x):\n    {line}\n    return 2 * x\nadd({line!r}, subject)\n"
        for line in MISTAKES + GAPS
    ]
    subjects.append('double.subject(framework="torch", requires=["cuda"], name="gpu")(lambda x: x)')
    found = gate(DOUBLE + "".join(subjects), cases=1)
    not_run = dict.fromkeys([*GAPS, "gpu"], "not_run")
    assert found.wrong == dict.fromkeys(MISTAKES, "exception") | not_run


@pytest.mark.skipif(torch.cuda.is_available(), reason="this process would import the extension")
def test_a_file_that_would_load_a_cuda_extension_is_not_passed_on_its_fallback(gate, unshrunk):
    subjects = """
extension = __import__("unbuilt_extension") if torch.cuda.is_available() else None
add("right", lambda x: launch(x, 2.0))
add("wrong", lambda x: launch(x, 3.0))
add("falls back", lambda x: extension.double(x) if extension else 2 * x)
"""
    found = gate(DOUBLE + subjects, cases=1)
    assert found.wrong == {"wrong": "value", "falls back": "not_run"}
    assert "unbuilt_extension" in found["falls back"].reason


@pytest.mark.skipif(torch.cuda.is_available(), reason="this process would meet the mistake first")
def test_a_mistake_in_a_files_branch_for_the_gpu_is_an_error(gate):
    with pytest.raises(DeclarationError, match="NameError"):
        gate(DOUBLE + 'add("a", lambda x: launch(x, 2.0))\nif torch.cuda.is_available(): slip')


NEEDS_A_GPU = """
add("right", lambda x: launch(x, 2.0))
DEVICE = triton.runtime.driver.active.get_active_torch_device()
FACTOR = torch.full([], 3.0, device=DEVICE).item()
add("wrong", lambda x: launch(x, FACTOR))
"""


def test_pytest_imports_such_a_file_and_its_own_tests_find_no_gpu(no_gpu, write, python):
    own_test = """
def test_own():
    assert not (torch.cuda.is_available() or torch.zeros(1).is_cuda)
    with pytest.raises((AssertionError, RuntimeError)):
        torch.zeros(1, device="cuda")
    with pytest.raises(RuntimeError):
        triton.runtime.driver.active.get_current_target()
"""
    write("import pytest" + DOUBLE + NEEDS_A_GPU + own_test, "test_kernel.py")
    plugin = "-p", "oracle.pytest_plugin"
    done = python("-m", "pytest", *plugin, "--oracle-cases=1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "FAILED test_kernel.py::double[wrong]" in done.stdout, done.stdout + done.stderr
    assert "1 failed, 2 passed" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", [["check", "--cases", 2], ["fuzz", "--time", "30s"]])
def test_jobs_import_such_a_file(no_gpu, write, cli, command):
    done = cli(*command, write(DOUBLE + NEEDS_A_GPU), "--jobs", 2)
    assert "FAIL double / wrong" in done.stdout, done.stdout + done.stderr
    assert "1 pass, 1 fail" in done.stdout
