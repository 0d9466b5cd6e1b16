"""Functions that JAX's releases trace differently. Under each, the envelope must fit the usual
kernel and refuse a wrong one.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special as scipy
from jax import lax
from jax.scipy import special

from oracle.declare.tolerances import Tolerance
from oracle.envelope.admission import admits
from oracle.envelope.evaluate import envelope
from oracle.model.names import cotangent_key

from .values import traced

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WIDE = np.linspace(-30, 30, 160, dtype=np.float32)
UNIT = np.linspace(0, 1, 33, dtype=np.float32)[1:-1]
KNOTS, HEIGHTS = np.float32([-20, -1, 2, 25]), np.float32([3, -2, 5, 4])
ROOT_2, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def cdf(x):
    return (1 + scipy.erf(x / ROOT_2)) / 2


def pdf(x):
    return np.exp(-x * x / 2) / (ROOT_2 * ROOT_PI)


# The reference, where it is tried, and a float32 kernel for its value and for its slope.
FUNCTIONS = {
    "gelu": (
        lambda x: jax.nn.gelu(x, approximate=False),
        WIDE, lambda x: x * cdf(x), lambda x: cdf(x) + x * pdf(x),
    ),
    "polyval": (
        lambda x: jnp.polyval(HEIGHTS, x),
        WIDE, lambda x: np.polyval(HEIGHTS, x), lambda x: (9 * x - 4) * x + 5,
    ),
    "interp": (
        lambda x: jnp.interp(x, KNOTS, HEIGHTS),
        WIDE, lambda x: np.interp(x, KNOTS, HEIGHTS),
        lambda x: np.r_[0, np.diff(HEIGHTS) / np.diff(KNOTS), 0][np.searchsorted(KNOTS, x)],
    ),
    "ldexp": (lambda x: jnp.ldexp(x, 3), WIDE, lambda x: 8 * x, lambda x: 8 + 0 * x),
    "elu": (
        jax.nn.elu,
        WIDE, lambda x: np.where(x > 0, x, np.exp(x) - 1), lambda x: np.minimum(np.expm1(x), 0) + 1,
    ),
    "soft_sign": (
        jax.nn.soft_sign,
        WIDE, lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) - abs(x) / (1 + abs(x)) ** 2,
    ),
    "ndtr": (special.ndtr, WIDE, cdf, pdf),
    "log_ndtr": (
        special.log_ndtr,
        np.r_[-11 - 20 * UNIT, 6 * UNIT - 3], scipy.log_ndtr,
        lambda x: ROOT_2 / ROOT_PI / scipy.erfcx(-np.float64(x) / ROOT_2),
    ),
    "erfcx": (
        special.erfcx,
        10 + 20 * UNIT, scipy.erfcx, lambda x: 2 * x * scipy.erfcx(x) - 2 / ROOT_PI,
    ),
    "logit": (special.logit, UNIT, lambda x: np.log(x / (1 - x)), lambda x: 1 / (x - x * x)),
    "gamma": (special.gamma, 8 * UNIT, scipy.gamma, lambda x: scipy.gamma(x) * scipy.digamma(x)),
}  # fmt: skip


def allowed(function, x, grad=(), **options):
    graph = traced(lambda named: function(named["x"]), {"x": (x.shape, x.dtype)}, grad, **options)
    return envelope(graph, {"x": x, cotangent_key("out"): np.ones_like(x)}, Tolerance())


def slope_of(function):
    return jax.grad(lambda x: function(x).sum())


def assert_fits(bounds, right):
    right = np.float32(right)
    assert admits(bounds, right).all()
    assert not admits(bounds, right * 1.01)[abs(right) > abs(right).max() / 10].any()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("may_loop", [True, False], ids=["jit", "no jit"])
def test_the_usual_value_and_slope_pass_and_others_do_not(name, may_loop):
    function, x, value, slope = FUNCTIONS[name]
    found = allowed(function, x, ["x"], may_loop=may_loop)
    assert_fits(found["out"], value(x))
    assert_fits(found["grad:x"], slope(x))
    assert_fits(allowed(slope_of(function), x, may_loop=may_loop)["out"], slope(x))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.maximum(x, 0), lambda x: -jnp.minimum(0, -x), lambda x: jnp.clip(x, 0, 2)],
    ids=["maximum", "minimum", "clip"],
)
def test_a_gradient_of_the_references_own_may_take_either_side_of_a_tie(function):
    bounds = allowed(slope_of(function), np.float32([-1, 0, 1]))["out"]
    assert admits(bounds, np.float32([0, 0, 1])).all()
    assert admits(bounds, np.float32([0, 1, 1])).all()
    assert not admits(bounds, np.float32([0.5, 2.5, 0.5])).any()


def test_a_function_may_be_computed_again_for_only_one_of_its_results():
    bounds = allowed(jax.checkpoint(jax.nn.soft_sign), UNIT, ["x"])["grad:x"]
    assert_fits(bounds, 1 / (1 + UNIT) ** 2)


def test_a_rewritten_primitive_keeps_float64():
    x = UNIT.astype(np.float64) / 3
    bounds = allowed(lambda x: jnp.polyval(np.float64(HEIGHTS), x), x)["out"]
    assert admits(bounds, np.polyval(HEIGHTS, x)).all()
    assert not admits(bounds, np.polyval(HEIGHTS, x) * (1 + 1e-10)).any()


def test_a_rewritten_primitive_keeps_the_references_line():
    def reference(named):
        return lax.ragged_dot(named["x"], named["x"][None], np.int32([2]))

    graph = traced(reference, {"x": ((2, 2), np.dtype(np.float32))})
    line = reference.__code__.co_firstlineno + 1
    assert graph.outputs["out"].source.endswith(f"test_jax_releases.py:{line}")


def test_a_function_of_ones_own_is_not_taken_for_its_namesake_in_jax():
    @jax.custom_jvp
    def _logit(x):
        return -x

    _logit.defjvps(lambda tangent, value, x: -tangent)
    assert admits(allowed(_logit, UNIT)["out"], -UNIT).all()


def test_an_exp_that_the_output_needs_stays_tight_beside_an_expm1():
    x = np.float32([-20])
    bounds = allowed(lambda x: jnp.exp(x) * jnp.expm1(x), x, ["x"])["out"]
    assert_fits(bounds, -np.exp(x))


NEW_IN_LAX = {
    "fma": (3, lambda x, y, z: x * y + z),
    "fmuladd": (3, lambda x, y, z: x * y + z),
    "exp2m1": (1, lambda x: 2**x - 1),
    "log2p1": (1, lambda x: np.log2(1 + x)),
    "sinpi": (1, lambda x: np.sin(np.pi * x)),
    "cospi": (1, lambda x: np.cos(np.pi * x)),
    "tanpi": (1, lambda x: np.tan(np.pi * x)),
    "asinpi": (1, lambda x: np.arcsin(x) / np.pi),
    "acospi": (1, lambda x: np.arccos(x) / np.pi),
    "atanpi": (1, lambda x: np.arctan(x) / np.pi),
    "atan2pi": (2, lambda y, x: np.arctan2(y, x) / np.pi),
}


@pytest.mark.parametrize("name", NEW_IN_LAX)
def test_a_primitive_that_only_later_releases_have(name):
    if not hasattr(lax, name):
        pytest.skip(f"JAX {jax.__version__} has no {name}")
    (count, kernel), x = NEW_IN_LAX[name], UNIT * 0.4
    bounds = allowed(lambda x: getattr(lax, name)(*(x + n for n in range(count))), x)["out"]
    assert_fits(bounds, kernel(*(x + n for n in range(count))))
