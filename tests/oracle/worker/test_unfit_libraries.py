"""A guard that cannot work with the installed library makes the subject `not_run`, never a pass.

Each test stands for a later release, by changing the library as every new process imports it.
"""

import os
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.usefixtures("unshrunk")

ON_IMPORT = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path=None, target=None):
        if name == {module!r} and (spec := PathFinder.find_spec(name, path)):
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), exec({change!r}, vars(module)))
            return spec

sys.meta_path.insert(0, Finder)
"""
COPY = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(values=[3])}, cases=1)
def copy(x):
    return x
"""
TRITON = """
import triton, triton.language as tl

@triton.jit
def kernel(x, y, n):
    lanes = tl.arange(0, 8)
    tl.store(y + lanes, tl.load(x + lanes), lanes < n)

@copy.subject(framework="torch", device="cpu", out=["y"], layouts={"x": ["contiguous"]})
def subject(x, y):
    kernel[(1,)](x, y, len(x))

@copy.subject(framework="torch", device="cpu")
def no_kernel(x):
    return x.clone()
"""
TPU = """
from jax.experimental import pallas as pl

@copy.subject(framework="jax", device="tpu")
def subject(x):
    return pl.pallas_call(lambda x, y: y.set(x[...]), jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
"""
WGSL = '''
SOURCE = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(8)
fn copy(@builtin(global_invocation_id) id: vec3u) { y[id.x] = x[id.x]; }
"""

@copy.subject(framework="wgpu", out=["y"])
def subject(x, y):
    dispatch_wgsl(SOURCE, [x, y], 1)
'''
NUMBA = """
import numba

@numba.njit
def allocating(x):
    y = np.empty_like(x)
    y[1:] = x[1:]
    return y

@numba.njit(parallel=True, cache=True)
def whole(x):
    y, zeros = np.empty(len(x), x.dtype), np.zeros_like(x)
    for i in numba.prange(len(x)):
        y[i] = x[i] + zeros[i]
    return y

subject = copy.subject(framework="numpy", name="subject")(lambda x: allocating(x))
copy.subject(framework="numpy", name="in_python")(lambda x: allocating.py_func(x))
copy.subject(framework="numpy", name="right")(lambda x: whole(x))
"""


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"needs {module}")


@pytest.fixture
def changed(gate, tmp_path, monkeypatch):
    """The results, where `change` has been run in `module`."""

    def run(source, module, change):
        (folder := tmp_path / "site").mkdir()
        (folder / "sitecustomize.py").write_text(ON_IMPORT.format(module=module, change=change))
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        return gate(COPY + source)

    return run


@needs("triton")
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("JITFunction.compile = property(lambda _, own=compile: own, lambda *_: None)",
         "launcher_cls"),
        ("ASTSource.make_ir = lambda *_: type('Module', (), {'set_attr': "
         "print, '__str__': lambda self: 'module {}'})()", "its IR cannot be read"),
    ],
    ids=["compiler", "printed form"],
)  # fmt: skip
def test_triton(changed, change, reason):
    found = changed(TRITON, "triton.compiler", "from triton.runtime.jit import *; " + change)
    assert found.wrong == {"subject": "not_run"} and reason in found["subject"].reason


@needs("triton")
def test_tritons_autotuner(changed):
    tuned = "\nkernel = triton.autotune([triton.Config({})], [])(kernel)\n"
    found = changed(TRITON + tuned, "triton.runtime.autotuner", "del Autotuner.prune_configs")
    assert found.wrong == {"subject": "not_run"}
    assert "Autotuner has no prune_configs" in found["subject"].reason


@pytest.mark.parametrize(
    ("module", "change", "reason"),
    [
        ("utils", "del to_range", "to_range"),
        ("race_detection_state", "_ranges_overlap = lambda *_: False", "a read before the wait"),
    ],
    ids=["missing", "silent"],
)
def test_the_tpu_simulator(changed, module, change, reason):
    result = changed(TPU, f"jax._src.pallas.mosaic.interpret.{module}", change)["subject"]
    assert result.verdict == "not_run" and reason in result.reason


@pytest.mark.wgpu
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("del GPUDevice.create_pipeline_layout, classes.GPUDevice.create_pipeline_layout",
         "create_pipeline_layout"),
        ("GPUDevice.create_command_encoder = property(lambda self, own="
         "GPUDevice.create_command_encoder: own.__get__(self), lambda *_: None)",
         "a write out of bounds does not show"),
    ],
    ids=["missing", "no longer called"],
)  # fmt: skip
def test_wgpu(changed, change, reason):
    result = changed(WGSL, "wgpu.backends.wgpu_native._api", change)["subject"]
    assert result.verdict == "not_run" and reason in result.reason


@needs("numba")
def test_numba_switches_no_poison_off(gate):
    assert gate(COPY + NUMBA).wrong == {"subject": "unwritten", "in_python": "unwritten"}


@needs("numba")
def test_numba_may_be_imported_by_the_call(gate):
    late = """
@copy.subject(framework="numpy")
def right(x):
    import numba

    return numba.njit(lambda x: np.concatenate((np.empty(0, x.dtype), x)))(x)
"""
    assert gate(COPY + late).wrong == {}


@needs("numba")
def test_numba_with_an_allocator_of_its_own(changed):
    change = "memsys_use_cpython_allocator = lambda: None"
    result = changed(NUMBA, "numba.core.runtime._nrt_python", change)["subject"]
    assert result.verdict == "not_run" and "cannot be poisoned" in result.reason
