"""Running one case, with every check that needs no expected values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oracle.declare.op import Op
from oracle.declare.results import match_result
from oracle.declare.subject import Caller, Subject
from oracle.dtypes import stands_for
from oracle.errors import describe

from .frameworks import Framework
from .interpreter import budget
from .memory import Buffer, sample
from .messages import Job, Outcome, Problem, Stop
from .poison import POISONS, pattern

Outputs = dict[str, Any]


def run_guarded(framework: Framework, op: Op, subject: Subject, job: Job) -> Outcome:
    budget.begin(job.budget)
    try:
        results = _Run(framework, Caller(subject.function, op.reference.names), subject, job).all()
        samples = [
            {name: sample(framework, result[name], spec) for name, spec in job.outputs.items()}
            for result in results
        ]
        return Outcome(list(samples), steps=budget.spent())
    except Stop as stop:
        problem = stop.problem
    except SystemExit as error:
        problem = Problem("crash", f"it ends the process: {describe(error)}")
    except Exception as error:
        problem = Problem(framework.classify(error), describe(error))
    finally:
        framework.release()
    return Outcome(problem=problem, steps=budget.spent())


class _Run:
    def __init__(self, framework: Framework, caller: Caller, subject: Subject, job: Job) -> None:
        self.framework, self.caller, self.subject, self.job = framework, caller, subject, job
        self.inputs = {name: Buffer(framework, spec) for name, spec in job.inputs.items()}
        self.out = {name: Buffer(framework, job.outputs[o]) for name, o in job.buffers.items()}
        self.cotangents = {
            name: Buffer(framework, replace(job.outputs[name], layout="contiguous"))
            for name in job.cotangents
        }

    def all(self) -> list[Outputs]:
        """Run on the decoys, then twice on the case, under each poison in turn."""
        if self.job.decoys is not None:
            self._once(self.job.decoys, POISONS[1])
        first, second = (self._once(self.job.values, poison) for poison in POISONS)
        differing = [name for name in first if (first[name] != second[name]).any()]
        for name in differing:
            self._require_written(name, first[name], second[name])
        if not differing:
            return [first]
        if not self.subject.deterministic:
            return [first, second]

        name = differing[0]
        what = self._count(name, first[name] != second[name])
        for poison, before in 2 * list(zip(POISONS, (first, second), strict=True)):
            if (self._once(self.job.values, poison)[name] != before[name]).any():
                advice = "if atomics reorder a sum, declare deterministic=False"
                raise Stop("nondeterministic", f"{what} change from run to run; {advice}", name)
        cause = "memory outside the inputs, or memory that nothing wrote"
        raise Stop("stray_read", f"{what} depend on {cause}", name)

    def _once(self, values: Mapping[str, np.ndarray], poison: int) -> Outputs:
        for name, buffer in self.inputs.items():
            buffer.reset(poison, values[name])
        for name, buffer in self.cotangents.items():
            buffer.reset(poison, self.job.cotangents[name])
        for buffer in self.out.values():
            buffer.reset(poison)

        budget.begin(self.job.budget)
        with self.framework.watch_allocations(poison):
            outputs = self._call()
        for name, buffer in self.inputs.items():
            if name not in self.subject.mutates and not buffer.is_unchanged():
                advice = f"if it may, declare mutates=[{name!r}]"
                raise Stop("input_modified", f"it wrote to its input {name}; {advice}")
        cotangents = {f"the cotangent of {name}": b for name, b in self.cotangents.items()}
        for name, buffer in {**self.inputs, **self.out, **cotangents}.items():
            if not buffer.surroundings_are_intact():
                raise Stop("out_of_bounds", f"it wrote outside the elements of {name}")
        return outputs

    def _call(self) -> Outputs:
        inputs, out, cotangents = (
            {name: self.framework.typed(b.array, b.spec.dtype) for name, b in buffers.items()}
            for buffers in (self.inputs, self.out, self.cotangents)
        )
        names = [name for name in self.job.outputs if not name.startswith("grad:")]
        outputs: Outputs = {}

        def forward(arrays: Mapping[str, Any]) -> Outputs:
            result = self.caller({**arrays, **self.job.scalars}, **out)
            if out:
                return {self.job.buffers[name]: buffer for name, buffer in out.items()}
            try:
                return match_result(result, names)
            except ValueError as error:
                raise Stop("shape", str(error)) from None

        # Each output is copied as it comes, since a backward pass may overwrite it.
        for name, array in self.framework.call(forward, inputs, self.subject.grad, cotangents):
            if name in self.job.outputs:
                outputs[name] = self._checked(name, array)
        return outputs

    def _checked(self, name: str, array: Any) -> Any:
        spec = self.job.outputs[name]
        if not self.framework.is_array(array):
            raise Stop("shape", f"{name} is {type(array).__name__}, not an array", name)
        bits, dtype = self.framework.snapshot(array)
        if tuple(bits.shape) != spec.shape:
            raise Stop(
                "shape", f"{name} has shape {list(bits.shape)}, not {list(spec.shape)}", name
            )
        if not stands_for(dtype, spec.dtype):
            raise Stop("dtype", f"{name} is {dtype}, not {spec.dtype}", name)
        return bits

    def _require_written(self, name: str, first: Any, second: Any) -> None:
        width = first.itemsize
        untouched = (first == pattern(POISONS[0], width)) & (second == pattern(POISONS[1], width))
        if untouched.any():
            what = self._count(name, untouched)
            raise Stop(
                "unwritten",
                f"{what} hold poison: never written, added to, or copied from outside an input",
                name,
            )

    def _count(self, name: str, mask: Any) -> str:
        found = self.framework.download(mask)
        first = [int(i) for i in np.unravel_index(found.argmax(), found.shape)]
        return f"{np.count_nonzero(found)} of {found.size} elements of {name}, from {first} on,"
