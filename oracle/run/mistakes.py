"""Telling a mistake in a subject's code from a refusal of a case, and from a full machine."""

import dis
import re
import sys
from types import TracebackType

_NEVER_MEANT = NameError, AttributeError, SyntaxError, RecursionError
_MEANT_IF_RAISED = TypeError, LookupError, ArithmeticError, ImportError
# What these raise is about the call that they were given, and was not chosen by the subject.
_LIBRARIES = {"torch", "triton", "numpy", "jax", "cupy", "wgpu", "oracle", *sys.stdlib_module_names}
_ALLOCATION = re.compile(r"allocat(?:e|ing) (?:more than )?(\d[\d,]*\.?\d*) ?(bytes|[KMGTPE]i?B)")


def is_mistake(error: BaseException) -> bool:
    """Whether it is a NameError, an AttributeError or the like, which no author intends.

    The others come from a `raise` or an `assert`, or from a library that rejects its arguments,
    as torch's `view` does for a strided tensor.
    """
    while type(error).__name__ == "CompilationError" and (inner := _cause_of(error)):
        error = inner  # Triton wraps what a kernel's code raises
    if isinstance(error, _NEVER_MEANT):
        return True
    if (last := _innermost(error)) is None:
        return False
    instruction = _instruction_at(last)
    if instruction.startswith(("CALL", "PRECALL", "LOAD_ATTR")):  # a property is a call too
        is_binding = "incompatible function arguments" in str(error)  # as pybind11 rejects strides
        return isinstance(error, _MEANT_IF_RAISED) and not is_binding
    if instruction.startswith(("RAISE", "RERAISE")):
        package = last.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        return isinstance(error, _MEANT_IF_RAISED) and package in _LIBRARIES
    return True  # an operator, an index or an unpacking has failed


def bytes_wanted(error: BaseException) -> float:
    """How much memory an allocation that failed has asked for. 0 if the error does not say."""
    if found := _ALLOCATION.search(str(error)):
        return float(found[1].replace(",", "")) * 1024.0 ** "BKMGTPE".index(found[2][0].upper())
    # Python gives no size for a list or a bytearray that it cannot make, and that takes a vast one.
    last = _innermost(error)
    is_pythons = last is not None and not error.args and "RAISE" not in _instruction_at(last)
    return float("inf") if is_pythons else 0


def _innermost(error: BaseException) -> TracebackType | None:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last


def _cause_of(error: BaseException) -> BaseException | None:
    return error.__cause__ or error.__context__


def _instruction_at(place: TracebackType) -> str:
    steps = dis.get_instructions(place.tb_frame.f_code)
    return [step.opname for step in steps if step.offset <= place.tb_lasti][-1]


def is_raised(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` in Python, and not from a failed call."""
    last = _innermost(error)
    return last is not None and "RAISE" in _instruction_at(last)
