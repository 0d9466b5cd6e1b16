"""The rules agree with JAX, and allow no more than they say."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from oracle import Array, DeclarationError
from oracle.declare.results import cotangent_key
from oracle.declare.tolerances import Tolerance
from oracle.envelope.evaluate import envelope, exact_values
from oracle.envelope.interval import Interval
from oracle.envelope.rules import RULES
from oracle.envelope.tracing import trace
from oracle.generate.values import FAMILIES, make_values
from oracle.judge.compare import admits

BF16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
U = 2.0**-24

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bits(x):
    return lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32)


def fuzzy(x):
    """A value that rounding leaves open, so that the interval form of a rule is used."""
    return x * 1.1 / 1.1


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
    graph = trace(lambda named: function(**named), types, list(arrays) if gradients else ())

    @jax.jit
    def run(x, y, cotangents):
        if not gradients:
            return jax.tree.leaves(function(x, y))
        outputs, pull = jax.vjp(lambda x, y: jax.tree.leaves(function(x, y)), x, y)
        return [*outputs, *pull(cotangents)]

    return graph, run


@pytest.mark.parametrize("dtype", [np.dtype("float32"), BF16], ids=str)
@pytest.mark.parametrize("name", [*DIFFERENTIABLE, *STEPWISE])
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
    page = (Path(__file__).parents[2] / "docs" / "envelope.md").read_text()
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


def bounds(function, *arrays, **tolerance):
    named = {str(index): np.asarray(array) for index, array in enumerate(arrays)}
    graph = trace(
        lambda xs: function(*xs.values()), {n: (x.shape, x.dtype) for n, x in named.items()}
    )
    return Interval.of(envelope(graph, named, Tolerance(**tolerance))["out"])


def f32(*values):
    return np.array(values, np.float32)


def test_an_exact_tie_stays_exact_through_a_power_of_two():
    found = bounds(lambda x: (x / 4).astype(E4M3), f32(68, 76))
    assert found.low.tolist() == found.high.tolist() == [16, 20]


def test_a_tie_that_rounding_could_tip_allows_both_neighbours():
    found = bounds(lambda x: (x / 3).astype(E4M3), f32(51))
    assert (found.low[0], found.high[0]) == (16, 18)


def test_an_exact_sum_into_a_cast_keeps_its_tie():
    found = bounds(lambda a, b: (a + b).astype(BF16), f32(256, 256), f32(1, 3))
    assert found.low.tolist() == found.high.tolist() == [256, 260]


def test_a_16_bit_ops_constant_may_be_kept_wider():
    x = np.linspace(1, 2, 1025).astype(np.float16)
    assert bounds(lambda x: x * 0.1, x).contains((x * np.float32(0.1)).astype(np.float16)).all()


def test_where_the_reference_overflows_an_ordinary_wrong_value_still_fails():
    got = f32(np.inf, np.nan, 3.4028235e38, -3)
    assert admits(bounds(jnp.exp, f32(*[100] * 4)), got).tolist() == [True, True, True, False]


def test_small_integers_expose_one_lost_term_in_a_long_sum():
    x = np.resize(f32(1, -2, 3), 100_000)
    assert np.ptp([(s := bounds(lambda x: (x * x).sum(), x)).low, s.high]) < 1
    assert np.ptp([(s := bounds(lambda x: x @ x, x)).low, s.high]) < 1


@pytest.mark.parametrize("x", [np.full(5000, 0.7, np.float32), np.full(100, 0.1)])
def test_a_long_sum_allows_the_worst_order(x):
    assert bounds(jnp.sum, x).contains(np.cumsum(x)[-1])


def test_one_variable_on_both_sides_is_noticed():
    assert bounds(lambda x: (x - x.mean()) * (x - x.mean()), f32(0.7, 0.7, 0.7)).low.min() >= 0
    found = bounds(lambda x: jax.nn.softplus(x * 1.1), f32(20))
    assert found.high - found.low < 1e-4


def test_nan_is_tracked_as_certain_or_possible():
    found = bounds(lambda x: jnp.sqrt(x * 1.1 - 1.1), f32(0, 1, 2, np.nan))
    assert found.nan.tolist() == [True, True, False, True]
    assert found.must_be_nan.tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("entry", "width"),
    [
        ({}, 2 * U),
        ({"slack": 3}, 6 * U),
        ({"accumulate_bits": 14}, 2 * 2.0**-14),
        ({"operands": "tf32"}, 2 * 2.0**-10),
        ({"compute": "bfloat16"}, 3 * 2.0**-8),
    ],
)
def test_an_entry_sets_a_matmuls_allowance(entry, width):
    found = bounds(jnp.dot, f32(0.7, 1.3), f32(1.9, 0.3), **entry)
    assert (found.high - found.low) / (found.high + found.low) == pytest.approx(width, rel=0.01)


def test_operands_that_tf32_holds_get_no_allowance_from_it():
    a, b = np.array([[0.7, 1.3], [1.9, 0.3]], np.float16)
    assert bounds(jnp.dot, a, b, operands="tf32").high == bounds(jnp.dot, a, b).high


def test_as_written_drops_the_allowance_for_distributing():
    assert bounds(lambda x: x - 1000, f32(1000)).high[0] == pytest.approx(2000 * U)
    assert bounds(lambda x: x - 1000, f32(1000), as_written=True).high[0] == 0


def test_exact_values_are_ieee_where_xla_is_not():
    x = np.concatenate([np.random.default_rng(0).random(99, np.float32), f32(1e-40, -0.0)])
    graph = trace(lambda named: named["x"] / 448, {"x": (x.shape, x.dtype)})
    assert exact_values(graph, {"x": x})["out"].tobytes() == (x / np.float32(448)).tobytes()


def test_an_unknown_primitive_is_named_with_its_line():
    with pytest.raises(DeclarationError, match=r"test_envelope.py:\d+: .* primitive `fft`"):
        bounds(lambda x: jnp.fft.rfft(x).real, f32(1, 2))


def gradient_bounds(function, x, **tolerance):
    graph = trace(lambda named: function(named["x"]), {"x": (x.shape, x.dtype)}, ["x"])
    ones = {cotangent_key(name): np.ones(*own) for name, own in graph.cotangents.items()}
    found = Interval.of(envelope(graph, {"x": x, **ones}, Tolerance(**tolerance))["grad:x"])
    return np.round([found.low, found.high], 4).T.tolist()


@pytest.mark.parametrize(
    "relu", [jax.nn.relu, lambda x: jnp.maximum(fuzzy(x), 0), lambda x: jnp.where(x > 0, x, 0)]
)
def test_only_at_a_kink_is_the_gradient_open(relu):
    assert gradient_bounds(relu, f32(-1, 0, 2)) == [[0, 0], [0, 1], [1, 1]]


def test_wheres_that_share_a_test_keep_their_kinks():
    def shared(x):
        return (
            jnp.where(x > 0, x, 0),
            jnp.where(x > 0, 1.0, 0),
            jnp.where(x > 0, jnp.ones((2, 1)), 0),
        )

    assert gradient_bounds(shared, f32(0, 1)) == [[0, 1], [1, 1]]


def test_a_value_is_sure_to_reach_its_own_rank():
    def kept(x):
        return jnp.stack([(h := fuzzy(x)) >= lax.top_k(h, 2)[0][-1:], h == h.max(), h.min() < h])

    found = bounds(kept, f32(1, 2, 3))
    assert found.low.tolist() == found.high.tolist() == [[0, 1, 1], [0, 0, 1], [0, 1, 1]]
    assert bounds(kept, f32(2, 2, 3)).low[0].tolist() == [0, 0, 1]


def test_a_count_that_16_bits_cannot_hold_may_be_kept_wider():
    assert bounds(lambda x: x / 257, np.ones(1, BF16)).contains(1 / 257).all()


def test_a_loop_in_a_branch_that_is_not_taken_does_not_run():
    def guarded(x):
        return lax.cond(
            x > 0, lambda: lax.while_loop(lambda y: y < 9, lambda y: 2 * y, x), lambda: x
        )

    assert [bounds(guarded, np.float32(x)).low for x in (0, 1)] == [0, 16]


def test_a_jump_is_no_kink_and_as_written_has_none():
    assert gradient_bounds(lambda x: jnp.where(x > 1, x, 0), f32(1)) == [[0, 0]]
    assert gradient_bounds(jax.nn.relu, f32(0), as_written=True) == [[0, 0]]


@pytest.mark.parametrize(
    "largest",
    [
        jnp.max,
        lambda x: lax.top_k(x, 1)[0],
        lambda x: jax.ops.segment_max(x, jnp.zeros(3, int), 1),
        lambda x: x[1:2].at[jnp.zeros(2, int)].max(x[::2]),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (3,), (1,), "VALID"),
    ],
)
def test_a_maximums_gradient_goes_to_the_winner_or_any_of_a_tie(largest):
    assert gradient_bounds(lambda x: largest(fuzzy(x)), f32(1, 3, 2)) == [[0, 0], [1, 1], [0, 0]]
    assert gradient_bounds(largest, f32(3, 3, 2))[:2] == [[0, 1], [0, 1]]


def test_an_index_that_rounding_could_tip_reads_both_neighbours_and_no_more():
    found = bounds(lambda x, table: table[fuzzy(x).astype(int)], f32(2, 2.5), f32(0, 10, 20, 30))
    assert (found.low.tolist(), found.high.tolist()) == ([10, 20], [20, 20])


def test_any_of_several_writes_to_one_place_may_be_the_last():
    found = bounds(lambda x: jnp.zeros(2).at[jnp.array([0, 0, 1])].set(x), f32(1, 2, 3))
    assert (found.low.tolist(), found.high.tolist()) == ([1, 3], [2, 3])


def test_a_loop_that_may_never_end_is_an_error():
    with pytest.raises(DeclarationError, match="ever ends"):
        bounds(lambda x: lax.while_loop(lambda y: y >= 1, fuzzy, fuzzy(x[0])), f32(1))


def test_a_number_that_a_jitted_function_is_passed_may_be_kept_wider():
    x = -np.linspace(1, 2, 129).astype(BF16)
    found = bounds(lambda x: jax.nn.leaky_relu(x, 0.3), x)
    assert found.contains((x.astype(np.float32) * np.float32(0.3)).astype(BF16).astype(float)).all()
