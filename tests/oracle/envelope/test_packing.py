"""Bounds on FP4, FP6, E8M0 and 4-bit integers, and on the words that pack them."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from oracle.declare.tolerances import Tolerance
from oracle.envelope import row_blocks
from oracle.envelope.admission import admits
from oracle.envelope.evaluate import envelope
from oracle.envelope.interval import Interval
from oracle.model.dtypes import DTYPES, E8M0, FP4, every_value

from .values import fuzzy, traced

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def allowed(function, *arrays):
    named = {str(index): x for index, x in enumerate(arrays)}
    graph = traced(
        lambda xs: function(*xs.values()), {n: (x.shape, x.dtype) for n, x in named.items()}
    )
    return envelope(graph, named, Tolerance())["out"]


def admitted(bounds, dtype=np.uint8):
    """For each element, the values of a type of up to 8 bits that pass."""
    values = every_value(np.dtype(dtype))
    shape = Interval.of(bounds).low.shape
    passes = np.stack([admits(bounds, np.full(shape, value)).ravel() for value in values], 1)
    return [set(np.flatnonzero(row).tolist()) for row in passes]


def int4_codes(x):
    return jnp.round(fuzzy(x)).astype(jnp.int32) & 15


PACKERS = {
    "shift_and_or": lambda q: (q[:, 0] | q[:, 1] << 4).astype(jnp.uint8),
    "strided": lambda q: (q[:, ::2] | q[:, 1::2] << 4).astype(jnp.uint8),
    "multiply_and_add": lambda q: (q[:, 0] + 16 * q[:, 1]).astype(jnp.uint8),
    "sum_of_shifts": lambda q: (q << 4 * jnp.arange(2)).sum(1).astype(jnp.uint8),
    "signed_bytes": lambda q: (q.astype(jnp.int8)[:, 1] << 4 | q[:, 0]).astype(jnp.uint8),
    "bitcast": lambda q: q.astype(jnp.uint4).view(jnp.uint8),
}
# Numbers, and the 4-bit codes that rounding may make of each.
ROUNDED = {2.0: {2}, 3.5: {3, 4}, -0.5: {15, 0}, -7.5: {8, 9}}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_byte_may_be_each_possible_pair_and_no_other(pack):
    pairs = list(product(ROUNDED, repeat=2))
    bounds = allowed(lambda x: pack(int4_codes(x)), np.float32(pairs))
    wanted = [{a | b << 4 for a in ROUNDED[low] for b in ROUNDED[high]} for low, high in pairs]
    assert admitted(bounds) == wanted


def test_so_it_is_in_blocks_of_rows(monkeypatch):
    monkeypatch.setattr(row_blocks, "BLOCKS_FROM", 8)
    monkeypatch.setattr(row_blocks, "BLOCK_ELEMENTS", 8)
    x = np.float32([[2, 2]] * 8 + [[2, 3.5]] * 8)
    bounds = allowed(lambda x: PACKERS["strided"](int4_codes(x)), x)
    assert admitted(bounds) == [{0x22}] * 8 + [{0x32, 0x42}] * 8


def test_a_word_of_eight_fields():
    def pack(x):
        return (int4_codes(x) << jnp.arange(0, 32, 4)).sum(keepdims=True)

    bounds = allowed(pack, np.float32([3.5, 2, 2, 2, 2, 2, 2, -0.5]))
    words = [0x02222223, 0x02222224, 0xF2222223, 0xF2222224, 0x02222225, 0x02222233, 0x12222223]
    passes = [admits(bounds, np.uint32([word]).view(np.int32)).item() for word in words]
    assert passes == [True] * 4 + [False] * 3


def test_other_integers_keep_their_intervals():
    bounds = allowed(lambda x: jnp.round(fuzzy(x)).astype(jnp.uint8) << 3, np.float32([2.5]))
    assert admitted(bounds) == [set(range(16, 25))]


def test_fp4_is_packed_low_half_first_with_either_zero_where_the_sign_is_open():
    x = np.float32([[0.5, -6], [2.5, 1], [0, 1.25], [100, -0.1]])
    bounds = allowed(lambda x: fuzzy(x).astype(FP4).view(jnp.uint8), x)
    assert admitted(bounds) == [{0xF1}, {0x24, 0x25}, {0x20, 0x28, 0x30, 0x38}, {0x87}]


def test_fp4_that_is_encoded_by_comparisons():
    def pack(x):
        passed = jnp.abs(x)[..., None] > jnp.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
        return PACKERS["strided"](passed.sum(-1) + jnp.where(jnp.signbit(x), 8, 0))

    bounds = allowed(lambda x: pack(fuzzy(x)), np.float32([[0, -2.5], [1, 6]]))
    assert admitted(bounds) == [{0xC0, 0xC8, 0xD0, 0xD8}, {0x72}]


def test_a_scalar_and_moves_keep_their_choices():
    def pack(x):
        byte = PACKERS["shift_and_or"](int4_codes(x))
        return jnp.concatenate([jnp.pad(byte, 1), byte])[::-1].reshape(2, 2).T[0, 1]

    assert admitted(allowed(pack, np.float32([[2, 3.5]]))) == [{0x32, 0x42}]


def test_unpacking_an_open_byte_gives_back_its_own_fields():
    x = np.float32([0, 2.5, 1, -5])
    bounds = allowed(lambda x: fuzzy(x).astype(FP4).view(jnp.uint8).view(FP4), x)
    assert (bounds.low.tolist(), bounds.high.tolist()) == ([0, 2, 1, -6], [0, 3, 1, -4])


@pytest.mark.parametrize("name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_a_cast_ties_to_even_and_saturates_and_may_make_anything_of_nan(name):
    values = every_value(DTYPES[name]).astype(np.float32)
    grid = values[: len(values) // 2]
    x = np.float32([*(grid[1:] + grid[:-1]) / 2, 1e9, np.inf, np.nan])
    *ties, large, infinite, nan = admitted(allowed(lambda x: x.astype(name), x), DTYPES[name])
    assert ties == [{0, len(grid)}, *({code + code % 2} for code in range(1, len(grid) - 1))]
    assert large == infinite == {len(grid) - 1} and len(nan) == len(values)


def test_e8m0_has_no_sign_bit_and_no_zero():
    x = np.float32([1.5, 3, 4])
    codes = allowed(lambda x: fuzzy(x).astype(E8M0).view(jnp.uint8), x)
    assert admitted(codes) == [{127, 128}, {128, 129}, {129}]
    scales = allowed(
        lambda x: jnp.round(fuzzy(x)).astype(jnp.uint8).view(E8M0), np.float32([127.5])
    )
    assert admitted(scales, E8M0) == [{127, 128}]
    assert admitted(allowed(lambda x: x.astype(E8M0), np.float32([0])), E8M0) == [{0, 255}]


ON_4_BITS = {
    "arithmetic": lambda a, b: a * b - a + -b,
    "logic": lambda a, b: ~a & b | a ^ b,
    "shift_left": lax.shift_left,
    "shift_right_logical": lax.shift_right_logical,
    "shift_right_arithmetic": lax.shift_right_arithmetic,
    "clz": lambda a, b: lax.clz(a),
    "max": lambda a, b: jnp.where(a < b, a, b).max(0),
    "dot": lambda a, b: a.astype(jnp.int32) @ b.astype(jnp.int32),
    "casts": lambda a, b: a.astype(jnp.int4).astype(jnp.uint4).astype(jnp.bfloat16),
    "pack": lambda a, b: b.view(jnp.int32),
    "unpack": lambda a, b: (a.astype(jnp.int16) * 1001).view(a.dtype),
}


@pytest.mark.parametrize("name", ["int4", "uint4"])
@pytest.mark.parametrize("function", ON_4_BITS.values(), ids=ON_4_BITS)
def test_4_bit_integers_are_worked_as_jax_works_them(function, name):
    a, b = np.meshgrid(*2 * [every_value(DTYPES[name])], indexing="ij")
    wanted = np.asarray(function(jnp.asarray(a), jnp.asarray(b)))
    assert Interval.of(allowed(function, a, b)).low.tolist() == wanted.astype(float).tolist()
    floats = a.astype(np.float32), b.astype(np.float32)
    bounds = allowed(lambda *xs: function(*(fuzzy(x).astype(name) for x in xs)), *floats)
    assert admits(bounds, wanted).all()
