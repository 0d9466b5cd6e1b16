"""What `verify` makes of its examples."""

import re
from functools import partial
from itertools import pairwise
from typing import Annotated

import msgspec
import pytest
import torch
import torch.nn.functional as F
from torch import randn

import oracle
from oracle import Dim


@pytest.fixture
def guessed():
    """The guesses from a short run. The reference is its own kernel, unless one is given."""

    def run(reference, *examples, kernel=None, **options):
        options = {"cases": 12, "device": "cpu", "deterministic": False} | options
        report = oracle.verify(kernel or reference, reference, *examples, **options).report
        return [line.strip() for line in report.partition("override it):\n")[2].splitlines()]

    return run


def shapes(lines):
    return [found[1] for line in lines if (found := re.search(r"\[(.*)\]", line))]


def rotated(x, cos):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos, b * cos], -1)


@pytest.mark.parametrize(
    ("reference", "examples", "wanted"),
    [
        (lambda a, b: a @ b, [(8, 8), (8, 8)], ["a_0 a_1", "a_1 b_1"]),
        (lambda x, w: x * w, [(1, 5, 5), (5,)], ["1 x_1 x_2", "x_2"]),
        (rotated, [(3, 8), (3, 4)], ["x_0 2*cos_1", "x_0 cos_1"]),
        (lambda x, y: x[1:] - y, [(7,), (6,)], ["y_0+1", "y_0"]),
        (lambda x: x @ torch.ones(6), [(4, 6)], ["x_0 6"]),
        pytest.param(
            lambda q, k: F.scaled_dot_product_attention(q, k, k),
            [(2, 8, 8), (2, 8, 8)],
            ["q_0 q_1 q_2", "q_0 q_1 q_2"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_axes_are_one_dimension_where_the_reference_ties_them(guessed, reference, examples, wanted):
    assert shapes(guessed(reference, *map(randn, examples))) == wanted


def refusing(takes):
    def kernel(x):
        if not takes(len(x)):
            raise ValueError("not this size")
        return x * 2

    return kernel


@pytest.mark.parametrize(
    ("takes", "wanted"),
    [
        (lambda n: n % 48 == 0, "1.. by 48"),
        (lambda n: 11 <= n <= 700, "11..700"),
        (lambda n: n in (64, 96, 256), "64|96|256"),
        (lambda n: n == 96, "96"),
    ],
)
def test_sizes_that_the_wrapper_refuses_narrow_the_domain(guessed, takes, wanted):
    assert f"x_0: {wanted}" in guessed(lambda x: x * 2, randn(96), kernel=refusing(takes))


def test_so_do_those_that_a_compiled_extension_refuses(guessed):
    def kernel(x):
        msgspec.json.decode(str(len(x)), type=Annotated[int, msgspec.Meta(le=50)])
        return x * 2

    assert "x_0: 1..50" in guessed(lambda x: x * 2, randn(9), kernel=kernel)


def test_sizes_that_the_reference_refuses_do_too(guessed):
    lines = guessed(lambda x: x.view(len(x), -1, 4).topk(3, 0).values, randn(6, 8))
    assert "x_0: 3.., x_1: 1.. by 4" in lines


def segment_sums(x, cu_seqlens):
    ends = cu_seqlens.tolist()
    return torch.stack([x[a:b].sum(0) for a, b in pairwise(ends)])


def row_by_row(x, lens):
    return torch.stack([row[:n].sum() for row, n in zip(x, lens, strict=True)])


def scattered(x, places):
    return torch.zeros(9).index_copy(0, places, x)


@pytest.mark.parametrize(
    ("reference", "shape", "integers", "wanted"),
    [
        (lambda x, ids: F.embedding(ids, x), (9, 4), [3, 1, 1], "indices of x_0"),
        (lambda x, y: F.cross_entropy(x, y, reduction="sum"), (3, 7), [3, -100, 6], "x_1 or -100"),
        (scattered, (3,), [5, 1, 8], "unique indices of 9"),
        (lambda x, n: x * (torch.arange(x.shape[1]) < n[:, None]), (3, 7), [2, 7, 1], "1 to x_1"),
        pytest.param(row_by_row, (3, 7), [2, 6, 1], "1 to x_1", marks=pytest.mark.slow),
        (segment_sums, (9, 2), [0, 4, 5, 9], "ends up to x_0"),
        (lambda x, positions: x * positions, (3,), [40, 2, 7], "from 0 to 40"),
        (lambda x, slots: x[slots // 2], (5,), [9, 2, 7], "derived[3]"),
        (lambda x, lens: torch.stack([x.flatten()[:n].sum() for n in lens]),
         (2, 4), [7, 5, 6], "1 to 7"),
    ],
)  # fmt: skip
def test_integers_are_what_the_reference_uses_them_as(guessed, reference, shape, integers, wanted):
    lines = guessed(reference, randn(shape), torch.tensor(integers))
    assert any(wanted in line for line in lines), lines


def test_a_scalar_that_counts_an_axis_moves_with_it(guessed):
    assert "n: the size x_1" in guessed(lambda x, n: x.view(len(x), n) + 1, randn(3, 8), 8)
    assert "n: the size x_1" in guessed(lambda x, n: x + 1, randn(3, 8), 8)
    assert "n: the size x_0*x_1" in guessed(lambda x, n: x + 1, randn(3, 8), 24)
    assert "x: float32[x_0 4]" in guessed(lambda x, n: x + 1, randn(3, 4), 4)
    assert "x: float32[x_0 8]" in guessed(lambda x, n: x.sum(-1) / n, randn(3, 8), 8)
    assert "x: float32[x_0 x_1]" in guessed(lambda x, dim: x.sum(dim - 2), randn(3, 2), 2)


def test_axes_stay_one_where_the_reference_only_puts_up_with_a_difference(guessed):
    def mixture(x, gate, w):
        return sum(gate[:, n, None] * (x @ w[n]) for n in range(len(w)))

    lines = guessed(mixture, randn(6, 5), randn(6, 4), randn(4, 5, 3), dims={"gate_1": Dim(max=9)})
    assert shapes(lines) == ["x_0 x_1", "x_0 gate_1", "gate_1 x_1 w_2"]
    assert shapes(guessed(lambda x, cos: x * cos[: len(x)], randn(8), randn(8))) == ["x_0", "x_0"]


def test_a_mask_of_floats_stays_one_and_keywords_reach_both_functions(guessed):
    def reference(x, mask, factor=1):
        return x * mask * factor

    def kernel(x, mask, factor=0):
        return torch.where(mask != 0, x * factor, 0)

    lines = guessed(reference, randn(4), torch.tensor([1.0, 0, 0, 1]), kernel=kernel, factor=3)
    assert lines[1] == "mask: float32[x_0], only 0 and 1"


def test_gradients_choices_and_writes(guessed):
    def reference(x, w, total):
        total += 1
        return (x * w).topk(2)

    lines = guessed(reference, randn(3, 5, requires_grad=True), randn(5), randn(4))
    assert {"grad: x", "writes: total", "selections: out1"} <= set(lines)


def test_other_objects_are_passed_as_they_are(guessed):
    def reference(x, dtype, axes, mask):
        return x.sum(axes).to(dtype) if mask is None else None

    assert guessed(reference, randn(3, 4, 5), torch.half, (0, 2), None)[1] == "mask: None"


def test_lists_keep_what_their_items_share(guessed):
    def grouped(a, b):
        return [x @ y for x, y in zip(a, b, strict=True)]

    lines = guessed(grouped, [randn(2, 5), randn(7, 5)], [randn(5, 3), randn(5, 3)])
    assert lines[0] == "a: a list of a_n × float32[a_0 a_1], ragged in a_0"
    assert lines[1] == "b: a list of a_n × float32[a_1 b_1]"


def test_keywords_replace_guesses(guessed):
    lines = guessed(
        lambda x, w, g: x * w * g.exp(),
        *(randn(3, 8), randn(8), randn(3, 1)),
        inputs={"x": oracle.Array("rows cols", ["float32", "float16"])},
        dims={"cols": oracle.Dim(multiple_of=4)},
        ranges={"g": (-5, 0)},
    )
    assert lines[1:] == ["w: float32[cols]", "g: float32[rows 1], from -5 to 0", "cols: 1.. by 4"]
    lines = guessed(lambda x, w: x * w, randn(3), randn(3), dtypes=[torch.float32, "bf16"])
    assert lines == ["x: float32|bfloat16[x_0]", "w: like x[x_0]"]


def test_a_large_example_is_sampled_only_where_its_rows_are_independent():
    x = torch.zeros(4096, 2048)
    for axis, is_sampled in (1, True), (0, False):
        reference = partial(torch.cumsum, dim=axis)
        found = oracle.verify(reference, reference, x, cases=3, device="cpu")
        assert ("independent=True" in found.declaration) == is_sampled


def test_an_example_of_negative_values_gets_no_positive_ones(guessed):
    def kernel(g):
        return torch.exp(-g.abs())

    assert (
        "from -inf to 0"
        in guessed(lambda g: torch.exp(g), F.logsigmoid(randn(5, 7)), kernel=kernel)[0]
    )
    with pytest.raises(oracle.Mismatch):
        guessed(lambda g: torch.exp(g), -torch.rand(2, 3), kernel=kernel)


def test_a_failure_says_which_examples_were_positive(guessed):
    with pytest.raises(oracle.Mismatch, match=r"ranges=\{'x': \(0, 1\)\}"):
        guessed(lambda x: torch.relu(x), torch.rand(5, 7) + 1, kernel=lambda x: x.clone())


def test_both_may_return_none_among_their_results(guessed):
    assert shapes(guessed(lambda x: (torch.exp(x), None), randn(3, 5))) == ["x_0 x_1"]
    with pytest.raises(oracle.Mismatch):
        guessed(lambda x: (torch.exp(x), x + 1), randn(3, 5), kernel=lambda x: (x.exp(), None))


def test_probabilities_stay_positive_and_get_small(guessed):
    def entropy(p, floor=0.0):
        return torch.xlogy(p, p.clamp(min=floor) if floor else p).sum()

    p = randn(4, 9).softmax(-1)
    assert (
        "from 0 to inf" in guessed(lambda p: entropy(p), p, kernel=lambda p: entropy(p, 1e-37))[0]
    )
    with pytest.raises(oracle.Mismatch, match="p: tiny"):
        guessed(
            lambda p: entropy(p), p, kernel=lambda p: entropy(p, 1e-7), cases=None, fail_fast=True
        )


def test_a_bound_that_depends_on_another_size_is_stated():
    def kernel(x, y):
        assert len(y) <= len(x)
        return x.sum() + y.sum()

    found = oracle.verify(kernel, lambda x, y: torch.sum(x) + y.sum(), randn(9), randn(5), cases=6)
    assert "y_0 over 9, which runs if other sizes grow too" in found.report
