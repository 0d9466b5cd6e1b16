"""The envelope allows what it says, and no more."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import oracle
from oracle import DeclarationError
from oracle.declare.tolerances import Tolerance
from oracle.envelope.admission import admits
from oracle.envelope.allowances import ALLOWANCES, Allowance, allowances_for
from oracle.envelope.evaluate import envelope, exact_values
from oracle.envelope.interval import Interval
from oracle.envelope.reference import ReferenceTracer
from oracle.model.names import cotangent_key

from .values import BF16, fuzzy, traced

E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
U = 2.0**-24

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bounds(function, *arrays, **tolerance):
    named = {str(index): np.asarray(array) for index, array in enumerate(arrays)}
    graph = traced(
        lambda xs: function(*xs.values()), {n: (x.shape, x.dtype) for n, x in named.items()}
    )
    return Interval.of(envelope(graph, named, Tolerance(**tolerance))["out"])


def f32(*values):
    return np.array(values, np.float32)


def applying(function, dtype=BF16, output="grad:x", **tolerance):
    graph = ReferenceTracer().graph(
        lambda scalars, named: function(named["x"], scalars.get("beta", 0.999)),
        {"x": ((2, 2), np.dtype(dtype))}, {"beta": 0.999}, ["x"],
    )  # fmt: skip
    return allowances_for(graph, output, Tolerance(**tolerance))


expm1_with_exp_slope = jax.custom_jvp(lambda x: jnp.expm1(x))  # as in JAX 0.12
expm1_with_exp_slope.defjvps(lambda tangent, value, x: tangent * jnp.exp(x))

# For each allowance, a function of a bfloat16 matrix and a scalar whose gradient has it.
EXAMPLES = {
    "float32_scalar": lambda x, beta: x.astype("float32") * (1 - beta),
    "wider_constant": lambda x, _: x * 0.1,
    "wider_count": lambda x, _: x / 257,
    "flushed_operand": lambda x, _: x * x,
    "distributed_sum": lambda x, _: jnp.exp(x - 1),
    "reordered_product": lambda x, _: x * x * x,
    "one_accumulator": lambda x, _: jnp.exp(x.astype("float32").sum() + 1),
    "scaled_terms": lambda x, _: jnp.exp(x.mean()),
    "division_by_constant": lambda x, _: x.astype("float32") * (1 / 3),
    "from_near_one": lambda x, _: jnp.tanh(x),
    "mirrored_softplus": lambda x, _: jnp.exp(jnp.log1p(jnp.exp(x))),
    "half_matmul_operands": lambda x, _: x.astype("float32") @ x.astype("float32"),
    "scaled_queries": lambda x, _: jax.nn.softmax(x @ x.T) @ x,
    "half_vector_terms": lambda x, _: x @ x[0],
    "either_side_of_kink": lambda x, _: jax.nn.relu(x),
    "backward_division": lambda x, _: x * x,
    "slope_from_sigmoid": lambda x, _: 1 / (1 + jnp.exp(x)),
    "slope_from_expm1": lambda x, _: expm1_with_exp_slope(x),
    "subnormal_saved_factor": lambda x, _: x * x,
    "recomputed_without_cast": lambda x, _: jnp.exp(x.astype("float32")).astype(BF16) * x,
    "saved_in_half": lambda x, _: jax.nn.log_softmax(x.astype("float32")),
    "saved_mean": lambda x, _: (x - x.mean()) * x,
    "half_backward": lambda x, _: x * x,
    "regrouped_products": lambda x, _: (
        x.astype("float32") @ x.astype("float32") @ x.astype("float32")
    ),
    "decay_gradient": lambda x, _: lax.scan(
        lambda s, k: (s := s * jnp.exp(k[0]) + jnp.outer(k, k), k @ s), jnp.zeros_like(x), x
    )[1],
    "softmax_sum_from_output": lambda x, _: jax.nn.softmax(x @ x.T) @ x,
    "approximate_tanh": lambda x, _: jnp.tanh(x),
    "half_partial_sums": lambda x, _: jnp.exp(jnp.tile(x, (1, 128)) @ jnp.tile(x, (128, 1))),
    "wgsl_functions": lambda x, _: jnp.sin(x.astype("float32")),
    "wgsl_remainder": lambda x, _: lax.rem(x.astype("float32"), 0.7) * x,
    "wgsl_rounding": lambda x, _: jnp.exp(x.astype("float32") + 1),
    "wgsl_cast": lambda x, _: jnp.exp(x.astype("float32").astype("float16")),
}


@pytest.mark.parametrize("name", ALLOWANCES)
def test_an_allowance_applies_to_its_example_and_not_to_a_copy(name):
    assert name in applying(EXAMPLES[name], wgsl=True)
    assert name not in applying(lambda x, _: x, np.float32, wgsl=True)
    assert name.startswith("wgsl") != (name in applying(EXAMPLES[name]))


def test_allowances_depend_on_the_output_and_its_tolerance():
    def function(x, _):
        return {"a": jnp.arctan(x), "b": lax.while_loop(lambda y: y < 9, lambda y: y + 1, 0.0)}

    assert applying(function, output="a") == ["flushed_operand", "from_near_one"]
    assert applying(function, output="b") == ["flushed_operand", "distributed_sum"]
    assert applying(function, output="a", as_written=True) == ["flushed_operand"]
    assert applying(function, rule="exact") == []
    assert "half_backward" in set(applying(function)) - set(applying(function, np.float32))


@pytest.mark.parametrize(
    "widening",
    [
        {"widen_result": lambda step, result, x: result.widened(0, 1)},
        {"widen_operand": lambda step, node, x: Interval.of(x).widened(0, 5)},
    ],
)
def test_one_row_adds_an_allowance(widening, monkeypatch):
    row = Allowance("guess", {"sqrt"}, operand=lambda x: x.primitive == "abs", **widening)
    monkeypatch.setitem(ALLOWANCES, "guessed_root", row)
    assert bounds(lambda x: jnp.sqrt(abs(x)), f32(4)).high == pytest.approx(3)
    assert bounds(lambda x: jnp.sqrt(abs(x)), f32(4), as_written=True).high == pytest.approx(2)
    assert bounds(jnp.sqrt, f32(4)).high == pytest.approx(2)


def test_the_table_has_what_rules_ask_for_and_what_the_docs_list():
    package = Path(oracle.__file__).parent
    source = "".join(path.read_text() for path in package.glob("envelope/**/*.py"))
    assert set(re.findall(r'allows\("(.+?)"\)', source)) <= set(ALLOWANCES)
    page = (package.parent / "docs" / "envelope.md").read_text()
    assert set(re.findall(r"^\|.*\| `(\w+)` \|.*\|$", page, re.M)) == set(ALLOWANCES)


def test_a_scalars_error_is_found_after_a_trace_in_another_dtype():
    def call(scalars, named):
        return named["x"] * (1 - scalars.get("beta", 0.999))

    tracer = ReferenceTracer()
    for dtype in BF16, np.dtype(np.float32):
        graph = tracer.graph(call, {"x": ((2,), dtype)}, {"beta": 0.999})
    assert "float32_scalar" in allowances_for(graph, "out", Tolerance())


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
        ({"accumulate_bits": 14}, 2 * 2.0**-13),
        ({"operands": "tf32"}, 2 * 2.0**-10),
        ({"compute": "bfloat16"}, 3 * 2.0**-8),
    ],
)
def test_an_entry_sets_a_matmuls_allowance(entry, width):
    found = bounds(jnp.dot, f32(0.7, 1.3), f32(1.9, 0.3), **entry)
    assert (found.high - found.low) / (found.high + found.low) == pytest.approx(width, rel=0.01)


def test_fourteen_bits_allow_what_hoppers_fp8_units_drop():
    a, b = np.array([[64, *[0.9375] * 31], [128, *[1] * 31]], E4M3)
    found = bounds(partial(jnp.dot, preferred_element_type="float32"), a, b, accumulate_bits=14)
    assert found.contains(8192) and not found.contains(8128)


def test_a_subnormal_factor_coarsens_the_sum_as_a_normal_one_would():
    a = np.array([2.0**-24, *[1.999 * 2**-10] * 31], np.float16)
    b = np.array([1024, *[1.37 * 2**-10] * 31], np.float16)
    grid = 2.0 ** (-14 + 10 - 25)  # Hopper keeps 25 bits below the largest exponents' sum
    truncated = (np.floor(a.astype(float) * b.astype(float) / grid) * grid).sum()
    found = bounds(partial(jnp.dot, preferred_element_type="float32"), a, b)
    assert found.contains(truncated) and not found.contains(truncated * 1.01)


def test_only_a_16_bit_op_may_take_tanh_to_11_bits():
    def widths(dtype):
        found = bounds(lambda x: jnp.tanh(x.astype("float32")), np.ones(1, dtype))
        return (found.high - found.low) / (found.high + found.low)

    assert widths(BF16) == pytest.approx(2**-11, rel=0.01) and widths(np.float32) < 2**-19


def test_a_product_is_no_looser_for_feeding_another():
    def chain(a):
        first = a.astype("float32") @ a.astype("float32")
        return {"out": first, "second": first @ first}

    found = bounds(chain, np.full((4, 4), 0.7, BF16))
    assert (found.high - found.low).max() < 1e-5


@pytest.mark.parametrize(
    ("function", "x", "off"),
    [
        (jnp.arctan, 2, 4000 * 2**-23),
        (jnp.arcsin, 0.01, 6.7e-5),
        (jnp.sin, 3, 2**-11),
        (lambda x: jnp.fmod(x, 0.7), 98.1, 7e-6),
        (lambda x: x.astype("float16"), 1 + 2**-12, 2**-10),
    ],
)
def test_only_a_wgsl_subject_gets_wgsls_accuracy(function, x, off):
    got = float(function(f32(x))[0]) + off
    assert bounds(function, f32(x), wgsl=True).contains(got)
    assert not bounds(function, f32(x)).contains(got)
    assert not bounds(function, f32(x), wgsl=True).contains(got + 100 * off)


def test_operands_that_tf32_holds_get_no_allowance_from_it():
    a, b = np.array([[0.7, 1.3], [1.9, 0.3]], np.float16)
    assert bounds(jnp.dot, a, b, operands="tf32").high == bounds(jnp.dot, a, b).high


def test_as_written_drops_the_allowance_for_distributing():
    assert bounds(lambda x: x - 1000, f32(1000)).high[0] == pytest.approx(2000 * U)
    assert bounds(lambda x: x - 1000, f32(1000), as_written=True).high[0] == 0


def test_exact_values_are_ieee_where_xla_is_not():
    x = np.concatenate([np.random.default_rng(0).random(99, np.float32), f32(1e-40, -0.0)])
    graph = traced(lambda named: named["x"] / 448, {"x": (x.shape, x.dtype)})
    assert exact_values(graph, {"x": x})["out"].tobytes() == (x / np.float32(448)).tobytes()


def test_an_unknown_primitive_is_named_with_its_line():
    with pytest.raises(DeclarationError, match=r"test_allowances.py:\d+: .* primitive `fft`"):
        bounds(lambda x: jnp.fft.rfft(x).real, f32(1, 2))


def gradient_bounds(function, x, **tolerance):
    graph = traced(lambda named: function(named["x"]), {"x": (x.shape, x.dtype)}, ["x"])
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


def test_a_references_own_gradient_is_tight_inside_a_clip_and_open_at_its_bound():
    clipped = jax.grad(lambda x: jnp.exp(jnp.clip(x / 3, -20, 20)).sum())
    found = bounds(clipped, f32(1, 90))
    assert found.low == pytest.approx([np.exp(1 / 3) / 3, 0], rel=1e-5)
    assert found.high == pytest.approx([np.exp(1 / 3) / 3, 0], rel=1e-5)
    at_the_bound = bounds(jax.grad(lambda x: jnp.maximum(x, 2).sum()), f32(2))
    assert at_the_bound.low[0] <= 0 and 1 <= at_the_bound.high[0] < 1.001


def test_only_the_gradient_itself_gets_a_backward_passs_allowance():
    def update(x):
        h = x.astype(jnp.float32)
        with jax.named_scope("transpose"):
            return h * 3 + 1e-3 * jax.grad(lambda h: (h * h).sum())(h)

    found = bounds(update, np.ones(1, BF16))
    assert found.high[0] - found.low[0] < 1e-4
