"""One right kernel: its mutants, and what the gate and the baselines make of each."""

import ast
import gc
import sys
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from triton import JITFunction, knobs
from triton.compiler.code_generator import CodeGenerator

from oracle.cases.long import dry_runs
from oracle.cases.repeat import make_case
from oracle.cases.sweep import Sweep
from oracle.declare.targets import Check
from oracle.declare.tolerance_file import policy_for
from oracle.diagnose.shrink import shrink
from oracle.emulators.triton import kernel as emulated
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.gate.sweeper import MOST_ELEMENTS, Sweeper
from oracle.model.case import Recipe

from . import baselines
from .in_process import SECONDS, NoWorker, SharingRunner, key_of, unguarded
from .mutations import Mutation, mutations

TRACED = 8  # every so many recipes are traced, to learn which lines run
SECOND_LOOK = 60  # cases of another seed, for a mutant that survives
SMALLER = 48  # sizes that are tried below each of a shrunk case's, to see whether it is the least


@dataclass(frozen=True)
class Mutant:
    kernel: Any
    mutation: Mutation

    def __str__(self) -> str:
        file, change = Path(self.kernel.fn.__code__.co_filename).name, self.mutation
        return f"{file}:{change.line + _lines_above(self.kernel)}: `{change.old}` to `{change.new}`"

    @contextmanager
    def planted(self) -> Iterator[None]:
        with _compiled_afresh(), patch.object(self.kernel, "parse", self._parse):
            yield

    def _parse(self) -> ast.Module:
        return self.mutation.applied(JITFunction.parse(self.kernel))


@cache
def _kernels() -> list[Any]:
    """Ask only once the subject has run, and so has imported its own."""
    return [x for x in gc.get_objects() if type(x) is JITFunction]


@contextmanager
def _compiled_afresh() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(knobs.cache.scope())  # a mutant has its original's key
        knobs.cache.dir = stack.enter_context(TemporaryDirectory())
        stack.enter_context(patch.dict(emulated.CODES, clear=True))
        for kernel in _kernels():
            stack.enter_context(patch.dict(kernel.device_caches, clear=True))
        yield


def _lines_above(kernel: Any) -> int:
    decorators = len(kernel.raw_src) - len(kernel.src.splitlines())
    return kernel.starting_line_number + decorators - 1


class Subject:
    """`cases` thins the gate, for a quick look."""

    def __init__(self, check: Check, cases: int | None = None) -> None:
        self._check, self._cases, self._known = check, cases, {}
        # For the dry runs: the benchmarks bound their ops only to keep the sweep short.
        name, first = next(iter(check.op.dims.items()))
        tall = copy(check.op)
        vars(tall)["dims"] = {**tall.dims, name: replace(first, max=None)}
        self._tall = replace(check, op=tall)
        self._right: dict[int, dict[bytes, Attempt]] = {}
        domain = self._runner().domain
        cases_at_one_shape = (make_case(domain, recipe) for recipe in baselines.one_shape(domain))
        self._one_shape = [self._runner().attempt(case) for case in cases_at_one_shape]

    def false_alarms(self) -> dict[str, Any]:
        """Of the kernel as it is: for each baseline, the cases that it fails, and all cases."""
        inputs = {"one shape": self._one_shape, "our inputs": self._originals(0).values()}
        return {
            f"{name}, {where}": (sum(name in _alarms(x) for x in attempts), len(attempts))
            for where, attempts in inputs.items()
            for name in baselines.TOLERANCES
        }

    def mutants(self) -> list[Mutant]:
        traced = self._traced()
        found = []
        for kernel in _kernels():
            if traced[0][id(kernel)] and "/triton/language/" not in kernel.fn.__code__.co_filename:
                lines = [own[id(kernel)] for own in traced]
                found += [
                    Mutant(kernel, mutation) for mutation in mutations(kernel.parse(), *lines)
                ]
        return sorted(found, key=lambda mutant: (str(mutant), mutant.mutation.place))

    def judge(self, mutant: Mutant) -> dict[str, Any] | None:
        """None for one that would not compile."""
        originals = self._originals(0)
        with mutant.planted():
            attempts, runner = self._gate(0)
            recipe, last = attempts[-1]
            if last.failed and last.problem.kind in ("exception", "unsupported"):
                return None
            record = {"caught": last.failed and last.problem.kind, "cases": len(attempts)}
            results = {key_of(x.case): x.result for _, x in attempts if not x.problem}
            record["one shape"] = self._baselines(self._one_shape, {}, None)
            record["our inputs"] = self._baselines(originals.values(), results, runner.budget)
            if last.failed:
                return record | self._shrunk(runner, recipe, last)
        return record | self._difference(mutant, attempts)

    def _runner(self) -> SharingRunner:
        check = self._check
        policy = policy_for(check.op, None)
        return SharingRunner.of(check, policy, NoWorker(check), SECONDS, known=self._known)

    def _gate(self, seed: int) -> tuple[list[tuple[Recipe, Attempt]], Runner]:
        """The cases that were judged, up to the first failure, and the runner after them."""
        count = self._cases or (SECOND_LOOK if seed else self._check.subject.gate_cases)
        runner = self._runner()
        sweep = Sweep(runner.domain, seed)
        recipes = sweep.recipes(count)
        sweeper, judged = Sweeper(runner, recipes, seed), []
        dry = Sweeper(tall := replace(runner, check=self._tall), recipes, seed)

        def stages() -> Iterator[Any]:
            yield from sweeper.sweep(recipes)
            if not count:
                caps = {n: max(x.dims[n] for x, _ in judged) for n in sweeper.outgrown}
                huge = [*dry_runs(Sweep(tall.domain, seed).maker, caps, MOST_ELEMENTS)]
                yield from dry.sweep(huge)

        for recipe, attempt in (pair for pair in stages() if isinstance(pair[1], Attempt)):
            if attempt.failed or not (attempt.problem or attempt.case.dry):
                judged.append((recipe, attempt))
            if attempt.failed:
                break
        return judged, dry.runner if judged[-1][1].case.dry else sweeper.runner

    def _originals(self, seed: int) -> dict[bytes, Attempt]:
        if seed not in self._right:
            attempts = [x for _, x in self._gate(seed)[0]]
            if attempts[-1].case.dry and self._tall is not self._check:
                why = attempts.pop().problem.message
                print(f"{self._check.op.name} keeps its bound on rows: {why}", file=sys.stderr)
                self._tall = self._check
            self._right[seed] = {key_of(x.case): x for x in attempts}
            for key, attempt in self._right[seed].items():
                assert not attempt.failed, f"a false alarm on {self._check}: {attempt.problem}"
                self._known[key] = attempt.expected
        return self._right[seed]

    def _traced(self) -> list[dict[Any, set[int]]]:
        """For each function, the lines that are compiled, and that give each sort of value."""
        traced = run, float32, true, false = [defaultdict(set) for _ in range(4)]
        original = CodeGenerator.visit

        def visit(generator: Any, node: Any) -> Any:
            value, function = original(generator, node), id(generator.jit_fn)
            if hasattr(node, "lineno"):
                run[function].add(node.lineno)
                node.is_compiled = True
            if isinstance(node, ast.Assign | ast.AugAssign):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if str(getattr(generator.lscope.get(ast.unparse(target)), "dtype", "")) == "fp32":
                    float32[function].add(node.lineno)
            if isinstance(node, ast.IfExp):
                for lines, branch in (true, node.body), (false, node.orelse):
                    lines[function] |= {node.lineno} if hasattr(branch, "is_compiled") else set()
            return value

        cases = [attempt.case for attempt in self._originals(0).values()]
        with _compiled_afresh(), patch.object(CodeGenerator, "visit", visit):
            for case in cases[:TRACED] + cases[TRACED::TRACED]:
                unguarded(self._check, case, None)
        return traced

    def _baselines(self, originals: Any, results: dict[bytes, Any], steps: int | None) -> list[str]:
        """Those that catch the mutant, on a case where they pass the kernel as it was."""
        caught: set[str] = set()
        for right in originals:
            if open_ones := baselines.TOLERANCES.keys() - caught - _alarms(right):
                result = results.get(key_of(right.case))
                result = result or unguarded(self._check, right.case, steps and 64 * steps)
                caught |= open_ones & baselines.alarms(right.expected, result)
        return sorted(caught)

    def _shrunk(self, runner: Runner, recipe: Recipe, found: Attempt) -> dict[str, Any]:
        start = time.monotonic()
        recipe, _ = shrink(runner, replace(recipe, tuning=found.case.tuning), found)
        record = {"shrink_seconds": time.monotonic() - start, "dims": dict(recipe.dims)}
        for name, size in recipe.dims.items() if found.problem.kind != "hang" else ():
            sizes = runner.domain.sizes(name, recipe.scalars, size)
            below = sizes[: bisect_left(sizes, size)]
            for other in below[:: len(below) // SMALLER + 1]:
                dims = {**recipe.dims, name: other}
                runner, attempt = runner.try_recipe(replace(recipe, dims=dims))
                if attempt and attempt.failed:
                    return record | {"could_be": dims}
        return record

    def _difference(self, mutant: Mutant, attempts: list[tuple[Recipe, Attempt]]) -> dict[str, Any]:
        """How a survivor differs from the kernel, on the gate's cases and on another seed's."""
        originals = self._originals(0) | self._originals(1)
        with mutant.planted():
            attempts = [*attempts, *self._gate(1)[0]]
        most = 0.0
        for attempt in (x for _, x in attempts if key_of(x.case) in originals and not x.failed):
            for name, right in originals[key_of(attempt.case)].result.items():
                x, y = (own.values.astype(float) for own in (attempt.result[name], right))
                differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
                apart = np.nan_to_num(np.abs(x[differs] - y[differs]), nan=np.inf).max(initial=0)
                most = max(most, apart / np.abs(y[np.isfinite(y)]).max(initial=1e-30))
        return {"difference": most, "another_seed": attempts[-1][1].failed}


def _alarms(attempt: Attempt) -> set[str]:
    return baselines.alarms(attempt.expected, attempt.result)
