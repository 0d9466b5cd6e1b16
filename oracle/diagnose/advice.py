"""Advice that takes no run of the kernel: from a failure's kind, or an option left undeclared."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from oracle.declare.inputs import Array
from oracle.declare.op import Selection
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.problem import Kind, Problem

from .experiments import Hint

_BY_KIND = {
    Kind.BATCH_DEPENDENT: (
        "its values are right in this batch: look for a tile size, a split or a shift that is "
        "chosen from the whole batch, and for a path that depends on where a row starts"
    ),
    Kind.AUTOTUNE_RERUN: (
        "the autotuner runs a kernel many times on the same arguments: name what it updates in "
        "restore_value=[...], and what it adds to from zero in reset_to_zero=[...]"
    ),
    Kind.SECOND_BACKWARD: (
        "the first backward pass is right: look for a saved tensor that it overwrites, and for "
        "sums that it does not clear. To refuse a second pass, use `raise` or `assert`."
    ),
    Kind.OVERWRITTEN: (
        "look for a buffer that is kept from call to call, and is returned or saved; if callers "
        "expect a result to be overwritten, name it in mutates=[...]"
    ),
    Kind.OTHER_STREAM: (
        "launch on the caller's current stream; any other must wait for that one first, and be "
        "waited for before the call returns"
    ),
    Kind.OVERFLOW: (
        "widen the index with .to(tl.int64) before that step. If no case is so large, say so in "
        'subject(...): dims={"name": oracle.Dim(max=...)} or supports=lambda ...'
    ),
    Kind.ALLOCATION: "look for a size that has wrapped, or is worked out from a value or a stride",
}
_NARROWING = (
    "if the kernel is not meant to take this case, narrow its domain in subject(...): "
    'dims={"name": oracle.Dim(max=..., multiple_of=...)}, dtypes=[...] or supports=lambda ...'
)
_REQUIRING = 'if the module is optional, declare it in subject(...): requires=["name"]'


def advice_for(problem: Problem) -> Iterator[Hint]:
    if problem.kind in _BY_KIND:
        yield Hint(_BY_KIND[problem.kind])
    elif problem.kind == Kind.EXCEPTION and problem.error_type == "ModuleNotFoundError":
        yield Hint(_REQUIRING)
    elif problem.kind == Kind.EXCEPTION and not problem.is_mistake:
        yield Hint(_NARROWING)


def declaration_hints(runner: Runner, attempt: Attempt) -> Iterator[str]:
    """Name any option, left out of the op's declaration, that would account for the failure."""
    op, problem = runner.check.op, attempt.failure
    if problem.kind == Kind.VALUE and not (op.selections or attempt.expected.graph.draws):
        for name in filter(lambda name: _passes_as_selection(attempt, name), attempt.result):
            yield (
                "it breaks a tie unlike the reference. If any choice is right, declare "
                f"outputs={{{name!r}: oracle.Selection()}}"
            )
    if problem.kind == Kind.NONDETERMINISTIC and attempt.expected.graph.draws:
        yield "the same seed must give the same draws: take it from an input, or a global generator"
    if problem.kind in (Kind.EXCEPTION, Kind.CRASH, Kind.OUT_OF_BOUNDS, Kind.STRAY_READ):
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
