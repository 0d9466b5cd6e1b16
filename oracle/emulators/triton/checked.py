"""Under the guard, each load, store and atomic is checked against its tensor and for races."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder

from oracle.model.problem import Kind, Stop

from . import accesses, watch  # noqa: F401 - the corrections in `accesses` lie beneath these checks
from .faults import unsupported
from .patching import put, replaces
from .pointers import require_inside
from .races import Access, AccessKind, Acquired, Interleaving, Log

Original = Callable[..., Any]

_VERBS = {AccessKind.LOAD: "reads", AccessKind.STORE: "writes", AccessKind.ATOMIC: "updates"}
POLLS = 4  # that give the same answer, after which a program is waiting for another


@dataclass
class Program:
    index: int = 0
    give_way: Callable[[], None] = lambda: None
    turn: int = 0
    acquired: Acquired = Acquired.NOTHING
    polls: Counter[int] = field(default_factory=Counter)


@dataclass
class Launch:
    log: Log | None = None
    again: Interleaving | None = None
    program: Program = field(default_factory=Program)
    heeds: bool = True  # the result of the atomic that is running
    is_checked: bool = False  # the access that is running. An atomic store is made of a plain one.


_launch = Launch()


def run_checked(programs: Callable[[], None], grid: tuple[int, ...]) -> None:
    global _launch
    asked = watch.current
    log = Log(asked.interleaves) if asked and max(grid) > 1 else None
    _launch = Launch(log)
    programs()
    if asked is None or log is None:
        return
    if log.lapse:
        asked.unchecked = f"races, in a launch {log.lapse}"
        return
    cells, width = log.contested()
    asked.may_race |= bool(cells.size)
    if cells.size and asked.interleaves:
        _launch = Launch(again=(again := Interleaving(log, cells, width, grid)))
        try:
            programs()
        except Stop as stop:
            if again.race and stop.problem.prevented:
                message = f"{again.race.message}\nif they run at once, {stop.problem.message}"
                raise Stop(Kind.RACE, message, line=again.race.line) from None
            raise
        asked.race = asked.race or again.race


def start_program(index: int, give_way: Callable[[], None]) -> None:
    _launch.program = Program(index, give_way)


def unheeded(atomic: Callable[[], Any]) -> None:
    """Run an atomic whose result is dropped, so that nothing after it can have waited for it."""
    _launch.heeds = False
    try:
        atomic()
    finally:
        _launch.heeds = True


def _access(kind: AccessKind, pointers: Any, mask: np.ndarray | bool) -> Access | None:
    if watch.current is None or _launch.is_checked:
        return None
    everywhere = pointers.data.view(np.int64)
    live = everywhere[np.broadcast_to(mask, everywhere.shape)]
    if not live.size:
        return None
    width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
    require_inside(pointers.owners, live, width, _VERBS[kind])
    program = _launch.program
    program.turn += 1
    access = Access(
        kind, program.index, program.turn, program.acquired, live, width, pointers.owners
    )
    if _launch.log:
        _launch.log.add(access)
    return access


@contextmanager
def _writing(kind: AccessKind, pointers: Any, mask: np.ndarray | bool) -> Iterator[None]:
    if kind == AccessKind.ATOMIC and _launch.heeds:
        _launch.program.acquired = max(_launch.program.acquired, Acquired.RELEASED)
    write, again = _access(kind, pointers, mask), _launch.again
    lost = again.lost(write) if write and again else None
    _launch.is_checked = True
    yield
    _launch.is_checked = False
    if write and again and lost:
        again.restore(write, *lost)


def _polled(pointers: Any, answer: Any) -> Any:
    if _launch.heeds:
        program, key = _launch.program, hash((pointers.data.tobytes(), answer.data.tobytes()))
        program.polls[key] += 1
        if program.polls[key] % POLLS == 0:
            program.give_way()
            if _launch.log and _launch.program is not program:
                _launch.log.give_up("whose programs wait for later ones")
            _launch.program = program
    return answer


def _only_if_checked(access: Original, *arguments: Any) -> Any:
    if watch.current and not _launch.is_checked:
        raise unsupported("this kernel under guard: it reaches memory in a way that is not checked")
    return access(*arguments)


# Every access ends in one of these native functions, also one that a later Triton adds.
_native = vars(interpreter._interpreter)
_guarded = {
    name: partial(_only_if_checked, function)
    for name, function in _native.items()
    if any(word in name for word in ("load", "store", "atomic")) and callable(function)
}
put(interpreter, "_interpreter", SimpleNamespace(**_native | _guarded))


@replaces(InterpreterBuilder, when=hasattr(InterpreterBuilder, "get_cache_policy"))
def get_cache_policy(original: Original, self: Any, modifier: Any, eviction: Any) -> Any:
    """From Triton 3.9 on, the interpreter would drop the modifier that makes a load volatile."""
    return modifier


@replaces(InterpreterBuilder)
def create_masked_load(
    original: Original, self: Any, pointers: Any, mask: Any, *rest: Any, **named: Any
) -> Any:
    options = (*rest, *named.values())[1:]
    if is_volatile := options[-1] is True or str(options[0]).lower().endswith("cv"):
        _launch.program.acquired = Acquired.ALL
    load = _access(AccessKind.LOAD, pointers, mask.data)
    was_checked, _launch.is_checked = _launch.is_checked, True
    block = original(self, pointers, mask, *rest, **named)
    _launch.is_checked = was_checked
    if load and _launch.again:
        live = np.broadcast_to(mask.data, block.data.shape)
        block.data[live] = _launch.again.seen(load, block.data[live])
    return _polled(pointers, block) if is_volatile else block


@replaces(InterpreterBuilder)
def create_masked_store(
    original: Original, self: Any, pointers: Any, values: Any, mask: Any, *rest: Any
) -> Any:
    with _writing(AccessKind.STORE, pointers, mask.data):
        return original(self, pointers, values, mask, *rest)


@replaces(InterpreterBuilder)
def create_atomic_rmw(
    original: Original, self: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any
) -> Any:
    with _writing(AccessKind.ATOMIC, pointers, mask.data):
        before = original(self, op, pointers, values, mask, *rest)
    return _polled(pointers, before)


@replaces(InterpreterBuilder)
def create_atomic_cas(original: Original, self: Any, pointers: Any, *rest: Any) -> Any:
    with _writing(AccessKind.ATOMIC, pointers, True):
        before = original(self, pointers, *rest)
    return _polled(pointers, before)


@replaces(InterpreterBuilder, when=hasattr(tl, "atomic_store"))
def create_atomic_store(
    original: Original, self: Any, pointers: Any, values: Any, mask: Any, *rest: Any
) -> Any:
    with _writing(AccessKind.ATOMIC, pointers, mask.data):
        return original(self, pointers, values, mask, *rest)


@replaces(InterpreterBuilder)
def create_descriptor_reduce(
    original: Original, self: Any, kind: Any, target: Any, values: Any, at: Any
) -> None:
    pointers, mask = target.materialize_pointers(at)

    def reduce() -> None:
        with _writing(AccessKind.ATOMIC, pointers, mask.data):
            original(self, kind, target, values, at)

    unheeded(reduce)
