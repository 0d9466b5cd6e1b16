"""Timing an op's subjects at one size. They take turns, so that drift falls on all alike."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from oracle.report.terminal import Status
from oracle.worker.messages import Times, TurnRequest

from .timer import NotTimed, Timer
from .workload import Workload

TURNS = 10
TURN = TurnRequest(seconds=0.04, with_copy=True)


def side_by_side(
    timer: Timer, works: Sequence[Workload], status: Status
) -> dict[Workload, Times | NotTimed]:
    found: dict[Workload, Times | NotTimed] = dict.fromkeys(works, Times())

    def left() -> list[Workload]:
        return [work for work in works if isinstance(found[work], Times)]

    @contextmanager
    def or_left_out(work: Workload) -> Iterator[None]:
        try:
            yield
        except NotTimed as reason:
            found[work] = reason

    for work in works:
        status(f"checking {work}")
        with or_left_out(work):
            timer.admit(work)
    status(f"timing {works[0].check.op.name} at {works[0].where}")
    with ExitStack() as stack:
        for work, worker in timer.start(left()).items():
            with or_left_out(work):
                stack.enter_context(timer.prepared(work, worker))
        for _ in range(TURNS):
            for work, so_far in found.items():
                if isinstance(so_far, Times):
                    with or_left_out(work):
                        found[work] = so_far + timer.turn(work, TURN)
    return found
