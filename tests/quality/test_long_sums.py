"""One accumulator may take all the terms of a sum of sums. Each element is allowed only its own."""

import jax.numpy as jnp
import numpy as np
import pytest

import oracle
from reference.sparse_conv import sparse_conv_grad

FORMS = {
    "a sum of sums": lambda x: x.sum(1).sum(),
    "masked": lambda x: (x.sum(1) * (x[:, 0] > -9)).sum(),
    "a loop of products": lambda x: sum(row @ np.ones(len(row), np.float32) for row in x),
    "scattered": lambda x: (0 * x[0, :1]).at[np.zeros(len(x), int)].add(x.sum(1))[0],
}


def in_turn(terms):
    return np.asarray(np.cumsum(terms, dtype=np.float32)[-1])


@pytest.mark.parametrize("form", FORMS)
def test_one_accumulator_passes_and_a_lost_term_does_not(form):
    for value in np.linspace(0.1, 1, 7):
        x = np.full((27, 64), value, np.float32)
        oracle.assert_matches(in_turn(x), FORMS[form], x)
    x = np.random.default_rng(0).choice(np.float32([-3, -1, 1, 3]), (32, 1024))
    with pytest.raises(oracle.Mismatch):
        oracle.assert_matches(in_turn(x.ravel()[1:]), FORMS[form], x)


def test_values_beside_a_long_sum_get_none_of_its_allowance():
    def first_few(x):
        return jnp.concatenate([x[:64], x.sum()[None]])[:64].sum()

    x = np.full(16384, 0.3, np.float32)
    with pytest.raises(oracle.Mismatch):
        oracle.assert_matches(np.asarray(x[:64].sum() * 1.0001), first_few, x)


def test_an_accumulator_may_start_from_the_bias():
    x, bias = np.full(64, 0.3, np.float32), np.array(1000, np.float32)
    oracle.assert_matches(in_turn([bias, *x]), lambda x, bias: x @ x**0 + bias, x, bias)


def test_a_scatter_adds_allowance_grows_with_each_rows_own_pairs():
    pairs, channels = 343, 16
    x, w = np.ones((2, 1), np.float32), np.ones((7, 7, 7, 1, channels), np.float32)
    g = np.full((pairs + 1, channels), 0.7, np.float32)
    rulebook = np.arange(pairs + 1, dtype=np.int32), np.arange(pairs + 2, dtype=np.int32)

    def judge(crowded, lone):
        found = np.float32([[in_turn(g[:pairs]) * crowded], [in_turn(g[0]) * lone]])
        oracle.assert_matches(found, lambda *a: sparse_conv_grad(*a)[0], x, w, g, *rulebook)

    judge(1, 1)
    judge(1 + 1e-4, 1)
    with pytest.raises(oracle.Mismatch):
        judge(1, 1 + 1e-5)
