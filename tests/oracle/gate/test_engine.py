"""Verdicts, guards and shrinking, through real workers."""

from pathlib import Path

import pytest

from oracle import DeclarationError
from oracle.storage.case_files import read_case_file

DOUBLE = """
@op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=5), "cols": Dim(max=300)})
def double(x):
    return 2 * x

def numpy(function):
    return double.subject(framework="numpy")(function)
"""


def kinds(results):
    return {name: r.failure.kind if r.failure else r.verdict for name, r in results.items()}


def test_each_guard_names_its_kind(gate):
    results = gate(DOUBLE + """
import itertools, sys
from numpy.lib.stride_tricks import as_strided

def after(x):
    last = x[-1, -1:]
    return as_strided(last, (2,), (x.itemsize,))[1:]

@numpy
def right(x): return 2 * x
@numpy
def value(x): return 2.000001 * x
@numpy
def shape(x): return 2 * x.ravel()
@numpy
def dtype(x): return 2 * x.astype(float)
@numpy
def unwritten(x): return np.empty_like(x)
@numpy
def stray_read(x): return 2 * x + (after(x) > 1e30)
@numpy
def out_of_bounds(x):
    after(x)[:] = 0
    return 2 * x
@numpy
def input_modified(x):
    x *= 2
    return x
calls = itertools.count()
@numpy
def nondeterministic(x): return 2 * x + np.float32(next(calls))
cache = {}
@numpy
def stale(x): return cache.setdefault((x.ctypes.data, x.shape), 2 * x)
@numpy
def exception(x): raise ValueError("no")
@numpy
def crash(x): sys.exit(0)
""")  # fmt: skip
    assert kinds(results) == {name: name for name in results} | {"right": "pass"}
    assert "narrow its domain" in results["exception"].failure.hints[-1]


def test_declared_freedoms_pass(gate):
    results = gate(DOUBLE + """
@double.subject(framework="numpy", mutates=["x"])
def in_place(x):
    x *= 2
    return x

@double.subject(framework="numpy", out=["y"], layouts="any")
def into(x, y):
    print("noise" * 999)
    np.multiply(x, 2, out=y)

@double.subject(framework="numpy", deterministic=False)
def zeros_of_either_sign(x):
    return np.where(x == 0, np.float32(np.random.choice([0.0, -0.0])), 2 * x)

@double.subject(framework="numpy", dims={"cols": Dim(multiple_of=4)})
def narrowed(x):
    return 2 * x.reshape(len(x), -1, 4).reshape(x.shape)

@numpy
def refuses_strides(x):
    assert x.strides[1] == 4
    return 2 * x
""")  # fmt: skip
    assert set(kinds(results).values()) == {"pass"}
    assert set(results["refuses_strides"].refused) == {"transposed", "stepped"}
    assert results["narrowed"].domain == ["cols 1.. by 4"]


def test_what_cannot_run_is_not_run_with_its_reason(gate):
    results = gate(DOUBLE + """
double.subject(framework="numpy", name="module", requires=["no_such_module"])(lambda x: 0)
double.subject(framework="numpy", name="gpu", requires=["sm90"])(lambda x: 0)
double.subject(framework="numpy", name="device", device="npu")(lambda x: 0)
double.subject(framework="numpy", name="domain", dims={"rows": Dim(min=9)})(lambda x: 0)
""")  # fmt: skip
    assert set(kinds(results).values()) == {"not_run"}
    reasons = [result.reason for result in results.values()]
    assert all(
        w in r for w, r in zip(["no_such_module", "sm90", "npu", "domain"], reasons, strict=True)
    )


def test_a_failure_shrinks_to_where_the_fault_begins_and_its_file_reproduces_it(gate):
    source = DOUBLE + """
@numpy
def from_column_77(x): return np.where(np.arange(x.shape[1]) < 77, 2 * x, x)
"""  # fmt: skip
    failure = gate(source)["from_column_77"].failure
    assert failure.dims == {"rows": 1, "cols": 78}
    assert failure.hints == ["fails at cols = 78, 79, 80; passes at 76, 77"]
    again = gate(source, files=[read_case_file(Path(failure.case_file))])["from_column_77"]
    assert (again.cases, again.failure.message) == (1, failure.message)


def test_an_envelope_that_zeros_fit_is_inconclusive_but_true_zeros_pass(gate):
    results = gate("""
        @op(inputs={"x": Array("n", range=(1, 2))}, dims={"n": Dim(max=4)})
        def swamped(x):
            return (x + 1e9) - 1e9

        @op(inputs={"x": Array("n")}, dims={"n": Dim(max=4)})
        def nothing(x):
            return x * 1.1 - 1.1 * x

        swamped.subject(framework="numpy", name="swamped")(lambda x: x)
        nothing.subject(framework="numpy", name="nothing")(lambda x: 0 * x)
    """)
    assert kinds(results) == {"swamped": "inconclusive", "nothing": "pass"}


def test_a_less_precise_kernel_is_told_its_entry_and_passes_under_it(gate, write):
    source = """
        @op(inputs={"a": Array("m k"), "b": Array("k n")}, dims=dict.fromkeys("mkn", Dim(max=33)))
        def matmul(a, b):
            return a @ b

        @matmul.subject(framework="numpy")
        def tf32(a, b):
            a, b = ((x.view(np.int32) & ~0x1FFF).view(np.float32) for x in (a, b))
            return a @ b

        matmul.subject(framework="numpy", name="wrong")(lambda a, b: 1.02 * a @ b)
    """
    results = gate(source)
    assert not any("tolerances.yaml" in hint for hint in results["wrong"].failure.hints)
    entry = results["tf32"].failure.hints[0].split("\n", 1)[1]
    assert "operands: tf32" in entry
    write(entry, "tolerances.yaml")
    assert kinds(gate(source)) == {"tf32": "pass", "wrong": "value"}


def test_gradients_are_judged_with_random_cotangents(gate, unshrunk):
    results = gate(
        """
        import torch

        @op(inputs={"x": Array("n")}, grad=["x"])
        def square(x):
            return x * x

        class IgnoresCotangent(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, dy):
                return 2 * ctx.saved_tensors[0]

        square.subject(framework="torch", name="torch")(lambda x: x * x)
        square.subject(framework="torch", name="ignores")(lambda x: IgnoresCotangent.apply(x))
        square.subject(framework="torch", name="detached")(lambda x: x.detach() ** 2)
        square.subject(framework="torch", name="forward", grad=False)(lambda x: x.detach() ** 2)
        square.subject(framework="jax", name="jax")(lambda x: x * x)
        square.subject(framework="jax", name="stopped")(lambda x: x * jax.lax.stop_gradient(x))
        """,
        cases=6,
    )
    assert kinds(results) == {
        **dict.fromkeys(["torch", "forward", "jax"], "pass"),
        **{"ignores": "value", "detached": "no_gradient", "stopped": "value"},
    }
    assert results["ignores"].failure.output == results["stopped"].failure.output == "grad:x"
    assert results["forward"].domain == ["forward only"]


HUGE = """
@op(
    inputs={{"x": Array("rows cols")}},
    dims={{"rows": Dim(independent=True)}},
    examples=[{{"rows": 100_000, "cols": 64}}],
)
def huge(x):
    return {}

huge.subject(framework="numpy", name="right")(lambda x: 2 * x)

@huge.subject(framework="numpy")
def one_element(x):
    y = 2 * x
    y[54_321:54_322, :1] = 9
    return y
"""


def test_a_huge_case_is_sampled_yet_one_wrong_element_shows(gate, unshrunk):
    source = HUGE.format("2 * x")
    assert gate(source, cases=1, subjects=["right"])["right"].left_out[0].dims["rows"] == 100_000
    results = gate(source, cases=1, examples=True)
    assert results["right"].verdict == "pass" and len(results["right"].sampled) == 1
    assert "[54321, 0]" in results["one_element"].failure.message


@pytest.mark.slow
def test_a_huge_case_shrinks_to_the_wrong_element(gate, monkeypatch):
    monkeypatch.setattr("oracle.diagnose.shrink.SHRINK_SECONDS", 600)
    results = gate(HUGE.format("2 * x"), subjects=["one_element"], cases=1, examples=True)
    assert results["one_element"].failure.dims == {"rows": 54_322, "cols": 1}


@pytest.mark.parametrize(
    "formula", ["x - x.mean(0)", "x + jnp.arange(len(x))[:, None]", "jax.lax.cumsum(x, 0, True)"]
)
def test_a_false_claim_of_independence_is_not_blamed_on_the_kernel(gate, formula):
    source = HUGE.format(formula).replace(
        "lambda x: 2 * x", f"lambda x: np.asarray({formula}, 'f')"
    )
    with pytest.raises(DeclarationError, match="declared independent"):
        gate(source, cases=1, examples=True, subjects=["right"])


def test_a_subject_that_runs_only_empty_cases_does_not_pass(gate):
    result = gate("""
        @op(inputs={"x": Array("n")}, dims={"n": Dim(min=0, max=9)})
        def same(x):
            return x

        @same.subject(framework="numpy")
        def greedy(x):
            if x.size:
                raise MemoryError
            return x
    """)["greedy"]
    assert result.verdict == "inconclusive"


def test_the_sweep_leaves_out_a_vast_outer_product(gate):
    result = gate("""
        @op(inputs={"x": Array("n")}, dims={"n": Dim(values=[3, 50_000])})
        def outer(x):
            return x[:, None] * x

        outer.subject(framework="numpy", name="outer")(lambda x: np.outer(x, x))
    """)["outer"]
    assert (result.verdict, result.reach) == ("inconclusive", {"n": 3})
    assert {note.dims["n"] for note in result.left_out} == {50_000}
    assert "n may be 50000, but no case past 3 ran" in result.reason
    assert 'dims={"n": oracle.Dim(max=3)}' in result.reason
