"""Faults that take a later call, a second backward pass, the autotuner or another stream."""

import pytest

pytestmark = pytest.mark.usefixtures("unshrunk")


def test_an_autotuned_sum_must_be_cleared_between_timing_runs(gate):
    found = gate(
        """
        import torch, triton, triton.language as tl

        @op(inputs={"x": Array("n")}, dims={"n": Dim(max=40)})
        def total(x):
            return x.sum()

        @triton.jit
        def kernel(x, out, n, BLOCK: tl.constexpr):
            i = tl.arange(0, BLOCK)
            tl.atomic_add(out, tl.sum(tl.load(x + i, i < n, 0.0)))

        def add(name, blocks=(64, 128), **options):
            tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in blocks], ["n"], **options)
            launch = tuned(kernel)[(1,)]

            @total.subject(framework="torch", name=name, layouts=["contiguous"])
            def _(x):
                out = torch.zeros((), device=x.device)
                launch(x, out, len(x))
                return out

        add("careless")
        add("reset", reset_to_zero=["out"])
        add("restored", restore_value=["out"])
        add("never timed", blocks=[64])
        """,
        cases=4,
    )
    assert found.wrong == {"careless": "autotune_rerun"}


def test_a_result_must_outlive_the_next_call(gate):
    found = gate(
        """
        import functools, itertools, torch

        @op(inputs={"x": Array("n")})
        def double(x):
            return 2 * x

        cached = functools.cache(lambda n: np.zeros(n, np.float32))
        pool = functools.cache(lambda device: torch.zeros(2**15, device=device))

        @double.subject(framework="numpy")
        def by_shape(x):
            return np.multiply(x, 2, out=cached(len(x)))

        ring, turns = np.zeros((16, 2**15), np.float32), itertools.count()

        @double.subject(framework="numpy")
        def from_a_ring(x):
            return np.multiply(x, 2, out=ring[next(turns) % 16, : len(x)])

        @double.subject(framework="torch")
        def from_a_pool(x):
            return pool(x.device)[: len(x)].copy_(2 * x)

        @double.subject(framework="torch")
        def copied_out(x):
            return from_a_pool(x).clone()

        double.subject(framework="torch", name="declared", mutates=["out"])(from_a_pool.function)
        """,
        cases=8,
    )
    assert found.wrong == dict.fromkeys(["by_shape", "from_a_ring", "from_a_pool"], "overwritten")
    assert "and then" in found["by_shape"].failure.message


SQUARE = """
import torch

@op(inputs={"x": Array("n", range=(-8, 8))}, grad=["x"])
def square(x):
    return x * x

def add(name, save, backward, **options):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.saved = save(x.detach())
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return backward(ctx, dy)

    square.subject(framework="torch", name=name, **options)(lambda x: Square.apply(x))

def once(ctx, dy):
    if ctx.saved is None:
        raise RuntimeError("its graph is for one use")
    slope, ctx.saved = ctx.saved, None
    return slope.mul_(dy)

def remembered(ctx, dy):
    return ctx.__dict__.setdefault("gradient", ctx.saved * dy)

shared = {}
def in_shared_memory(x):
    return shared.setdefault(len(x), 0 * x).copy_(2 * x)

add("right", lambda x: 2 * x, lambda ctx, dy: ctx.saved * dy)
add("in place", lambda x: 2 * x, lambda ctx, dy: ctx.saved.mul_(dy))
add("remembered", lambda x: 2 * x, remembered)
add("refuses", lambda x: 2 * x, once)
add("over its input", lambda x: x, lambda ctx, dy: ctx.saved.mul_(2 * dy), mutates=["x"])
add("shares what it saves", in_shared_memory, lambda ctx, dy: ctx.saved * dy)

def raw(x, slope):
    slope[:] = 2 * x
    return x * x

for name, backward in {
    "raw": lambda slope, dy: slope * dy,
    "raw in place": lambda slope, dy: np.multiply(slope, dy, out=slope).copy(),
}.items():
    square.subject(framework="numpy", name=name, scratch={"slope": "n"}, backward=backward)(raw)
"""


def test_a_second_backward_pass_is_right_or_refused(gate):
    found = gate(SQUARE, cases=10)
    assert found.wrong == {
        "in place": "second_backward",
        "remembered": "second_backward",
        "raw in place": "second_backward",
        "shares what it saves": "overwritten",
    }
    assert found["right"].unchecked == []
    assert "its graph is for one use" in found["refuses"].unchecked[0]
    assert found["over its input"].unchecked == [
        "a second backward pass, since the first overwrites x"
    ]


TORCH_STREAMS = """
import torch

@op(inputs={"x": Array("n")})
def double(x):
    return 2 * x

def add(name, waits_first, is_waited_for, stream=torch.cuda.Stream):
    @double.subject(framework="torch", name=name)
    def _(x):
        side, caller, out = stream(), torch.cuda.current_stream(), torch.empty_like(x)
        if waits_first:
            side.wait_stream(caller)
        with torch.cuda.stream(side):
            torch.mul(x, 2, out=out)
        if is_waited_for:
            caller.wait_stream(side)
        return out
"""
CUPY_STREAMS = """
import cupy

@op(inputs={"x": Array("n")})
def double(x):
    return 2 * x

def add(name, waits_first, is_waited_for, stream=lambda: cupy.cuda.Stream(non_blocking=True)):
    @double.subject(framework="cupy", name=name)
    def _(x):
        side, caller, out = stream(), cupy.cuda.get_current_stream(), cupy.empty_like(x)
        if waits_first:
            side.wait_event(caller.record())
        with side:
            cupy.multiply(x, 2, out=out)
        if is_waited_for:
            caller.wait_event(side.record())
        return out
"""
WAYS = """
add("right", True, True)
add("starts early", False, True)
add("is left behind", True, False)
add("on the default stream", False, False, {default})
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("module", "source", "default"),
    [
        ("torch", TORCH_STREAMS, "torch.cuda.default_stream"),
        ("cupy", CUPY_STREAMS, "lambda: cupy.cuda.Stream.null"),
    ],
    ids=["torch", "cupy"],
)
def test_work_on_another_stream_is_ordered_with_the_callers(module, source, default, gate):
    pytest.importorskip(module)
    found = gate(source + WAYS.format(default=default), cases=20)
    wrong = "starts early", "is left behind", "on the default stream"
    assert found.wrong == dict.fromkeys(wrong, "other_stream")
