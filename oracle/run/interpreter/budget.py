"""A limit on the interpreter's work in one call of a subject.

Work is counted in steps, the kernel's binary operations, so it is the same on every run.
"""

from ..messages import Stop

_limit: int | None = None
_steps = 0
_launched_at = 0  # the steps before this launch
_programs = 0  # in this launch


def begin(limit: int | None) -> None:
    global _limit, _steps
    _limit, _steps = limit, 0


def spent() -> int:
    return _steps


def step() -> None:
    global _steps
    _steps += 1
    _require(_steps)


def launch(programs: int) -> None:
    global _launched_at, _programs
    _launched_at, _programs = _steps, programs


def start_program(index: int) -> None:
    """Give up early on a launch whose first programs show that it cannot finish in time."""
    step()
    if index:
        _require(_launched_at + (_steps - _launched_at) * _programs // index)


def _require(steps: int) -> None:
    if _limit is not None and steps > _limit:
        raise Stop("over_budget", "too much work for Triton's interpreter")
