"""What can be found wrong with a declaration once its reference is traced."""

from contextlib import suppress
from itertools import filterfalse

from oracle.cases.fill import fill_inputs, out_buffers
from oracle.envelope.evaluate import require_rules
from oracle.envelope.reference import graph_of
from oracle.envelope.selection import selecting_node
from oracle.errors import DeclarationError, TooLarge, about, require_known
from oracle.model.case import Case, Recipe
from oracle.model.dtypes import stands_for
from oracle.model.names import ANY_COTANGENT, cotangent_key, is_cotangent

from .runner import Runner
from .stepping import check_results


def check_traced_at(runner: Runner, recipe: Recipe) -> None:
    with suppress(TooLarge):  # the sweep leaves that case out, and says so
        check_traced(runner, fill_inputs(runner.check.op, recipe))


def check_traced(runner: Runner, case: Case) -> None:
    """Raise if the op, the subject or their tolerances do not fit the reference's graph."""
    op, subject = runner.check.op, runner.check.subject
    graph, whole = runner.graph(case), graph_of(op, op.grad, case)
    require_rules(runner.expect(case).bounded)
    entry, place = runner.policy.entry, runner.policy.place
    entry.require_names(place, "outputs", whole.outputs)
    entry.require_names(place, "subjects", [other.name for other in op.subjects])

    with about(op.name):
        require_known("output", op.outputs, whole.outputs)
        for name in op.selections:
            selecting_node(graph, name)
        for name in op.writes:
            array, node = case.arrays[name], graph.outputs.get(name)
            if node is None:
                raise DeclarationError(f"it writes {name}, so it must return a dict with that key")
            if node.shape != array.shape or not stands_for(array.dtype.name, node.dtype):
                raise DeclarationError(
                    f"its result {name} is {node.dtype}{list(node.shape)}, which cannot be written "
                    f"to the input, {array.dtype}{list(array.shape)}"
                )
    if op.stepping:
        check_results(op, case, graph)
    out_buffers(subject, graph)
    with about(f"{op.name} / {subject.name}"):
        named = filter(is_cotangent, [*subject.mutates, *subject.layouts])
        require_known("cotangent", named, [*map(cotangent_key, whole.cotangents), ANY_COTANGENT])
        arrays = [*op.arrays, *whole.outputs, *subject.out, *subject.scratch]
        require_known("array in mutates:", filterfalse(is_cotangent, subject.mutates), arrays)
        results = [name for name in graph.outputs if not name.startswith("grad:")]
        offered = [*op.inputs, *results, *subject.out, *subject.scratch]
        if subject.backward:
            for params in subject.params:
                subject.backward.sources([*offered, *params], list(graph.cotangents))
