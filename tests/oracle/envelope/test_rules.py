"""Every rule holds what JAX computes."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import oracle
from oracle import Array
from oracle.cases.values import FAMILIES, make_values
from oracle.declare.tolerances import Tolerance
from oracle.envelope.admission import admits
from oracle.envelope.evaluate import envelope
from oracle.envelope.interval import Interval
from oracle.envelope.rules import RULES
from oracle.matches import expected_of
from oracle.model.names import cotangent_key

from .values import BF16, fuzzy, traced

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bits(x):
    return lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32)


DIFFERENTIABLE = {
    "arithmetic": lambda x, y: (x * y - x) / (jnp.abs(y) + 1) + jnp.square(x) - (-y) ** 3,
    "inverse powers": lambda x, y: (x * x + 1) ** -2 + lax.rsqrt(y * y + 1) + jnp.sqrt(x * x + 1),
    "exponentials": lambda x, y: (
        jnp.exp(-jnp.abs(x)) + jnp.expm1(jnp.minimum(y, 1)) + lax.exp2(-x * x)
    ),
    "logarithms": lambda x, y: jnp.log(x * x + 1e-3) + jnp.log1p(jnp.abs(y)),
    "powers": lambda x, y: (
        (x * x + 0.1) ** -0.5,
        (jnp.abs(x) + 0.5) ** jnp.clip(y, -3, 3),
        x**3.0,
    ),
    "sigmoids": lambda x, y: jnp.tanh(x) * jax.nn.sigmoid(y) + lax.erf(x) + lax.erfc(y),
    "activations": lambda x, y: jax.nn.gelu(x) + jax.nn.softplus(y) + jax.nn.relu(x * y),
    "softmax": lambda x, y: (jax.nn.softmax(x), jax.nn.log_softmax(y)),
    "norm": lambda x, y: jax.nn.standardize(x, algorithm="stable") * y[0],
    "matmul": lambda x, y: (x @ y.T, jnp.einsum("ij,ij->i", x, y), fuzzy(x).T @ y),
    "sums": lambda x, y: (
        x.sum(),
        jnp.cumsum(y, 1),
        lax.cumsum(x, 0, reverse=True),
        (x * y).mean(0),
    ),
    "moves": lambda x, y: (
        jnp.concatenate([fuzzy(x), y]).T[::-1, 1::2],
        jnp.stack([x, y]).reshape(-1),
        jnp.tile(x, (2, 1)),
        lax.pad(fuzzy(x), jnp.zeros((), x.dtype), [(2, -1, 1), (-1, 3, 2)]),
        *jnp.split(y, [2], axis=1),
        *jnp.unstack(x),
    ),
    "indexing": lambda x, y: (
        fuzzy(x)[jnp.array([2, 0, 0])],
        jnp.take_along_axis(y, jnp.array([[4, 4], [0, 1], [2, 9]]), axis=1, fill_value=3),
        x.at[jnp.array([1, 1, 7]), 1:3].add(y[:, :2], mode="drop"),
    ),
    "trigonometry": lambda x, y: (
        jnp.sin(fuzzy(x)) * jnp.cos(y),
        jnp.tan(x),
        jnp.arctan(x) + jnp.arctan2(fuzzy(x), y * y + 1),
        jnp.arcsin(jnp.tanh(x) * 0.9) + jnp.arccos(jnp.tanh(y) * 0.9),
    ),
    "hyperbolic": lambda x, y: (
        jnp.sinh(jnp.clip(x, -20, 20)),
        jnp.cosh(jnp.clip(y, -20, 20)),
        jnp.arcsinh(x),
        jnp.arccosh(y * y + 1.5),
        jnp.arctanh(jnp.tanh(x) * 0.9),
        jnp.cbrt(x * x + 0.1),
        jnp.log2(y * y + 1),
    ),
    "special": lambda x, y: (
        lax.lgamma(jnp.abs(x) + 0.1),
        lax.digamma(jnp.abs(y) + 0.1),
        lax.erf_inv(jnp.tanh(x) * 0.9),
    ),
    "products": lambda x, y: (jnp.prod(fuzzy(x), 1), jnp.cumprod(y, 0)),
    "running": lambda x, y: (
        lax.cummax(fuzzy(x), 1),
        lax.cummin(y, 0, reverse=True),
        lax.cumlogsumexp(x, 1),
    ),
    "kinks": lambda x, y: (
        fuzzy(x).max(1),
        y.min(),
        jnp.maximum(fuzzy(x), y),
        jnp.clip(x, -1, 1),
        jnp.abs(y),
        jax.nn.leaky_relu(x),
        jax.nn.relu6(y),
    ),
    "convolution": lambda x, y: (
        jnp.convolve(x[0], fuzzy(y[0, :3]), "same"),
        lax.conv_general_dilated(
            jnp.stack([x, y, -x, x])[None],
            fuzzy(y[:2, :4]).reshape(2, 2, 2, 1),
            (2, 1),
            ((2, 1), (-1, 3)),
            (1, 2),
            (2, 1),
            feature_group_count=2,
        ),
        lax.conv_transpose(x[None], y.T[None, :, :2], (2,), "SAME"),
    ),
    "pooling": lambda x, y: (
        lax.reduce_window(fuzzy(x), -np.inf, lax.max, (2, 3), (1, 2), "SAME"),
        lax.reduce_window(y, np.inf, lax.min, (1, 2), (1, 1), "VALID"),
        lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 1), "SAME", (1, 2), (2, 1)),
    ),
    "scatters": lambda x, y: (
        fuzzy(x).at[jnp.array([2, 0])].set(y[:2]),
        x.at[jnp.array([1, 1, 0])].max(fuzzy(y)),
        x.at[:, jnp.array([4, 4])].min(y[:, :2]),
        x.at[jnp.array([1, 2])].mul(y[:2], unique_indices=True),
        x.at[jnp.array([1, 1])].subtract(y[:2]),
        jax.ops.segment_sum(x, jnp.array([1, 0, 1]), 2),
    ),
    "open indices": lambda x, y: (
        y[0][fuzzy(jnp.abs(x)).astype(int) % 5],
        jnp.zeros(5, x.dtype).at[jnp.floor(fuzzy(x)).astype(int)].add(y),
        lax.dynamic_slice(y, (fuzzy(x[0, 0]).astype(int), jnp.argmax(fuzzy(x[1]))), (2, 2)),
        lax.dynamic_update_slice(
            y, x[:2, :2], (fuzzy(x[0, 0]).astype(int), jnp.argmin(fuzzy(x[1])))
        ),
    ),
    "sorting": lambda x, y: (
        jnp.sort(fuzzy(x)),
        jnp.sort(y, 0, descending=True),
        lax.top_k(fuzzy(x), 2)[0],
        jnp.take_along_axis(y, jnp.argsort(fuzzy(x)), 1),
        jnp.median(x, 1),
    ),
    "loops": lambda x, y: (
        *lax.scan(lambda h, row: (jnp.tanh(h * row[0] + row[1]),) * 2, x[0], (x, y), reverse=True),
        lax.fori_loop(0, 3, lambda i, h: h + x[i] * y[i], y[0]),
        lax.associative_scan(jnp.add, x, axis=1),
        lax.cond(fuzzy(x[0, 0]) > x[0, 1], lambda: x * y, lambda: x - y),
    ),
    "rewritten": lambda x, y: (
        jnp.diagonal(x),
        lax.ragged_dot(x.T, jnp.stack([y, x, -y]), jnp.array([2, 0, 2])),
    ),
    "calls": lambda x, y: jax.checkpoint(jax.jit(lambda a: a * lax.stop_gradient(y)))(x),
}
STEPWISE = {
    "comparisons": lambda x, y: [
        f(fuzzy(x), z) for f in (lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne) for z in (x, y)
    ],
    "choices": lambda x, y: (
        jnp.where(fuzzy(x) > x, y, -y),
        lax.clamp(-jnp.abs(y), fuzzy(x), jnp.abs(y)),
        fuzzy(x).max(1),
        y.min(),
        jnp.isfinite(x / y),
        (fuzzy(x) > y).any(0) ^ ~(fuzzy(x) >= x).all(0),
    ),
    "whole numbers": lambda x, y: [
        *(f(z) for f in (jnp.floor, jnp.ceil, jnp.rint, lax.round) for z in (x, fuzzy(x))),
        jnp.sign(fuzzy(x) - x),
        lax.rem(fuzzy(x), y),
        fuzzy(x).astype(jnp.int32) * 3 // 2 % 5,
        fuzzy(y).astype(bool),
    ],
    "bit operations": lambda x, y: [
        f(bits(z)) for z in (x, fuzzy(x)) for f in (
            lambda b: b >> 23 & 255, lambda b: b | 1 << 9, lambda b: b ^ bits(y), lambda b: ~b << 3,
            lambda b: lax.shift_right_logical(b, 16), lambda b: (b + 0x7FFF).astype(jnp.uint8),
            lambda b: lax.bitcast_convert_type(b & 0x7F800000, jnp.float32),
        )
    ],
    "counting bits": lambda x, y: [
        f(bits(z)) for z in (x, fuzzy(x))
        for f in (lax.clz, lax.population_count, jnp.bitwise_xor.reduce)
    ],
    "ranks": lambda x, y: [
        f(z) for z in (x, fuzzy(x)) for f in (
            jnp.argsort, lambda a: a.argmax(0), lambda a: a.argmin(1), jnp.sort,
            lambda a: jnp.lexsort((y, a)), lambda a: jnp.searchsorted(jnp.sort(y[0]), a),
            lambda a: lax.top_k(a + 0.5, 3)[1],
        )
    ],
    "while and switch": lambda x, y: (
        *lax.while_loop(
            lambda s: (s[1].sum() > 1) & (s[0] < 9), lambda s: (s[0] + 1, s[1] / 3), (0, jnp.abs(x))
        ),
        jax.vmap(lambda n, row: lax.fori_loop(0, n, lambda _, h: h * 0.9, row))(x.argmax(1), y),
        lax.switch(fuzzy(y[0, 0]).astype(int), [jnp.abs, jnp.negative, jnp.floor], x),
    ),
    "precision": lambda x, y: (lax.reduce_precision(fuzzy(x), 5, 4), jnp.nextafter(y + 1, 9)),
    "casts": lambda x, y: [
        (fuzzy(x) * 30).astype(dtype)
        for dtype in ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
    ],
}  # fmt: skip


def graph_and_jax(function, arrays, gradients):
    types = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    graph = traced(lambda named: function(**named), types, list(arrays) if gradients else ())

    @jax.jit
    def run(x, y, cotangents):
        if not gradients:
            return jax.tree.leaves(function(x, y))
        outputs, pull = jax.vjp(lambda x, y: jax.tree.leaves(function(x, y)), x, y)
        return [*outputs, *pull(cotangents)]

    return graph, run


@pytest.mark.parametrize(
    ("name", "dtype"),
    [  # each compiles for seconds, so the quick tests take the dtypes in turn
        pytest.param(name, dtype, marks=[pytest.mark.slow] * ((row + column) % 2))
        for row, name in enumerate([*DIFFERENTIABLE, *STEPWISE])
        for column, dtype in enumerate([np.dtype("float32"), BF16])
    ],
    ids=str,
)
def test_jitted_jax_lies_inside_the_envelope(name, dtype):
    function, gradients = {**DIFFERENTIABLE, **STEPWISE}[name], name in DIFFERENTIABLE
    graph, run = graph_and_jax(function, dict.fromkeys("xy", np.zeros((3, 5), dtype)), gradients)
    families = st.sampled_from([*FAMILIES, "nan", "inf", "-inf"])

    @given(families, families, st.integers(0, 2**16))
    def holds(x_family, y_family, seed):
        rng = np.random.default_rng(seed)
        x, y = (make_values(rng, Array(""), (3, 5), dtype, f) for f in (x_family, y_family))
        cotangents = {
            cotangent_key(name): make_values(rng, Array(""), *graph.cotangents[name], "normal")
            for name in graph.outputs
            if name in graph.cotangents
        }
        allowed = envelope(graph, {"x": x, "y": y, **cotangents}, Tolerance())
        for (output, bounds), got in zip(
            allowed.items(), run(x, y, list(cotangents.values())), strict=True
        ):
            assert admits(bounds, np.asarray(got)).all(), output

    holds()


def test_every_rule_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "envelope.md").read_text()
    table = page[page.index("## Primitives") :].split("\n\n")[1]
    assert set(re.findall(r"`(.+?)`", table)) == set(RULES)


ENDS = st.sampled_from([-np.inf, -3.0, -0.5, 0.0, 0.25, 2.0, np.inf])


@given(
    st.lists(ENDS, min_size=3, max_size=3).map(sorted),
    st.lists(ENDS, min_size=3, max_size=3).map(sorted),
)
def test_interval_arithmetic_holds_every_result_of_its_members(a, b):
    p, q, x, y = Interval(a[0], a[2]), Interval(b[0], b[2]), np.float64(a[1]), np.float64(b[1])
    for bounds, value in (p + q, x + y), (p * q, x * y), (abs(p), abs(x)), (-p, -x):
        assert bounds.nan if np.isnan(value) else bounds.contains(value)


def test_a_product_may_overflow_where_another_order_of_its_factors_does():
    def product(a, b, c):
        return a * b * c

    a, b, c = np.float32([[1e20, 1e20, 1e20], [1e-9, 0, 1e-9], [-1e20, 1e20, 1e10]])
    with np.errstate(all="ignore"):
        oracle.assert_matches(a * c * b, product, a, b, c)
    with pytest.raises(oracle.Mismatch):
        oracle.assert_matches(np.float32([-1e31, 0, np.inf]), product, a, b, c)


@pytest.mark.parametrize(
    ("reference", "right"),
    [
        (lambda x: -(x * 3).astype(jnp.uint8), np.uint8(255)),
        (lambda x: jax.lax.rem(jnp.int32(7), (x * 3).astype(jnp.int32)), np.int32(7)),
        (lambda x: jnp.fmod(x, jnp.inf), np.float32(1 / 3)),
    ],
)
def test_negation_may_wrap_and_a_divisor_may_be_zero_or_infinite(reference, right):
    x = np.array(1 / 3, np.float32)  # three times it may round to 1, or stay below
    allowed = expected_of(reference, [x], None, {}).allowed["out"]
    assert admits(allowed, np.asarray(right))
