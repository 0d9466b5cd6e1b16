"""Testing a reference against the function that its author trusts, before any kernel is blamed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from oracle.declare.op import DeclaredOp
from oracle.declare.tolerances import Tolerance
from oracle.errors import DeclarationError
from oracle.graph import Graph
from oracle.model.case import Case
from oracle.model.problem import Kind, Problem
from oracle.model.result import Result

_WIDE = {"float32", "float64"}


def require_agreement(results: Iterable[Result], must_run: bool) -> list[str]:
    """`results` are those of each way to call the function, and are taken until one has run.

    It returns what was not compared.
    """
    reasons = []
    for result in results:
        if result.failure:
            raise DeclarationError(
                f"{result.op}: the reference and the trusted function in {result.subject} differ, "
                "so no kernel is judged. What is allowed below comes from the reference.\n"
                + _indented(result.failure.lines())
            )
        if result.cases:
            return list(_not_compared(result))
        reasons.append(f"{result.subject}: {result.reason}")
    if reasons and must_run:
        raise DeclarationError(f"{result.op}: agrees_with ran on no case\n{_indented(reasons)}")
    return []


def _not_compared(result: Result) -> Iterator[str]:
    if "forward only" in result.domain:
        yield "the reference's gradients against agrees_with, which autograd does not reach"
    if result.left_out:
        first, count = result.left_out[0], len(result.left_out)
        yield (
            f"the reference against agrees_with in {count} of {count + result.cases} cases, "
            f"such as {first.dims}: {first.text.splitlines()[0]}"
        )


def _indented(texts: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for text in texts for line in text.splitlines())


def loosened(tolerance: Tolerance, graph: Graph) -> Tolerance:
    """Eager code on 16-bit arrays rounds after every step."""
    is_half = graph.half is not None and tolerance.rule in ("envelope", "sampled")
    return replace(tolerance, compute=str(graph.half)) if is_half else tolerance


def allowed_to_differ(op: DeclaredOp, case: Case, problem: Problem) -> bool:
    """It need not take every case. Nor do its values count in a dtype that has a wide rival."""
    narrow = any(
        _WIDE & set(own) and case.arrays[name].dtype.name not in _WIDE
        for name, own in op.dtype_choices.items()
    )
    return problem.kind in (Kind.EXCEPTION, Kind.NO_GRADIENT) or (
        problem.kind == Kind.VALUE and narrow
    )
