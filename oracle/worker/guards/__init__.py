"""Running one case, with every check that needs no expected values."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.emulators.triton import budget
from oracle.emulators.triton.watch import LaunchWatch
from oracle.errors import describe
from oracle.model.dtypes import bit_width, is_float, is_sub_byte
from oracle.model.memory import POISONS
from oracle.model.names import is_cotangent
from oracle.model.problem import Kind, Problem, Stop

from ..frameworks import Arrays, Framework, autotune
from ..messages import CaseRequest, Outcome
from ..mistakes import line_of
from .across_calls import MOST_BYTES, AcrossCalls
from .buffers import Outputs, holds_poison
from .case_run import CaseRun, differing

IN_ORDER_WORK = 3  # times the budget, for a call whose programs run one at a time
_VARYING = "change from run to run; if atomics reorder a sum, declare deterministic=False"
_STRAY = "depend on memory outside the inputs, or memory that nothing wrote"
_WHY_BITS_DIFFER = {Kind.NONDETERMINISTIC: _VARYING, Kind.STRAY_READ: _STRAY}


def run_guarded(
    framework: Framework, op: DeclaredOp, subject: Subject, request: CaseRequest
) -> Outcome:
    budget.begin(request.budget, request.finishes_long_loops)
    autotune.begin(request.tuning.config)
    run = CaseRun(framework, op, subject, request)
    try:
        outcome = _Guards(run).outcome()
    except (Stop, SystemExit, Exception) as error:
        outcome = Outcome(problem=run.problem_of(error), steps=budget.spent())
    finally:
        framework.release()
    return replace(outcome, faults=tuple(run.faults.values()), unchecked=tuple(run.unchecked))


class _Guards:
    def __init__(self, run: CaseRun) -> None:
        self.run, self.subject, self.request = run, run.subject, run.request
        self.buffers, self.watch = run.new_buffers(), LaunchWatch()
        self.race: Problem | None = None
        self.faulty: set[str] = set()  # outputs that a guard has found fault with

    def outcome(self) -> Outcome:
        """Run each guard in turn. There are several results only if the subject's bits vary."""
        if self.request.repeats:
            self._repeat()
        goes_across = self.request.across_calls and self.run.bytes <= MOST_BYTES
        across = AcrossCalls(self.run, self.buffers) if goes_across else None
        results, steps = self._eager(), budget.spent()
        first, watch = results[0], self.watch
        self._look_for_spare_bits(self._without_faulty(first))
        if self.watch.may_race and not self.faulty:
            results = self._with_races(results)
        if "cuda_graph" in self.subject.claims and self.run.framework.captures and not self.faulty:
            results += self._replayed(first)
        reruns = across.reruns(self._without_faulty(first)) if across else ()
        samples = [self.run.samples(self._without_faulty(result)) for result in results]
        return Outcome(
            list(samples),
            steps=steps,
            race=self.race,
            reruns=reruns,
            lines=watch.lines,
            tiles=watch.tiles,
            launches_on_a_gpu=watch.launches_on_a_gpu,
        )

    def _repeat(self) -> None:
        """Call it many times in a row, as a benchmark does to time it."""
        give_up = time.monotonic() + self.request.repeat_seconds
        self.buffers.load(self.request.values, POISONS[0])
        for done in range(self.request.repeats):
            if time.monotonic() > give_up:
                self.run.unchecked.add(f"over {done} calls in a row, for want of time")
                return
            with self.run.watched(POISONS[0]):
                self.buffers.forward()
                self.run.framework.wait()
            budget.on_progress()

    def _without_faulty(self, outputs: Outputs) -> Outputs:
        return {name: bits for name, bits in outputs.items() if name not in self.faulty}

    def _report_elements(self, fault: Problem, name: str, mask: Any, *calls: Outputs) -> None:
        """Report the elements of an output that the mask marks, with what these calls gave."""
        at, values = self.run.first_values(name, mask, *calls)
        message, where = fault.message + values, self.run.host_mask(mask)
        self.run.report(replace(fault, message=message, output=name, where=where, at=at))
        self.faulty.add(name)

    def _eager(self) -> list[Outputs]:
        """Run on the warm-up values, and on the case under each poison. Compare the results."""
        if self.request.calls_once:
            return [self._call(self.request.values, POISONS[0])]
        if self.request.warm_up_values is not None:
            self._call(self.request.warm_up_values, POISONS[1])
        first, second = (self._call(self.request.values, poison) for poison in POISONS)
        names = differing(first, second)
        if names and (cause := self.run.framework.source_of_poison()):
            raise Stop.of(replace(cause, output=names[0]))
        for name in names:
            self._look_for_poison(name, first, second)
        if not (names := [name for name in names if name not in self.faulty]):
            return [first]
        if not self.subject.deterministic:
            return [first, second]

        varying: set[str] = set()
        for poison, before in 2 * list(zip(POISONS, (first, second), strict=True)):
            if not varying.issuperset(names):
                varying.update(differing(self._call(self.request.values, poison), before))
        for name in names:
            differs = first[name] != second[name]
            kind = Kind.NONDETERMINISTIC if name in varying else Kind.STRAY_READ
            fault = Problem(kind, f"{self.run.counted(name, differs)} {_WHY_BITS_DIFFER[kind]}")
            self._report_elements(fault, name, differs, first, second)
        return [first]

    def _with_races(self, results: list[Outputs]) -> list[Outputs]:
        """Run the launches that may race in order, and then with each race decided the other way.

        Return the results to judge.
        """
        values, launches = self.request.values, self.watch.may_race
        try:
            outputs = self._call(values, POISONS[0], LaunchWatch(launches, interleaves=True))
            if not (found := self.watch.race):
                return results
            in_order = self._call(values, POISONS[0], LaunchWatch(launches))
            if not differing(outputs, in_order):  # a stale value may yet be stored last
                asked = LaunchWatch(launches, interleaves=True, first_write_stays=False)
                outputs, found = self._call(values, POISONS[0], asked), self.watch.race or found
        except Stop as stop:
            if stop.problem.kind not in (Kind.OVER_BUDGET, Kind.LONG_LOOP):
                raise
            self.run.unchecked.add("races, in large launches whose programs share memory")
            return results
        if not (names := differing(outputs, in_order)):
            return results
        differs = outputs[names[0]] != in_order[names[0]]
        what = self.run.counted(names[0], differs)
        race = replace(found, message=f"{found.message}\nif they run at once, {what} change")
        if self.subject.deterministic:
            self._report_elements(race, names[0], differs, in_order, outputs)
            return [in_order]
        self.race = race
        return [in_order, outputs]

    def _call(self, values: Arrays, poison: int, asked: LaunchWatch | None = None) -> Outputs:
        self.buffers.load(values, poison)
        with self.run.watched(poison, IN_ORDER_WORK if asked else 1, asked) as self.watch:
            outputs = self.buffers.call()
        self._inspect_buffers()
        return outputs

    def _inspect_buffers(self) -> None:
        for name in self.buffers.modified_inputs():
            what = name if is_cotangent(name) else f"its input {name}"
            message = f"it wrote to {what}; if it may, declare mutates=[{name!r}]"
            self.run.report(Problem(Kind.INPUT_MODIFIED, message, input=name))
        self.buffers.require_intact()

    def _replayed(self, eager: Outputs) -> list[Outputs]:
        """Capture a CUDA graph on the warm-up values. Replay it on them, and then on the case."""
        framework, warm_up = self.run.framework, self.request.warm_up_values or self.request.values
        self.buffers.load(warm_up, POISONS[1])
        try:
            outputs, replay = framework.capture(partial(self.buffers.call, waits=False))
        except Exception as error:
            if framework.classify(error) == Kind.OUT_OF_MEMORY:
                raise
            message = f"it cannot be captured: {describe(error)}"
            raise Stop(Kind.CUDA_GRAPH, message, line=line_of(error)) from None
        for values, poison in (warm_up, POISONS[1]), (self.request.values, POISONS[0]):
            self.buffers.load(values, poison)
            replay()
            self._inspect_buffers()
        if not self.subject.deterministic:
            return [outputs]
        for name in differing(outputs, eager):
            what = self.run.counted(name, outputs[name] != eager[name])
            message = f"replayed on new values, {what} differ from the eager result"
            raise Stop(Kind.CUDA_GRAPH, message, name)
        return []

    def _look_for_spare_bits(self, outputs: Outputs) -> None:
        """Report FP4 or FP6 with bits set above its own, which NumPy would take as a sign."""
        for name, bits in outputs.items():
            dtype = self.request.outputs[name].dtype
            if (
                is_float(dtype)
                and is_sub_byte(dtype)
                and (stray := bits >> bit_width(dtype) != 0).any()
            ):
                what = self.run.counted(name, stray)
                fault = Problem(
                    Kind.DTYPE, f"{what} have bits set above the low {bit_width(dtype)}"
                )
                self._report_elements(fault, name, stray, outputs)

    def _look_for_poison(self, name: str, first: Outputs, second: Outputs) -> None:
        dtype = self.request.outputs[name].dtype
        untouched = holds_poison(first[name], POISONS[0], dtype)
        untouched &= holds_poison(second[name], POISONS[1], dtype)
        if untouched.any():
            what = self.run.counted(name, untouched)
            how = "never written, added to, or copied from outside an input"
            fault = Problem(Kind.UNWRITTEN, f"{what} hold poison: {how}")
            self._report_elements(fault, name, untouched, first)
