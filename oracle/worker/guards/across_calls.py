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
from .buffers import ForwardPass, Outputs, Stage
from .case_run import CaseRun, differing

MOST_BYTES = 2**30  # of a case, since these checks need a second set of its buffers
LEAST_DELAY, MOST_DELAY = 0.002, 0.1  # seconds, for which a stream is held up
MOST_DELAYS = 8  # of other streams, in one call
OTHER_COTANGENTS = -0.5  # times the case's, so that a result kept from a first pass shows

POISON = POISONS[0]  # as for the result that each rerun is compared with


class AcrossCalls:
    """Making one calls the subject in buffers of its own, and keeps what it returned.

    So make it before the case's ordinary calls, and ask for its `reruns` after them.
    """

    @staticmethod
    def applies_to(run: CaseRun) -> bool:
        return run.job.across_calls and run.bytes <= MOST_BYTES

    def __init__(self, run: CaseRun, stage: Stage) -> None:
        assert run.job.warm_up_values is not None
        self._run, self._stage, self._other = run, stage, run.new_stage()
        self._decoys, self._kept = run.job.warm_up_values, Outputs()
        self._other.load(self._decoys, POISON)
        with run.watched(POISON):
            self._other.call(returned=self._kept)
            self._as_returned = self._other.copies(self._kept)
        self._delay, self._other_streams = LEAST_DELAY, 0

    def reruns(self, ordinary: Outputs) -> tuple[Rerun, ...]:
        """The outputs whose bits are not the `ordinary` ones, when it is run in other ways."""
        self._try(Kind.OVERWRITTEN, "after later calls", self._look_at_kept_results)
        reruns = []
        for kind, how, way in self._ways():
            outputs = self._try(kind, how, way)
            names = differing({n: x for n, x in outputs.items() if n in ordinary}, ordinary)
            if names:
                reruns.append(Rerun(kind, how, self._run.samples({n: outputs[n] for n in names})))
        return tuple(reruns)

    def _ways(self) -> Iterator[tuple[Kind, str, Callable[[], Outputs]]]:
        """Each with the kind of fault that it shows, and the words for it."""
        subject, streams = self._run.subject, self._run.framework.streams
        if autotune.would_time():
            yield (
                Kind.AUTOTUNE_RERUN,
                "in a call in which the autotuner times its configs",
                self._tuned,
            )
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
        """The ordinary calls have come through, so an error here comes of this way of calling."""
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
        for _ in range(self._run.job.later_calls):
            budget.on_progress()
            self._stage.load(self._run.job.values, POISON)
            with self._run.watched(POISON):
                self._stage.call()
        self._require_unchanged(self._other.copies(kept), self._as_returned, "a later call")
        return {}

    def _require_unchanged(self, now: Outputs, before: Outputs, by: str) -> None:
        for name in differing(now, before):
            if not self._may_overwrite(name):
                what = self._run.count(name, changed := now[name] != before[name])
                _, values = self._run.first_values(name, changed, before, now)
                message = f"once it has returned them, {what} are overwritten by {by}{values}"
                self._run.report(Problem(Kind.OVERWRITTEN, message, name))

    def _may_overwrite(self, name: str) -> bool:
        """`mutates` may name a result by the `out` parameter that receives it."""
        mutates, buffers = self._run.subject.mutates, self._run.job.buffers
        return name in mutates or any(buffers.get(own) == name for own in mutates)

    def _tuned(self) -> Outputs:
        self._stage.load(self._run.job.values, POISON)
        with self._run.watched(POISON, work=4), autotune.as_if_timing():
            outputs = self._stage.call()
        self._stage.require_intact()
        return outputs

    def _second_backward(self) -> Outputs:
        run, stage = self._run, self._stage
        forward, results = self._forward()
        stage.load_cotangents(POISON, OTHER_COTANGENTS)
        before = stage.contents()
        try:
            self._backward(forward, is_repeated=True)
            if given_up := self._given_up(forward, results, before):
                run.unchecked.add(f"a second backward pass, since the first overwrites {given_up}")
                return {}
            stage.load_cotangents(POISON)
            return self._backward(forward)
        except Exception as error:
            problem = run.problem_of(error)
            if problem.kind != Kind.EXCEPTION or problem.is_mistake:
                raise
            reason = textwrap.shorten(problem.message.splitlines()[0].partition(" (")[0], 160)
            run.unchecked.add(
                f"a second backward pass, which it refuses: {_without_figures(reason)}"
            )
            return {}

    def _given_up(self, forward: ForwardPass, results: Outputs, before: Outputs) -> str | None:
        """What the first backward pass has overwritten, so that a second one need not be right.

        An input counts even if `mutates` does not name it, since that is reported by itself.
        """
        subject, job = self._run.subject, self._run.job
        changed = differing(self._stage.contents(), before)
        inputs = [name for name in changed if name in job.values]
        if inputs:
            return inputs[0]
        now = self._stage.copies(forward.results)
        self._require_unchanged(now, results, "its backward pass")
        named = [n for n in (*changed, *differing(now, results)) if n not in job.inputs]
        # A wrapper makes a strided input contiguous first, and the copy is then overwritten.
        strided = [n for n in job.values if job.inputs[n].layout != "contiguous"]
        copies = (name for name in strided if name in subject.mutates)
        return next(chain(filter(self._may_overwrite, named), copies), None)

    def _interrupted(self) -> Outputs:
        forward, _ = self._forward()
        self._other.load(self._decoys, POISON)
        with self._run.watched(POISON):
            self._other.call()
        return self._backward(forward)

    def _forward(self) -> tuple[ForwardPass, Outputs]:
        """On the case's values, with copies of its results."""
        self._stage.load(self._run.job.values, POISON)
        with self._run.watched(POISON):
            self._run.framework.wait()
            forward = self._stage.forward()
            self._run.framework.wait()
            return forward, self._stage.copies(forward.results)

    def _backward(self, forward: ForwardPass, is_repeated: bool = False) -> Outputs:
        with self._run.watched(POISON):
            self._run.framework.wait()
            gradients = forward.backward(is_repeated)
            self._run.framework.wait()
            return self._stage.copies(gradients)

    def _with_late_inputs(self, streams: Streams) -> Outputs:
        """Work that does not wait for the caller's stream then reads the decoys."""

        def note() -> None:
            self._other_streams += 1

        with streams.as_caller():
            with streams.on_other_streams(note):
                self._leave_decoys()
            self._other.load(self._run.job.values, POISON)
            self._stage.load(self._decoys, POISON)
            self._run.framework.wait()
            streams.delay(self._delay)
            self._stage.copy_inputs_from(self._other)
            return self._call_without_waiting()

    def _with_other_streams_late(self, streams: Streams) -> Outputs:
        """Results that the caller's stream does not wait for are then copied too soon."""
        turns = count()

        def delay() -> None:
            if next(turns) < MOST_DELAYS:
                streams.delay(self._delay)

        with streams.as_caller():
            self._leave_decoys()
            self._stage.load(self._run.job.values, POISON)
            self._run.framework.wait()
            with streams.on_other_streams(delay):
                return self._call_without_waiting()

    def _leave_decoys(self) -> None:
        """Fill the memory that the next call will reuse with other results, and time the call.

        Poison would serve too, but filling each allocation waits for its stream, and ends a delay.
        """
        self._run.framework.wait()
        self._stage.load(self._decoys, POISON)
        self._stage.load_cotangents(POISON, OTHER_COTANGENTS)
        start = time.monotonic()
        self._stage.call()
        self._delay = min(max(2 * (time.monotonic() - start), LEAST_DELAY), MOST_DELAY)

    def _call_without_waiting(self) -> Outputs:
        try:
            return self._stage.call(waits=False)
        finally:
            self._run.framework.wait()


def _without_figures(text: str) -> str:
    """So that one refusal reads the same in every case."""
    place, colon, rest = text.partition(": ")
    return place + colon + re.sub(r"\d+(, \d+)*", "N", rest)
