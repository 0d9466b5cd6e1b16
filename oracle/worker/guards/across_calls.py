"""Faults that one call does not show: they take a later call, a second pass or another stream."""

import re
import textwrap
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, count

from oracle.emulators.triton import budget
from oracle.model.memory import POISONS
from oracle.model.problem import NOT_FAILURES, Kind, Problem, Stop

from ..frameworks import Streams, autotune
from ..messages import Rerun
from .buffers import CaseBuffers, ForwardPass, Outputs
from .case_run import CaseRun, differing

MOST_BYTES = 2**30  # of a case, since these checks need a second set of its buffers
LEAST_DELAY, MOST_DELAY = 0.002, 0.1  # seconds, for which a stream is held up
MOST_DELAYS = 8  # of other streams, in one call
OTHER_COTANGENTS = -0.5  # times the case's, so that a result kept from a first pass shows

POISON = POISONS[0]  # as for the result that each rerun is compared with


class AcrossCalls:
    """Runs a case again in each of the `_ways` that may show a fault across calls.

    Making one calls the subject in a second set of buffers, and keeps what it returned. So make it
    before the case's ordinary calls, and ask for its `reruns` after them.
    """

    def __init__(self, run: CaseRun, buffers: CaseBuffers) -> None:
        assert run.request.warm_up_values is not None
        self._run, self._buffers, self._other = run, buffers, run.new_buffers()
        self._warm_up, self._kept = run.request.warm_up_values, Outputs()
        self._other.load(self._warm_up, POISON)
        with run.watched(POISON):
            self._other.call(returned=self._kept)
            self._as_returned = self._other.copies(self._kept)
        self._delay, self._other_streams = LEAST_DELAY, 0

    def reruns(self, ordinary: Outputs) -> tuple[Rerun, ...]:
        """Run the case in each way, and return the outputs whose bits are not `ordinary`."""
        self._try(Kind.OVERWRITTEN, "after later calls", self._look_at_kept_results)
        reruns = []
        for kind, how, way in self._ways():
            outputs = self._try(kind, how, way)
            if names := differing({n: x for n, x in outputs.items() if n in ordinary}, ordinary):
                reruns.append(Rerun(kind, how, self._run.samples({n: outputs[n] for n in names})))
        return tuple(reruns)

    def _ways(self) -> Iterator[tuple[Kind, str, Callable[[], Outputs]]]:
        """For each way that applies: the kind of fault that it shows, its words, and its run."""
        subject, streams = self._run.subject, self._run.framework.streams
        if autotune.would_time():
            how = "in a call in which the autotuner times its configs"
            yield Kind.AUTOTUNE_RERUN, how, self._while_timed
        if subject.grad:
            yield Kind.SECOND_BACKWARD, "in a second backward pass", self._second_backward
        if subject.grad and not subject.backward:
            yield Kind.OVERWRITTEN, "with another call before its backward pass", self._interrupted
        if streams:
            how = "while its inputs are still being written on the caller's stream"
            yield Kind.OTHER_STREAM, how, lambda: self._with_late_inputs(streams)
        if streams and self._other_streams:
            how = "while the other streams that it uses are busy"
            yield Kind.OTHER_STREAM, how, lambda: self._with_other_streams_late(streams)

    def _try(self, kind: Kind, how: str, way: Callable[[], Outputs]) -> Outputs:
        """Run one way. The ordinary calls raised nothing, so an error is a fault of `kind`."""
        budget.on_progress()
        try:
            return way()
        except (Stop, Exception) as error:
            problem = self._run.problem_of(error)
        if problem.is_fatal:
            raise Stop.of(replace(problem, message=f"{problem.message}\n  {how}"))
        if problem.kind in NOT_FAILURES:
            self._run.unchecked.add(f"some results {how} ({problem.kind.replace('_', ' ')})")
        else:
            self._run.report(replace(problem, kind=kind, message=f"{how}, {problem.message}"))
        return {}

    def _look_at_kept_results(self) -> Outputs:
        kept, self._kept = self._kept, {}
        for _ in range(self._run.request.later_calls):
            budget.on_progress()
            self._buffers.load(self._run.request.values, POISON)
            with self._run.watched(POISON):
                self._buffers.call()
        self._require_unchanged(self._other.copies(kept), self._as_returned, "a later call")
        return {}

    def _require_unchanged(self, now: Outputs, before: Outputs, by: str) -> None:
        for name in differing(now, before):
            if not self._may_overwrite(name):
                what = self._run.counted(name, changed := now[name] != before[name])
                _, values = self._run.first_values(name, changed, before, now)
                message = f"once it has returned them, {what} are overwritten by {by}{values}"
                self._run.report(Problem(Kind.OVERWRITTEN, message, name))

    def _may_overwrite(self, name: str) -> bool:
        """Whether `mutates` names a result, itself or by the `out` parameter that receives it."""
        mutates, buffers = self._run.subject.mutates, self._run.request.out_parameters
        return name in mutates or any(buffers.get(own) == name for own in mutates)

    def _while_timed(self) -> Outputs:
        self._buffers.load(self._run.request.values, POISON)
        with self._run.watched(POISON, work=4), autotune.as_if_timing():
            outputs = self._buffers.call()
        self._buffers.require_intact()
        return outputs

    def _second_backward(self) -> Outputs:
        run, buffers = self._run, self._buffers
        forward, results = self._forward()
        buffers.load_cotangents(POISON, OTHER_COTANGENTS)
        before = buffers.contents()
        try:
            self._backward(forward, is_repeated=True)
            if destroyed := self._destroyed(forward, results, before):
                run.unchecked.add(f"a second backward pass, since the first overwrites {destroyed}")
                return {}
            buffers.load_cotangents(POISON)
            return self._backward(forward)
        except Exception as error:
            problem = run.problem_of(error)
            if problem.kind != Kind.EXCEPTION or problem.is_mistake:
                raise
            reason = textwrap.shorten(problem.message.splitlines()[0].partition(" (")[0], 160)
            run.unchecked.add(f"a second backward pass, which it refuses: {_numberless(reason)}")
            return {}

    def _destroyed(self, forward: ForwardPass, results: Outputs, before: Outputs) -> str | None:
        """What the first backward pass has overwritten, so that a second one need not be right.

        An input counts even if `mutates` does not name it, since that is reported by itself.
        """
        subject, request = self._run.subject, self._run.request
        changed = differing(self._buffers.contents(), before)
        if inputs := [name for name in changed if name in request.values]:
            return inputs[0]
        now = self._buffers.copies(forward.results)
        self._require_unchanged(now, results, "its backward pass")
        named = [n for n in (*changed, *differing(now, results)) if n not in request.inputs]
        # A wrapper makes a strided input contiguous first, and the copy is then overwritten.
        strided = [n for n in request.values if request.inputs[n].layout != "contiguous"]
        copies = (name for name in strided if name in subject.mutates)
        return next(chain(filter(self._may_overwrite, named), copies), None)

    def _interrupted(self) -> Outputs:
        forward, _ = self._forward()
        self._other.load(self._warm_up, POISON)
        with self._run.watched(POISON):
            self._other.call()
        return self._backward(forward)

    def _forward(self) -> tuple[ForwardPass, Outputs]:
        """Run the forward pass on the case's values. Return it, and copies of its results."""
        self._buffers.load(self._run.request.values, POISON)
        with self._run.watched(POISON):
            self._run.framework.wait()
            forward = self._buffers.forward()
            self._run.framework.wait()
            return forward, self._buffers.copies(forward.results)

    def _backward(self, forward: ForwardPass, is_repeated: bool = False) -> Outputs:
        with self._run.watched(POISON):
            self._run.framework.wait()
            gradients = forward.backward(is_repeated)
            self._run.framework.wait()
            return self._buffers.copies(gradients)

    def _with_late_inputs(self, streams: Streams) -> Outputs:
        """Write the inputs late, so that work which does not wait reads the warm-up values."""

        def note() -> None:
            self._other_streams += 1

        with streams.as_caller():
            with streams.on_other_streams(note):
                self._run_warm_up()
            self._other.load(self._run.request.values, POISON)
            self._buffers.load(self._warm_up, POISON)
            self._run.framework.wait()
            streams.delay(self._delay)
            self._buffers.copy_inputs_from(self._other)
            return self._call_without_waiting()

    def _with_other_streams_late(self, streams: Streams) -> Outputs:
        """Delay the other streams, so that a result which is not waited for is copied too soon."""
        turns = count()

        def delay() -> None:
            if next(turns) < MOST_DELAYS:
                streams.delay(self._delay)

        with streams.as_caller():
            self._run_warm_up()
            self._buffers.load(self._run.request.values, POISON)
            self._run.framework.wait()
            with streams.on_other_streams(delay):
                return self._call_without_waiting()

    def _run_warm_up(self) -> None:
        """Fill the memory that the next call will reuse with other results, and time the call.

        Poison would serve too, but filling each allocation waits for its stream, and ends a delay.
        """
        self._run.framework.wait()
        self._buffers.load(self._warm_up, POISON)
        self._buffers.load_cotangents(POISON, OTHER_COTANGENTS)
        start = time.monotonic()
        self._buffers.call()
        self._delay = min(max(2 * (time.monotonic() - start), LEAST_DELAY), MOST_DELAY)

    def _call_without_waiting(self) -> Outputs:
        try:
            return self._buffers.call(waits=False)
        finally:
            self._run.framework.wait()


def _numberless(text: str) -> str:
    """Replace the figures in a refusal by N, so that it reads the same in every case."""
    place, colon, rest = text.partition(": ")
    return place + colon + re.sub(r"\d+(, \d+)*", "N", rest)
