"""`oracle power`: planting faults in a reference, to see which its inputs and tolerance let pass.

`faults` lists what can be planted. This file runs each through the gate's cases until it is caught.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.cases import Domain
from oracle.cases.repeat import make_case
from oracle.cases.sweep import gate_recipes
from oracle.declare.op import DeclaredOp
from oracle.declare.subject_options import make_subject
from oracle.declare.targets import Check
from oracle.engine import policy_of
from oracle.envelope.compare import first_miss
from oracle.envelope.evaluate import run_whole
from oracle.envelope.expected import Expected
from oracle.errors import TooLarge, short_path
from oracle.gate.runner import expectation
from oracle.gate.settings import Settings
from oracle.graph import Node
from oracle.model.case import Case, Sample
from oracle.model.names import cotangent_key
from oracle.report.wording import plural

from .faults import NodeFunction, PlantedFault, faults_in, right_step

MOST_ELEMENTS = 2**18  # in a case's inputs, and four times as many in one array of its reference


@dataclass(frozen=True)
class Missed:
    """A planted fault that no case caught, though it `changed` an output in so many cases."""

    source: str
    code: str
    kind: str
    step: str
    changed: int


@dataclass(frozen=True)
class Power:
    """What was found for one op. This and `Missed` are the records of the JSON report."""

    op: str
    cases: int = 0
    planted: int = 0
    missed: list[Missed] = field(default_factory=list)
    reason: str | None = None  # why none was planted


def power_lines(power: Power) -> Iterator[str]:
    caught = power.planted - len(power.missed)
    score = f"{caught} of {power.planted} planted faults caught, in {plural(power.cases, 'case')}"
    yield power.reason or score
    headings = {
        True: "the tolerance lets these through:",
        False: "these changed no output: the inputs never reach them, or they are no faults:",
    }
    for changes, heading in headings.items():
        if missed := [own for own in power.missed if bool(own.changed) == changes]:
            yield heading
        for own in missed:
            where = f" in `{own.code}`" if own.code else ""
            shows = f"; it changes {plural(own.changed, 'case')}" if changes else ""
            yield f"  {own.source}: {own.kind} ({own.step}){where}{shows}"


def power_of(
    op: DeclaredOp, settings: Settings, progress: Callable[[Check, int, int], None]
) -> Power:
    """Plant faults over an op's whole domain, under the tolerances that name no subject."""
    check, policy = _stand_in(op), policy_of(op, settings)
    if "signal" in policy.rules:
        return Power(op.name, reason="rule: signal never looks inside the reference")
    domain = Domain(op, check.subject, policy.rules)
    recipes = gate_recipes(domain, settings.seed, settings.cases or check.subject.gate_cases)
    caught: set[PlantedFault] = set()
    changed: dict[PlantedFault, int] = {}  # the cases in which it made a difference
    cases = 0
    for done, recipe in enumerate(recipes, 1):
        progress(check, done, len(recipes))
        with suppress(TooLarge), np.errstate(all="ignore"):
            if domain.elements(recipe.dims, recipe.scalars) <= MOST_ELEMENTS:
                case = make_case(domain, recipe, 4 * MOST_ELEMENTS)
                expected = expectation(check, policy, case)
                cases += 1
                for fault, result in _results(case, expected, caught):
                    changed[fault] = changed.get(fault, 0) + (result is not None)
                    if result and first_miss(expected, result):
                        caught.add(fault)
    missed = [
        Missed(f"{short_path(x.file)}:{x.line}", x.code, x.kind, x.step, changed[x])
        for x in sorted(changed.keys() - caught)
    ]
    return Power(op.name, cases, len(changed), missed)


def _stand_in(op: DeclaredOp) -> Check:
    subject = make_subject(
        op, lambda **_: None, framework="torch", name="planted faults", layouts=["contiguous"]
    )
    return Check("", op, subject)


def _results(
    case: Case, expected: Expected, caught: set[PlantedFault]
) -> Iterator[tuple[PlantedFault, dict[str, Sample] | None]]:
    """Each fault not yet caught, with its outputs for the case, or None if it changes none."""
    faults = {x: nodes for x, nodes in faults_in(expected.graph).items() if x not in caught}
    evaluation = _Evaluation(case, expected)
    unharmed = evaluation.outputs() if faults else {}
    for fault, nodes in faults.items():
        outputs = replace(evaluation, nodes=nodes, wrong=fault.wrong).outputs()
        is_same = all(
            ((x == unharmed[n]) | (x != x) & (unharmed[n] != unharmed[n]))[
                expected.judged_mask(n)
            ].all()
            for n, x in outputs.items()
        )
        yield fault, None if is_same else {name: Sample(x) for name, x in outputs.items()}


@dataclass
class _Evaluation:
    """Runs the reference with a `wrong` step at `nodes`, and every other correctly rounded."""

    case: Case
    expected: Expected
    nodes: set[Node] = field(default_factory=set)
    wrong: NodeFunction = right_step
    # Each node's operands and value with no fault. Copies share it, and reuse what is unaffected.
    known: dict[Node, tuple[Sequence[Any], np.ndarray]] = field(default_factory=dict)

    def outputs(self) -> dict[str, Any]:
        cotangents = {cotangent_key(name): x for name, x in self.case.cotangents.items()}
        return run_whole(self._apply, self.expected.graph, {**self.case.arrays, **cotangents})

    def _apply(self, node: Node, operands: list[Any]) -> np.ndarray:
        if node in self.known and node not in self.nodes:
            before, value = self.known[node]
            if all(x is y for x, y in zip(before, operands, strict=True)):
                return value
        step = self.wrong if node in self.nodes else right_step
        value = np.broadcast_to(step(node, operands), node.shape).astype(node.dtype)
        if not self.nodes:
            self.known[node] = operands, value
        return value
