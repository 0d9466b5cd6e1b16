"""Whether the cases that passed could have failed, and in which parts of each output."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from oracle.machine import side_by_side
from oracle.model.dtypes import float_format, is_float

from .admission import overflowed
from .allowances import ALLOWANCES, allowances_for
from .expected import Expected
from .interval import Interval
from .noise.spread import Spread
from .signal import Levels

BLOCK = 16  # indices along one axis, that make a region
LEAST_SLICE = 64  # elements, from which on one index of a short axis makes a region too
NEGLIGIBLE = 2.0**-6  # of an output's root mean square, for the largest value in a region
GROSS = 4  # a widening of σ, past which an element does not count as judged

Region = tuple[int, int, int]  # an axis, and where along it the region starts and stops
_WHOLE = (-1, 0, 0)


@dataclass
class OutputEvidence:
    """What one output's cases add up to. A region is proven once zeros there would have failed."""

    elements: int = 0
    judged: int = 0  # elements that were held to less than the size of the values
    overflowed: int = 0  # elements that proved nothing
    is_hidden: bool | None = None  # whether masks have left nothing of it
    judges: set[str] = field(default_factory=set)
    allowances: set[str] = field(default_factory=set)
    proven: set[Region] = field(default_factory=set)
    nonzero: set[Region] = field(default_factory=set)  # not always negligible

    @property
    def blind(self) -> list[Region]:
        return sorted(self.nonzero - self.proven)

    @property
    def named_allowances(self) -> list[str]:
        return [name for name in ALLOWANCES if name in self.allowances]

    @np.errstate(all="ignore")
    def add(self, expected: Expected, name: str) -> None:
        allowed, counts = expected.allowed[name], expected.judged_mask(name)
        self.judges.update(expected.judges(name))
        self.elements += (elements := int(np.count_nonzero(counts)))
        if counts.size:
            self.is_hidden = self.is_hidden is not False and not elements
        if isinstance(allowed, Levels):
            self.overflowed += (lost := int((allowed.lost & counts).sum()))
            self.judged += elements - lost
            self.proven |= {_WHOLE} if allowed.rules_out_silence else set()
            self.nonzero |= set() if allowed.is_silent else {_WHOLE}
            return
        self.allowances.update(allowances_for(expected.graph, name, expected.tolerances[name]))
        if isinstance(allowed, Interval):
            self.overflowed += int((overflowed(allowed) & counts).sum())
            is_open = _is_wide(allowed) | allowed.nan & ~allowed.must_be_nan
            elements -= int(np.count_nonzero(is_open & counts))
        self.judged += 0 if is_only_gross(expected, name) else elements
        if not self.proven.issuperset(_regions(counts.shape)):
            # A kernel's own choice is always allowed, so ask what was open to it.
            before = expected.before_choice
            self._weigh(before if before and name in before.selections else expected, name)

    def absorb(self, other: "OutputEvidence") -> None:
        self.elements += other.elements
        self.judged += other.judged
        self.overflowed += other.overflowed
        if other.is_hidden is not None:
            self.is_hidden = other.is_hidden and self.is_hidden is not False
        self.judges |= other.judges
        self.allowances |= other.allowances
        self.proven |= other.proven
        self.nonzero |= other.nonzero

    def _weigh(self, expected: Expected, name: str) -> None:
        value = expected.allowed[name]
        assert not isinstance(value, Levels)
        allowed = Interval.of(value)
        # NaN that must be there rules out zero too, but says nothing of the other elements.
        numbers = ~allowed.must_be_nan & expected.judged_mask(name)
        self.proven.update(_regions_with(numbers & ~allowed.contains(0)))
        if not (left := set(_regions(numbers.shape)) - self.proven):
            return
        # A sparse output has regions that are rightly zero, and are held to that.
        usual = _root_mean_square(allowed.magnitude[numbers & ~allowed.contains(0)])
        left_open = set(_regions_with(numbers & ~(allowed.magnitude <= NEGLIGIBLE * usual)))
        if usual:
            self.proven |= left.intersection(_regions_with(numbers)) - left_open
        if not (left := left & left_open):
            return
        dtype, true = expected.graph.outputs[name].dtype, np.abs(expected.true[name].astype(float))
        # A true zero comes out of float64 as noise, far below the width of its envelope.
        noise = 2.0**-24 * np.fmin(allowed.high - allowed.low, 1)
        least = np.maximum(noise, float_format(dtype).least if is_float(dtype) else 0)
        usual = _root_mean_square(true[numbers & np.isfinite(true)])
        left &= set(_regions_with(numbers & ~(true <= np.maximum(least, NEGLIGIBLE * usual))))
        self.nonzero |= left
        if isinstance(spread := expected.noise.get(name), Spread):
            self.proven |= {x for x in left if spread.rules_out_zeros(_index(x, numbers.shape))}


@dataclass
class Evidence:
    """Tallies each output's evidence over the cases that passed."""

    outputs: dict[str, OutputEvidence] = field(default_factory=dict)

    @property
    def elements(self) -> int:
        return sum(own.elements for own in self.outputs.values())

    @property
    def overflowed(self) -> int:
        return sum(own.overflowed for own in self.outputs.values())

    @property
    def left_open(self) -> int:
        """How many regions some case has failed to prove, although they were not negligible."""
        return sum(len(own.nonzero) for own in self.outputs.values())

    @property
    def unproven(self) -> list[str]:
        """The outputs for which zeros would have passed, in all of them or in some region."""
        return self._never_specified or sorted(n for n, own in self.outputs.items() if own.blind)

    @property
    def reason(self) -> str:
        if self._never_specified:
            return f"`where` left no element of {', '.join(self.unproven)} to judge, in any case"
        places = ", ".join(_place(name, self.outputs[name].blind) for name in self.unproven)
        return (
            f"zeros would have passed for {places}: rounding may move the values by more than "
            "their size. Try other input ranges, a steadier formula, or a tighter entry if any."
        )

    @property
    def _never_specified(self) -> list[str]:
        return [name for name, own in self.outputs.items() if own.is_hidden]

    def add(self, expected: Expected, outputs: Iterable[str]) -> None:
        own = {name: self.outputs.setdefault(name, OutputEvidence()) for name in outputs}
        elements = sum(expected.judged_mask(name).size for name in own)
        side_by_side(lambda name: own[name].add(expected, name), own, elements)

    def absorb(self, other: "Evidence") -> None:
        for name, theirs in other.outputs.items():
            self.outputs.setdefault(name, OutputEvidence()).absorb(theirs)


def is_only_gross(expected: Expected, name: str) -> bool:
    """Whether an output's values are so hard that the noise model sees only gross errors."""
    spread = expected.noise.get(name)
    return isinstance(spread, Spread) and spread.leeway.widening > GROSS


def _is_wide(allowed: Interval) -> np.ndarray:
    """Where an interval is wider than its own values, and than the output's usual ones."""
    widths, sizes = allowed.high - allowed.low, np.abs(allowed.high + allowed.low) / 2
    if not (wide := widths > sizes).any():
        return np.isinf(widths)
    usual = _root_mean_square(sizes[~wide & np.isfinite(sizes)])
    return np.isinf(widths) | wide & (widths > usual)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values * values))) if values.size else 0.0


def _regions(shape: tuple[int, ...]) -> list[Region]:
    """All of an output, the blocks along each axis, and each index of a short one: a head, say."""
    found = [_WHOLE]
    for axis, size in enumerate(shape):
        is_short = size <= BLOCK and math.prod(shape) >= LEAST_SLICE * size
        found += _along(axis, size, size if is_short else 0)
    return found


def _along(axis: int, size: int, singles: int) -> list[Region]:
    blocks = [(axis, start, start + BLOCK) for start in range(0, size, BLOCK)]
    return blocks + [(axis, index, index + 1) for index in range(singles)]


def _index(region: Region, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """A region's elements. An axis's last block reaches back, so as not to be a few by chance."""
    axis, start, stop = region
    beyond = max(stop - shape[axis], 0) if axis >= 0 else 0
    own = slice(max(start - beyond, 0), stop - beyond)
    return tuple(own if each == axis else slice(None) for each in range(len(shape)))


def _regions_with(mask: np.ndarray) -> Iterable[Region]:
    """The regions in which some element is marked."""
    if not mask.any():
        return
    yield _WHOLE
    for axis in range(mask.ndim):
        line = np.asarray(mask.any(tuple(other for other in range(mask.ndim) if other != axis)))
        blocks = np.logical_or.reduceat(line, np.arange(0, len(line), BLOCK))
        blocks[-1] = line[-BLOCK:].any()
        yield from compress(_along(axis, len(line), BLOCK), [*blocks, *line[:BLOCK]])


def _place(name: str, blind: list[Region]) -> str:
    """An output, with its first blind stretch unless all of it is blind."""
    axis, start, stop = blind[0]
    for own, first, end in blind:
        stop = max(stop, end) if own == axis and first <= stop else stop
    return name if axis < 0 else f"{name}[{':, ' * axis}{start}:{stop}]"
