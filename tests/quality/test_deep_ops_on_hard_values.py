"""Deep ops with specials, masks, values of one sign, and results that are whole numbers."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from oracle import Mismatch, assert_matches

from .test_deep_ops import tells_apart

BF16 = ml_dtypes.bfloat16


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(BF16)


def wide(x):
    return x.astype("float32")


def scaled(x, factor):
    return np.asarray(wide(x) * factor).astype(x.dtype)


def attention(q, k, v, mask, scale=1 / 8):
    return (jax.nn.softmax(wide(q) @ wide(k).mT * scale + mask) @ wide(v)).astype(q.dtype)


def chain(x, a, b):
    return wide(x) @ wide(a) @ wide(b)


def rounded_chain(x, a, b):
    return wide((wide(x) @ wide(a)).astype(BF16)) @ wide(b)


@pytest.fixture
def heads():
    return [normal(8, 192, 64, seed=seed) for seed in range(3)]


def causal(hidden):
    return np.where(np.tri(192, dtype=bool), 0, hidden).astype("float32")


def test_one_nan_excuses_no_others(heads):
    mask = causal(-np.inf)
    mask[0] = -np.inf
    right = attention(*heads, mask)
    tells_apart(right, np.full_like(right, np.nan), attention, *heads, mask)


def test_a_true_infinity_stays_one(heads):
    heads[2][0, 0, 0] = np.inf
    right = np.array(attention(*heads, causal(0)))
    tells_apart(right, np.where(np.isinf(right), -right, right), attention, *heads, causal(0))


def test_a_finite_stand_in_for_minus_infinity_loosens_nothing(heads):
    given = *heads, causal(-1e9)
    tells_apart(attention(*given), attention(*given, 1.01 / 8), attention, *given)


def test_a_row_that_such_a_mask_hides_whole_loosens_no_other_row(heads):
    given = *heads, causal(-1e9)
    given[3][5] = -1e9
    tells_apart(attention(*given), attention(*given, 1.01 / 8), attention, *given)


def test_values_of_one_sign_are_judged_closely():
    given = [abs(normal(*shape, seed=n)) for n, shape in enumerate([(16, 32), (32, 8), (8, 64)])]
    tells_apart(rounded_chain(*given), rounded_chain(*given) * 1.02, chain, *given)


@pytest.mark.parametrize("entry", [None, "sampled", {"slack": 1.01, "why": "To try it."}])
def test_split_sums_loosen_nothing_else(entry):
    a, b = np.maximum(normal(32, 4096), 0), normal(4096, 32, seed=1)
    right = (wide(a) @ wide(b)).astype(BF16)
    assert_matches(right, jnp.matmul, a, b, tolerance=entry)
    with pytest.raises(Mismatch):
        assert_matches(scaled(right, 1.03), jnp.matmul, a, b, tolerance=entry)


@pytest.mark.parametrize(
    "decide",
    [lambda y: (y > 0).sum(-1), lambda y: jax.lax.top_k(y, 4)[1], lambda y: (y / 4).astype("int8")],
)
def test_a_whole_number_may_be_any_that_the_floats_before_it_allow(decide):
    given = normal(64, 32), normal(32, 32, seed=1), normal(32, 2048, seed=2)
    right = np.asarray(decide(jnp.asarray(rounded_chain(*given))))
    tells_apart(right, right[::-1], lambda *given: decide(chain(*given)), *given)


def test_a_selection_after_many_products_is_judged(gate, unshrunk):
    found = gate(
        """
        @op(
            inputs={"x": Array("n 256", ["bfloat16"]), "w": Array("256 256", ["bfloat16"])},
            dims={"n": Dim(max=8)}, outputs={"out": Selection()},
        )
        def pick(x, w):
            for _ in range(4):
                x = jnp.tanh(x.astype("float32") @ w.astype("float32") / 16)
            return x.argmax(1)

        pick.subject(framework="jax", name="right")(lambda x, w: pick(x, w))
        pick.subject(framework="jax", name="zeros")(lambda x, w: 0 * pick(x, w))
        """,
        cases=6,
    )
    assert found.wrong == {"zeros": "value"}


def test_a_large_scan_may_lie_within_another():
    def in_chunks(x):
        def chunk(state, tokens):
            return jax.lax.scan(lambda s, token: (s / 2 + token,) * 2, state, tokens)

        return jax.lax.scan(chunk, jnp.zeros(x.shape[2:]), x)[1]

    x = wide(normal(2, 2200, 128))
    tells_apart(in_chunks(x), in_chunks(x) * 1.001, in_chunks, x)


def test_a_pass_that_saw_only_gross_errors_warns():
    def delta_rule(k):
        def step(state, k):
            state = state + jnp.outer(k, k - k @ state) / 64
            return state, k @ state

        return jax.lax.scan(step, jnp.zeros((16, 16)), wide(k))[1]

    k = (1 + wide(normal(32, 16)) / 8).astype(BF16)
    with pytest.warns(UserWarning, match="only for gross errors"):
        assert_matches(delta_rule(k), delta_rule, k)


def test_a_gradient_may_take_its_softmax_from_a_rounded_logsumexp():
    def value_gradient(q, k, weights):
        return jax.grad(lambda v: (jax.nn.softmax(q @ k.T) @ v * weights).sum())(k)

    q, k, weights = (wide(normal(8, 16, seed=seed)) for seed in range(3))
    scores = q * 300 @ k.T
    nudged = np.nextafter(jax.nn.logsumexp(scores, 1, keepdims=True), np.float32(np.inf))
    fused = np.exp(scores - nudged).T @ weights
    tells_apart(fused, fused * 1.01, value_gradient, q * 300, k, weights)


def test_a_float16_result_may_overflow_where_its_bounds_do():
    def layers(x, a, b):
        return chain(x, a, b).astype("float16")

    given = [(wide(normal(32, 32, seed=seed)) * 16).astype("float16") for seed in range(3)]
    with np.errstate(over="ignore"):
        right = layers(*given)
    assert np.isinf(right).any()
    tells_apart(right, np.where(np.isinf(right), 0, right), layers, *given)


@pytest.mark.parametrize("picks", [(0, 2), (0, 4), (2, 4)])
def test_any_two_of_three_tied_experts_are_right(picks):
    def routed(x, router, experts):
        chosen = jax.lax.top_k(x @ router, 2)[1]
        return jax.nn.one_hot(chosen, 5).sum(0)[:, None] * (jnp.tanh(x @ experts) @ experts[0])

    x, router = np.float32([1, 0, 0, 0]), np.float32([[1, -3, 1, -1, 1]] * 4)
    experts = wide(normal(5, 4, 4)) * np.float32([100, 1, 1, 1, 1])[:, None, None]
    each = np.tanh(x @ experts) @ experts[0]
    right = np.isin(range(5), picks)[:, None] * each
    assert_matches(right, routed, x, router, experts)
    for wrong in 1.01 * right, np.isin(range(5), [picks[1], 3])[:, None] * each:
        with pytest.raises(Mismatch, match=r"outside the envelope|further off"):
            assert_matches(wrong, routed, x, router, experts)


def test_a_long_softmax_may_be_summed_in_turn_but_not_be_a_little_off():
    x = np.random.default_rng(0).standard_normal((4, 131072), np.float32)
    in_turn = np.exp(x) / np.cumsum(np.exp(x), 1)[:, -1:]
    tells_apart(in_turn, in_turn * np.float32(1.0005), jax.nn.softmax, x)
