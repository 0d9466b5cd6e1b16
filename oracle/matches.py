"""`assert_matches`: the envelope, for a result that an existing test has already computed."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .declare.calls import defaults_of, signature_of
from .declare.languages import languages_of
from .declare.tolerances import policy_from
from .emulators.triton import is_emulating
from .envelope.compare import first_miss
from .envelope.evidence import Evidence, is_only_gross
from .envelope.expected import Expected, leading_dtype
from .envelope.languages import Reader
from .envelope.reference import ReferenceTracer
from .errors import Mismatch, OracleError
from .graph.arrays import as_numpy, is_array, is_tensor
from .graph.tracing import NeedsValues
from .model.case import Sample
from .model.dtypes import stands_for
from .model.names import match_result
from .model.problem import WrongOutput


def assert_matches(
    actual: Any,
    reference: Callable[..., Any],
    *inputs: Any,
    tolerance: str | Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Raise `Mismatch` unless a right kernel could give `actual` for reference(*inputs, **options).

    `reference` is a torch or JAX function, or a module. Arrays may be torch's, JAX's or NumPy's.
    `tolerance` is a rule's name, or an entry as in tolerances.yaml. It also raises where zeros
    would have passed.
    """
    __tracebackhide__ = True
    _warn_of_tritons_interpreter()
    expected = expected_of(reference, inputs, tolerance, options)
    evidence = require_allowed(actual, expected)
    if evidence.unproven:
        # Hypothesis draws another case instead, and fails the test if none proves anything.
        if (hypothesis := sys.modules.get("hypothesis")) and hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise Mismatch(f"inconclusive: {evidence.reason}")
    if gross := [name for name in evidence.outputs if is_only_gross(expected, name)]:
        warnings.warn(
            f"{', '.join(gross)} was checked only for gross errors, since right kernels of this "
            "op differ widely on nearly parallel rows or outliers. Use zero-mean normal inputs.",
            stacklevel=2,
        )


def expected_of(
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    tolerance: str | Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Expected:
    """What a right kernel may give for reference(*inputs, **options)."""
    # Tracing may start JAX's GPU back end, which would take most of the device's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not callable(reference):
        raise OracleError("the reference is a function of the inputs, not an expected array")
    signature = signature_of(reference)
    if {"atol", "rtol"} & options.keys() - signature.parameters.keys():
        raise OracleError("it needs no atol or rtol; as a last resort they go in tolerance={...}")
    policy = policy_from(tolerance)
    given = {f"input {index}": value for index, value in enumerate(inputs)} | dict(options)
    given = {name: x.item() if isinstance(x, np.generic) else x for name, x in given.items()}
    arrays = {name: as_numpy(value) for name, value in given.items() if is_array(value)}

    def call(replaced: dict[str, float], tracers: dict[str, Any]) -> Any:
        values = list((given | replaced | tracers).items())
        return reference(*(x for _, x in values[: len(inputs)]), **dict(values[len(inputs) :]))

    types = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    scalars = defaults_of(signature, list(signature.parameters)[: len(inputs)]) | given
    languages = languages_of(reference)
    if not any(map(is_tensor, given.values())):
        languages = languages._replace(is_open=False)
    tracer = ReferenceTracer(Reader(languages))
    try:
        graph = tracer.graph(call, types, scalars)
    except NeedsValues:
        graph = tracer.graph(call, types, scalars, values=arrays)
    policy.entry.require_names(policy.place, "outputs", graph.outputs)
    tolerances = {name: policy.tolerance("", leading_dtype(arrays), name) for name in graph.outputs}
    return Expected(graph, arrays, {}, tolerances)


def require_allowed(actual: Any, expected: Expected) -> Evidence:
    """Raise `Mismatch` unless a result is within what is expected. Return what that proves."""
    __tracebackhide__ = True
    graph = expected.graph
    try:
        outputs = match_result(actual, list(graph.outputs))
    except ValueError as error:
        raise Mismatch(str(error)) from None
    result = {}
    for name, node in graph.outputs.items():
        got = as_numpy(outputs[name])
        if type(outputs[name]) is float and float(got.astype(node.dtype)) == got:  # from .item()
            got = got.astype(node.dtype)
        if got.shape != node.shape:
            raise Mismatch(f"{name} has shape {list(got.shape)}, not {list(node.shape)}")
        if not stands_for(got.dtype.name, node.dtype):
            raise Mismatch(f"{name} is {got.dtype}, not {node.dtype}")
        result[name] = Sample(got)
    followed, evidence = expected.following(result), Evidence()
    if isinstance(followed, WrongOutput):
        raise Mismatch(str(followed))
    if miss := first_miss(followed, result):
        raise Mismatch(str(miss))
    if expected.draws:
        warnings.warn(
            "the reference draws random numbers, and one result only shows that it is a possible "
            "one. oracle.verify also tests the frequencies, and that the draws are independent.",
            stacklevel=3,
        )
    evidence.add(followed, result)
    return evidence


def _warn_of_tritons_interpreter() -> None:
    triton = sys.modules.get("triton")
    if triton and triton.knobs.runtime.interpret and not is_emulating():
        warnings.warn(
            "Triton's interpreter is on, and it gets bfloat16 and FP8 wrong, so a right kernel may "
            "fail here. Call oracle.interpret_triton() first, to use the oracle's emulator.",
            stacklevel=3,
        )
