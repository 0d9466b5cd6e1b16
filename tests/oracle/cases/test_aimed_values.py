"""Values far out in their type, -inf in logits, and what a short run covers."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracle
from oracle import Array, Dim, OneOf
from oracle.cases import Domain
from oracle.cases.repeat import make_case
from oracle.cases.sweep import gate_recipes
from oracle.cases.values import HUGE, MINUS_INF
from oracle.model.case import Recipe

SMALL = {"rows": Dim(max=4), "cols": Dim(max=8)}


def domain_of(reference, dims=SMALL, **inputs):
    op = oracle.op(inputs=inputs, dims=dims, name="aimed")(reference)
    return Domain(op, op.subject(framework="numpy", name="any")(lambda **inputs: None))


def cases(families, reference, **inputs):
    domain = domain_of(reference, **inputs)
    recipes = [x for x in gate_recipes(domain, 0) if {*x.values.values()} & {*families}]
    return [make_case(domain, recipe).arrays for recipe in recipes]


@pytest.mark.parametrize(
    ("dtype", "reference", "least", "most"),
    [
        ("float32", lambda x: x.max(1), 2.0**119, 2.0**120),
        ("float32", lambda x: x * x, 2.0**59, 2.0**60),
        ("bfloat16", lambda x: x.astype("float32") ** 3, 2.0**39, 2.0**40),
        ("float32", lambda x: x.var(1), 2.0**57, 2.0**60),
        ("float32", jnp.exp, 60, 84),
        ("float16", jnp.abs, 60_000, 65_504),
        ("float16", lambda x: (x.astype("float32") ** 2).sum(1), 60_000, 65_504),
        ("float16", lambda x: x * x, 14, 16),
        ("int32", lambda x: x // 2, 2**31 - 1, 2**31),
        ("int32", lambda x: x * x, 2**14, 46_340),
        ("int32", lambda x: x * 0x45D9F3B ^ x >> 16, 2**31 - 1, 2**31),
        ("int64", lambda x: x % 1000, 2**62, 2**63),
        ("int64", lambda x: x / 3, 2**31 - 1, 2**31),
        ("float32", lambda x: jax.nn.softplus(x), 4096, 8192),
        ("int16", lambda x: x + x, 2**13, 2**14),
    ],
)
def test_values_go_as_far_as_the_reference_has_room_for(dtype, reference, least, most):
    found = cases(HUGE, reference, x=Array("rows cols", [dtype]))
    values = np.concatenate([case["x"].astype(float).ravel() for case in found])
    assert least <= values.max() <= most and values.min() <= -least


def test_a_gradient_has_room_for_the_formula_of_torchs_layer_norm():
    def norm(x, w):
        x = x - x.mean(1, keepdims=True)
        return x / jnp.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * w

    inputs = {"x": Array("rows cols"), "w": Array("cols")}
    op = oracle.op(inputs=inputs, dims={"rows": Dim(max=4)}, grad=["x"])(norm)
    domain = Domain(op, op.subject(framework="torch", name="any")(lambda x, w: None))
    for x_values, cols in product(["normal", "millions", "huge"], [33, 4096]):
        values = {"x": x_values, "w": "huge"}
        dtypes = dict.fromkeys(inputs, "float32")
        case = make_case(domain, Recipe({"rows": 2, "cols": cols}, {}, dtypes, values=values))
        x, w, dy = (a.astype(float) for a in (*case.arrays.values(), case.cotangents["out"]))
        centred = x - x.mean(1, keepdims=True)
        assert abs(w).max() > 1e9
        assert max(abs(dy * w * centred).max(), abs(dy * w * cols).max()) < 2.0**121


def test_integers_that_pass_through_a_narrower_type_fail(gate, unshrunk):
    found = gate("""
        @op(inputs={"x": Array("n", ["int64"])}, dims={"n": Dim(max=70)})
        def digits(x):
            return {"low": x % 1000, "top": x.argmax()}

        def add(name, low, top):
            digits.subject(framework="numpy", name=name)(lambda x: {"low": low(x), "top": top(x)})

        add("right", lambda x: x % 1000, np.argmax)
        add("narrow results", lambda x: np.int32(x % 1000), lambda x: np.int32(x.argmax()))
        add("narrow input", lambda x: x.astype("int32") % 1000, np.argmax)
        add("as floats", lambda x: x % 1000, lambda x: x.astype("float32").argmax())
    """)
    assert found.wrong == {"narrow input": "value", "as floats": "value"}


def test_a_range_holds_huge_values_too():
    found = cases(HUGE, jnp.abs, x=Array("rows cols", range=(-5, 1e9)))
    values = np.concatenate([case["x"].ravel() for case in found])
    assert values.min() >= -5 and 9e8 < values.max() <= 1e9


def by_hand(x):
    powers = jnp.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize(
    "reference",
    [
        jax.nn.softmax,
        jax.nn.log_softmax,
        by_hand,
        lambda x: jax.nn.logsumexp(x, 0),
        lambda x: jax.nn.softmax(x.astype("float32").T / 0.7 + 1),
        lambda x: jax.nn.softmax(jnp.where(jnp.tri(*x.shape, dtype=bool), x, -jnp.inf)),
        lambda x: jax.nn.softmax(jnp.asarray(x).at[:, 0].add(1)),
        lambda x: jax.nn.softmax(jnp.zeros_like(x).at[jnp.arange(len(x))].add(x)),
        lambda x: jax.nn.softmax(jnp.asarray(x).at[:, 0].set(0)),
        lambda x: jax.nn.logsumexp(x, -1, b=0.5),
    ],
)
def test_logits_get_minus_infinity_and_each_row_keeps_a_finite_one(reference):
    found = [case["x"] for case in cases(MINUS_INF, reference, x=Array("rows cols", ["bfloat16"]))]
    assert sum(np.isinf(x).any() for x in found) >= 2
    assert not any(np.isnan(reference(x)).any() for x in found)
    assert all(np.isfinite(reference(x)).any() for x in found)


def merged(a, b):
    top = jnp.maximum(a, b)
    return jnp.exp(a - top) / (jnp.exp(a - top) + jnp.exp(b - top))


@pytest.mark.parametrize("reference", [merged, lambda a, b: jnp.logaddexp(a, b)])
def test_of_two_logits_that_are_merged_one_stays_finite(reference):
    found = cases(MINUS_INF, reference, a=Array("rows cols"), b=Array("rows cols"))
    assert all(any(np.isinf(case[name]).any() for case in found) for name in "ab")
    assert all(np.isfinite(np.maximum(case["a"], case["b"])).all() for case in found)


def test_two_inputs_that_are_added_leave_a_row_finite_between_them():
    inputs = {"x": Array("rows cols"), "bias": Array("cols")}
    found = cases(MINUS_INF, lambda x, bias: jax.nn.softmax(x + bias), **inputs)
    assert any(np.isinf(case["x"]).any() and np.isinf(case["bias"]).any() for case in found)
    assert all(np.isfinite(case["x"] + case["bias"]).any(1).all() for case in found)


@pytest.mark.parametrize(
    ("reference", "options"),
    [
        (jax.nn.softmax, {"specials": []}),
        (jax.nn.softmax, {"range": (-50, 50)}),
        (lambda x: jax.nn.softmax(-x), {}),
        (lambda x: jax.nn.softplus(x), {}),
        (lambda x: jax.nn.softmax(x @ x.T), {}),
        (lambda x: jax.nn.softmax(jnp.tanh(x)), {}),
        (lambda x: (jax.nn.softmax(x) * x).sum(1), {}),
    ],
)
def test_other_inputs_stay_finite(reference, options):
    found = cases(MINUS_INF, reference, x=Array("rows cols", **options))
    assert all(np.isfinite(case["x"]).all() for case in found)


@pytest.mark.parametrize("seed", range(3))
def test_a_short_run_has_each_layout_dtype_and_scalar_and_a_large_size(seed):
    dtypes, scales = ["float32", "bfloat16", "float16"], [1, 2, 3, 4, 5]
    inputs = {"x": Array("rows cols", dtypes), "scale": OneOf(*scales)}
    domain = domain_of(lambda x, scale: x * scale, {}, **inputs)
    recipes = gate_recipes(domain, seed, 30)
    first = [make_case(domain, recipe) for recipe in recipes[:10]]
    assert len(recipes) == 30
    assert {x.layouts.get("x", "contiguous") for x in first} == {*domain.subject.layouts_of("x")}
    assert {x.arrays["x"].dtype.name for x in first} == {*dtypes}
    assert {x.scalars["scale"] for x in first} == {*scales}
    assert all(max(x.dims[name] for x in first) > 16_000 for name in ("rows", "cols"))


def test_an_autotune_config_meets_the_edges_of_its_own_tile(gate, unshrunk):
    failure = gate("""
        import torch, triton, triton.language as tl

        @op(inputs={"x": Array("n")}, dims={"n": Dim(max=500)})
        def double(x):
            return 2 * x

        @triton.autotune([triton.Config({"TILE": n}) for n in (32, 40, 48, 56, 72, 96)], ["n"])
        @triton.jit
        def kernel(x, out, n, TILE: tl.constexpr):
            i = tl.arange(0, 512)
            lost = (TILE == 72) & (n == 2 * TILE + 1) & (i == n - 1)
            tl.store(out + i, tl.where(lost, 0, 2 * tl.load(x + i, i < n)), i < n)

        @double.subject(framework="torch", layouts=["contiguous"])
        def tuned(x):
            out = torch.empty_like(x)
            kernel[(1,)](x, out, len(x))
            return out
    """)["tuned"].failure
    assert failure.dims == {"n": 145} and "TILE=72" in failure.configs["kernel"]
