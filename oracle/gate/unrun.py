"""The lines of emulated kernels that no case has run, with the source around them."""

import linecache
from collections.abc import Collection

from oracle.errors import short_path
from oracle.model.result import Listing

CONTEXT = 3  # lines on each side


def unrun(lines: Collection[tuple[str, int, bool]]) -> list[Listing]:
    """`lines` has each statement's file and number, once for each answer to whether it ran."""
    stretches: list[tuple[str, list[int]]] = []
    for file, number, _ in sorted(x for x in lines if (x[0], x[1], True) not in lines):
        if stretches and stretches[-1][0] == file and number - stretches[-1][1][-1] <= 2 * CONTEXT:
            stretches[-1][1].append(number)
        else:
            stretches.append((file, [number]))
    return [_listing(*own) for own in stretches]


def _listing(file: str, numbers: list[int]) -> Listing:
    first = max(numbers[0] - CONTEXT, 1)
    text = linecache.getlines(file)[first - 1 : numbers[-1] + CONTEXT]
    return Listing(short_path(file), first, [line.rstrip() for line in text], numbers)
