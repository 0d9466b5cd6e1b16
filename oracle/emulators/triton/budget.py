"""A limit on the emulator's work in one call of a subject.

Work is counted in steps, so it is the same on every run. A step is the start of an op in a batch of
programs, or so many of its lanes. The TPU simulator shares the limit, and counts its accesses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oracle.model.problem import Kind, Stop

TOO_MUCH = "too much work for the Triton emulator"
LANES = 4096  # in a step
ACCESS = 32  # steps, for one of the TPU simulator's
LONGEST_LOOP = 8  # times the limit, for a loop that is sure to end
ENDLESS = 2**24  # turns: a bound this far off is more likely a fault than work

on_progress: Callable[[], None] = lambda: None  # noqa: E731 - the worker replaces it
on_compiling: Callable[[bool], None] = lambda has_begun: None  # noqa: E731 - and this too

_limit: int | None = None
_program_limit: int | None = None
_steps = 0
_launched_at = 0  # the steps before this launch
_started_at = 0  # and before this batch
_programs = 0  # in this launch
_entered: set[object] = set()  # this batch's `for` loops


def begin(limit: int | None, is_patient: bool = False) -> None:
    """If it is patient, a batch that has started runs to its end."""
    global _limit, _program_limit, _steps
    _limit, _program_limit, _steps = limit, None if is_patient else limit, 0


@contextmanager
def compiling() -> Iterator[None]:
    """Time that runs out within this block is the compiler's, and no sign of a hang."""
    on_compiling(True)
    try:
        yield
    finally:
        on_compiling(False)


def spent() -> int:
    return _steps


def step(ops: int, lanes: int) -> None:
    """A batch that alone takes the whole budget may be one that never ends."""
    global _steps
    _steps += ops + lanes // LANES
    if _program_limit is not None and _steps - _started_at > _program_limit:
        raise Stop(Kind.LONG_LOOP, TOO_MUCH)


def turns(counts: range, place: object) -> Iterator[int]:
    """Give up early on a loop whose first turns show that it will end, but far too late.

    Its turns are progress, unless it has been entered before, as from a loop that may never end.
    """
    start, is_progress = _steps, place not in _entered and len(counts) < ENDLESS
    _entered.add(place)
    for done, count in enumerate(counts):
        expected = (_steps - start) * len(counts) // max(done, 1)
        if _program_limit and expected > LONGEST_LOOP * _program_limit and len(counts) < ENDLESS:
            raise Stop(Kind.OVER_BUDGET, TOO_MUCH)
        if is_progress:
            on_progress()
        yield count


def launch(programs: int) -> None:
    global _launched_at, _programs
    _launched_at, _programs = _steps, programs


def start_batch(index: int) -> None:
    """Give up early on a launch whose first `index` programs show that it cannot finish in time."""
    global _started_at
    _started_at = _steps
    _entered.clear()
    step(1, 0)
    expected = _launched_at + (_steps - _launched_at) * _programs // index if index else _steps
    if _limit is not None and expected > _limit:
        raise Stop(Kind.OVER_BUDGET, TOO_MUCH)
    if index:
        on_progress()


def allows_an_access(most: int) -> bool:
    """Count one of the TPU simulator's. `most` of them is the limit even where there is none."""
    global _steps
    _steps += ACCESS
    return _steps <= min(_limit or most * ACCESS, most * ACCESS)
