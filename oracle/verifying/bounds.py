"""Each dimension's bounds, from the sizes that the reference and the wrapper take."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from oracle.cases import SWEEP_LIMIT
from oracle.declare.sizes import Dim

SMALL = 32  # a size that the other dimensions are brought down to, so that probes are cheap
MOST_LISTED = 20  # sizes in a `Dim(values=...)`
_FIRST_TRIED = 1, 2, 3, 7, 33, 129, 1000, SWEEP_LIMIT + 1

Takes = Callable[[Mapping[str, int]], bool]


def small_sizes(example: Mapping[str, int], takes: Takes) -> dict[str, int]:
    """Sizes that are taken, and are as much smaller than the example's as is easily found."""
    sizes = dict(example)
    for name in 2 * sorted(sizes, key=sizes.__getitem__, reverse=True):
        halves = (sizes[name] >> shift for shift in range(sizes[name].bit_length(), 0, -1))
        smaller = (n for n in halves if n >= SMALL and takes(sizes | {name: n}))
        sizes[name] = next(smaller, sizes[name])
    return sizes


def bounds_of(takes_size: Callable[[int], bool], known: Sequence[int]) -> Dim:
    """The `Dim` that best fits a predicate, which holds for the `known` sizes."""
    takes = cache(lambda size: size in known or takes_size(size))
    if all(map(takes, _FIRST_TRIED)):
        return Dim()
    most = max(SWEEP_LIMIT, 2 * max(known))
    tried = {*range(1, 10), *_FIRST_TRIED, *known}
    for power in (2**n for n in range(most.bit_length())):
        tried |= {power, power + 1, 3 * power}
    for size in known:
        tried |= {size + 1, size - 1, 2 * size, 3 * size}
        tried |= {size // n for n in (2, 3, 4, 5, 8) if size % n == 0}
    taken = [size for size in sorted(tried) if 0 < size <= most + 1 and takes(size)]
    step, low, high = math.gcd(*taken), taken[0], taken[-1]
    if all(takes(size) for size in tried if low <= size <= high and size % step == 0):
        least = range(step, low + 1, step)
        low = least[bisect_left(least, True, key=takes)]
        if refused := [size for size in tried if high < size <= most + 1 and size % step == 0]:
            between = range(high, min(refused), step)
            high = between[bisect_left(between, True, key=lambda size: not takes(size)) - 1]
        if low == high:
            return Dim(values=[low])
        return Dim(min=low if low > step else None, max=high if refused else None, multiple_of=step)
    if len(taken) <= MOST_LISTED:
        return Dim(values=taken)
    return Dim(
        min=low if low > step else None, multiple_of=step
    )  # the gate meets the other refusals
