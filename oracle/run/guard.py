"""Running one case, with every check that needs no expected values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oracle.declare.op import Op
from oracle.declare.subject import Subject
from oracle.errors import describe

from . import autotune
from .frameworks import Framework
from .interpreter import budget
from .interpreter.watch import Watch, watching
from .memory import sample
from .messages import Job, Outcome, Problem, Stop
from .poison import POISONS, pattern
from .stage import Outputs, Stage

MOST_MAPPED = 2**22  # elements, of which the parent is told each one that is wrong


def run_guarded(framework: Framework, op: Op, subject: Subject, job: Job) -> Outcome:
    budget.begin(job.budget, job.is_patient)
    autotune.begin(job.tuning.config)
    try:
        results = (run := _Run(framework, op, subject, job)).all()
        samples = [
            {name: sample(framework, result[name], spec) for name, spec in job.outputs.items()}
            for result in results
        ]
        return Outcome(list(samples), steps=run.steps, race=run.race, unchecked=run.watch.unchecked)
    except Stop as stop:
        problem = stop.problem
    except SystemExit as error:
        problem = Problem("crash", f"it ends the process: {describe(error)}")
    except Exception as error:
        problem = Problem(framework.classify(error), describe(error))
        if reason := framework.lacks(error):
            problem = Problem("unsupported", f"{reason}: {problem.message}")
    finally:
        framework.release()
    return Outcome(problem=problem, steps=budget.spent())


class _Run:
    def __init__(self, framework: Framework, op: Op, subject: Subject, job: Job) -> None:
        self.framework, self.subject, self.job = framework, subject, job
        self.stage = Stage(framework, op, subject, job)
        self.steps, self.watch = 0, Watch()
        self.race: str | None = None

    def all(self) -> list[Outputs]:
        """The results to judge: more than one only if the subject's bits may vary."""
        results, self.steps = self._eager(), budget.spent()
        results += self._interleaved(results[0]) if self.watch.may_race else []
        if "cuda_graph" not in self.subject.claims or not self.framework.captures:
            return results
        replayed = self._replayed()
        if not self.subject.deterministic:
            return [*results, replayed]
        for name, eager in results[0].items():
            if (differs := replayed[name] != eager).any():
                what = f"{self._count(name, differs)} differ from the eager result"
                raise Stop("cuda_graph", f"replayed on new values, {what}", name)
        return results

    def _eager(self) -> list[Outputs]:
        """Run on the decoys, then twice on the case, under each poison in turn."""
        if self.job.decoys is not None:
            self._once(self.job.decoys, POISONS[1])
        first, second = (self._once(self.job.values, poison) for poison in POISONS)
        differing = [name for name in first if (first[name] != second[name]).any()]
        if differing and (cause := self.framework.source_of_poison()):
            raise Stop(cause.kind, cause.message, differing[0])
        for name in differing:
            self._require_written(name, first[name], second[name])
        if not differing:
            return [first]
        if not self.subject.deterministic:
            return [first, second]

        name = differing[0]
        what, where = self._count(name, differs := first[name] != second[name]), self._map(differs)
        for poison, before in 2 * list(zip(POISONS, (first, second), strict=True)):
            if (self._once(self.job.values, poison)[name] != before[name]).any():
                advice = "if atomics reorder a sum, declare deterministic=False"
                message = f"{what} change from run to run; {advice}"
                raise Stop("nondeterministic", message, name, where=where)
        memory = "memory outside the inputs, or memory that nothing wrote"
        raise Stop("stray_read", f"{what} depend on {memory}", name, where=where)

    def _interleaved(self, in_order: Outputs) -> list[Outputs]:
        """Run once more, with the interpreter's races decided the other way."""
        outputs = self._once(self.job.values, POISONS[0], interleaves=True)
        for name, bits in in_order.items():
            if self.watch.race and (differs := outputs[name] != bits).any():
                what = self._count(name, differs)
                self.race = f"{self.watch.race}\nif they run at once, {what} change"
                if self.subject.deterministic:
                    raise Stop("race", self.race, name, where=self._map(differs))
                return [outputs]
        return []

    def _once(
        self, values: Mapping[str, np.ndarray], poison: int, interleaves: bool = False
    ) -> Outputs:
        self.stage.load(values, poison)
        limit = self.job.budget and self.job.budget * (1 + 2 * interleaves)
        budget.begin(limit, self.job.is_patient)
        with self.framework.watch_allocations(poison), watching(interleaves) as self.watch:
            outputs = self.stage.call()
        self.stage.require_intact()
        return outputs

    def _replayed(self) -> Outputs:
        """Capture a call on the decoys. Replay it on them, and then on the case."""
        decoys = self.job.decoys or self.job.values
        self.stage.load(decoys, POISONS[1])
        try:
            outputs, replay = self.framework.capture(self.stage.call)
        except Exception as error:
            if self.framework.classify(error) == "out_of_memory":
                raise
            raise Stop("cuda_graph", f"it cannot be captured: {describe(error)}") from None
        for values, poison in (decoys, POISONS[1]), (self.job.values, POISONS[0]):
            self.stage.load(values, poison)
            replay()
            self.stage.require_intact()
        return outputs

    def _require_written(self, name: str, first: Any, second: Any) -> None:
        width = first.itemsize
        untouched = (first == pattern(POISONS[0], width)) & (second == pattern(POISONS[1], width))
        if untouched.any():
            what = self._count(name, untouched)
            raise Stop(
                "unwritten",
                f"{what} hold poison: never written, added to, or copied from outside an input",
                name,
                where=self._map(untouched),
            )

    def _map(self, mask: Any) -> np.ndarray | None:
        return self.framework.download(mask) if math.prod(mask.shape) <= MOST_MAPPED else None

    def _count(self, name: str, mask: Any) -> str:
        found = self.framework.download(mask)
        first = [int(i) for i in np.unravel_index(found.argmax(), found.shape)]
        return f"{np.count_nonzero(found)} of {found.size} elements of {name}, from {first} on,"
