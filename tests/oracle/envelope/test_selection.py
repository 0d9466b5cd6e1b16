"""A kernel's choice among near ties is followed, and any other wrong choice is named."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from oracle import DeclarationError
from oracle.declare.tolerances import Tolerance
from oracle.envelope.evaluate import envelope
from oracle.envelope.interval import Interval
from oracle.envelope.selection import follow
from oracle.model.names import cotangent_key

from .values import traced

X = np.array([[1, 5, 3, 3, 0], [2, 2, 2, 7, 9]], np.float32)

TOP_TWO = {
    "top_k": lambda x: lax.top_k(x * 1.1, 2)[1],
    "argsort": lambda x: jnp.argsort(-x)[:, :2],
    "descending": lambda x: jnp.argsort(x, descending=True)[:, :2].astype(jnp.int16),
    "reversed": lambda x: jnp.argsort(x.T, axis=0)[::-1][:2].T,
}


def followed(function, chosen, ordered=True, grad=()):
    graph = traced(lambda named: function(named["x"]), {"x": (X.shape, X.dtype)}, grad)
    bounds = partial(envelope, inputs={"x": X}, tolerance=Tolerance())
    return follow(graph, bounds, "picks", np.array(chosen), ordered)


@pytest.mark.parametrize("name", TOP_TWO)
def test_choices(name):
    def judged(chosen, ordered=True):
        found = followed(lambda x: {"picks": TOP_TWO[name](x)}, chosen, ordered)
        if isinstance(found, str):
            return found
        return envelope(found, {"x": X}, Tolerance())["picks"].tolist()

    for right in [[1, 2], [4, 3]], [[1, 3], [4, 3]]:
        assert judged(right) == right
    assert judged([[3, 1], [3, 4]], ordered=False) == [[3, 1], [3, 4]]
    assert "must come" in judged([[3, 1], [4, 3]])
    assert "picks[1, 1] is 0" in judged([[1, 2], [4, 0]], ordered=False)
    assert "twice" in judged([[1, 1], [4, 3]])
    assert "5 to choose from" in judged([[1, 5], [4, 3]])


def test_argmin_may_take_any_of_a_tie():
    def lowest(x):
        return {"picks": x.argmin(1, keepdims=True)}

    assert not isinstance(followed(lowest, [[4], [2]]), str)
    assert "4 must come before it" in followed(lowest, [[0], [2]])


def test_what_depends_on_the_choice_follows_it():
    def top(x):
        return dict(zip(["values", "picks"], lax.top_k(x, 2), strict=True))

    graph = followed(top, [[3, 1], [4, 3]], ordered=False, grad=["x"])
    cotangent = np.array([[10, 20], [30, 40]], np.float32)
    found = envelope(graph, {"x": X, cotangent_key("values"): cotangent}, Tolerance())
    assert found["values"].tolist() == [[3, 5], [9, 7]]
    gradient = Interval.of(found["grad:x"])
    assert gradient.low.tolist() == gradient.high.tolist() == [[0, 20, 0, 10, 0], [0, 0, 0, 40, 30]]


def test_other_outputs_are_no_selection():
    with pytest.raises(DeclarationError, match="as it comes from"):
        followed(lambda x: {"picks": x.argmax(1) + 1}, [2, 5])
    with pytest.raises(DeclarationError, match="as it comes from"):
        followed(lambda x: {"picks": jnp.lexsort((x, x > 2))}, np.zeros((2, 5)))


def test_every_copy_of_a_choice_counts():
    def twice(x):
        return {"picks": jnp.broadcast_to(x.argmax(1)[:, None], (2, 2))}

    assert "another copy" in followed(twice, [[0, 1], [4, 4]])
