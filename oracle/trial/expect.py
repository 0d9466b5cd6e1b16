"""What a subject may give for a case, under its tolerances."""

from collections.abc import Sequence
from dataclasses import replace

from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.generate.case import Case
from oracle.generate.graphs import graph_of
from oracle.judge.expected import Expected, leading_dtype

from .trusted import loosened
from .window import check_results, unjudged_state


def expectation(check: Check, policy: Policy, case: Case) -> tuple[Expected, Sequence[str]]:
    """With the outputs that it leaves out: a stepper's state, where its rule is for signals."""
    op, subject, dtype = check.op, check.subject, leading_dtype(case.arrays)
    graph = graph_of(op, subject.grad, case)
    if op.stepping:
        check_results(op, case, graph)
    tolerances = {name: policy.tolerance(subject.name, dtype, name) for name in graph.outputs}
    if subject.trusted:
        tolerances = {name: loosened(own, graph) for name, own in tolerances.items()}
    if unjudged := unjudged_state(op, tolerances):
        tolerances = {name: own for name, own in tolerances.items() if name not in unjudged}
        graph = replace(graph, outputs={name: graph.outputs[name] for name in tolerances})
    expected = Expected(
        graph,
        case.arrays,
        case.cotangents,
        tolerances,
        specified=case.specified,
        selections=op.selections,
    )
    return expected, unjudged
