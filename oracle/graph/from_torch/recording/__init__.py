"""The steps of one trace, each with the turn of the reference's `for` loops in which it came.

`loops` then folds the `turns` that took the same `steps` into one `body`.
"""

import dis
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from jax.extend import source_info_util

from oracle.errors import TooLarge

from .loops import fold
from .parts import Part
from .steps import Like, Moment, Step, evaluate, in_order

MOST_CALLS = 2**17  # of torch's functions, in one call of the reference
MOST_STEPS = 2**14  # that are left once its loops are folded
MOST_REWRITTEN = 2**25  # elements, in all tensors that are made anew for a write to a part of them
FREE_WRITES = 16  # that do not count towards that
FORESEEN_AT = 1024  # turns, from which a loop's whole length is foreseen

_TORCH = f"{Path(torch.__file__).parent}/"


@dataclass(frozen=True, eq=False)
class _Site:
    """A place in the reference that calls torch, with the calls that lead to it."""

    loops: list[tuple[Hashable, int]]  # around it, outermost first, and where it is in each
    traceback: Any


@dataclass
class _Loop:
    """A `for` loop that is running."""

    name: Hashable
    number: int
    calls_before: int
    position: int  # in its body, of the last call
    turn: int = 0
    # The sites that this turn has met, while all of the loop's calls come from one position.
    sites: set[_Site] | None = field(default_factory=set)

    def reach(self, position: int, site: _Site | None) -> None:
        if position != self.position:
            self.turn += position < self.position
            self.position, self.sites = position, None
        elif self.sites is not None and site:
            if site in self.sites:
                self.turn, self.sites = self.turn + 1, set()
            self.sites.add(site)


class Recording:
    """Collects steps as the reference runs, and then takes them in JAX."""

    def __init__(self) -> None:
        self.traceback: Any = None  # of the call that is under way
        self._steps: list[Step] = []
        self._sites: dict[Hashable, _Site] = {}
        self._loops: list[_Loop] = []
        self._turns: tuple[tuple[int, int], ...] = ()
        self._clock, self._calls, self._writes, self._rewritten = count(1), 0, 0, 0

    def now(self) -> Moment:
        return Moment(next(self._clock), self._turns)

    def add(
        self,
        function: Callable[..., Any],
        key: Hashable,
        operands: Iterable[Step],
        like: Like | None = None,
        moment: Moment | None = None,
        **fields: Any,
    ) -> Step:
        moment = moment or self.now()
        step = Step(function, key, tuple(operands), moment, like, self.traceback, **fields)
        self._steps.append(step)
        return step

    def called_from(self, frame: FrameType | None, top: FrameType) -> None:
        """Note a call of torch. The frames from `top` up are not the reference's."""
        self._calls += 1
        _require_few(self._calls)
        frames = []
        while frame and frame is not top:
            frames.append(frame)
            frame = frame.f_back
        path = tuple([(id(own.f_code), own.f_lasti) for own in frames])
        if not (site := self._sites.get(path)):
            around = _loops_around(frames[::-1])
            site = self._sites[path] = _Site(around, source_info_util.current().traceback)
        self.traceback, loops = site.traceback, self._loops
        del loops[len(site.loops) :]
        for depth, (name, position) in enumerate(site.loops):
            if depth == len(loops) or loops[depth].name != name:
                loops[depth:] = [_Loop(name, self._calls, self._calls, position)]
            loops[depth].reach(position, site if depth == len(site.loops) - 1 else None)
        self._turns = tuple([(loop.number, loop.turn) for loop in loops])

    def foresee(self, part: Part, index: int) -> None:
        """Give up early on a loop that goes along too long an axis."""
        for loop in self._loops:
            if loop.turn == index == FORESEEN_AT:
                _require_few((self._calls - loop.calls_before) * part.count // (index + 1))

    def rewrites(self, elements: int) -> None:
        """Note that a tensor is made anew, for a write to a part of it."""
        self._writes += 1
        self._rewritten += elements * (self._writes > FREE_WRITES)
        if self._rewritten > MOST_REWRITTEN:
            raise TooLarge("the reference writes to parts of a large tensor too often to bound")

    def values(self, results: Sequence[Step]) -> list[Any]:
        """Fold the loops, and take the steps that these need. That ends the recording."""
        fold(self._steps, results)
        if len(in_order(results)) > MOST_STEPS:
            raise TooLarge(f"the reference takes over {MOST_STEPS} steps that no loop repeats")
        return evaluate(results)


def _require_few(calls: int) -> None:
    if calls > MOST_CALLS:
        raise TooLarge(f"the reference's loops go on for over {MOST_CALLS} calls of torch")


def _loops_around(frames: Sequence[FrameType]) -> list[tuple[Hashable, int]]:
    """Each loop is named by the calls that lead to it. An inner one is one position."""
    found: list[tuple[Hashable, int]] = []
    callers: tuple[int, ...] = ()
    for frame in frames:
        callers += (id(frame.f_code),)
        starts = [body.start for body in _bodies(frame.f_code) if frame.f_lasti in body]
        positions = [*starts[1:], frame.f_lasti]
        found += [
            ((callers, start), position) for start, position in zip(starts, positions, strict=False)
        ]
        callers += (frame.f_lasti,)
    return found


@lru_cache(maxsize=1024)
def _bodies(code: CodeType) -> list[range]:
    """The instructions of each of a function's `for` loops. Those of torch itself do not count."""
    instructions = () if code.co_filename.startswith(_TORCH) else dis.get_instructions(code)
    return [range(x.offset, x.argval) for x in instructions if x.opname == "FOR_ITER"]
