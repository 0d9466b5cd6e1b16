"""Families of values and of indices, each aimed at a kind of fault. See `FAMILIES`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from oracle.declare.inputs import Array
from oracle.model.dtypes import (
    DTYPES,
    E8M0,
    bit_width,
    every_value,
    float_format,
    has_nan,
    integer_limits,
    is_float,
    is_sub_byte,
)

from .headroom import largest_exponent

Shape = tuple[int, ...]
MOSTLY = {"mostly_nan": "nan", "mostly_inf": "inf", "mostly_-inf": "-inf"}  # family: its special
MINUS_INF = "-inf", "mostly_-inf"
HUGE = "huge", "huge_negative", "huge_positive", "millions"
_MILLIONS = 21  # as an exponent: past the usual stand-ins for -inf, where exp can still be judged
_ORDINARY = 1024  # a range that ends within this needs no huge values: the other families fill it


@dataclass(frozen=True)
class ReferenceFacts:
    """What some families must know of the reference.

    constants: its own float scalars.
    exponent: huge values stay below 2 to this power.
    minus_inf: for each input that holds a softmax's logits, where they are to be -inf.
    formats: the floats of under 8 bits that it rounds to.
    """

    constants: Sequence[float] = ()
    exponent: int = 0
    minus_inf: Mapping[str, np.ndarray] = field(default_factory=dict)
    formats: Sequence[np.dtype] = ()


@dataclass(frozen=True)
class Draw:
    """What a family draws from: one float array to fill, seen as rows of its last axis."""

    rng: np.random.Generator
    shape: tuple[int, int]
    dtype: np.dtype
    spec: Array
    facts: ReferenceFacts

    def normal(self) -> np.ndarray:
        return self.rng.standard_normal(self.shape)

    def integers(self, low: int, high: int) -> np.ndarray:
        return self.rng.integers(low, high, self.shape, endpoint=True).astype(np.float64)

    def signs(self) -> np.ndarray:
        return self.integers(0, 1) * 2 - 1

    def some(self, share: float) -> np.ndarray:
        """A mask of about this share of the elements, and at least one."""
        chosen = self.rng.random(self.shape) < share
        chosen.flat[self.rng.integers(chosen.size)] = True
        return chosen

    def runs(self) -> np.ndarray:
        """A mask of one run in most rows: the whole row, or an aligned block of it."""
        rows, cols = self.shape
        length = 2 ** self.rng.integers(0, cols.bit_length() + 1, (rows, 1))
        length[self.rng.random(rows) < 0.25] = cols
        block = self.rng.integers(0, cols, (rows, 1)) // length
        touched = self.rng.random((rows, 1)) < 0.6
        touched[self.rng.integers(rows)] = True
        return touched & (np.arange(cols) // length == block)

    def all_but_an_end(self) -> np.ndarray:
        """A mask of each row's first tiles, or else its last, like a causal or a grammar's mask."""
        rows, cols = self.shape
        spared = self.rng.choice([1, 1, 3, cols // 3], (rows, 1)).clip(1, max(cols - 1, 1))
        leading = np.arange(cols) < cols - spared
        return np.where(np.arange(rows)[:, None] % 3 == 1, leading[:, ::-1], leading)

    @property
    def large(self) -> float:
        """A mean that dwarfs a spread of 1, in a type that can still hold both."""
        return min(1000.0, 0.4 / float_format(self.dtype).unit)


def _spike(draw: Draw) -> np.ndarray:
    """Normal values with one outlier in each row: first, last, or just past a tile's edge."""
    rows, cols = draw.shape
    places = [0, cols - 1, cols - 1, *[2**k for k in range((cols - 1).bit_length())][-3:]]
    values = draw.normal()
    values[np.arange(rows), draw.rng.choice(places, rows)] = draw.rng.choice([-100, 100, 100], rows)
    return values


def _last(draw: Draw) -> np.ndarray:
    """Normal values, but for outliers in the last row and in each row's last place."""
    values = draw.normal()
    values[:, -1] += 20
    values[-1] += 20 * (len(values) > 1)
    return values


def _trend(draw: Draw) -> np.ndarray:
    """Rising or falling along each row, so that no two tiles have the same mean or maximum."""
    rows, cols = draw.shape
    slopes = draw.rng.choice([-10, 10, 10], (rows, 1))
    return slopes * np.linspace(-1, 1, cols) + 0.3 * draw.normal()


def _ties(draw: Draw) -> np.ndarray:
    """Values half way between two of a narrower float, and their nearest neighbours."""
    bits = draw.rng.choice([3, 4, 4, 8, 8, 11], draw.shape)  # E5M2, E4M3, bfloat16, float16
    odd = 2 * np.floor(draw.rng.uniform(2.0 ** (bits - 1), 2.0**bits)) + 1
    ties = draw.signs() * odd * 2.0 ** (draw.integers(-2, 2) - bits)
    for count, format in enumerate(draw.facts.formats, 1):
        grid = np.unique(np.abs(every_value(format).astype(np.float64)))
        own = draw.rng.choice((grid[1:] + grid[:-1]) / 2, draw.shape)
        # The format's largest value among them makes a quantiser's scale 1, so that ties stay ties.
        own = np.where(draw.some(0.2), grid[-1], own) * draw.signs()
        ties = np.where(draw.some(1 / count), own, ties)
    return _nudged(draw, ties, 0.3)


def _constants(draw: Draw) -> np.ndarray:
    """At and around the reference's constants, such as a clamp at 10, and the range's ends."""
    marks = [c for c in draw.facts.constants if c == 0 or 1e-12 <= abs(c) <= 1e4]
    marks += [end for end in draw.spec.range or () if np.isfinite(end)]
    marks = marks or [1.0]
    # Whole rows near one mark matter too: a floor on a row's maximum acts only then.
    by_row = draw.rng.random((draw.shape[0], 1)) < 0.5
    row_marks = draw.rng.choice(marks, by_row.shape)
    near = np.where(by_row, row_marks, draw.rng.choice(marks, draw.shape))
    factors = draw.rng.choice([1, 1, 1, 0.5, 0.9, 1.1, 2], draw.shape)
    return _nudged(draw, near * factors * draw.signs(), 0.5)


def _nudged(draw: Draw, values: np.ndarray, share: float) -> np.ndarray:
    step = 1.5 * float_format(draw.dtype).unit  # rounds to the next value, in any binade
    return np.where(draw.some(share), values * (1 + step * draw.signs()), values)


def _extreme(draw: Draw) -> np.ndarray:
    """Any exponent, with each row's values close enough together to matter to one another."""
    format = float_format(draw.dtype)
    least, most = int(np.log2(format.least)), int(np.log2(format.largest))
    tops = draw.rng.integers(least, most + 1, (draw.shape[0], 1))
    ends = draw.rng.choice([least + 4, int(np.log2(format.tiny)) + 6, most], tops.shape)
    tops = np.where(draw.rng.random(tops.shape) < 0.6, ends, tops)
    return draw.signs() * draw.rng.uniform(1, 2, draw.shape) * 2.0 ** (tops - draw.integers(0, 12))


def _one_hot(draw: Draw) -> np.ndarray:
    return draw.signs() * (np.arange(draw.shape[1]) == draw.normal().argmax(1, keepdims=True))


def _tiny(draw: Draw) -> np.ndarray:
    """As small as a vocabulary's probabilities, or a squared gradient."""
    return 1e-7 * np.abs(draw.normal())


def _spaced(draw: Draw) -> np.ndarray:
    """Each row evenly spaced and shuffled, so that rounding makes no two values alike."""
    rows, cols = draw.shape
    spaced = np.linspace(-2, 2, cols) * draw.rng.uniform(0.8, 1, (rows, 1))
    return draw.rng.permuted(spaced, axis=1)


def _wide(draw: Draw) -> np.ndarray:
    reach = min(12, int(np.log2(float_format(draw.dtype).largest)) // 3)
    return draw.normal() * 2.0 ** draw.integers(-reach, reach)


def _huge(draw: Draw, family: str) -> np.ndarray:
    """Values up to the limit (61,440 in float16): of both signs, or of one sign and near it."""
    exponent = min(draw.facts.exponent, _MILLIONS if family == "millions" else math.inf)
    exponent = min(exponent, largest_exponent(draw.dtype))
    top = min(15 / 8 * 2.0 ** (exponent - 1), float_format(draw.dtype).largest)
    by_row = np.arange(draw.shape[0])[:, None] % 3 - 1
    signs = {"huge": 0, "huge_negative": -1, "huge_positive": 1}.get(family, by_row)
    mixed = draw.signs() * np.where(draw.some(0.1), 1, draw.rng.uniform(0.25, 1, draw.shape))
    shares = np.where(signs == 0, mixed, signs * draw.rng.uniform(0.98, 1, draw.shape))
    low, high = draw.spec.range or (-top, top)
    return shares * np.minimum(top, np.abs(np.where(shares < 0, low, high)))


# The families that every array gets. Each gives float64 rows, which are then put into range.
FAMILIES: dict[str, Callable[[Draw], np.ndarray]] = {
    "normal": Draw.normal,
    "large": lambda draw: 30 * draw.normal(),
    "small": lambda draw: 1e-3 * draw.normal(),
    "large_mean": lambda draw: draw.large + draw.normal(),
    "negative": lambda draw: -20 + 0.1 * draw.normal(),
    "positive": lambda draw: draw.rng.uniform(0.02, 0.06, draw.shape),
    "constant": lambda draw: np.full(draw.shape, draw.rng.choice([0.7, 1.0, -0.3, 3.0])),
    "zero": lambda draw: np.zeros(draw.shape),
    "zero_runs": lambda draw: draw.normal() * ~draw.runs(),  # zeros of both signs
    "integers": lambda draw: draw.integers(1, 3) * draw.signs(),
    "large_integers": lambda draw: np.floor(draw.large) + draw.integers(-3, 3),
    "spike": _spike,
    "last": _last,
    "trend": _trend,
    "wide": _wide,
    "ties": _ties,
    "constants": _constants,
    "one_hot": _one_hot,
}
_ON_REQUEST: dict[str, Callable[[Draw], np.ndarray]] = {
    "extreme": _extreme,
    "tiny": _tiny,
    "spaced": _spaced,
    "fourfold": lambda draw: 4 * draw.normal(),
}


def families_of(spec: Array, dtypes: Sequence[str], is_logits: bool = False) -> list[str]:
    """The families for an input that may have these dtypes. Each of its specials is one too."""
    if spec.values:
        return ["normal"]
    specials = ("-inf",) if is_logits else spec.specials
    mostly = [family for family, special in MOSTLY.items() if special in specials]
    huge = HUGE if any(_may_be_huge(spec, DTYPES[name]) for name in dtypes) else ()
    starts_at_zero = spec.range and spec.range[0] == 0 and is_float(DTYPES[dtypes[0]])
    return [*FAMILIES, *huge, *specials, *mostly, *["tiny"] * bool(starts_at_zero)]


def _may_be_huge(spec: Array, dtype: np.dtype) -> bool:
    """Whether huge values go past the other families, which span a byte or a short range."""
    if not is_float(dtype):  # the other families span any declared range of integers
        return spec.range is None and bit_width(dtype) > 8
    return spec.range is None or any(not callable(x) and abs(x) > _ORDINARY for x in spec.range)


def make_values(
    rng: np.random.Generator,
    spec: Array,
    shape: Shape,
    dtype: np.dtype,
    family: str,
    facts: ReferenceFacts | None = None,
) -> np.ndarray:
    """Fill an array from a family of values."""
    facts = facts or ReferenceFacts()
    if 0 in shape:
        return np.zeros(shape, dtype)
    if spec.values:
        return np.asarray(rng.choice(spec.values, shape)).astype(dtype)
    if not is_float(dtype):
        if family in HUGE and _may_be_huge(spec, dtype):
            return _huge_integers(rng, shape, dtype, family, facts.exponent)
        return _whole_numbers(rng, spec, shape, dtype, family)
    cols = shape[-1] if shape else 1
    draw = Draw(rng, (int(np.prod(shape)) // cols, cols), dtype, spec, facts)
    if family in HUGE:
        values = _huge(draw, family)
    else:
        values = (FAMILIES | _ON_REQUEST).get(family, Draw.normal)(draw)
    values = _into_range(draw, values)
    special = MOSTLY.get(family, family)
    if special in spec.specials and special != "extreme" and has_nan(dtype):
        values = np.where(special_places(rng, draw.shape, family), float(special), values)
    values = values.astype(np.float32 if bit_width(dtype) < 32 else dtype)
    return values.astype(dtype).reshape(shape)


def special_places(rng: np.random.Generator, shape: tuple[int, int], family: str) -> np.ndarray:
    """Where a family such as "nan" or "mostly_-inf" puts its special value, in these rows."""
    draw = Draw(rng, shape, DTYPES["float32"], Array(""), ReferenceFacts())
    if family in MOSTLY:
        return draw.all_but_an_end()
    return draw.runs() if rng.random() < 0.6 else draw.some(0.01)


def _into_range(draw: Draw, values: np.ndarray) -> np.ndarray:
    """Mirror what lies outside the declared range into it, or else draw it afresh."""
    largest = float_format(draw.dtype).largest
    lowest = -largest
    if draw.dtype == E8M0:  # which has no zero and no sign
        values, lowest = np.abs(values), float_format(E8M0).least
    if draw.spec.range is None:
        return np.clip(values, lowest, largest)
    low, high = np.clip(np.asarray(draw.spec.range, np.float64), lowest, largest)
    near_zero = np.clip(0, low, high)
    fresh = draw.rng.uniform(max(low, near_zero - 100), min(high, near_zero + 100), draw.shape)
    for replacement in -values, fresh:
        values = np.where((low <= values) & (values <= high), values, replacement)
    # The cast must not round a value out of the range.
    ends = np.array([low, high]).astype(draw.dtype)
    outside = np.array([float(ends[0]) < low, float(ends[1]) > high])
    inward = np.nextafter(ends, np.array([largest, lowest]).astype(draw.dtype))
    return np.clip(values, *np.where(outside, inward, ends).astype(np.float64))


def _whole_numbers(
    rng: np.random.Generator, spec: Array, shape: Shape, dtype: np.dtype, family: str
) -> np.ndarray:
    """Any value of a byte, and small ones of a wider type, unless a range says otherwise."""
    limits = integer_limits(dtype)
    wanted = spec.range or (-256, 256)
    low, high = int(np.ceil(max(wanted[0], limits[0]))), int(min(wanted[1], limits[1]))
    if family == "zero":
        return np.full(shape, min(max(0, low), high), dtype)
    if family in ("constants", "spike", "wide", "extreme"):
        ends = [low, min(low + 1, high), max(high - 1, low), high]
        return np.asarray(rng.choice(np.array(ends, dtype), shape))
    drawn_as = np.dtype(np.int8) if is_sub_byte(dtype) else dtype
    return np.asarray(rng.integers(low, high, shape, drawn_as, endpoint=True), dtype)


def _huge_integers(
    rng: np.random.Generator, shape: Shape, dtype: np.dtype, family: str, exponent: int
) -> np.ndarray:
    exponent = min(exponent, largest_exponent(dtype), _MILLIONS if family == "millions" else 64)
    high = 2**exponent - 1
    low = max(-high - 1, np.iinfo(dtype).min)
    if family == "huge_negative" and low:
        high = low // 2
    elif family == "huge_positive":
        low = high // 2
    values = rng.integers(low, high, shape, dtype, endpoint=True)
    # Neighbours at the ends are equal as floats.
    ends = [n for step in (0, 0, 1, 2) for n in (low + step, high - step) if low <= n <= high]
    return np.where(rng.random(shape) < 0.5, rng.choice(np.array(ends, dtype), shape), values)


def make_offsets(rng: np.random.Generator, groups: int, total: int) -> np.ndarray:
    """The sorted ends of groups that are ragged, empty, or a whole number of tiles long."""
    ends = rng.integers(0, total, groups, endpoint=True)
    ends -= ends % rng.choice([1, 1, 1, 16, 32], groups)
    if groups > 1 and rng.random() < 0.5:
        empty = rng.random(groups) < 0.3
        ends = np.where(empty, rng.choice([0, total, *ends[:2]], groups), ends)
    ends[-1:] = total
    return np.sort(ends).astype(np.int32)


def index_families(spec: Array) -> list[str]:
    families = ["normal", "ends", "sorted"]
    if not spec.unique:
        families.append("repeats")
    return [*families, "no_sentinels", "all_sentinels"] if _scatters_sentinels(spec) else families


def make_indices(
    rng: np.random.Generator, spec: Array, shape: Shape, dtype: np.dtype, family: str, count: int
) -> np.ndarray:
    """Indices below `count`. Most families leave a sentinel in about one place in five."""
    if 0 in shape or count == 0 or family == "all_sentinels":
        return np.full(shape, spec.sentinel or 0, dtype)
    width = spec.distinct(shape) if spec.unique else math.prod(shape)
    rows = (math.prod(shape) // width, width)
    indices = (_distinct if spec.unique else _any)(rng, rows, family, count)
    if family == "sorted":
        indices = np.sort(indices)
    if _scatters_sentinels(spec) and family != "no_sentinels":
        indices[rng.random(rows) < 0.2] = spec.sentinel
    return indices.astype(dtype).reshape(shape)


def _scatters_sentinels(spec: Array) -> bool:
    return spec.sentinel is not None and not spec.used


def _any(rng: np.random.Generator, shape: Shape, family: str, count: int) -> np.ndarray:
    if family == "repeats":
        return rng.choice(rng.integers(0, count, rng.integers(1, 3)), shape)
    # Every family has some of the ends, since the last index is the one in a tile of its own.
    at_an_end = rng.random(shape) < (1 if family == "ends" else 0.25)
    ends = rng.choice([0, count - 1, count - 1], shape)
    return np.where(at_an_end, ends, rng.integers(0, count, shape))


def _distinct(rng: np.random.Generator, shape: Shape, family: str, count: int) -> np.ndarray:
    rows, width = shape
    if family == "ends":
        ends = np.r_[: width // 2, count - (width + 1) // 2 : count]
        return rng.permuted(np.tile(ends, (rows, 1)), axis=1)
    # Sorted draws with repeats become distinct when each is moved up by its rank.
    spread = np.sort(rng.integers(0, count - width + 1, shape)) + np.arange(width)
    return rng.permuted(spread, axis=1)
