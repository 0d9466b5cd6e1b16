"""Failures that an option left out of the op's declaration would account for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from oracle.declare.inputs import Array
from oracle.declare.outputs import Selection
from oracle.errors import DeclarationError
from oracle.judge.compare import first_miss
from oracle.judge.expected import Expected
from oracle.trial import Attempt, Trial


def declaration_hints(trial: Trial, attempt: Attempt) -> Iterator[str]:
    op, problem = trial.check.op, attempt.problem
    assert problem is not None
    if problem.kind == "value" and not op.selections:
        for name in filter(lambda name: _passes_as_selection(attempt, name), attempt.result):
            yield (
                "it breaks a tie otherwise than JAX does. If any choice is right, declare "
                f"outputs={{{name!r}: oracle.Selection()}}"
            )
    if problem.kind in ("exception", "crash", "out_of_bounds", "stray_read"):
        for name, spec in op.arrays.items():
            is_free = isinstance(spec, Array) and not (spec.index_of or spec.range)
            if is_free and attempt.case.arrays[name].dtype.name in ("int32", "int64"):
                yield f"{name} may hold any integer; if it holds indices, declare index_of="


def _passes_as_selection(attempt: Attempt, name: str) -> bool:
    with suppress(DeclarationError):  # it is no output that a kernel chooses
        followed = replace(attempt.expected, selections={name: Selection()}).following(
            attempt.result
        )
        return isinstance(followed, Expected) and not first_miss(followed, attempt.result)
    return False
