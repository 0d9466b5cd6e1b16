"""Running each planted fault through the gate's cases, until one catches it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.declare.op import Op
from oracle.declare.results import cotangent_key
from oracle.declare.targets import Check
from oracle.engine import Settings
from oracle.engine.engine import policy_of
from oracle.envelope.evaluate import run_whole
from oracle.envelope.graph import Node
from oracle.errors import TooLarge, short_path
from oracle.generate.case import Case
from oracle.generate.domain import Domain
from oracle.generate.gate import gate_recipes
from oracle.generate.repeat import make_case
from oracle.judge.compare import first_miss
from oracle.judge.expected import Expected
from oracle.run.messages import Sample
from oracle.trial.expect import expectation

from .faults import Fault, Wrong, faults_in, right
from .report import Missed, Power

MOST_ELEMENTS = 2**18  # in a case's inputs, and four times as many in one array of its reference


def power_of(op: Op, settings: Settings, progress: Callable[[Check, int, int], None]) -> Power:
    """Over all of the op's domain, under the entry that holds for any of its subjects."""
    check, policy = _stand_in(op), policy_of(op, settings)
    if policy.has_signals:
        return Power(op.name, reason="rule: signal never looks inside the reference")
    domain = Domain(op, check.subject)
    recipes = gate_recipes(domain, settings.seed, settings.cases or check.subject.gate_cases)
    caught: set[Fault] = set()
    changed: dict[Fault, int] = {}  # the cases in which it made a difference
    cases = 0
    for done, recipe in enumerate(recipes, 1):
        progress(check, done, len(recipes))
        with suppress(TooLarge), np.errstate(all="ignore"):
            if domain.elements(recipe.dims, recipe.scalars) <= MOST_ELEMENTS:
                case = make_case(domain, recipe, 4 * MOST_ELEMENTS)
                expected, _ = expectation(check, policy, case)
                cases += 1
                for fault, result in _results(case, expected, caught):
                    changed[fault] = changed.get(fault, 0) + (result is not None)
                    caught |= {fault} if result and first_miss(expected, result) else set()
    missed = [
        Missed(f"{short_path(x.file)}:{x.line}", x.code, x.kind, x.step, changed[x])
        for x in sorted(changed.keys() - caught)
    ]
    return Power(op.name, cases, len(changed), missed)


def _stand_in(op: Op) -> Check:
    op.subject(framework="torch", name="planted faults", layouts=["contiguous"])(lambda **_: None)
    return Check("", op, op.subjects.pop())


def _results(
    case: Case, expected: Expected, caught: set[Fault]
) -> Iterator[tuple[Fault, dict[str, Sample] | None]]:
    """What each fault that is still at large makes of the case. None if no output changes."""
    faults = {x: nodes for x, nodes in faults_in(expected.graph).items() if x not in caught}
    evaluation = _Evaluation(case, expected)
    unharmed = evaluation.outputs() if faults else {}
    for fault, nodes in faults.items():
        outputs = replace(evaluation, nodes=nodes, wrong=fault.wrong).outputs()
        is_same = all(
            ((x == unharmed[n]) | (x != x) & (unharmed[n] != unharmed[n]))[expected.counts(n)].all()
            for n, x in outputs.items()
        )
        yield fault, None if is_same else {name: Sample(x) for name, x in outputs.items()}


@dataclass
class _Evaluation:
    """Each step is correctly rounded, but at `nodes`. What does not depend on those is reused."""

    case: Case
    expected: Expected
    nodes: set[Node] = field(default_factory=set)
    wrong: Wrong = right
    known: dict[Node, tuple[Sequence[Any], np.ndarray]] = field(default_factory=dict)

    def outputs(self) -> dict[str, Any]:
        cotangents = {cotangent_key(name): x for name, x in self.case.cotangents.items()}
        return run_whole(self._apply, self.expected.graph, {**self.case.arrays, **cotangents})

    def _apply(self, node: Node, operands: list[Any]) -> np.ndarray:
        if node in self.known and node not in self.nodes:
            before, value = self.known[node]
            if all(x is y for x, y in zip(before, operands, strict=True)):
                return value
        step = self.wrong if node in self.nodes else right
        value = np.broadcast_to(step(node, operands), node.shape).astype(node.dtype)
        if not self.nodes:
            self.known[node] = operands, value
        return value
