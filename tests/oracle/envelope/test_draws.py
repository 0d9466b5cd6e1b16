"""Reading a kernel's draws from its result, and the tests of many calls' draws."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from oracle import Mismatch, assert_matches
from oracle.envelope.draws.base import Event
from oracle.envelope.draws.statistics import findings_in
from oracle.errors import DeclarationError, OracleError
from oracle.matches import expected_of

pytestmark = pytest.mark.filterwarnings("ignore:the reference draws random numbers")

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(6, 20)).astype(np.float32)
KEPT = np.random.default_rng(1).random(X.shape) < 0.5


def dropped(x, key=KEY):
    return jnp.where(jax.random.bernoulli(key, 0.5, x.shape), 2 * x, 0)


def in_a_scan(x):
    def turn(key, row):
        key, own = jax.random.split(key)
        return key, dropped(row, own)

    return jax.lax.scan(turn, KEY, x)[1]


def in_a_while_loop(x):
    return jax.lax.while_loop(lambda y: y[0, 0] > 9, dropped, x)


@pytest.mark.parametrize(
    "reference",
    [
        dropped,
        in_a_scan,
        lambda x: jax.vmap(dropped)(x, jax.random.split(KEY, len(x))),
        lambda x: 2 * x * (jax.random.randint(KEY, x.shape, 3, 7) < 5),
        lambda x: 2 * x * (jax.random.bits(KEY, x.shape) & 1),
    ],
)
def test_any_mask_is_possible_and_its_chance_is_found(reference):
    assert_matches(2 * X * KEPT, reference, X)
    with pytest.raises(Mismatch, match="possible under no draw"):
        assert_matches(X * KEPT, reference, X)
    (coins,) = expected_of(reference, [X], None, {}).draws
    (event,) = coins.events()
    assert len(event.low) == X.size
    assert (event.low <= 0.5).all() and (event.high >= 0.5).all()
    assert (event.high - event.low).max() < 2**-12


def test_one_draw_for_a_row_must_decide_all_of_it():
    def by_row(x):
        return 2 * x * jax.random.bernoulli(KEY, 0.5, (len(x), 1))

    assert_matches(2 * X * KEPT[:, :1], by_row, X)
    with pytest.raises(Mismatch, match="with which they share one draw"):
        assert_matches(2 * X * KEPT, by_row, X)


def test_one_result_is_said_to_show_no_frequencies():
    with pytest.warns(UserWarning, match="only shows that it is a possible one"):
        assert_matches(2 * X * KEPT, dropped, X)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: dropped(x).cumsum(1), "no output shows"),
        (lambda x: dropped(dropped(x), jax.random.key(1)), "no output shows"),
        (lambda x: x + jax.random.normal(KEY, x.shape), "two outcomes"),
        (in_a_while_loop, "while_loop"),
    ],
)
def test_draws_that_cannot_be_judged_are_an_error(reference, message):
    with pytest.raises(DeclarationError, match=message):
        assert_matches(X + 0.5, reference, X)


def test_coins_whose_ends_are_undefined_are_not_passed_untested():
    (coins,) = expected_of(lambda x: x * (jax.random.normal(KEY, x.shape) > 0), [X], None, {}).draws
    with pytest.raises(DeclarationError, match="two outcomes"):
        _ = coins.telling


def by_choice(x):
    keys = jax.random.split(KEY, len(x))
    return jax.vmap(lambda key, row: jax.random.choice(key, len(row), p=jnp.exp(row)))(keys, x)


def by_running_sum(x):
    return (jax.nn.softmax(x).cumsum(1) > jax.random.uniform(KEY, (len(x), 1))).argmax(1)


@pytest.mark.parametrize(
    "reference", [lambda x: jax.random.categorical(KEY, x), by_choice, by_running_sum]
)
def test_a_sampler_s_chances_are_the_softmax(reference):
    (picks,) = expected_of(reference, [X], None, {}).draws
    chances = np.asarray(jax.nn.softmax(X))
    for event in picks.events():
        np.testing.assert_allclose(event.low, chances.sum(1, where=event.outcomes), atol=1e-5)
        np.testing.assert_allclose(event.high, event.low, atol=1e-5)


def test_the_k_th_token_is_surely_kept_although_its_logit_is_rounded():
    def top_k(x, k):
        x = x / 0.7
        least = x.sort(descending=True)[0].gather(1, k[:, None] - 1)
        return x.masked_fill(x < least, -torch.inf).softmax(-1).multinomial(1)

    torch = pytest.importorskip("torch")
    (picks,) = expected_of(top_k, [torch.tensor(X), torch.full([len(X)], 2)], None, {}).draws
    (last,) = (event for event in picks.events() if "least likely" in event.text)
    assert (last.outcomes.argmax(1) == np.argsort(-X)[:, 1]).all() and (last.low > 0).all()


def test_a_subnormal_s_draw_counts_under_a_clamped_logarithm():
    def to_fp8(x):
        step = jnp.exp2(jnp.floor(jnp.log2(jnp.maximum(abs(x), 2**-6))) - 3)
        steps = jnp.floor(x / step + jax.random.uniform(KEY, x.shape))
        return (steps * step).astype(jnp.float8_e4m3fn)

    (coins,) = expected_of(to_fp8, [np.float32([0.3, 2.5, 7.75]) * 2**-9], None, {}).draws
    np.testing.assert_allclose(coins.events()[0].low, [0.7, 0.5, 0.25], atol=1e-3)


@pytest.mark.parametrize("pack", [lambda x: x[::2] | x[1::2] << 4, lambda x: x[::2] * 16 + x[1::2]])
def test_each_half_of_a_byte_shows_its_own_draw(pack):
    def packed(x):
        return pack(jnp.floor(x + jax.random.uniform(KEY, x.shape)).astype(jnp.uint8))

    x = np.float32([0.25, 14.5, 7.75, 3.5])
    assert_matches(pack(np.uint8([1, 14, 7, 4])), packed, x)
    with pytest.raises(Mismatch, match="half bytes"):
        assert_matches(pack(np.uint8([1, 13, 7, 4])), packed, x)
    (coins,) = expected_of(packed, [x], None, {}).draws
    np.testing.assert_allclose(coins.events()[0].low, 1 - x % 1, atol=1e-3)


class Coins(SimpleNamespace):
    __hash__ = object.__hash__


def least_log_chance(happened, chances):
    """Of all that the tests find in some calls' coins, allowing for how many tests there are."""
    event = Event("", np.broadcast_to([False, True], (len(chances), 2)), chances, chances, True)
    coins = Coins(telling=np.ones(len(chances), bool), events=lambda: [event])
    found = [x.log_chance for x in findings_in([{coins: x} for x in happened.astype(int)], 0)]
    return min(found) + math.log(len(found))


@pytest.mark.parametrize(("calls", "size"), [(8, 3), (16, 40), (64, 300)])
def test_right_draws_look_unlikely_no_more_often_than_is_stated(calls, size):
    rng = np.random.default_rng(size)
    chances = rng.random(size) ** 3
    found = [least_log_chance(rng.random((calls, size)) < chances, chances) for _ in range(300)]
    for level in 0.5, 0.1, 0.01:
        assert np.mean(np.array(found) < math.log(level)) <= level


def test_the_bound_on_a_count_is_above_the_binomial_tail_and_near_it():
    happened = np.random.default_rng(0).random((64, 1024)) < 0.48
    exact = stats.binom.logcdf(happened.sum(), happened.size, 0.5)
    assert exact < least_log_chance(happened, np.full(1024, 0.5)) < exact + 8


def test_all_that_tie_for_the_k_th_place_may_count_towards_a_top_p():
    def both(x):
        values, tokens = jax.lax.top_k(x, 2)
        is_kept = (chances := jax.nn.softmax(values)).cumsum() - chances <= 0.6
        return tokens[jax.random.categorical(KEY, jnp.where(is_kept, values, -jnp.inf))]

    tied, untied = np.log(np.float32([[4, 2, 2, 1], [4, 2, 1.9, 1]]))
    assert_matches(np.int32(2), both, tied)
    for token, x in (3, tied), (1, untied):
        with pytest.raises(Mismatch, match="possible under no draw"):
            assert_matches(np.int32(token), both, x)


def test_a_mask_that_rounding_leaves_open_may_pick_the_tokens_to_write():
    def top_p(x, is_counted=False):
        chances, order = x.sort(descending=True)
        mask, out = chances.cumsum(0) <= 0.5, torch.zeros_like(x)
        with torch.no_grad():
            out[order[mask]] = x[kept := order[mask]]
        return (out * (len(kept) if is_counted else 1)).multinomial(1)

    torch = pytest.importorskip("torch")
    x = torch.linspace(2, 1, 2**15) / (1.5 * 2**15)
    assert_matches(np.array([13000]), top_p, x)
    with pytest.raises(Mismatch, match="possible under no draw"):
        assert_matches(np.array([14000]), top_p, x)
    with pytest.raises(OracleError, match="rounding decides"):
        assert_matches(np.array([13000]), top_p, x, is_counted=True)
