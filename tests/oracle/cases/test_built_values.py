"""`Values`: arrays of a built case that the oracle fills."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import oracle
from oracle import DeclarationError, Dim, OracleError, Values
from oracle.storage.case_files import read_case_file

pytestmark = pytest.mark.usefixtures("lasting_workers")

SOURCE = """
def edges(rng, dims):
    sources = rng.integers(0, dims.nodes, rng.integers(1, 2 * dims.nodes + 1))
    used = np.isin(np.arange(dims.nodes), sources)[:, None]
    return {
        "x": Values((dims.nodes, dims.width), ["float32", "float16"], used=used),
        "gains": Values((len(sources), 1), dtype_of="x", range=(0, 2)),
        "sources": sources.astype(np.int32),
    }

@op(build=edges, dims={"nodes": Dim(max=40), "width": Dim(max=5)})
def send(x, gains, sources):
    return (x[sources].astype("float32") * gains).astype(x.dtype)

def declare(name, function, **options):
    send.subject(framework="numpy", name=name, layouts=["contiguous"], **options)(function)

def right(x, gains, sources):
    assert gains.dtype == x.dtype and 0 <= gains.min() <= gains.max() <= 2
    return x[sources] * gains

declare("right", right)
declare("by_zero", lambda x, gains, sources: x[sources] * gains + 0 * x[0])
declare("clipped", lambda x, gains, sources: x[sources].clip(-50, 50) * gains)
widened = lambda x, gains, sources: x[sources].astype("float32") * gains
declare("widened", widened)
declare("narrowed", widened, dtypes=["float32"])
"""


def test_they_get_every_dtype_and_family_and_nan_where_unused(gate):
    found = gate(SOURCE)
    assert found.wrong == {"by_zero": "value", "clipped": "value", "widened": "dtype"}
    assert "passes on unit normal values" in found["clipped"].failure.hints[0]


def test_a_plain_file_tells_the_dimensions_and_must_have_the_dtypes(gate, tmp_path):
    def run(dtype):
        arrays = {"x": np.ones((7, 3), "float16"), "gains": np.ones((2, 1), dtype)}
        save_file(arrays | {"sources": np.int32([6, 0])}, path := tmp_path / "case.safetensors")
        return gate(SOURCE, subjects=["right"], files=[read_case_file(path)])["right"]

    result = run("float16")
    assert (result.verdict, result.largest) == ("pass", {"nodes": 7, "width": 3})
    with pytest.raises(OracleError, match="gains is float32, not float16"):
        run("float32")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda n: Values("n"), "a tuple of sizes"),
        (lambda n: Values([n], used=np.ones(n + 1, bool)), "not a bool mask that broadcasts"),
        (lambda n: Values([n], dtype_of="y"), "dtype_of"),
        (lambda n: Values([n], ["float16" if n > 4 else "float32"]), "but x differs"),
    ],
)
def test_wrong_ones_say_so(values, message):
    with pytest.raises(DeclarationError, match=message):
        op = oracle.op(build=lambda rng, dims: {"x": values(dims.n)}, dims={"n": Dim()})(
            lambda x: x
        )
        op.builder.elements({"n": 8})
