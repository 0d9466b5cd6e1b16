"""How an op's `agrees_with` is judged: for what it means, and not as a kernel would be."""

from dataclasses import replace

from oracle.declare.op import Op
from oracle.declare.tolerances import Tolerance
from oracle.envelope.graph import Graph
from oracle.generate.case import Case
from oracle.run.messages import Problem

_WIDE = {"float32", "float64"}


def loosened(tolerance: Tolerance, graph: Graph) -> Tolerance:
    """Eager code on 16-bit arrays rounds after every step."""
    is_half = graph.half is not None and tolerance.rule in ("envelope", "sampled")
    return replace(tolerance, compute=str(graph.half)) if is_half else tolerance


def allowed_to_differ(op: Op, case: Case, problem: Problem) -> bool:
    """It need not take every case. Nor do its values count in a dtype that has a wide rival."""
    narrow = any(
        _WIDE & set(own) and case.arrays[name].dtype.name not in _WIDE
        for name, own in op.dtype_choices.items()
    )
    return problem.kind in ("exception", "no_gradient") or (problem.kind == "value" and narrow)
