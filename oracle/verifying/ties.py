"""Which of the examples' axes are one dimension: those that the reference ties together."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

from .examples import Examples

MOST_TRIED = 200  # sets of axes, for each one that is found
MOST_RELATED = 4  # dimensions that are multiples of one another

Group = tuple[str, ...]
Takes = Callable[[Mapping[str, int]], bool]  # of only the axes whose sizes are not the examples'


def tied(
    examples: Examples,
    sizes: Mapping[str, tuple[int, ...]],
    fixed: Collection[str],
    bounding: Collection[int],
    takes: Takes,
    is_alike: Takes,
) -> dict[str, str]:
    """Spell each axis in `sizes` as a dimension, a multiple of one, one plus a little, or a number.

    A dimension has the name of its first axis. Axes of a `bounding` size are never told apart,
    since some integers are bounded by one of them. Nor are others, unless the graph `is_alike` when
    they differ either way: a slice or a loop may put up with sizes that are not meant.
    """
    size = {axis: max(own) for axis, own in sizes.items()}

    def may_change(group: Sequence[str]) -> bool:
        n = size[group[0]]
        others = [2 * n, n // 2] if n % 2 == 0 and n > 2 else [2 * n]
        others = [n - 1] if group[0] in examples.lengths else others
        is_free = not set(group) & set(fixed)
        return is_free and any(takes(dict.fromkeys(group, other)) for other in others)

    def may_differ(group: Sequence[str]) -> bool:
        n = size[group[0]]
        others = [2 * n, n // 2] if n % 2 == 0 and n > 3 else [2 * n]
        return not set(group) & set(fixed) and all(
            is_alike(dict.fromkeys(group, x)) for x in others
        )

    alike = defaultdict[object, list[str]](list)
    for axis in (axis for axis in sizes if size[axis] > 1):
        alike[sizes[axis], axis in examples.lengths].append(axis)
    free, stuck = list[Group](), list[Group]()
    for axes in alike.values():
        whole = size[axes[0]] in bounding or axes[0] in examples.lengths or len(sizes[axes[0]]) > 1
        groups, rest = ([], axes) if whole else _split(examples, axes, may_differ)
        if rest and may_change(axes):
            groups, rest = [tuple(axes)], []
        elif rest and may_change(rest):
            groups, rest = [*groups, tuple(rest)], []
        free += _merged(examples, groups)
        stuck += [tuple(rest)] if rest and not set(rest) & set(fixed) else []
    spelt = {axis: str(n) for axis, n in size.items()}
    spelt |= {axis: group[0] for group in free for axis in group}
    return spelt | _related(free, stuck, size, takes)


def _split(
    examples: Examples, axes: list[str], may_change: Callable[[Sequence[str]], bool]
) -> tuple[list[Group], list[str]]:
    """The smallest sets of these axes that can change by themselves, and the axes left over."""
    groups, left, rest = [], list(axes), []
    while left:
        first, *others = left
        ordered = (own for n in range(len(left)) for own in combinations(others, n))
        in_place = tuple(x for x in others if _place(examples, x) == _place(examples, first))
        tried = chain(islice(ordered, MOST_TRIED), [in_place, tuple(others)])
        group = next(((first, *own) for own in tried if may_change((first, *own))), None)
        groups += [group] if group else []
        rest += [] if group else [first]
        left = [axis for axis in others if axis not in (group or ())]
    return groups, rest


def _place(examples: Examples, axis: str) -> tuple[int, int] | None:
    """An axis's number, and the rank of its array."""
    own = next((own for own in examples.axes.values() if axis in own), None)
    return (own.index(axis), len(own)) if own else None


def _merged(examples: Examples, groups: list[Group]) -> Iterator[Group]:
    """Join groups that lie in the same place of like arrays, as the queries' and the keys' do.

    The reference lets them differ, and yet most kernels mean them to be one.
    """
    by_place = defaultdict[object, list[str]](list)
    for group in groups:
        places = {_place(examples, axis) for axis in group}
        is_alike = len(places) == 1 and (place := next(iter(places))) and place[1] > 2
        by_place[frozenset(places) if is_alike else group] += group
    return map(tuple, by_place.values())


def _related(
    free: list[Group], stuck: list[Group], size: Mapping[str, int], takes: Takes
) -> dict[str, str]:
    """Spell the groups that change only with others of another size, as `2*half` does."""
    spelt: dict[str, str] = {}
    everything = [*stuck, *free]
    sets = (own for n in range(2, MOST_RELATED + 1) for own in combinations(everything, n))
    for groups in islice((own for own in sets if own[0] in stuck), MOST_TRIED):
        if any(group[0] in spelt for group in groups):
            continue
        least = min(groups, key=lambda group: size[group[0]])
        name, base = least[0], size[least[0]]
        more = {axis: size[axis] - base for group in groups for axis in group}
        if max(more.values()) <= 2 and takes({axis: 2 * base + n for axis, n in more.items()}):
            spelt |= {axis: f"{name}+{n}" if n else name for axis, n in more.items()}
        elif math.gcd(*(size[x] for x in more)) == base and takes({x: 2 * size[x] for x in more}):
            spelt |= {x: f"{size[x] // base}*{name}" if more[x] else name for x in more}
    return spelt
