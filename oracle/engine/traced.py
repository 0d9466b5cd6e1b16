"""What can be found wrong with a declaration once its reference is traced."""

from contextlib import suppress
from itertools import filterfalse

from oracle.declare.results import ANY_COTANGENT, cotangent_key, is_cotangent
from oracle.declare.validate import about, require_known
from oracle.dtypes import stands_for
from oracle.envelope.evaluate import require_rules
from oracle.envelope.selection import chooser
from oracle.errors import DeclarationError, TooLarge
from oracle.generate.case import Case, Recipe
from oracle.generate.fill import buffers, fill_inputs
from oracle.generate.graphs import graph_of
from oracle.trial import Trial
from oracle.trial.window import check_results


def check_traced_at(trial: Trial, recipe: Recipe) -> None:
    with suppress(TooLarge):  # the sweep leaves that case out, and says so
        check_traced(trial, fill_inputs(trial.check.op, recipe))


def check_traced(trial: Trial, case: Case) -> None:
    op, subject = trial.check.op, trial.check.subject
    graph, whole = trial.graph(case), graph_of(op, op.grad, case)
    require_rules(trial.expect(case).bounded)
    entry, place = trial.policy.entry, trial.policy.place
    entry.require_names(place, "outputs", whole.outputs)
    entry.require_names(place, "subjects", [other.name for other in op.subjects])

    with about(op.name):
        require_known("output", op.outputs, whole.outputs)
        for name in op.selections:
            chooser(graph, name)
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
    buffers(subject, graph)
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
