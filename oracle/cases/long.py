"""The parts of a sweep that go far: along two dimensions, to a vocabulary's length, to the ends
of the domain, to the kernel's own numbers, and past 2^31 elements."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations

from oracle.model.case import (
    CostlyRecipe,
    DryRecipe,
    LopsidedRecipe,
    OwnNumbers,
    Recipe,
    ShortenableRecipe,
)
from oracle.model.dtypes import DTYPES

from . import SWEEP_LIMIT
from .recipes import RecipeMaker

PROMISED = 2**18  # a pass has reached each declared bound, up to this
VERY_LONG = {2**16 + 1: "normal", 2**17: "positive", PROMISED + 1: "integers"}
PAIRED_ELEMENTS = 5 * 2**18  # and the most that a pair's sizes multiply to
CORNER = 2**22  # elements, which the largest case just passes
PAST_INT32 = 1.1 * 2**31
DRY_LEAST = 33  # for the other long dimensions in a dry run, or it would have 2^31 rows of one
SKEW = 64  # how much longer one of only two long dimensions is than the other
MOST_NUMBERS, MOST_SHAPES = 12, 16  # of a kernel's own
SHAPE_ELEMENTS = 2**24  # in all of those shapes together
_NEAR_THE_END = 64  # sizes below a bound that are tried one by one, if a predicate rules it out

Dims = dict[str, int]


def aligned(maker: RecipeMaker) -> Iterator[Recipe]:
    """All dimensions at whole tiles together, in each dtype. Compilers take other paths there."""

    def is_past(dims: Dims) -> bool:
        return max(math.prod(dims.values()) // 16, _elements(maker, dims)) > 2**16

    names = maker.long_dims()
    sizes = ({name: _at_least(maker, name, size) for name in names} for size in (128, 64, 32, 16))
    dims = [own for own in sizes if not is_past(own)]
    recipe = _first_admitted(maker, dims) if len(names) > 1 else None
    choices = maker.domain.subject.dtypes
    for turn in range(max(map(len, choices.values()), default=1)):
        dtypes = {name: own[turn % len(own)] for name, own in choices.items()}
        yield from [replace(recipe, dtypes=dtypes)] if recipe else []


def pairs(maker: RecipeMaker) -> Iterator[Recipe]:
    """Each two dimensions long together. Where there are no others, each in turn is the longer."""
    names = maker.long_dims()
    most = PAIRED_ELEMENTS // (4 if len(names) == 2 else 1)

    def is_past(dims: Dims) -> bool:
        return math.prod(dims.values()) > most or _elements(maker, dims) > most

    for shares in _skewed(names) if len(names) == 2 else _in_pairs(names):
        within = [dims for dims in _growing(maker, shares, is_past) if not is_past(dims)]
        if recipe := _first_admitted(maker, within[::-1]):
            yield ShortenableRecipe(**vars(recipe))


def very_long(maker: RecipeMaker) -> Iterator[Recipe]:
    """Each unbounded dimension as long as a language model's vocabulary or context."""
    for size, family in VERY_LONG.items():
        for name in (name for name in maker.long_dims() if not _is_bounded(maker, name)):
            dims = {name: _at_least(maker, name, size)}
            if dims[name] > SWEEP_LIMIT + 1 and (recipe := _first_admitted(maker, [dims])):
                yield replace(recipe, values=maker.in_all(family))


def ends(maker: RecipeMaker, reach: Mapping[str, int]) -> Iterator[tuple[str, Recipe]]:
    """Each bounded dimension that is short of its largest admitted size, with a recipe there."""
    for name in (name for name in maker.domain.op.dims if _is_bounded(maker, name)):
        sizes = maker.domain.sizes(name, maker.defaults)
        sizes = sizes[bisect_right(sizes, reach.get(name, -1)) : bisect_right(sizes, PROMISED)]
        found = _first_admitted(maker, [{name: size} for size in sizes[::-1][:_NEAR_THE_END]])
        if sizes and not found and (small := _first_admitted(maker, [{}])):
            # Further down, the others are only tried as in a small case, and as long as this one.
            shapes = (
                x
                for n in sizes[::-1]
                for x in ({**small.dims, name: n}, dict.fromkeys(small.dims, n))
            )
            dims = next((x for x in shapes if maker.domain.admits(x, small.scalars)), None)
            found = replace(small, dims=dims) if dims else None
        if found:
            yield name, CostlyRecipe(**vars(found))


def at_own_numbers(maker: RecipeMaker, own: OwnNumbers) -> Iterator[Recipe]:
    """Each dimension at and beside each number, and then the smallest shapes of the tables."""
    for number in sorted(own.sizes)[-MOST_NUMBERS:]:
        for name in maker.long_dims():
            sizes = maker.domain.sizes(name, maker.defaults, number)
            place = bisect_left(sizes, number)
            if place == len(sizes):
                continue
            for size in sizes[max(place - 1, 0) : place + 2]:
                if recipe := maker.long_along(name, size):
                    yield recipe
                    if size == sizes[place]:
                        yield _with_a_last_spike(maker, recipe)
    shapes = [
        dict(zip(names, shape, strict=True))
        for shape in sorted(own.shapes)
        for names in permutations(maker.domain.op.dims, len(shape))
    ]
    shapes = [dims for dims in shapes if all(_at_least(maker, *x) == x[1] for x in dims.items())]
    spent = 0
    for dims in sorted(shapes, key=lambda dims: _elements(maker, dims))[:MOST_SHAPES]:
        if recipe := _first_admitted(maker, [dims]):
            spent += _elements(maker, dims)
            yield CostlyRecipe(**vars(recipe)) if spent <= SHAPE_ELEMENTS else recipe


def to_the_last_element(maker: RecipeMaker, reach: Mapping[str, int]) -> Iterator[Recipe]:
    """Each dimension as long as it has been, with values on which a maximum shows a lost tail."""
    for name in maker.long_dims():
        if maker.in_all("spike") and (recipe := _first_admitted(maker, [{name: reach[name]}])):
            yield _with_a_last_spike(maker, recipe)


def far_corner(maker: RecipeMaker, least: int) -> Iterator[Recipe]:
    """All dimensions long together, if that gives over `least` elements for little work."""

    def is_past(dims: Dims) -> bool:
        return math.prod(dims.values()) > 4 * CORNER or _elements(maker, dims) > CORNER

    sizes = list(_growing(maker, dict.fromkeys(maker.long_dims(), 1), is_past))
    recipe = _first_admitted(maker, sizes[::-1])
    if recipe and _elements(maker, dict(recipe.dims)) > least:
        yield CostlyRecipe(**vars(recipe))


def dry_runs(
    maker: RecipeMaker, caps: Mapping[str, int], least: int, refused: Collection[str] = ()
) -> list[Recipe]:
    """Contiguous recipes, and one again with its arrays transposed, unless that is refused."""
    recipes = list(_past_int32(maker, caps, least))
    takers = [name for name, own in maker.space.layouts.items() if "transposed" in own]
    if recipes and takers and "transposed" not in refused and len(maker.long_dims()) > 1:
        last = next((x for x in recipes[::-1] if not isinstance(x, LopsidedRecipe)), recipes[-1])
        recipes.append(replace(last, layouts=dict.fromkeys(takers, "transposed")))
    return recipes


def _past_int32(maker: RecipeMaker, caps: Mapping[str, int], least: int) -> Iterator[Recipe]:
    """Sizes at which an array just passes 2^31 elements, or else the far corners of the domain.

    No dimension goes past its cap, and a case of up to `least` elements is not worth a dry run.
    """
    names, seen = maker.long_dims(), []

    def has_a_huge_input(dims: Dims) -> bool:
        shapes = maker.domain.op.shapes(_with_the_rest(maker, dims) | maker.defaults).values()
        return max(map(math.prod, shapes), default=0) > PAST_INT32

    def is_a_huge_pair(dims: Dims) -> bool:
        return math.prod(sorted(dims.values())[-2:]) > PAST_INT32 or has_a_huge_input(dims)

    together = _skewed(names) if len(names) == 2 else [dict.fromkeys(names, 1)]
    ways = [(own, is_a_huge_pair, DryRecipe) for own in _in_pairs(names)]
    ways += [(own, has_a_huge_input, DryRecipe) for own in together]
    # A wrapper may have another kernel for short rows.
    ways += [({name: 1}, has_a_huge_input, LopsidedRecipe) for name in names]
    for shares, is_past, sort in ways:
        rest = {n: _at_least(maker, n, min(DRY_LEAST, caps.get(n, DRY_LEAST))) for n in names}
        sizes = list(_growing(maker, shares, is_past, caps, rest))
        recipe = _first_admitted(maker, [_aligned(maker, dims) for dims in sizes[::-1]])
        if recipe and recipe.dims not in seen:
            seen.append(recipe.dims)
            choices = maker.domain.subject.dtypes.items()
            dtypes = {n: min(own, key=lambda x: DTYPES[x].itemsize) for n, own in choices}
            if max(math.prod(recipe.dims.values()), _elements(maker, dict(recipe.dims))) > least:
                yield sort(recipe.dims, recipe.scalars, dtypes, seed=recipe.seed)


def _aligned(maker: RecipeMaker, dims: Dims) -> Dims:
    return {name: _at_least(maker, name, -(-n // 64) * 64) for name, n in dims.items()}


def _with_a_last_spike(maker: RecipeMaker, recipe: Recipe) -> Recipe:
    return replace(recipe, values=dict.fromkeys(maker.in_all("spike"), "last"))


def _in_pairs(names: Sequence[str]) -> list[Dims]:
    return [dict.fromkeys(pair, 1) for pair in combinations(names, 2)]


def _skewed(names: Collection[str]) -> list[Dims]:
    return [{own: SKEW if own == name else 1 for own in names} for name in names]


def _growing(
    maker: RecipeMaker,
    shares: Dims,
    is_past: Callable[[Dims], bool],
    caps: Mapping[str, int] = {},
    rest: Mapping[str, int] = {},
) -> Iterator[Dims]:
    """Ever larger sizes in these proportions, up to the first that are past or can grow no more."""
    length, last = 8.0, None
    while length < 2 * PAST_INT32:
        wanted = {
            n: min(int(length * share) | 1, caps.get(n, 2**62)) for n, share in shares.items()
        }
        if (dims := {name: _at_least(maker, name, size) for name, size in wanted.items()}) != last:
            last = dims
            yield {**rest, **dims}
            if is_past({**rest, **dims}):
                return
        length *= 1.1 ** (1 / len(shares)) if shares else math.inf


def _first_admitted(maker: RecipeMaker, candidates: Sequence[Dims]) -> Recipe | None:
    """A recipe with the first of these sizes that the domain admits, and the others least."""
    steps = dict.fromkeys(maker.domain.op.dims, 1)
    return next(filter(None, (maker.recipe(steps, x) for x in candidates[:_NEAR_THE_END])), None)


def _at_least(maker: RecipeMaker, name: str, size: int) -> int:
    """A dimension's first size from this one on, or else its last."""
    sizes = maker.domain.sizes(name, maker.defaults, size)
    return sizes[min(bisect_left(sizes, size), len(sizes) - 1)] if sizes else -1


def _is_bounded(maker: RecipeMaker, name: str) -> bool:
    dims = [own[name] for own in (maker.domain.op.dims, maker.domain.subject.dims) if name in own]
    return any(dim.max is not None or dim.values for dim in dims)


def _with_the_rest(maker: RecipeMaker, dims: Dims) -> Dims:
    return {name: maker.space.size(name, maker.defaults, 1) for name in maker.domain.op.dims} | dims


def _elements(maker: RecipeMaker, dims: Dims) -> int:
    return maker.domain.elements(_with_the_rest(maker, dims), maker.defaults)
