"""Timing a subject on one case, in a worker that has no guards and keeps the real autotuner.

`bare_call` makes its arguments ready, and the `stopwatch` does the measuring.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.model.memory import POISONS
from oracle.model.problem import Kind, Problem, Stop

from ..frameworks import Framework
from ..guards.buffers import as_held
from ..guards.case_run import CaseRun
from ..messages import CaseRequest, Outcome, Times, TurnRequest
from ..process.for_timing import shuffle_heap
from .bare_call import BareBuffers
from .stopwatch import Call, Stopwatch

MOST_CALLS = 200  # for one measure, in one turn
LEAST_HEAD_START = 0.001  # seconds
IN_A_ROW = 20  # calls, where there are no events to time the device by


class TimedCase:
    def __init__(
        self, framework: Framework, op: DeclaredOp, subject: Subject, request: CaseRequest
    ) -> None:
        self._framework, self._run = framework, CaseRun(framework, op, subject, request)
        self._stopwatch = Stopwatch(framework)
        self._copy: Call | None = None

    def prepare(self) -> Outcome:
        """Have the subject compile and tune. Give the results of a call after that, to judge."""
        run = self._run
        shuffle_heap()
        try:
            self._buffers = BareBuffers(self._framework, run.op, run.subject, run.request)
            for _ in range(2):
                self._buffers.load(run.request.values, POISONS[0])
                outputs = self._buffers.call()
            if self._framework.interprets(self._buffers.bare_call()):
                raise Stop(Kind.UNSUPPORTED, "its kernel is interpreted")
            self._call = self._buffers.bare_call()
            self._stopwatch.whole(self._call)
            self._needs_reload = self._buffers.needs_reload
            return Outcome([run.samples(outputs)])
        except (Stop, SystemExit, Exception) as error:
            return Outcome(problem=run.problem_of(error))

    def turn(self, request: TurnRequest) -> Times | Problem:
        shuffle_heap()
        try:
            times = self._times(self._fresh_call, request.seconds, self._needs_reload)
            if not request.with_copy:
                return times
            copy = self._copy = self._copy or self._framework.copier(self._bytes // 2)
            copies = self._times(lambda: copy, request.seconds / 2, False)
            return replace(times, copy=copies.device or copies.whole)
        except (Stop, SystemExit, Exception) as error:
            return self._run.problem_of(error)

    @property
    def _bytes(self) -> int:
        """In the inputs and the outputs."""
        specs = [*self._run.request.inputs.items(), *self._run.request.outputs.items()]
        held = (as_held(self._framework, spec, name) for name, spec in specs)
        return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in held)

    def _fresh_call(self) -> Call:
        return self._buffers.bare_call() if self._needs_reload else self._call

    def _times(self, fresh_call: Callable[[], Call], seconds: float, needs_reload: bool) -> Times:
        stopwatch = self._stopwatch

        def from_cold() -> float:
            call = fresh_call()
            stopwatch.flush()
            return stopwatch.whole(call)

        whole = _repeated(from_cold, seconds)
        if self._framework.streams:
            head_start = max(2 * min(whole), LEAST_HEAD_START)
            device = _repeated(lambda: stopwatch.on_device(fresh_call(), head_start), seconds)
            return Times(whole, device)
        if self._framework.accelerated and not needs_reload:
            in_a_row = min(IN_A_ROW, math.ceil(seconds / min(whole)))
            device = _repeated(lambda: stopwatch.whole(fresh_call(), in_a_row), seconds)
            return Times(whole, device, is_upper_bound=True)
        return Times(whole)


def _repeated(measure: Callable[[], float], seconds: float) -> list[float]:
    """Measure for so long. The first time is left out if there are more: it wakes the machine."""
    end, times = time.monotonic() + seconds, [measure()]
    while len(times) <= MOST_CALLS and time.monotonic() < end:
        times.append(measure())
    return times[1:] or times
