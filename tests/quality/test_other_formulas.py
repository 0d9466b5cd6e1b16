"""Kernels that reach the reference's answer by another road, each of which an allowance is for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from oracle import Array, assert_matches
from oracle.cases.values import FAMILIES, make_values
from oracle.declare.tolerances import Tolerance
from oracle.envelope.allowances import rewritten
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.graph.tracing import trace
from oracle.model.case import Sample
from oracle.model.dtypes import DTYPES
from oracle.model.names import cotangent_key

ANY, POSITIVE, UNIT = None, (0.01, 10), (0, 1)


def in_float32(function):
    return lambda x, y: function(x.float(), y.float()).to(x.dtype)


def saved_mean(x, y):
    """The gradient of var(x) * y, from a mean that is kept in x's type."""
    centred = x.float() - x.float().mean(1, keepdim=True)
    again = x.float() - x.mean(1, keepdim=True).float().detach()
    variance = (centred**2).mean(1, keepdim=True).detach()
    stand_in = (again**2).mean(1, keepdim=True)
    return ((variance + (stand_in - stand_in.detach())) * y).to(x.dtype)


# The reference, in float32; the kernel; and the range of y.
ROADS = {
    "a division for a constant's inverse": (lambda x, y: x * (1 / 3), lambda x, y: x / 3, ANY),
    "a chain of sums in another order": (
        lambda x, y: y / 3 + y / 5 + y / 7 + y / 9 + y / 11 + x,
        in_float32(lambda x, y: x + y / 3 + y / 5 + y / 7 + y / 9 + y / 11),
        ANY,
    ),
    "softplus from its mirror image": (
        lambda x, y: -y * jax.nn.log_sigmoid(x) - (1 - y) * jax.nn.log_sigmoid(-x),
        in_float32(lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none")),
        UNIT,
    ),
    "no overflow where the reference has one": (
        lambda x, y: jnp.log1p(jnp.exp(x)) + jnp.log(jax.nn.softmax(y)),
        in_float32(lambda x, y: F.softplus(x) + y.log_softmax(1)),
        ANY,
    ),
    "a sigmoid's slope from its value": (
        lambda x, y: x / (1 + jnp.exp(-x)),
        lambda x, y: F.silu(x),
        ANY,
    ),
    "tanh's slope from its rounded output": (lambda x, y: jnp.tanh(x), lambda x, y: x.tanh(), ANY),
    "a product's gradient by division": (
        lambda x, y: y.prod(1),
        in_float32(lambda x, y: y.prod(1)),
        POSITIVE,
    ),
    "an exponent lowered in 16 bits": (
        lambda x, y: y ** jnp.clip(x, -3, 3),
        lambda x, y: y ** x.clamp(-3, 3),
        POSITIVE,
    ),
    "a saved mean": (lambda x, y: x.var(1, keepdims=True) * y, saved_mean, ANY),
    "the other side of a kink": (
        lambda x, y: jnp.maximum(jax.nn.leaky_relu(x), y),
        in_float32(lambda x, y: torch.where(F.leaky_relu(x) > y, F.leaky_relu(x), y)),
        ANY,
    ),
    "a norm's gradient at zero": (
        lambda x, y: jnp.linalg.norm(x, axis=1),
        lambda x, y: x.norm(dim=1),
        ANY,
    ),
    "linear attention by its state": (
        lambda x, y: (x @ y.T) @ y,
        lambda x, y: x @ (y.T @ y),
        ANY,
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("road", ROADS)
def test_it_stays_inside(road, dtype):
    (reference, kernel, y_range), own, shape = ROADS[road], DTYPES[dtype], (9, 5)
    graph = trace(
        lambda named: reference(*(a.astype("float32") for a in named.values())).astype(own),
        dict.fromkeys("xy", (shape, own)),
        ["x", "y"],
    )
    graph = rewritten(graph)
    rng = np.random.default_rng(0)
    for family in FAMILIES:
        arrays = {
            "x": make_values(rng, Array(""), shape, own, family),
            "y": make_values(rng, Array("", range=y_range), shape, own, rng.choice([*FAMILIES])),
            cotangent_key("out"): make_values(rng, Array(""), *graph.cotangents["out"], "normal"),
        }
        x, y, cotangent = (
            torch.tensor(a.astype("float32"), dtype=getattr(torch, dtype), requires_grad=True)
            for a in arrays.values()
        )
        out = kernel(x, y)
        results = out, *torch.autograd.grad(out, [x, y], cotangent, materialize_grads=True)
        expected = Expected(graph, arrays, {}, dict.fromkeys(graph.outputs, Tolerance()))
        samples = (Sample(got.detach().float().numpy().astype(own)) for got in results)
        assert not first_miss(expected, dict(zip(graph.outputs, samples, strict=True))), family


@pytest.mark.parametrize(
    ("scalar", "parameters"),
    [('"beta": OneOf(0.999)', "x, beta"), ("", "x, beta=0.999"), ("", "x, *, beta=0.999")],
)
def test_a_scalar_may_be_rounded_before_it_cancels(gate, scalar, parameters, unshrunk):
    results = gate(
        f"""
        @op(inputs={{"x": Array("n"), {scalar}}})
        def decay({parameters}):
            return (1 - beta) * x

        subject = lambda name: decay.subject(framework="numpy", name=name)
        subject("in float32")(lambda x, beta=0.999: (1 - np.float32(beta)) * x)
        subject("wrong")(lambda x, beta=0.999: 0.001001 * x)
        """,
        cases=4,
    )
    assert [result.verdict for result in results.values()] == ["pass", "fail"]


def test_so_may_a_built_one_after_others_that_float32_holds(gate):
    results = gate(
        """
        def build(rng, dims):
            beta = 0.5 if dims["n"] < 40 else 0.999
            return {"x": rng.normal(size=dims["n"]).astype(np.float32), "beta": beta}

        @op(build=build, dims={"n": Dim(max=64)})
        def decay(x, beta):
            return (1 - beta) * x

        decay.subject(framework="numpy", name="single")(lambda x, beta: (1 - np.float32(beta)) * x)
        """
    )
    assert not results.wrong


@pytest.mark.parametrize(("inputs", "options"), [((), {}), ((0.95,), {}), ((), {"beta": 0.95})])
def test_so_may_one_of_assert_matches(inputs, options):
    """torch's fused AdamW on an H100 makes this of a gradient of 2."""
    grad, square = np.float32([2]), np.float32([0.200000048])

    def decayed(grad, beta=0.95):
        return (1 - beta) * grad * grad

    assert_matches(square, decayed, grad, *inputs, **options)
    with pytest.raises(AssertionError, match="outside the envelope"):
        assert_matches(square * np.float32(1.00001), decayed, grad, *inputs, **options)


def test_a_step_of_bfloat16_and_heavy_cancellation_are_no_faults():
    """Two sums of the same float32 terms, in opposite orders."""
    x = np.array([[16, 0.0625, *[2**-21] * 8], [1e8, 1, 1, -1e8, *[0.25] * 6]], np.float32)
    forwards, backwards = (
        np.cumsum(own, 1)[:, -1].astype(DTYPES["bfloat16"]) for own in (x, x[:, ::-1])
    )
    assert forwards.tolist() == [16, 1.5] and backwards.tolist() == [16.125, 0]
    for sums in forwards, backwards:
        assert_matches(sums, lambda x: x.sum(1).astype(jnp.bfloat16), x)
