"""A graph that is run in row blocks gives what it gives whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from oracle.declare.tolerances import Tolerance
from oracle.envelope import row_blocks
from oracle.envelope.evaluate import envelope
from oracle.envelope.interval import Interval
from oracle.model.names import cotangent_key

from .values import traced

FUNCTIONS = {
    "norms": lambda x, w: (
        jax.nn.standardize(x, algorithm="stable") * w,
        jax.nn.standardize(x, 0, algorithm="stable"),
        jax.nn.softmax(x / jnp.abs(x).max()),
    ),
    "moves": lambda x, w: (
        jnp.concatenate([x[:, :3], jnp.pad(x, ((0, 0), (1, 2)))[:, ::-1]], 1) * 3,
        (x.reshape(-1, 4) * 1.1).reshape(1, 6, 12).max(2),
        jnp.stack(jnp.split(x * w, 2, 1), -1),
        (x * 1.1)[1:] + (x * 1.1)[::-1][1:] + jnp.arange(5)[:, None],
        jnp.tile(x * 1.1, (2, 1)).T,
    ),
    "products": lambda x, w: (jnp.einsum("ij,ij->i", x, x * w), x @ w, x.T @ x, x.cumsum(0)),
    "indices": lambda x, w: (
        lax.top_k(x * w, 3)[0],
        jnp.take_along_axis(x, jnp.argsort(x * w), 1),
        w[(x > 0).astype(int)] * x,
        jnp.sort(x * 1.1, 0),
    ),
}


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_row_blocks_change_nothing(name, dtype, monkeypatch):
    types = {"x": ((6, 12), np.dtype(dtype)), "w": ((12,), np.dtype(dtype))}
    graph = traced(lambda named: FUNCTIONS[name](**named), types, ["x", "w"])
    types |= {cotangent_key(output): own for output, own in graph.cotangents.items()}
    rng = np.random.default_rng(0)
    inputs = {key: rng.standard_normal(shape).astype(own) for key, (shape, own) in types.items()}
    whole = envelope(graph, inputs, Tolerance())

    cut = []
    monkeypatch.setattr(row_blocks, "BLOCKS_FROM", 16)
    monkeypatch.setattr(row_blocks, "BLOCK_ELEMENTS", 56)
    monkeypatch.setattr(row_blocks, "LEAST_COLUMNS", 5)
    put = row_blocks._Assembled.put
    monkeypatch.setattr(row_blocks._Assembled, "put", lambda *args: cut.append(put(*args)))
    for output, value in envelope(graph, inputs, Tolerance()).items():
        found, wanted = Interval.of(value), Interval.of(whole[output])
        np.testing.assert_allclose([found.low, found.high], [wanted.low, wanted.high], rtol=1e-12)
    assert cut
