"""A torch reference's Python loops are folded, and still mean what torch computes."""

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from oracle import Mismatch, assert_matches
from oracle.errors import TooLarge
from oracle.graph.from_torch import call_torch
from oracle.graph.tracing import trace


def fills_in_its_output(x, g):
    h, o = torch.zeros(len(x), x.shape[2]), torch.zeros_like(x)
    for i in range(x.shape[1]):
        h = g[:, i].sigmoid() * h + x[:, i]
        o[:, i] = h
    return o, h


def stacks_a_list(x, g):
    h, ys = x.new_zeros(len(x), x.shape[2], x.shape[2]), []
    for i in range(x.shape[1]):
        h = h * 0.5 + x[:, i, :, None] * g[:, i, None, :]
        if i == x.shape[1] - 1:
            last = h
        ys.append(torch.einsum("bd,bde->be", g[:, i], h))
    return torch.stack(ys, dim=1), last


def goes_backwards_in_place(x, g):
    h, o = torch.ones(len(x), x.shape[2]), torch.empty_like(x)
    for i in reversed(range(x.shape[1])):
        h.mul_(0.5).add_(x[:, i] * g[:, i])
        o.transpose(0, 1)[i].copy_(h)
    return (o,)


def cell(h, x, g):
    return torch.tanh(h * g + x)


def iterates_with_one_call(x, g):
    h = x.new_zeros(len(x), x.shape[2])
    for own, gate in zip(x.unbind(1), g.transpose(0, 1), strict=True):
        h = cell(h, own, gate)
    return (h,)


def has_a_loop_for_each_axis(x, g):
    o = torch.zeros_like(x)
    for b in range(len(x)):
        h = torch.zeros(x.shape[2])
        for t in range(x.shape[1]):
            h = h * g[b, t].cos() + x[b, t]
            o[b, t] += h
    return (o,)


def reads_what_it_wrote(x, g):
    o = x.clone()
    for t in range(1, x.shape[1]):
        o[:, t] = o[:, t - 1] * g[:, t].sin() + x[:, t]
    return (o,)


def takes_chunks(x, g):
    h, chunks = x.new_zeros(len(x), 1, x.shape[2]), []
    for start in range(0, x.shape[1], 3):
        own = (x[:, start : start + 3] * g[:, start : start + 3]).cumsum(1) + h
        h = own[:, -1:]
        chunks.append(own)
    return (torch.cat(chunks, 1),)


def has_no_state(x, g):
    return (torch.stack([(x[:, t] @ g[:, t].T).softmax(-1) for t in range(x.shape[1])]),)


def has_no_gradient(x, g):
    with torch.no_grad():
        o, _ = fills_in_its_output(x, g)
    return (o * g + x,)


def splits_into_chunks(x, g):
    return (torch.cat([own.softmax(1) * g[:, :1] for own in x.split(4, 1)], 1),)


def has_two_passes(x, g):
    first, _ = fills_in_its_output(x, g)
    return fills_in_its_output(first, g)


def adds_through_a_detached_part(x, g):
    o = x * 1
    part = o[:, 0].detach()
    part += g[:, 0]
    return o.detach().sum() * x, part * 1


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        return (x * scale).sin()

    @staticmethod
    def backward(context, gradient):
        return gradient, None


def calls_a_function_with_its_own_backward(x, g):
    h = x[:, 0]
    for t in range(x.shape[1]):
        h = StraightThrough.apply(h + x[:, t], g[:, t].cos()) * g[:, t]
    return (h,)


def treats_some_turns_apart(x, g):
    h, o = None, torch.zeros_like(x)
    for t in range(x.shape[1]):
        h = x[:, t] if h is None else h * g[:, t].tanh() + x[:, t]
        o[:, t] = -h if t == 20 else h
    return (o,)


def looks_back_two_turns(x, g):
    older = old = x.new_zeros(len(x), x.shape[2])
    for t in range(x.shape[1]):
        older, old = old, older * g[:, t].tanh() + x[:, t]
    return older + x[:, 0], old


def uses_the_turns_number(x, g):
    mean = x.new_zeros(len(x), x.shape[2])
    for t in range(x.shape[1]):
        mean = mean + (x[:, t] * g[:, t] - mean) / (t + 1)
    return (mean,)


RECURRENCES = [fills_in_its_output, stacks_a_list, goes_backwards_in_place, iterates_with_one_call]
RECURRENCES += [has_a_loop_for_each_axis, has_no_gradient]
FOLDED = [*RECURRENCES, reads_what_it_wrote, takes_chunks, has_no_state, treats_some_turns_apart]
FOLDED += [splits_into_chunks, has_two_passes]
OTHERS = [looks_back_two_turns, uses_the_turns_number, adds_through_a_detached_part]
OTHERS += [calls_a_function_with_its_own_backward]


def in_jax(reference):
    def function(arrays):
        return call_torch(lambda own: reference(*own.values()), arrays, [])

    return function


def graph(reference, turns, batch=2):
    types = dict.fromkeys("gx", ((batch, turns, 4), np.dtype(np.float32)))
    return trace(in_jax(reference), types, "gx", may_loop=False, x64=True)


def assert_same_as_torch(reference, turns):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, (2, turns, 4)).astype(np.float32) for _ in "xg"]
    with jax.enable_x64():
        results, pull = jax.vjp(
            lambda *x: [*in_jax(reference)(dict(enumerate(x))).values()], *arrays
        )
        weights = [rng.normal(size=y.shape).astype(np.float32) for y in results]
        ours = [*results, *pull(weights)]
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        theirs = reference(*leaves)
        loss = sum((y * torch.tensor(w)).sum() for y, w in zip(theirs, weights, strict=True))
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    for own, other in zip(ours, [*theirs, *gradients], strict=True):
        np.testing.assert_allclose(own, other.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("turns", [1, 2, 31])
@pytest.mark.parametrize("reference", FOLDED + OTHERS)
def test_a_loop_means_what_torch_computes(reference, turns):
    assert_same_as_torch(reference, turns)


@pytest.mark.parametrize("reference", FOLDED)
def test_a_longer_loop_makes_no_larger_a_graph(reference):
    long, short = len(graph(reference, 100, batch=5).nodes), len(graph(reference, 40).nodes)
    assert long == short


@pytest.mark.parametrize("turns", [1, 2, 9])
@pytest.mark.parametrize("reference", RECURRENCES)
def test_a_recurrence_is_a_scan_however_short(reference, turns):
    has_loops = graph(reference, turns).has_loops
    assert has_loops


def test_a_loop_with_no_state_is_no_scan():
    has_loops = graph(has_no_state, 9).has_loops
    assert not has_loops


def test_a_loop_that_saves_memory_still_does():
    has_loops = graph(has_no_state, 64, batch=1024).has_loops
    assert has_loops


def test_a_short_loop_may_go_along_a_long_axis():
    def first_rows(x, g):
        total = x[:, 0]
        for t in range(40):
            total = total + x[:, t] * g[:, t]
        return (total,)

    has_loops = graph(first_rows, 10**6).has_loops
    assert has_loops


def test_a_folded_step_keeps_its_line():
    lines = {node.source for node in graph(fills_in_its_output, 9).every_node}
    assert f"{fills_in_its_output.__code__.co_firstlineno + 3}" in {x.split(":")[-1] for x in lines}


def test_a_fault_in_the_last_of_many_turns_is_seen():
    x, g = torch.randn(2, 1, 3000, 4, generator=torch.Generator().manual_seed(0))
    o, h = fills_in_its_output(x, g)
    assert_matches((o, h), fills_in_its_output, x, g)
    o[:, -1] *= 1.001
    with pytest.raises(Mismatch):
        assert_matches((o, h), fills_in_its_output, x, g)


def test_a_loop_is_followed_only_so_far(monkeypatch):
    with pytest.raises(TooLarge, match="calls of torch"):
        graph(fills_in_its_output, 10**6)
    monkeypatch.setattr("oracle.graph.from_torch.recording.MOST_STEPS", 100)
    graph(fills_in_its_output, 100)
    with pytest.raises(TooLarge, match="no loop repeats"):
        graph(uses_the_turns_number, 100)


STATEMENTS = [
    "h = h * g[:, t].tanh() + x[:, t]",
    "h += x[:, t - 1]",
    "h, k = k, h.sin()",
    "k = h",
    "k = x[:, t] * 1",
    "k = o[:, t]",
    "k = o[:, 0] + 1",
    "k.mul_(0.5)",
    "h = h + o[:, t - 1]",
    "h = h + o.mean(1)",
    "h = h + row",
    "h = h.flip(0) if t == 3 else h",
    "h = h.detach() + items[t]",
    "o[:, t] = h * 1",
    "o[:, t] += k * g[:, t]",
    "o[0, t] = h[1] * 2",
    "o[:, t, :2] = k[:, 2:] * 1",
    "o[:, t // 2] = 3",
    "o.permute(1, 0, 2)[-t] = k * 1",
    "ys.append(h * 1)",
    "ys.append(k.t().t())",
    "for b in range(2): o[b, t] = h[b].clone() * x[b, t]",
    "for u in range(T): h = h * 0.5 + x[:, u]",
    "for u in range(t): k = k * 0.5 + g[:, u]",
]
PROGRAM = """
def reference(x, g):
    T, o, h, k, ys = x.shape[1], x * g, x[:, 0] * 2, g[:, 0] * 1, [g[:, 0]]
    row, items = o[:, -1], (g * 1).unbind(1)
    for t in {}:
        {}
    return o, h * 1, k * 1, torch.stack(ys, 1)
"""


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(["range(T)", "range(1, T, 2)", "range(T - 1, -1, -1)"]),
    st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=5),
    st.sampled_from([1, 2, 3, 6]),
)
def test_any_loop_of_views_and_writes_means_what_torch_computes(loop, body, turns):
    scope = {"torch": torch}
    exec(PROGRAM.format(loop, "\n        ".join(body)), scope)
    assert_same_as_torch(scope["reference"], turns)
