"""Results written in place, outputs specified in part, selections, and a trusted function."""

from pathlib import Path

import pytest

from oracle import DeclarationError
from oracle.storage.case_files import read_case_file

pytestmark = pytest.mark.usefixtures("lasting_workers")

ADD = """
SMALL = {"rows": Dim(max=5), "cols": Dim(max=9)}

@op(inputs={"x": Array("rows cols"), "r": Array("rows cols")}, dims=SMALL,
    writes=["r"], grad=["x", "r"])
def add(x, r):
    return {"y": 2 * (x + r), "r": x + r}
"""


def test_a_written_result_is_found_in_its_input(gate):
    found = gate(ADD + """
numpy = add.subject(framework="numpy")

@numpy
def returns_the_rest(x, r):
    r += x
    return 2 * r
@numpy
def returns_all(x, r):
    r += x
    return 2 * r, r
def backward(grad_r, grad_y): return 2 * [2 * grad_y + grad_r]
@add.subject(framework="numpy", out=["y"], backward=backward)
def with_out(x, r, y):
    r += x
    y[...] = 2 * r
@add.subject(framework="torch")
def autograd(x, r): return 2 * r.add_(x)
@add.subject(framework="jax")
def pure(x, r): return 2 * (x + r), x + r

@numpy
def not_in_place(x, r): return {"y": 2 * (x + r), "r": x + r}
@numpy
def returns_nothing(x, r): r += x
@add.subject(framework="torch")
def hidden_from_autograd(x, r):
    r.data += x
    return 2 * r
""", cases=4)  # fmt: skip
    assert found.wrong == {
        "not_in_place": "value",
        "returns_nothing": "shape",
        "hidden_from_autograd": "value",
    }
    assert "must be written in place" in found["not_in_place"].failure.hints[0]
    assert found["hidden_from_autograd"].failure.output == "grad:x"


def test_unspecified_elements_are_not_judged(gate):
    found = gate("""
import itertools
inputs = {"x": Array("rows cols"), "n": Array("rows 1", ["int32"], range=(0, "cols"))}
def live(n, cols): return np.arange(cols) < n

@op(inputs=inputs, dims={"cols": Dim(max=9)}, outputs={"out": Output(where=live)}, grad=["x"])
def ragged(x, n): return 2 * x

def backward(x, n, g): return np.where(live(n, x.shape[1]), 2 * g, 0)
@ragged.subject(framework="numpy", out=["y"], backward=backward)
def leaves_them(x, n, y): np.copyto(y, 2 * x, where=live(n, x.shape[1]))
calls = itertools.count()
@ragged.subject(framework="numpy", same_bits_as=leaves_them)
def scribbles(x, n): return np.where(live(n, x.shape[1]), 2 * x, next(calls))

@ragged.subject(framework="numpy", out=["y"])
def one_short(x, n, y): np.copyto(y, 2 * x, where=live(n - 1, x.shape[1]))
@ragged.subject(framework="numpy")
def wrong(x, n): return 3 * x

@op(inputs={"x": Array("n")}, outputs={"out": Output(where=lambda x: x != x)})
def hidden(x): return 2 * x
@hidden.subject(framework="numpy")
def anything(x): return 3 * x
""", cases=12)  # fmt: skip
    assert found.wrong == {"one_short": "unwritten", "wrong": "value", "anything": "inconclusive"}
    assert not found["scribbles"].unchecked


def test_a_mask_repeats_with_a_huge_case(gate):
    found = gate("""
@op(inputs={"x": Array("rows cols")}, outputs={"out": Output(where=lambda x: x > 0)},
    dims={"rows": Dim(independent=True)}, examples=[{"rows": 2**16, "cols": 65}])
def double(x): return 2 * x
@double.subject(framework="numpy", out=["y"])
def right(x, y): np.copyto(y, 2 * x, where=x > 0)
""", cases=1, examples=True)  # fmt: skip
    assert not found.wrong and found["right"].sampled


def test_any_choice_among_ties_is_right_and_the_rest_follows_it(gate):
    found = gate("""
def declare(name, ordered):
    @op(inputs={"x": Array("rows n"), "v": Array("rows n")}, grad=["x"], name=name,
        dims={"rows": Dim(max=4), "n": Dim(min=3, max=9)},
        outputs={"at": Selection(ordered=ordered)})
    def best(x, v):
        top, at = jax.lax.top_k(x, 2)
        return {"at": at, "y": top + jnp.take_along_axis(v, at, 1)}
    return best
ordered, unordered = declare("ordered", True), declare("unordered", False)

def backward(x, at, grad_y):
    np.put_along_axis(grad := np.zeros_like(x), at, grad_y, 1)
    return grad
def subject(op, name, choose, gather=None):
    op.subject(framework="numpy", name=name, backward=backward, layouts=["contiguous"])(
        lambda x, v: (choose(x), np.take_along_axis(x + v, (gather or choose)(x), 1)))
def ranked(x): return np.argsort(x, kind="stable")[:, ::-1]  # the last of equals comes first

subject(ordered, "last_of_equals", lambda x: ranked(x)[:, :2])
subject(unordered, "any_order", lambda x: ranked(x)[:, [1, 0]])
subject(ordered, "out_of_order", lambda x: ranked(x)[:, [1, 0]])
subject(unordered, "third_best", lambda x: ranked(x)[:, [0, 2]])
subject(unordered, "twice", lambda x: ranked(x)[:, [0, 0]])
subject(ordered, "two_minds", lambda x: ranked(x)[:, :2],
        lambda x: np.argsort(-x, kind="stable")[:, :2])
""", cases=30)  # fmt: skip
    outputs = {name: found[name].failure.output for name in found.wrong}
    assert outputs == {"out_of_order": "at", "third_best": "at", "twice": "at", "two_minds": "y"}
    assert "chosen twice" in found["twice"].failure.message


@pytest.mark.parametrize(
    ("option", "result", "words"),
    [
        ("writes=['x']", "2 * x", "must return a dict"),
        ("writes=['x']", "{'x': x.sum()}", "cannot be written"),
        ("outputs={'y': Selection()}", "x", "unknown output 'y'"),
        ("outputs={'out': Selection()}", "x.astype(int)", "as it comes from"),
        ("outputs={'out': Output(where=lambda x: x)}", "x", "not a bool mask"),
    ],
)
def test_what_only_a_trace_shows_is_a_declaration_error(gate, option, result, words):
    with pytest.raises(DeclarationError, match=words):
        gate(f"""
            @op(inputs={{"x": Array("n")}}, {option})
            def f(x): return {result}
            f.subject(framework="numpy", name="kernel")(lambda x: x)
        """, cases=1)  # fmt: skip


VARIANCE = """
@op(inputs={{"x": Array("rows cols", ["float32", "bfloat16"])}}, dims={{"cols": Dim(min=2)}},
    agrees_with={trusted})
def variance(x):
    return x.astype(jnp.float32).var(-1, ddof={ddof}).astype(x.dtype)

@variance.subject(framework="numpy")
def kernel(x): return x.astype(float).var(-1, ddof=1).astype(x.dtype)
"""
FLOAT32_ONLY = "lambda x: {'float32': x}[x.dtype.name].astype(float).var(-1, ddof=1)"


def test_a_trusted_function_may_refuse_a_dtype_and_return_a_wider_one(gate):
    assert not gate(VARIANCE.format(trusted=FLOAT32_ONLY, ddof=1), cases=8).wrong


def test_a_trusted_function_that_never_runs_is_an_error(gate):
    with pytest.raises(DeclarationError, match=r"(?s)ran on no case.*numpy.*Zero.*torch.*Zero"):
        gate(VARIANCE.format(trusted="lambda x: 1 // 0", ddof=1), cases=1)


def test_a_slip_in_the_reference_blames_no_kernel(gate):
    source = VARIANCE.format(trusted="lambda x: x.astype(float).var(-1, ddof=1)", ddof=0)
    with pytest.raises(DeclarationError, match="reference and the trusted function") as caught:
        gate(source)
    message = str(caught.value)
    assert "x float32[1, 2]" in message and "--subject" not in message
    with pytest.raises(DeclarationError, match="differ"):
        gate(source, files=[read_case_file(Path(message.split("--case ")[1]))])


def test_hints_name_the_option_that_was_left_out(gate):
    results = gate("""
        @op(inputs={"x": Array("5")})
        def largest(x):
            return x.argmax()

        @op(inputs={"x": Array("5"), "i": Array("", ["int32"])})
        def pick(x, i):
            return x[i]

        largest.subject(framework="numpy", name="last")(lambda x: 4 - x[::-1].argmax())
        pick.subject(framework="numpy", name="picks")(lambda x, i: x[i])
    """)
    assert "oracle.Selection()" in str(results["last"].failure.hints)
    assert "declare index_of=" in str(results["picks"].failure.hints)
