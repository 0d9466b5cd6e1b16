"""The noise model's spread is as wide as the errors that right kernels really make."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oracle.declare.tolerances import Tolerance
from oracle.envelope.noise.runs import spreads

from .values import BF16, traced

SOFTMAXES = {
    "divided": jax.nn.softmax,
    "by its logsumexp": lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True)),
    "with a sink": lambda s: jax.nn.softmax(jnp.pad(s - 1, ((0, 0), (0, 1))))[:, :-1],
}


def normal(*shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def spreads_off(got, function, *arrays):
    """A result's error over the samples' own, before any widening, in root mean square."""
    named = {str(index): x for index, x in enumerate(arrays)}
    graph = traced(
        lambda xs: function(*(x.astype("float32") for x in xs.values())).astype(arrays[0].dtype),
        {name: (x.shape, x.dtype) for name, x in named.items()},
    )
    own = spreads(graph, named, Tolerance())["out"]
    return np.linalg.norm(got - own.centre) / np.linalg.norm(own.spread)


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
@pytest.mark.parametrize("form", SOFTMAXES)
def test_the_backward_pass_may_take_the_softmaxs_sum_from_the_output(form, dtype):
    """An offset that the values share cancels in dp, and its rounding in the output does not."""

    def query_gradient(q, k, v, cotangent):
        return jax.vjp(lambda q: SOFTMAXES[form](q @ k.T / 4) @ v, q)[1](cotangent)[0]

    q, k, v = normal(80, 16, seed=0) / 8, normal(4, 16, seed=1), normal(4, 16, seed=2) + 200
    k[:, 0] = 8
    cotangent = np.hstack([half := normal(80, 8, seed=3), -half])
    arrays = [x.astype(dtype) for x in (q, k, v, cotangent)]
    q, k, v, cotangent = (x.astype(np.float32) for x in arrays)
    p = np.asarray(SOFTMAXES[form](q @ k.T / 4))
    total = ((p @ v).astype(dtype) * cotangent).sum(-1, keepdims=True)
    fused = p * (cotangent @ v.T - total) @ k / 4
    least = 0.02 if dtype is np.float32 else 0.5  # float32 steps get 16 roundings' worth
    assert least < spreads_off(fused, query_gradient, *arrays) < 1.5


def test_scaled_queries_round_alike_whatever_their_sign_and_exponent():
    """So where all are powers of two, their rounding changes the scale of every score."""

    def attention(q, k, v):
        return jax.nn.softmax(q @ k.T / 32**0.5) @ v

    row = np.outer([1, -1], 2.0 ** np.arange(-8, 8)).reshape(32).astype(np.float32)
    q, k = np.tile(row, (4, 1)), np.outer([0, -2], 1 / row)
    v = np.outer([0, 1], normal(32, seed=0))  # so the result is the lesser key's small weight
    q, k, v = (x.astype(BF16) for x in (q, k, v))
    scaled = (q.astype(np.float32) * np.float32(np.log2(np.e) / 32**0.5)).astype(BF16)
    scores = scaled.astype(np.float32) @ k.astype(np.float32).T * np.log(2)
    fused = np.asarray(jax.nn.softmax(scores)) @ v.astype(np.float32)
    assert 1 < spreads_off(fused, attention, q, k, v) < 3  # this scale rounds by 1.9σ


@pytest.mark.parametrize("form", SOFTMAXES)
def test_a_softmaxs_saved_output_may_be_subnormal_where_its_exp_is_not(form):
    def gradient(x, cotangent):
        return jax.vjp(SOFTMAXES[form], x)[1](cotangent)[0][:, 64:]

    x = normal(8, 320, seed=0) / 4 - 8 * (np.arange(320) >= 64)  # 64 large weights, then small ones
    arrays = [own.astype(np.float16) for own in (x, 1024 * normal(8, 320, seed=1))]
    x, cotangent = (x.astype(np.float32) for x in arrays)
    p = np.asarray(SOFTMAXES[form](x)).astype(np.float16).astype(np.float32)
    from_the_output = p * (cotangent - (p * cotangent).sum(-1, keepdims=True))
    assert 0.3 < spreads_off(from_the_output[:, 64:], gradient, *arrays) < 1


def test_attention_may_divide_by_the_softmaxs_sum_before_its_product():
    def attention(q, k, v):
        scores = q @ k.T
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        return weights @ v / weights.sum(-1, keepdims=True)

    arrays = normal(4, 16, seed=0) / 16, normal(2**17, 16, seed=1), normal(2**17, 16, seed=2)
    arrays = [x.astype(np.float16) for x in arrays]
    q, k, v = (x.astype(np.float32) for x in arrays)
    eager = np.asarray(jax.nn.softmax(q @ k.T)).astype(np.float16).astype(np.float32) @ v
    assert 0.3 < spreads_off(eager, attention, *arrays) < 1


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_values_that_round_to_one_number_may_lose_their_difference(dtype):
    def layers(x, w0, w1):
        return (x @ w0).astype(dtype).astype(np.float32) @ w1

    arrays = [[103, 102]], [[237, 238], [239, 238]], [[-1], [1]]  # 48,790 less 48,789
    arrays = [np.array(x, np.float32) for x in arrays]
    assert layers(*arrays) == 0
    assert 0.3 < spreads_off(0, layers, *(x.astype(dtype) for x in arrays)) < 2
