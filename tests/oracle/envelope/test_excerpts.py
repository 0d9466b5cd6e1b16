"""Taking rows first changes no value, and leaves no huge one."""

import jax.numpy as jnp
import numpy as np
import pytest

from oracle.envelope.evaluate import true_values
from oracle.envelope.excerpts import with_excerpts
from oracle.graph.tracing import trace

RNG = np.random.default_rng(0)
ARRAYS = {
    "w": RNG.standard_normal((40, 4, 6)).astype(np.float16),
    "scale": RNG.standard_normal((40, 2)).astype(np.float32),
    "rows": np.int32([39, 0, -2, 7, 7]),
    "x": RNG.standard_normal(40).astype(np.float32),
}


def scaled(w, scale):
    return (w.astype(np.float32).reshape(40, 2, 12) * scale[..., None]).reshape(40, 4, 6)


SHRUNK = {
    "one": lambda w, scale, **_: scaled(w, scale)[17].T,
    "a stretch": lambda w, scale, **_: scaled(w, scale)[3:20:5][1:],
    "gathered": lambda w, scale, rows, **_: scaled(w, scale)[rows[1:]],
    "gathered twice": lambda w, rows, **_: w[rows].astype(np.float32)[rows[1:3] % 5],
    "swapped": lambda w, **_: jnp.exp(w.swapaxes(1, 2) + jnp.arange(4, dtype=w.dtype))[5],
}
WHOLE = {
    "a loss": lambda w, **_: w.sum((1, 2)).mean(),
    "rows mixed": lambda w, **_: w.swapaxes(0, 1)[1],
    "rows merged": lambda w, **_: w.reshape(20, 48)[3],
    "rows reversed": lambda w, **_: w[::-1][3],
    "summed first": lambda w, **_: jnp.cumsum(w, 0)[5],
    "chosen by a float": lambda w, x, **_: w[jnp.argsort(x)[:3]],
    "filled": lambda w, rows, **_: jnp.take(w * 2, rows + 1, 0, mode="fill"),
}


@pytest.mark.parametrize("name", [*SHRUNK, *WHOLE])
def test_the_values_stay_and_only_what_is_taken_is_held(name):
    types = {n: (x.shape, x.dtype) for n, x in ARRAYS.items()}
    graph = trace(lambda arrays: (SHRUNK | WHOLE)[name](**arrays), types)
    smaller = with_excerpts(graph, {"w"})
    np.testing.assert_array_equal(*(true_values(x, ARRAYS)["out"] for x in (graph, smaller)))
    assert (smaller.largest < ARRAYS["w"].size / 4) == (name in SHRUNK)
