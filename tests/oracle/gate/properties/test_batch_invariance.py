import pytest

import oracle

pytestmark = pytest.mark.usefixtures("lasting_workers")

SUMS = """
@op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(ROWS), "cols": Dim(max=64)})
def total(x):
    return x.sum(1)

def in_parts(x, parts):
    return sum(part.cumsum(1)[:, -1] for part in np.array_split(x, min(parts, x.shape[1]), 1))

def declare(name, function, claims=["batch_invariant"]):
    total.subject(framework="numpy", name=name, claims=claims)(function)

declare("fixed", lambda x: in_parts(x, 2))
declare("unclaimed", lambda x: in_parts(x, 1 + (len(x) < 200)), [])
declare("split when few", lambda x: in_parts(x, 1 + (len(x) < 200)))
declare("split when alone", lambda x: in_parts(x, 1 + (len(x) < 3)))
declare("by place", lambda x: np.where(np.arange(len(x)) % 2, in_parts(x, 1), in_parts(x, 2)))
declare("by neighbours", lambda x: in_parts(x, 1 + bool(x[:, 0].sum() > 0)))
"""


@pytest.mark.parametrize("rows", ["", "multiple_of=2"])
def test_right_values_fail_where_the_batch_chooses_the_order_of_a_sum(gate, rows):
    found = gate(SUMS.replace("ROWS", rows), cases=20)
    wrong = "split when few", "split when alone", "by place", "by neighbours"
    assert found.wrong == dict.fromkeys(wrong, "batch_dependent")
    assert not found["fixed"].unchecked


def test_the_saved_case_shows_it_again(cli, write):
    run = cli("check", write(SUMS.replace("ROWS", "")), "--subject=split when few")
    assert run.returncode == 1 and "with the rows in reverse, over and over to rows=" in run.stdout
    case = run.stdout.split("--case ")[1].split(".safetensors")[0].strip("'") + ".safetensors"
    assert cli("check", "checks.py", "--subject=split when few", "--case", case).returncode == 1


def test_a_named_dimension_and_gradients(gate):
    found = gate(
        """
        import torch

        @op(inputs={"x": Array("batch tokens cols"), "w": Array("cols"), "n": Size("tokens")},
            grad=["x", "w"], dims={"cols": Dim(max=16)})
        def scale(x, w, n):
            return x * w

        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, w):
                ctx.save_for_backward(x, w)
                return x * w

            @staticmethod
            def backward(ctx, g):
                x, w = ctx.saved_tensors
                return g * w if x.shape[1] > 1 else g * (w * 3) / 3, (g * x).sum((0, 1))

        def declare(name, claim, function):
            @scale.subject(framework="torch", name=name, claims=[claim])
            def _(x, w, n):
                assert n == x.shape[1]
                return function(x, w)

        declare("right", "batch_invariant:tokens", torch.mul)
        declare("along batch", "batch_invariant", Scale.apply)
        declare("along tokens", "batch_invariant:tokens", Scale.apply)
        """,
        cases=12,
    )
    assert found.wrong == {"along tokens": "batch_dependent"}
    assert found["along tokens"].failure.output == "grad:x"


def test_what_cannot_be_checked_is_said(gate):
    found = gate(
        """
        @op(inputs={"x": Array("rows cols")}, dims={"cols": Dim(max=4)})
        def centre(x):
            return {"centred": x - x.mean(0), "doubled": 2 * x}

        @centre.subject(framework="numpy", claims=["batch_invariant"])
        def coupled(x):
            return {"centred": x - x.mean(0), "doubled": 2 * x}

        @op(inputs={"x": Array("rows"), "i": Array("picks", ["int32"], index_of="rows")})
        def pick(x, i):
            return x[i]

        @pick.subject(framework="numpy", claims=["batch_invariant"])
        def pointed_into(x, i):
            return x[i]

        def rising(rng, dims):
            return np.sort(rng.integers(0, 3, dims.rows)).astype("int32")

        @op(inputs={"x": Array("rows"), "group": Derived("rows", rising)})
        def grouped(x, group):
            return x * group

        @grouped.subject(framework="numpy", claims=["batch_invariant"])
        def trusts_the_order(x, group):
            return x * np.sort(group).astype("float32")

        @grouped.subject(framework="numpy", claims=["batch_invariant"])
        def raises(x, group):
            assert len(x) != 1031
            return x * group.astype("float32")
        """,
        cases=40,
    )
    assert not found.wrong
    assert "for centred, where the reference itself depends" in found["coupled"].unchecked[0]
    assert not found["trusts_the_order"].unchecked
    assert "where it fails" in found["raises"].unchecked[0]
    assert "do not come apart into rows" in found["pointed_into"].unchecked[0]


def test_a_built_case_comes_apart_too(gate):
    found = gate(
        """
        def build(rng, dims):
            return {"x": Values((dims.cols, 2 * dims.pairs)), "count": 2 * dims.pairs}

        @op(build=build, dims={"pairs": Dim(max=64), "cols": Dim(min=8, max=16)})
        def total(x, count):
            return x.sum(0)

        @total.subject(framework="numpy", claims=["batch_invariant"])
        def right(x, count):
            return x[:, :count].cumsum(0)[-1]

        @total.subject(framework="numpy", claims=["batch_invariant"])
        def wrong(x, count):
            return x[:: 1 if count > 2 else -1].cumsum(0)[-1]
        """,
        cases=12,
    )
    assert found.wrong == {"wrong": "batch_dependent"} and not found["right"].unchecked


def test_an_autotuner_that_is_keyed_on_the_batch_must_not_change_the_bits(gate):
    found = gate(
        """
        import torch, triton, triton.language as tl

        @op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=4), "cols": Dim(values=[8])})
        def total(x):
            return x.sum(1)

        @triton.jit
        def kernel(x, y, rows, cols, BLOCK: tl.constexpr):
            sums = tl.zeros([BLOCK], tl.float32)
            for start in range(0, cols, BLOCK):
                sums += tl.load(x + tl.program_id(0) * cols + start + tl.arange(0, BLOCK))
            tl.store(y + tl.program_id(0), tl.sum(sums))

        def declare(key):
            tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (1, 4)], [key])(kernel)

            @total.subject(framework="torch", name=key, claims=["batch_invariant"],
                           layouts=["contiguous"])
            def _(x):
                y = x.new_empty(len(x))
                tuned[(len(x),)](x, y, *x.shape)
                return y

        declare("rows")
        declare("cols")
        """,
        cases=8,
    )
    assert found.wrong == {"rows": "batch_dependent"}
    assert "the autotuner may choose BLOCK=" in found["rows"].failure.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"claims": ["batch_invariant:row"]}, "did you mean 'batch_invariant:rows'"),
        ({"claims": ["batch_invariant"], "deterministic": False}, "from run to run"),
    ],
)
def test_a_claim_that_cannot_hold_is_a_declaration_error(gate, options, message):
    with pytest.raises(oracle.DeclarationError, match=f"double / twice: .*{message}"):
        gate(f"""
            double = op(inputs={{"x": Array("rows")}}, name="double")(lambda x: 2 * x)
            double.subject(framework="numpy", name="twice", **{options})(lambda x: 2 * x)
        """)
