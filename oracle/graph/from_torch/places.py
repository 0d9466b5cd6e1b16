"""Where a tensor's value is kept, and how views and writes reach it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from jax import Array

from .recording import Recording
from .recording.parts import Join, Part
from .recording.steps import Like, Moment, Step, spanning

_Writes = dict[tuple[int, ...], tuple[Step, Moment]]  # by the indices on the way to each part


class View(NamedTuple):
    """How a view is read from its base, and what the base becomes when the view is written."""

    get: Callable[[Array], Array]
    put: Callable[[Array, Array], Array]
    is_plain: bool = False  # whether it only picks elements, and none of them twice
    part: Part | None = None  # with `index`: the part of its base that it is
    index: int = 0  # type: ignore[assignment]


@dataclass
class Memory:
    """What a tensor shares with its views."""

    recording: Recording
    is_known: bool  # whether each of those tensors' known value is up to date
    has_floats: bool  # whether it depends on a float input


class Place:
    """Holds the value of a tensor that is no view.

    Writes to like parts of it are put together only when more than such a part is read. So the
    turns of a loop that fills it in do not depend on each other.
    """

    def __init__(self, memory: Memory, value: Step, like: Like) -> None:
        self.memory, self.like, self._value = memory, like, value
        self._path: Sequence[ViewPlace] = ()  # to one of the parts
        self._writes: _Writes = {}
        self.version = 0  # how often it has been written

    def read(self) -> Step:
        if self._writes:
            self._value, self._writes = _merged(self._value, self._path, self._writes), {}
        return self._value

    def write(self, value: Step) -> None:
        self._value, self._writes, self.version = value, {}, self.version + 1

    def read_part(self, path: Sequence["ViewPlace"]) -> Step | None:
        """None unless writes to such parts are waiting."""
        if not (self._writes and self._is_waited_on(path)):
            return None
        if written := self._writes.get(_indices(path)):
            return written[0]
        value = self._value
        for place in path:
            value = place.of(value)
        return value

    def write_part(self, path: Sequence["ViewPlace"], value: Step) -> None:
        if not self._is_waited_on(path):
            self.read()
        self._path, self._writes[_indices(path)] = path, (value, self.memory.recording.now())
        self.version += 1

    def _is_waited_on(self, path: Sequence["ViewPlace"]) -> bool:
        return [place.key for place in path] == [place.key for place in self._path]


class ViewPlace:
    """Holds a view's value, which is worked out again whenever its base has changed."""

    def __init__(self, base: "Place | ViewPlace", view: View, key: Hashable, like: Like) -> None:
        self.base, self.view, self.key, self.like = base, view, key, like
        self.memory: Memory = base.memory
        self._whole: Place = base._whole if isinstance(base, ViewPlace) else base
        self._path: list[ViewPlace] = [*base._path, self] if isinstance(base, ViewPlace) else [self]
        self._made, self._traceback = self.memory.recording.now(), self.memory.recording.traceback
        self._last: tuple[Step, Step] | None = None  # a value of its base, and its own then
        self._written: tuple[int, Step] | None = None  # a version of the whole, likewise

    def read(self) -> Step:
        if self._written and self._written[0] == self._whole.version:
            return self._written[1]
        return self._whole.read_part(self._path) or self.of(self.base.read())

    def write(self, value: Step) -> None:
        views = [place.view for place in self._path]
        if all(view.is_plain for view in views) and any(view.part for view in views):
            self._whole.write_part(self._path, value)
            return
        if math.prod(self.like[0]) < (size := math.prod(self.base.like[0])):
            self.memory.recording.rewrites(size)
        self.base.write(self.put(self.base.read(), value))
        # It keeps the value itself, whose gradient a detached tensor's base does not get.
        self._written = self._whole.version, value

    def of(self, base: Step) -> Step:
        """Its value, if this is its base's."""
        if not (self._last and self._last[0] is base):
            value = self.get(base, self.view.index, max(self._made, base.moment))
            value.traceback, self._last = self._traceback, (base, value)
        return self._last[1]

    def get(self, base: Step, index: int, moment: Moment) -> Step:
        """The value of the view like this one that has this index."""
        part, add = self.view.part, self.memory.recording.add
        function = partial(part.take, index) if part else self.view.get
        return add(function, self.key, [base], self.like, moment, part=part, index=index)

    def put(self, base: Step, value: Step, moment: Moment | None = None) -> Step:
        key = "put", self.key, self.view.index
        return self.memory.recording.add(self.view.put, key, [base, value], self.base.like, moment)


def _indices(path: Sequence[ViewPlace]) -> tuple[int, ...]:
    return tuple([place.view.index for place in path])


def _merged(value: Step, path: Sequence[ViewPlace], writes: _Writes) -> Step:
    """A value after the writes to some parts of it, to each of which such a path leads."""
    if not path:
        return writes[()][0]
    (place, *rest), groups = path, defaultdict[int, _Writes](dict)
    for indices, write in writes.items():
        groups[indices[0]][indices[1:]] = write
    moment, recording, new = _moment_of(writes), place.memory.recording, {}
    for index, own in groups.items():
        when = _moment_of(own) if place.view.part else value.moment
        new[index] = _merged(place.get(value, index, when) if rest else value, rest, own)
    if not (part := place.view.part):
        return place.put(value, new[0], moment)
    join, like = Join(part.axis, part.is_selected), place.base.like
    for _, numbered in groupby(enumerate(sorted(new)), lambda pair: pair[1] - pair[0]):
        indices = tuple(index for _, index in numbered)
        is_all = len(indices) * part.length == like[0][part.axis]
        function, key = partial(join.of, [False] * len(indices)), (place.key, len(indices))
        pieces = map(new.__getitem__, indices)
        run = recording.add(function, key, pieces, like if is_all else None, moment, join=join)
        if is_all:
            return run
        recording.rewrites(math.prod(like[0]))
        function, key = partial(part.put, indices[0]), (key, indices[0])
        value = recording.add(function, key, [value, run], like, moment)
    return value


def _moment_of(writes: _Writes) -> Moment:
    return spanning([moment for _, moment in writes.values()])
