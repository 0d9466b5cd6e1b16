"""The noise model's runs come out alike in each library, whole or in pieces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from oracle import machine
from oracle.declare.tolerances import Tolerance
from oracle.envelope.admission import admits
from oracle.envelope.depth import depth_of
from oracle.envelope.evaluate import true_values
from oracle.envelope.noise import libraries, loops, steps
from oracle.envelope.noise.libraries import Library, Torch
from oracle.envelope.noise.runs import as_bounds, spreads
from oracle.envelope.noise.spread import Spread
from oracle.errors import TooLarge
from oracle.model.names import cotangent_key

from .test_rules import DIFFERENTIABLE, STEPWISE, graph_and_jax
from .values import BF16, traced

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def attention(x, y):
    q, k = x.astype("float32"), y.astype("float32")
    scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), q @ k.mT / 4, -jnp.inf)
    return (jax.nn.softmax(scores) @ k).astype(x.dtype)


def recurrence(x, y):
    def step(state, token):
        k, v = token
        state = state * jnp.exp(-v[0] * v[0]) + jnp.outer(k / 8, v - k @ state / 8)
        return state, k @ state

    def head(*tokens):
        return lax.scan(step, jnp.zeros((x.shape[2],) * 2), tokens)[1]

    return jax.vmap(head)(x.astype("float32"), y.astype("float32")).astype(x.dtype)


def convolution(x, y):
    filters = y[0, :24, None].astype("float32")
    return lax.conv(x.astype("float32").mT, jnp.tile(filters.mT, 5), (1,), "SAME").astype(x.dtype)


def library_named(name, *limits):
    if name == "numpy":
        return Library(np, *limits)
    if name == "cupy":
        return libraries.CuPy(pytest.importorskip("cupy"), *limits)
    return Torch(pytest.importorskip("torch"), *limits, device=name)


ON_A_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cupy")]


def case_of(function, shape, dtype, gradients=True):
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(shape).astype(dtype) for name in "xy"}
    graph, run = graph_and_jax(function, inputs, gradients)
    for name in (name for name in graph.outputs if name in graph.cotangents):
        own, dtype = graph.cotangents[name]
        inputs[cotangent_key(name)] = rng.standard_normal(own).astype(dtype)
    return graph, inputs, run


@pytest.mark.parametrize("library", ["numpy", "cpu", *ON_A_GPU])
@pytest.mark.parametrize("name", [*DIFFERENTIABLE, *STEPWISE])
def test_each_primitives_centre_is_its_true_value(name, library):
    function = {**DIFFERENTIABLE, **STEPWISE}[name]
    graph, inputs, _ = case_of(function, (3, 5), np.float32, name in DIFFERENTIABLE)
    if depth_of(graph).bars_noise:
        assert name == "while and switch"
        return
    true = true_values(graph, inputs)
    for limits in (2**20, 2**20), (4, 4):
        found = spreads(graph, inputs, Tolerance(), library=library_named(library, *limits))
        for output, own in found.items():
            if isinstance(own, Spread) and own.dtype == np.float32:
                assert own.centre == pytest.approx(true[output], 1e-5, 1e-6, nan_ok=True), output
            else:
                allowed = as_bounds(own)
                assert admits(allowed, true[output].astype(graph.outputs[output].dtype)).all()


@pytest.mark.parametrize("library", ["numpy", "cpu", *ON_A_GPU])
@pytest.mark.parametrize("function", [attention, recurrence, convolution])
def test_pieces_and_libraries_give_the_spread_of_the_whole(function, library):
    graph, inputs, _ = case_of(function, (2, 150, 16), BF16)
    whole = spreads(graph, inputs, Tolerance(), library=Library())
    cut = spreads(graph, inputs, Tolerance(), library=library_named(library, 5000, 5000))
    again = spreads(graph, inputs, Tolerance(), library=library_named(library, 5000, 5000))
    for name, own in whole.items():
        assert cut[name].centre == pytest.approx(own.centre, 1e-9, 1e-9)
        assert np.median(cut[name].sigma / own.sigma) == pytest.approx(1, abs=0.05)
        assert np.array_equal(cut[name].sigma, again[name].sigma)


@pytest.mark.parametrize("function", [attention, recurrence])
def test_no_value_is_held_that_is_larger_than_a_piece(function, monkeypatch):
    graph, inputs, _ = case_of(function, (1, 1024, 4), BF16)
    sizes, step_for = [], steps.step_for

    def watched(library, node):
        def step(*arguments):
            result = step_for(library, node)(*arguments)
            sizes.append(result[0].size)
            return result

        return step

    monkeypatch.setattr(loops, "step_for", watched)
    spreads(graph, inputs, Tolerance(), library=Library(np, 8192, 8192))
    assert graph.largest > 8192 >= max(sizes) > 2048


def test_a_batch_of_images_is_cut_to_fit_the_memory_and_one_as_large_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2**23)
    batch, single = (
        case_of(convolution, x, BF16, False)[:2] for x in [(256, 64, 4), (1, 16384, 4)]
    )
    (found,) = spreads(*batch, Tolerance(), library=Library(np, 8192, 8192)).values()
    assert found.centre.shape == (256, 24, 64)
    with pytest.raises(TooLarge, match="too much of the memory"):
        spreads(*single, Tolerance(), library=Library(np, 8192, 8192))


def test_a_longer_loop_makes_no_larger_graph():
    def nodes(tokens):
        types = dict.fromkeys("xy", ((1, tokens, 4), BF16))
        return len(traced(lambda named: recurrence(**named), types, ["x"]).every_node)

    assert nodes(8) == nodes(100_000)
