"""What the gate makes of emulated kernels."""

import pytest


def test_only_what_a_gpu_would_refuse_is_the_kernels_fault(gate):
    results = gate(
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x, y, STEP: tl.constexpr):
            value = tl.load(x)
            if STEP == "assembly":
                tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1)
            if STEP == "options":
                tl.extra.cuda.num_warps()
            if STEP == "no allocator":
                tl.make_tensor_descriptor(x, [1], [1], [4])
            if STEP == "typo":
                tl.load(x, maks=True)
            tl.store(y, value)

        @op(inputs={"x": Array("1")})
        def same(x):
            return x

        def declare(step):
            @same.subject(framework="torch", device="cpu", out=["y"], name=step)
            def launch(x, y):
                compiled = kernel[(1,)](x, y, step)
                if step == "binary":
                    print(compiled.asm["ptx"])

        for step in "none", "options", "assembly", "binary", "typo", "no allocator":
            declare(step)
        """,
        cases=1,
    )
    verdicts = [result.verdict for result in results.values()]
    assert verdicts == ["pass", "pass", "not_run", "not_run", "fail", "fail"]
    assert results["assembly"].device == "cpu (Triton interpreter)"
    assert "%smid" in results["assembly"].reason
    assert "checks.py:17: CompilationError" in results["typo"].failure.message
    assert "maks" in results["typo"].failure.message


def test_a_check_leaves_triton_alone_in_its_own_process(python, write):
    write("""
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x, y):
            tl.store(y, tl.load(x))

        @op(inputs={"x": Array("1")})
        def same(x):
            return x

        @same.subject(framework="torch", device="cpu", out=["y"])
        def copy(x, y):
            kernel[(1,)](x, y)
    """)
    script = """
        import os, triton, triton.language as tl
        from triton.language.extra import libdevice
        from triton.runtime import autotuner, interpreter
        from oracle.cli import app

        owners = tl, tl.core, tl.tensor, libdevice, autotuner.Autotuner, triton.runtime.driver
        owners += triton, triton.compiler, triton.JITFunction, interpreter
        before = [dict(vars(owner)) for owner in owners]
        assert not app(["check", "checks.py", "--cases", "1"], standalone_mode=False)
        for owner, members in zip(owners, before):
            assert all(vars(owner)[name] is x for name, x in members.items()), owner
        assert "TRITON_INTERPRET" not in os.environ
    """
    done = python(write(script, "script.py"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cpu (Triton interpreter)" in done.stdout


def test_autotuned_and_overrunning_kernels(gate):
    results = gate(
        """
        import torch, triton, triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": 2}), triton.Config({"BLOCK": 4})], key=[])
        @triton.jit
        def kernel(x, y, n, stop, BLOCK: tl.constexpr):
            i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + i, tl.load(x + i, i < n), i < stop)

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
        def overruns(x):
            return autotuned(x, stop=6)
        """,
        cases=1,
    )
    assert [result.verdict for result in results.values()] == ["pass", "fail"]
    assert results["overruns"].failure.kind == "out_of_bounds"


def test_a_long_loop_is_run_to_its_end_but_not_in_every_one_of_many_programs(gate):
    result = gate(
        """
        import triton, triton.language as tl

        @op(inputs={"x": Array("rows")}, dims={"rows": Dim(values=[1, 2, 200])})
        def same(x):
            return x

        @triton.jit
        def kernel(x, y, turns):
            while turns > 0:
                turns -= tl.max(tl.arange(0, 2**17)) // (2**17 - 1)
            tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)))

        @same.subject(framework="torch", device="cpu", out=["y"], layouts=["contiguous"])
        def looping(x, y):
            kernel[(len(x),)](x, y, 1000 * (len(x) != 2))
        """,
        cases=3,
    )["looping"]
    assert result.verdict == "pass" and result.cases == 2
    assert [note.dims for note in result.left_out] == [{"rows": 200}]


@pytest.mark.slow
def test_a_slow_loop_that_must_end_is_no_hang(gate, unshrunk, monkeypatch):
    monkeypatch.setattr("oracle.worker.client.MOST_TIMEOUTS", 10**6)
    found = gate(
        """
        import contextlib, time, torch, triton, triton.language as tl

        @op(inputs={"x": Array("1")})
        def same(x):
            return x

        class Slow:
            def write(self, text):
                time.sleep(0.1 * (text == "\\n"))

        @triton.jit
        def kernel(x, y, ENDS: tl.constexpr):
            for _ in range(12):
                tl.device_print("turn")
            while tl.program_id(0) == ENDS:
                for _ in range(2):
                    tl.device_print("turn")
            tl.store(y, tl.load(x))

        def launch(x, y, ends):
            with contextlib.redirect_stdout(Slow()):
                kernel[(1,)](x, y, int(ends))

        for name, ends in ("slow", True), ("endless", False):
            same.subject(framework="torch", device="cpu", name=name, out=["y"])(
                lambda x, y, ends=ends: launch(x, y, ends)
            )
        """,
        cases=1,
        timeout=3,
    )
    assert found.wrong == {"endless": "hang"}


def test_a_failure_buys_later_cases_no_more_of_the_emulators_time(gate, unshrunk):
    results = gate(
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x, y, FACTOR: tl.constexpr):
            at = tl.program_id(0)
            tl.store(y + at, tl.max(tl.load(x + at + tl.zeros([2**16], tl.int32))) * FACTOR)

        @op(inputs={"x": Array("n", range=(1, 2))}, dims={"n": Dim(max=4097)})
        def double(x):
            return 2 * x

        def declare(name, factor):
            @double.subject(
                framework="torch", device="cpu", out=["y"], name=name, layouts=["contiguous"]
            )
            def launch(x, y):
                kernel[(len(x),)](x, y, factor)

        declare("right", 2)
        declare("wrong", 3)
        """,
        fail_fast=False,
    )
    assert results.wrong == {"wrong": "value"}
    assert results["right"].left_out and results["wrong"].cases <= results["right"].cases


def test_many_small_programs_are_within_the_budget(gate):
    result = gate(
        """
        import triton, triton.language as tl

        @op(inputs={"x": Array("n")})
        def same(x):
            return x

        @triton.jit
        def kernel(x, y):
            tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)))

        @same.subject(framework="torch", device="cpu", out=["y"], layouts=["contiguous"])
        def each(x, y):
            kernel[(len(x),)](x, y)
        """
    )["each"]
    assert result.reach["n"] > 2**18 and not result.left_out
    assert result.failure.dims["n"] == 2**31 and "GridError" in result.failure.message


COMPILED = """
import torch

@op(inputs={"x": Array("n")}, dims={"n": Dim(min=2, max=300)})
def shift(x):
    return jnp.append(x[1:], 0)

def shifted(x, last):
    following = torch.arange(len(x), device=x.device) + 1
    values = torch.ops.aten._unsafe_index(x, [following.clamp(max=len(x) - last)])
    return torch.where(following < len(x), values, 0)

@shift.subject(framework="torch", layouts=["contiguous"])
@torch.compile(mode="max-autotune-no-cudagraphs")
def within(x):
    return shifted(x, 1)

@shift.subject(framework="torch", layouts=["contiguous"])
@torch.compile
def one_past(x):
    return shifted(x, 0)
"""


def test_the_kernels_that_torch_compile_writes_get_the_emulators_checks(gate, unshrunk):
    found = gate(COMPILED, cases=3, timeout=300)
    assert found.wrong == {"one_past": "out_of_bounds"} and not found["within"].unrun
