"""One kernel source, one answer: these run on the GPU if there is one, else in the interpreter."""

import pytest
import torch
import triton
import triton.language as tl

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@triton.jit
def apply(x, y, out, scalar, FUNCTION: tl.constexpr, N: tl.constexpr):
    index = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + index, FUNCTION(tl.load(x + index), tl.load(y + index), scalar))


@triton.jit
def same(x, y, scalar):
    return x


@triton.jit
def toward_zero(x, y, scalar):
    return x.to(tl.bfloat16, fp_downcast_rounding="rtz")


@triton.jit
def arithmetic(x, y, scalar):
    return tl.where(x < y, x + y, x * y) - tl.full((1,), 2.5, tl.bfloat16)


@triton.jit
def square_then_product(x, y, scalar):
    return x * x + x * y * 0.0 + x * y


@triton.jit
def without_nan(x, y, scalar):
    return tl.minimum(x, y) + tl.clamp(x, -scalar, scalar.to(tl.float32))


@triton.jit
def fused(x, y, scalar):
    return tl.fma(x, x, y)


@triton.jit
def reductions(x, y, scalar):
    return tl.cumsum(x, 0).to(tl.float32) + tl.sum(y).to(tl.float32) + tl.max(x)


@triton.jit
def product(x, y, scalar):
    return tl.reshape(tl.dot(tl.reshape(x, (32, 32)), tl.reshape(y, (32, 32))), (1024,))


@pytest.fixture
def run(device):
    def launch(function, x, y=None, dtype=None):
        x, y = x.to(device), (x if y is None else y).to(device)
        out, block = torch.empty_like(x, dtype=dtype), min(len(x), 1024)
        apply[(len(x) // block,)](x, y, out, 1.5, function, block, enable_fp_fusion=False)
        return out.cpu()

    return launch


def assert_same(found, wanted):
    torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=0, equal_nan=True)


def every(dtype):
    half = 2 ** (8 * dtype.itemsize - 1)
    return torch.arange(-half, half).to({1: torch.int8, 2: torch.int16}[dtype.itemsize]).view(dtype)


def whole_numbers(count, dtype):
    return torch.randint(-2, 3, [count], generator=torch.Generator().manual_seed(count)).to(dtype)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_fp8_rounds_to_nearest_even_and_saturates(run, dtype):
    x, largest = every(torch.bfloat16).float(), torch.finfo(dtype).max
    assert_same(run(same, x, dtype=dtype), x.clamp(-largest, largest).to(dtype))
    assert_same(run(same, every(dtype), dtype=torch.float32), every(dtype))


def test_bfloat16_rounds_to_nearest_even_or_toward_zero(run):
    x = every(torch.float16).float()  # which holds every tie
    assert_same(run(same, x, dtype=torch.bfloat16), x.bfloat16())
    truncated = torch.where(x.isnan(), x, (x.view(torch.int32) & -65536).view(torch.float32))
    assert_same(run(toward_zero, x, dtype=torch.bfloat16), truncated)
    assert_same(
        run(same, torch.arange(512, dtype=torch.int32), dtype=torch.bfloat16),
        torch.arange(512).bfloat16(),
    )


def test_bfloat16_arithmetic(run):
    x, y = torch.randn(2, 1024, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert_same(run(arithmetic, x, y), torch.where(x < y, x + y, x * y) - 2.5)


def test_a_square_is_not_replayed_for_a_product(run):
    x, y = whole_numbers(4096, torch.float16).chunk(2)
    assert_same(run(square_then_product, x, y), x * x + x * y)


def test_minimum_and_clamp_drop_nan_and_a_float_argument_is_a_tensor(run):
    x, y = torch.tensor([[torch.nan, 3.0], [1.0, torch.nan]])
    assert run(without_nan, x, y).tolist() == [1 - 1.5, 3 + 1.5]


def test_fma_rounds_once(run):
    x, y = torch.tensor([[1 + 2.0**-12] * 2, [-1.0, 2.0**-80]])
    assert run(fused, x, y).tolist() == [2.0**-11 + 2.0**-24, 1 + 2.0**-11 + 2.0**-23]


def test_bfloat16_reductions(run):
    x, y = whole_numbers(64, torch.bfloat16).chunk(2)
    assert_same(run(reductions, x, y, torch.float32), x.cumsum(0) + y.sum() + x.max())


@pytest.mark.parametrize("dtype", [torch.bfloat16, E4M3])
def test_dots(run, dtype):
    x, y = whole_numbers(2048, dtype).chunk(2)
    wanted = x.float().view(32, 32) @ y.float().view(32, 32)
    assert_same(run(product, x, y, torch.float32), wanted.flatten())


@triton.jit
def histogram(x, out):
    index = tl.arange(0, 16)
    tl.atomic_add(out + index % 2, tl.load(x + index), index < 15)


def test_bfloat16_atomic_adds(device):
    out = torch.zeros(2, dtype=torch.bfloat16, device=device)
    histogram[(2,)](torch.full([16], 1.5, dtype=torch.bfloat16, device=device), out)
    assert out.tolist() == [24, 21]


def test_what_the_interpreter_cannot_run_is_not_run(gate):
    result = gate("""
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x, y):
            tl.store(y, tl.inline_asm_elementwise("mov.u32 $0, 1;", "=r", [], tl.int32, True, 1))

        @op(inputs={"x": Array("1")})
        def tanh(x):
            return jnp.tanh(x)

        @tanh.subject(framework="torch", device="cpu", out=["y"])
        def external(x, y):
            kernel[(1,)](x, y)
    """)["external"]
    assert (result.verdict, result.device) == ("not_run", "cpu (Triton interpreter)")
    assert "inline assembly" in result.reason


def test_autotuned_slow_and_overrunning_kernels(gate):
    results = gate(
        """
        import time, torch, triton, triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": 2}), triton.Config({"BLOCK": 4})], key=[])
        @triton.jit
        def kernel(x, y, n, stop, BLOCK: tl.constexpr):
            i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + i, tl.load(x + i, i < n), i < stop)

        @triton.jit
        def dawdle():
            time.sleep(0.1)

        @op(inputs={"x": Array("5")})
        def same(x):
            return x

        subject = same.subject(framework="torch", device="cpu", layouts=["contiguous"])

        @subject
        def autotuned(x, stop=5):
            y = torch.zeros_like(x)
            kernel[lambda meta: (triton.cdiv(5, meta["BLOCK"]),)](x, y, 5, stop)
            return y

        @subject
        def slow(x):
            dawdle[(10,)]()
            return x

        @subject
        def overruns(x):
            return autotuned(x, stop=6)
        """,
        cases=1,
        timeout=2,
    )
    assert [result.verdict for result in results.values()] == ["pass", "pass", "fail"]
    assert results["overruns"].failure.kind == "out_of_bounds"
