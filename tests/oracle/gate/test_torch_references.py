"""Ops whose reference is in torch: functions, modules and lists, through the gate."""

import pytest

import oracle
from oracle import DeclarationError

TORCH = """
import torch, torch.nn.functional as F
def declare(op, **subjects):
    for name, function in subjects.items():
        op.subject(framework="torch", name=name)(function)
"""


def test_gradients_follow_detach_no_grad_and_a_functions_own_backward(gate, unshrunk):
    source = """
class Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(w)
        return x.relu() * w

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0], None

@op(inputs={"x": Array("m n"), "w": Array("n")}, grad=["x", "w"])
def straight(x, w):
    w = w.clone()
    with torch.no_grad():
        w.clamp_(min=0.5)
        row = x[:1]
    y = x.round().detach()
    y += x - x.detach()
    return Through.apply(x, w) + x.detach() * w + y * row

def weaker(x, w):
    y = straight(x, w)
    return y.detach() + (y - y.detach()) * 0.9

declare(straight, right=straight, wrong=weaker)
"""
    assert gate(TORCH + source, cases=20).wrong == {"wrong": "value"}


def test_a_reference_may_work_in_place_and_loop_over_lengths(gate, unshrunk):
    source = """
@op(
    inputs={"x": Array("m n"), "lengths": Array("m", ["int64"], range=(0, "n"))},
    dims={"m": Dim(max=9), "n": Dim(max=99)},
    writes=["x"],
)
def masked(x, lengths):
    for row, length in zip(x, lengths.tolist()):
        row[length:] = 0

def within(more):
    return lambda x, lengths: x.mul_(torch.arange(x.shape[1]).cuda() < lengths[:, None] + more)

declare(masked, right=within(0), wrong=within(1))
"""
    assert gate(TORCH + source).wrong == {"wrong": "value"}


MODULES = """
class Norm(torch.nn.Module):
    def __init__(self, names="scale shift", uses_shift=True):
        super().__init__()
        self.names, self.uses_shift = names.split(), uses_shift
        for name, start in zip(self.names, (torch.ones(6), torch.zeros(6))):
            self.register_parameter(name, torch.nn.Parameter(start))

    def forward(self, x):
        scale, shift = (getattr(self, name) for name in self.names)
        return F.layer_norm(x, [6], scale, shift * self.uses_shift)
"""


def test_a_modules_weights_get_hard_values_and_pair_by_name_or_by_order(gate, unshrunk):
    source = """
norm = op(inputs={"x": Array("rows 6")}, grad=["x", "weight"])(torch.nn.LayerNorm(6))
declare(
    norm,
    by_name=torch.nn.LayerNorm(6),
    by_order=Norm(),
    function=lambda x, w, b: F.layer_norm(x, [6], w, b),
    no_shift=Norm(uses_shift=False),
    names_swapped=Norm("bias weight"),
)
"""
    found = gate(TORCH + MODULES + source, cases=20)
    assert found.wrong == {"no_shift": "value", "names_swapped": "value"}
    assert found["no_shift"].failure.arrays.keys() == {"x", "weight", "bias"}


def test_a_module_holds_the_inputs_that_its_forward_has_no_room_for(gate):
    source = """
@op(inputs={"x": Array("rows 6"), "w": Array("6"), "b": Array("6")})
def norm(x, w, b):
    return F.layer_norm(x, [6], w, b)

declare(norm, module=Norm())
"""
    assert not gate(TORCH + MODULES + source, cases=10).wrong


def test_a_weight_with_no_pair_is_an_error(gate):
    source = """
norm = op(inputs={"x": Array("rows 6")})(torch.nn.LayerNorm(6))
declare(norm, module=torch.nn.RMSNorm(6))
"""
    with pytest.raises(Exception, match="RMSNorm has no parameter or buffer for bias"):
        gate(TORCH + source)


def test_a_lists_length_is_a_dimension_and_its_items_differ(gate):
    source = """
@op(
    inputs={
        "a": ListOf(Array("m k", ["float32", "bfloat16"]), "groups", ragged=["m"]),
        "b": ListOf(Array("k n", dtype_of="a"), "groups"),
    },
    dims={name: Dim(max=40) for name in "mnk"},
    grad=["a"],
)
def grouped(a, b):
    return [torch.mm(x, y) for x, y in zip(a, b, strict=True)]

declare(
    grouped,
    right=grouped,
    only_three=lambda a, b: [x @ b[min(n, 2)] for n, x in enumerate(a)],
    equal_rows=lambda a, b: [x[: len(a[0])] @ y for x, y in zip(a, b)],
)
"""
    found = gate(TORCH + source, cases=40)
    assert found.wrong == {"only_three": "value", "equal_rows": "shape"}
    assert found["only_three"].failure.dims["groups"] == found["right"].reach["groups"] == 4
    assert [*found["equal_rows"].failure.arrays] == ["a[0]", "a[1]", "b[0]", "b[1]"]


def test_framework_says_which_language_it_is(gate, unshrunk):
    source = """
for language in "torch", "jax":
    own = op(inputs={"x": Array("m 3")}, framework=language, name=language)(lambda x: x.var(-1))
    declare(own, **{language: lambda x: x.var(-1)})
"""
    assert gate(TORCH + source, cases=10).wrong == {"jax": "value"}
    with pytest.raises(DeclarationError, match="did you mean 'torch'"):
        oracle.op(inputs={"x": oracle.Array("n")}, framework="pytorch")(abs)


def test_a_reference_may_close_over_what_is_defined_later():
    declared = oracle.op(inputs={"x": oracle.Array("n")}, name="late")(lambda x: helper(x))
    helper = abs
    assert declared(-1) == 1


def test_power_plants_faults_in_a_torch_reference(write, cli):
    source = """
@op(inputs={"x": Array("m n", range=(1, 2))})
def clamped(x):
    return torch.clamp(x, min=-5) * 3
"""
    printed = cli("power", write(TORCH + source), "--cases", "10").stdout
    assert "checks.py:" in printed and "torch.clamp(x, min=-5)" in printed
