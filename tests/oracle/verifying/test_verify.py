"""`oracle.verify`, from the call to its verdict."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import oracle
from oracle import Mismatch, OracleError, verify

FACTOR = 2


@triton.jit
def twice(x):
    return x * 2


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=[])
@triton.jit
def doubling(x, y, rows, cols, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    tl.store(y + at, tl.where(col < LIMIT, twice(tl.load(x + at, col < cols)), 0), col < cols)


def doubled(x, limit=2**30):
    assert x.shape[1] <= 1000 and x.itemsize <= 4
    x, y = x.contiguous(), x.new_empty(x.shape)
    doubling[lambda own: (len(x), triton.cdiv(x.shape[1], own["BLOCK"]))](x, y, *x.shape, limit)
    return y


def test_the_whole_gate_runs_and_a_fault_past_2_31_elements_is_a_stated_limit(capsys):
    found = verify(doubled, lambda x: x * 2, torch.randn(4, 64))
    assert capsys.readouterr().out.endswith(found.report + "\n")
    assert "x_1 to 1000" in found.report and "tried 2 of 2 autotune configs" in found.report
    assert re.search("not checked: sizes from .* which fail: .* wraps in int32", found.report)


def test_a_fault_is_shrunk_explained_and_saved():
    arguments = lambda x: doubled(x, 300), lambda x: x * 2, torch.randn(4, 64)
    with pytest.raises(Mismatch, match=r"x float32\[1, 301\]") as caught:
        verify(*arguments, fail_fast=True)
    saved = re.search(r"case='(.*)'", str(caught.value))[1]
    with pytest.raises(Mismatch, match="301"):
        verify(*arguments, case=saved)
    assert "1 case" in verify(doubled, *arguments[1:], case=saved).report


def test_the_declaration_is_a_check_file_with_the_same_verdict(gate):
    source = """
import torch
def reference(x, ids): return x[ids] * 2
def kernel(x, ids): return x[ids.clamp(max=40)] * 2
"""
    exec(source, scope := {})
    with pytest.raises(Mismatch) as caught:
        verify(
            scope["kernel"],
            scope["reference"],
            torch.randn(9),
            torch.tensor([4, 1]),
            fail_fast=True,
        )
    failure = gate(source + caught.value.declaration)["kernel"].failure
    assert failure.dims["x_0"] > 41 and failure.message in str(caught.value).replace("\n  ", "\n")


def test_an_error_after_a_launch_or_a_mistake_is_no_refusal(unshrunk):
    def late(x):
        y = doubled(x)
        assert x.shape[1] % 2 == 0
        return y

    for kernel in late, lambda x: x.view(-1, 2).view(x.shape) * 2:
        with pytest.raises(Mismatch, match="exception: "):
            verify(kernel, lambda x: x * 2, torch.randn(4, 64), cases=30, fail_fast=True)


def checks_its_result(x):
    y = x.exp() / x.exp().sum(-1, keepdim=True)
    assert y.isfinite().all()
    return y


class EvenBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        assert len(gradient) % 2 == 0
        return gradient * 2


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (checks_its_result, lambda x: x.softmax(-1)),
        (lambda x: torch.mm(x.squeeze(), x.T), lambda x: x @ x.T),
        (lambda x: EvenBackward.apply(x), lambda x: x * 2),
    ],
)
def test_only_the_wrappers_own_word_on_the_sizes_is_a_refusal(kernel, reference, unshrunk):
    with pytest.raises(Mismatch, match="exception: "):
        verify(kernel, reference, torch.randn(4, 6, requires_grad=True), fail_fast=True)


def test_sizes_that_are_refused_together_are_left_out():
    def kernel(x):
        assert x.shape[0] + x.shape[1] != 6
        return x * 2

    assert "the wrapper refuses it" in verify(kernel, lambda x: x * 2, torch.randn(9, 7)).report


def test_the_kernel_sees_its_closure_and_the_globals_of_the_moment(monkeypatch, unshrunk):
    shift = torch.randn(5)
    arguments = lambda x: x * FACTOR + shift, lambda x: x * 2 + shift, torch.randn(3, 5)
    verify(*arguments, cases=10)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    with pytest.raises(Mismatch):
        verify(*arguments, cases=10)


class Scaled(torch.nn.Module):
    def __init__(self, power):
        super().__init__()
        self.gain, self.power = torch.nn.Parameter(torch.ones(8)), power

    def forward(self, x):
        return F.rms_norm(x, [8], None, 1e-6) * self.gain**self.power


@pytest.mark.slow
def test_modules_get_hard_weights_and_keep_their_own(unshrunk):
    reference, x = torch.nn.RMSNorm(8, 1e-6), torch.randn(3, 8, requires_grad=True)
    assert "grad:weight: " in verify(Scaled(1), reference, x, cases=10).report
    with pytest.raises(Mismatch, match=r"weight float32\[8\]"):
        verify(Scaled(2), reference, x, cases=10)
    assert (reference.weight == 1).all() and reference.weight.grad is None
    closure = verify(lambda x: F.rms_norm(x, [8], reference.weight, 1e-6), reference, x, cases=10)
    assert "grad:weight: " in closure.report
    with pytest.raises(Mismatch):
        verify(lambda x: F.rms_norm(x, [8], 1 / reference.weight, 1e-6), reference, x, cases=10)
    weight = reference.weight
    held = verify(lambda x: F.rms_norm(x, [8], weight, 1e-6), reference, x, cases=10)
    assert "not checked: other values of weight" in held.report
    with pytest.raises(Mismatch):
        verify(
            lambda x, weight=None: F.rms_norm(x, [8], None, 1e-6), reference, x.detach(), cases=10
        )
    verify(Scaled(1), lambda x, w: F.rms_norm(x, [8], w, 1e-6), x, torch.randn(8), cases=10)


def test_a_tile_that_triton_refuses_is_left_out():
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        wide = tl.load(x + at, at < n)[:, None] + tl.zeros((BLOCK, 128), tl.float32)
        tl.store(y + at, tl.max(wide, 1), at < n)

    def copied(x):
        kernel[(1,)](
            x.contiguous(), y := x.new_empty(len(x)), len(x), triton.next_power_of_2(len(x))
        )
        return y

    assert "the wrapper refuses it" in verify(copied, torch.clone, torch.ones(8), cases=12).report


def test_tolerance_takes_an_entry(unshrunk):
    def coarse(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    arguments = coarse, torch.mm, torch.randn(3, 4), torch.randn(4, 5)
    with pytest.raises(Mismatch):
        verify(*arguments, cases=10)
    verify(*arguments, cases=10, tolerance={"matmul": {"operands": "bfloat16"}})


def test_numpy_examples_take_a_jax_reference():
    verify(np.tanh, lambda x: jnp.tanh(x), np.ones((2, 3), np.float32), cases=10)


def test_a_notebooks_kernel_and_custom_op_reach_the_worker(python):
    cell = """
import torch, triton, triton.language as tl, oracle
@triton.jit
def kernel(x, y):
    tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)) + 1)
@torch.library.custom_op("cell::more", mutates_args=())
def more(x: torch.Tensor) -> torch.Tensor:
    y = x.new_empty(x.shape)
    kernel[(len(x),)](x.contiguous(), y)
    return y
oracle.verify(lambda x: torch.ops.cell.more(x), lambda x: x + 1, torch.ones(3), cases=5)
"""
    program = f"import linecache; cell = {cell!r}; "
    program += "linecache.cache['<cell>'] = 0, None, cell.splitlines(True), '<cell>'; "
    done = python("-c", program + "exec(compile(cell, '<cell>', 'exec'))")
    assert "PASS" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "then examples"),
        ([torch.ones(2, 2000)], {}, "refuses the examples themselves"),
        ([torch.ones(4096, 2000)], {}, "refuses the examples themselves"),
        ([torch.ones(2, 2)], {"dtypes": ["float32", "float64"]}, "refuses float64 for x"),
        ([torch.ones(2, 2), 3, 4], {}, "takes 1 positional argument but 3"),
        ([torch.ones(2, 2)], {"layout": []}, "did you mean 'layouts'"),
        ([torch.ones(2, 2)], {"dims": {"cols": oracle.Dim()}}, "unknown dimension 'cols'"),
        ([torch.ones(2, 2)], {"requires": ["no_such_module"]}, "NOT_RUN"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(examples, options, message):
    with pytest.raises(OracleError, match=message):
        verify(doubled, lambda x: x * 2, *examples, **options)
