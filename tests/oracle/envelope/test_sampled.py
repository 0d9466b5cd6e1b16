import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oracle import Mismatch, assert_matches
from oracle.declare.tolerances import Tolerance
from oracle.envelope.interval import Interval
from oracle.envelope.sampled import sampled_bounds
from oracle.report.wording import report

from .test_allowances import bounds as by_intervals
from .values import traced

ONE = np.ones(1, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def bounds(function, *arrays, **settings):
    inputs = {str(index): np.asarray(x) for index, x in enumerate(arrays)}
    graph = traced(
        lambda given: function(*given.values()), {n: (x.shape, x.dtype) for n, x in inputs.items()}
    )
    found = sampled_bounds(graph, inputs, Tolerance(rule="sampled", **settings))
    return Interval.of(found["out"])


def turned(x, turn):
    for _ in range(16):
        x = x @ turn
    return x


@pytest.fixture
def chain():
    return normal(4, 32), np.linalg.qr(normal(32, 32, seed=1))[0]


def test_it_judges_a_chain_of_products_that_intervals_cannot(chain):
    assert by_intervals(turned, *chain).contains(0).all()
    assert_matches(turned(*chain), turned, *chain, tolerance="sampled")
    with pytest.raises(Mismatch, match="statistical"):
        assert_matches(turned(*chain) * np.float32(1.0002), turned, *chain, tolerance="sampled")


@pytest.mark.parametrize(
    "entry", [{"compute": "float16"}, {"matmul": {"operands": "tf32"}}, {"slack": 1000}]
)
def test_it_honours_the_other_keys(chain, entry):
    coarse = turned(chain[0], chain[1].astype(np.float16).astype(np.float32))
    with pytest.raises(Mismatch, match="outside"):
        assert_matches(coarse, turned, *chain, tolerance="sampled")
    assert_matches(coarse, turned, *chain, tolerance={"rule": "sampled", **entry})


def test_the_same_case_gives_the_same_bounds(chain):
    assert np.array_equal(bounds(turned, *chain).high, bounds(turned, *chain).high)


def test_roundings_that_could_cancel_raise_no_alarm():
    def difference(a, b, c, d):
        return (a * b - c * d) * a

    xs = [1 + normal(2**18, seed=seed) / 100 for seed in range(4)]
    assert bounds(difference, *xs, as_written=True).contains(difference(*xs)).all()


def test_a_sum_whose_roundings_all_go_one_way_passes():
    x = np.full(20_000, 0.1, np.float32)
    assert_matches(np.cumsum(x)[-1:], lambda x: x.sum(keepdims=True), x, tolerance="sampled")


def test_what_is_only_copied_stays_exact():
    x = normal(3, 5)
    found = bounds(lambda x, i: jnp.roll(x.at[i].set(x[i] * x[0]), 1, 1), x, np.int32(1))
    assert found.is_point.all(1).tolist() == [True, False, True]
    assert np.array_equal(found.low[0], np.roll(x[0], 1))


def test_a_clamped_value_ties_with_its_unsure_limit():
    def at_limit(v, top):
        return jnp.maximum(v - 0.1, -top / 3) <= -top / 3

    found = bounds(at_limit, np.float32([-5, 5]), ONE)
    assert found.low.tolist() == found.high.tolist() == [1, 0]


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: (x > 1).astype(jnp.int32),
        lambda x: jnp.where(x > 1, 1.0, 0.0),
        lambda x: jnp.exp(40 * (jnp.floor(x) - 1)).round(),
        lambda x: jnp.arange(2.0)[(x > 1).astype(jnp.int32)],
        lambda x: jax.vmap(lambda x: jax.lax.while_loop(lambda n: n + 1 < x, lambda n: n + 1, 0.0))(
            x
        ),
    ],
)
def test_either_branch_passes_near_a_threshold_and_only_one_far_from_it(branch):
    # The division's allowance is 2.5 ulps, so no sample crosses from 10 away.
    x = np.float32([0.5, 1 - 10 * 2**-23, 1 + 10 * 2**-23, 1.5]) * 3
    found = bounds(lambda x: branch(x / 3), x)
    assert found.contains(0).tolist() == [True, True, True, False]
    assert found.contains(1).tolist() == [False, True, True, True]


def test_a_kink_that_no_sample_crosses_is_allowed_for():
    x = np.float32([0.5, 1 - 10 * 2**-23]) * 3
    found = bounds(lambda x: jnp.maximum(x / 3 - 1, 0), x)
    assert found.high[0] == 0 < found.high[1] < 1e-5


def test_nan_and_infinity_are_kept():
    x = np.float32([np.nan, np.inf, -1, 4])
    right = np.float32([np.nan, np.inf, np.nan, 6])
    assert_matches(right, lambda x: jnp.sqrt(x) * 3, x, tolerance="sampled")
    with pytest.raises(Mismatch, match="4 of 4"):
        assert_matches(np.roll(right, 1), lambda x: jnp.sqrt(x) * 3, x, tolerance="sampled")


def test_a_nan_that_only_padding_meets_may_be_skipped():
    def padded(x, w):
        return jax.lax.conv(x[None, None], w[None, None], (1,), "SAME")[0, 0]

    weights = np.float32([np.nan, 2, 1])
    assert bounds(padded, np.float32([1, 1]), weights).contains(3)[0]


def test_the_gate_says_that_it_is_statistical(gate, write):
    write("version: 1\nops: {spin: {rule: sampled}}", "tolerances.yaml")
    results = gate(
        """
        TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)))[0].astype("float32")

        @op(inputs={"x": Array("rows 16")}, dims={"rows": Dim(max=4)}, cases=6)
        def spin(x):
            return jax.lax.scan(lambda x, _: (x @ TURN, None), x, length=16)[0]

        @spin.subject(framework="numpy")
        def right(x):
            for _ in range(16):
                x = x @ TURN
            return x

        @spin.subject(framework="numpy")
        def leaky(x):
            return right(x) * np.float32(0.999)
        """
    )
    assert (results["right"].verdict, results["leaky"].verdict) == ("pass", "fail")
    assert all("statistical" in report(result) for result in results.values())
