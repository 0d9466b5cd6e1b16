"""A limit on the interpreter's work in one call. It counts programs, so it is the same each run."""

from ..messages import Stop

# A program that loops costs as much as many that do not.
ACCESSES_PER_PROGRAM = 16

_limit: int | None = None
_programs = 0
_accesses = 0


def begin(limit: int | None) -> None:
    global _limit, _programs, _accesses
    _limit, _programs, _accesses = limit, 0, 0


def spent() -> int:
    return max(_programs, _accesses // ACCESSES_PER_PROGRAM)


def charge(programs: int = 0, accesses: int = 0) -> None:
    global _programs, _accesses
    _programs, _accesses = _programs + programs, _accesses + accesses
    if _limit is not None and spent() > _limit:
        raise Stop("over_budget", "too much work for Triton's interpreter")
