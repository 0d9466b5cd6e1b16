"""CuPy subjects."""

import importlib.util

import pytest

HAS_CUPY = importlib.util.find_spec("cupy") is not None
needs_cupy = pytest.mark.skipif(not HAS_CUPY, reason="needs CuPy")
pytestmark = pytest.mark.usefixtures("lasting_workers")

DOUBLE = """
@op(inputs={"x": Array("rows cols", ["float32", "bfloat16"])},
    dims={"rows": Dim(max=5), "cols": Dim(max=9)})
def double(x):
    return 2 * x

def cp():
    import cupy
    return cupy
"""


@pytest.mark.skipif(HAS_CUPY, reason="needs CuPy to be missing")
def test_without_cupy_it_is_not_run(gate):
    result = gate(DOUBLE + "double.subject(framework='cupy')(lambda x: x + x)")["<lambda>"]
    assert result.verdict == "not_run" and "`cupy` extra" in result.reason


@pytest.mark.gpu
@needs_cupy
def test_right_subjects_pass_in_every_layout(gate):
    found = gate(DOUBLE + """
@double.subject(framework="cupy", claims=["cuda_graph"])
def adds(x): return x + x

@op(inputs={"x": Array("n", ["float8_e4m3fn"])})
def reverse(x): return x[::-1]
@reverse.subject(framework="cupy")
def as_bytes(x): return x[::-1]
""", cases=60)  # fmt: skip
    assert not found.wrong and not found["adds"].refused and not found["adds"].unchecked


@pytest.mark.gpu
@needs_cupy
def test_each_guard_names_its_kind(gate):
    found = gate(DOUBLE + """
ONE = {"rows": Dim(max=1), "cols": Dim(max=1)}
cupy = double.subject(framework="cupy", dims=ONE, dtypes=["float32"], claims=["cuda_graph"])

def poke(array, at):
    source = 'extern "C" __global__ void poke(float* x, long long at) { x[at] = 0; }'
    cp().RawKernel(source, "poke")((1,), (1,), (array, np.int64(at)))

@cupy
def value(x): return x + x + x
@cupy
def unwritten(x): return cp().empty_like(x)
@cupy
def input_modified(x):
    x += x
    return x
@cupy
def out_of_bounds(x):
    poke(y := x + x, 1)
    return y
@cupy
def crash(x):
    poke(x, 2**40)
    return x + x
@cupy
def cuda_graph(x):
    cp().cuda.get_current_stream().synchronize()
    return x + x
""", cases=1)  # fmt: skip
    assert found.wrong == {name: name for name in found}


@pytest.mark.gpu
@needs_cupy
def test_four_bits_come_in_pairs_and_the_global_generator_is_seeded(gate):
    found = gate(DOUBLE + """
import jax

@op(inputs={"x": Array("n 6", ["fp4"])}, dims={"n": Dim(max=9)})
def widen(x): return x.astype("float32")

def values(*halves):
    sizes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    table = cp().asarray(sizes + [-size for size in sizes], "float32")
    return table[cp().stack(halves, -1).reshape(len(halves[0]), 6).astype("int32")]

@widen.subject(framework="cupy")
def low_first(x): return values(x & 15, x >> 4)
@widen.subject(framework="cupy")
def high_first(x): return values(x >> 4, x & 15)

@op(inputs={"x": Array("n", ["float32"])}, dims={"n": Dim(max=4096)})
def drop(x): return x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape)

@drop.subject(framework="cupy")
def drawn(x): return x * (cp().random.rand(len(x)) < 0.5)
""", cases=12)  # fmt: skip
    assert found.wrong == {"high_first": "value"} and found["drawn"].verdict == "pass"
