"""Running one case, with every check that needs no expected values."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.emulators.triton import budget
from oracle.emulators.triton.watch import Watch
from oracle.errors import describe
from oracle.model.memory import POISONS, pattern
from oracle.model.names import is_cotangent
from oracle.model.problem import Kind, Problem, Stop

from ..frameworks import Framework, autotune
from ..messages import CaseRequest, Outcome
from ..mistakes import line_of
from .across_calls import AcrossCalls
from .buffers import Outputs
from .case_run import CaseRun, differing

_VARYING = (
    Kind.NONDETERMINISTIC,
    "change from run to run; if atomics reorder a sum, declare deterministic=False",
)
_STRAY = Kind.STRAY_READ, "depend on memory outside the inputs, or memory that nothing wrote"


def run_guarded(
    framework: Framework, op: DeclaredOp, subject: Subject, job: CaseRequest
) -> Outcome:
    budget.begin(job.budget, job.is_patient)
    autotune.begin(job.tuning.config)
    run = CaseRun(framework, op, subject, job)
    try:
        outcome = _Guards(run).outcome()
    except (Stop, SystemExit, Exception) as error:
        outcome = Outcome(problem=run.problem_of(error), steps=budget.spent())
    finally:
        framework.release()
    return replace(outcome, findings=tuple(run.findings.values()), unchecked=tuple(run.unchecked))


class _Guards:
    def __init__(self, run: CaseRun) -> None:
        self.run, self.subject, self.job = run, run.subject, run.job
        self.stage, self.watch = run.new_stage(), Watch()
        self.race: Problem | None = None
        self.unsound: set[str] = set()  # outputs that a guard has found fault with

    def outcome(self) -> Outcome:
        """It has more than one result only if the subject's bits may vary."""
        across = AcrossCalls(self.run, self.stage) if AcrossCalls.applies_to(self.run) else None
        results, steps = self._eager(), budget.spent()
        first = results[0]
        if self.watch.may_race and not self.unsound:
            results += self._interleaved(first)
        if "cuda_graph" in self.subject.claims and self.run.framework.captures and not self.unsound:
            results += self._replayed(first)
        reruns = across.reruns(self._sound(first)) if across else ()
        samples = [self.run.samples(self._sound(result)) for result in results]
        race, race_line = (self.race.message, self.race.line) if self.race else (None, None)
        return Outcome(list(samples), steps=steps, race=race, race_line=race_line, reruns=reruns)

    def _sound(self, outputs: Outputs) -> Outputs:
        return {name: bits for name, bits in outputs.items() if name not in self.unsound}

    def _blame(self, fault: Problem, name: str, mask: Any, *calls: Outputs) -> None:
        """Report the elements of an output that the mask marks, with what these calls gave."""
        at, values = self.run.first_values(name, mask, *calls)
        message, where = fault.message + values, self.run.map(mask)
        self.run.report(replace(fault, message=message, output=name, where=where, at=at))
        self.unsound.add(name)

    def _eager(self) -> list[Outputs]:
        """Run on the decoys, then twice on the case, under each poison in turn."""
        if self.job.warm_up_values is not None:
            self._once(self.job.warm_up_values, POISONS[1])
        first, second = (self._once(self.job.values, poison) for poison in POISONS)
        names = differing(first, second)
        if names and (cause := self.run.framework.source_of_poison()):
            raise Stop.of(replace(cause, output=names[0]))
        for name in names:
            self._look_for_poison(name, first, second)
        if not (names := [name for name in names if name not in self.unsound]):
            return [first]
        if not self.subject.deterministic:
            return [first, second]

        varying: set[str] = set()
        for poison, before in 2 * list(zip(POISONS, (first, second), strict=True)):
            if not varying.issuperset(names):
                varying.update(differing(self._once(self.job.values, poison), before))
        for name in names:
            differs = first[name] != second[name]
            kind, how = _VARYING if name in varying else _STRAY
            fault = Problem(kind, f"{self.run.count(name, differs)} {how}")
            self._blame(fault, name, differs, first, second)
        return [first]

    def _interleaved(self, in_order: Outputs) -> list[Outputs]:
        """Run once more, with the interpreter's races decided the other way."""
        outputs = self._once(self.job.values, POISONS[0], interleaves=True)
        if not (self.watch.race and (names := differing(outputs, in_order))):
            return []
        differs = outputs[names[0]] != in_order[names[0]]
        what = self.run.count(names[0], differs)
        message = f"{self.watch.race.message}\nif they run at once, {what} change"
        race = replace(self.watch.race, message=message)
        if self.subject.deterministic:
            self._blame(race, names[0], differs, in_order, outputs)
            return []
        self.race = race
        return [outputs]

    def _once(
        self, values: Mapping[str, np.ndarray], poison: int, interleaves: bool = False
    ) -> Outputs:
        self.stage.load(values, poison)
        with self.run.watched(poison, 3 if interleaves else 1, interleaves) as self.watch:
            outputs = self.stage.call()
        self._inspect_buffers()
        return outputs

    def _inspect_buffers(self) -> None:
        for name in self.stage.modified_inputs():
            what = name if is_cotangent(name) else f"its input {name}"
            message = f"it wrote to {what}; if it may, declare mutates=[{name!r}]"
            self.run.report(Problem(Kind.INPUT_MODIFIED, message, input=name))
        self.stage.require_intact()

    def _replayed(self, eager: Outputs) -> list[Outputs]:
        """Capture a call on the decoys. Replay it on them, and then on the case."""
        framework, decoys = self.run.framework, self.job.warm_up_values or self.job.values
        self.stage.load(decoys, POISONS[1])
        try:
            outputs, replay = framework.capture(partial(self.stage.call, waits=False))
        except Exception as error:
            if framework.classify(error) == Kind.OUT_OF_MEMORY:
                raise
            message = f"it cannot be captured: {describe(error)}"
            raise Stop(Kind.CUDA_GRAPH, message, line=line_of(error)) from None
        for values, poison in (decoys, POISONS[1]), (self.job.values, POISONS[0]):
            self.stage.load(values, poison)
            replay()
            self._inspect_buffers()
        if not self.subject.deterministic:
            return [outputs]
        for name in differing(outputs, eager):
            what = (
                f"{self.run.count(name, outputs[name] != eager[name])} differ from the eager result"
            )
            raise Stop(Kind.CUDA_GRAPH, f"replayed on new values, {what}", name)
        return []

    def _look_for_poison(self, name: str, first: Outputs, second: Outputs) -> None:
        poisons = [pattern(poison, first[name].itemsize) for poison in POISONS]
        untouched = (first[name] == poisons[0]) & (second[name] == poisons[1])
        if untouched.any():
            what = self.run.count(name, untouched)
            how = "never written, added to, or copied from outside an input"
            fault = Problem(Kind.UNWRITTEN, f"{what} hold poison: {how}")
            self._blame(fault, name, untouched, first)
