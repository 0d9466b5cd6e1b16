"""Reading an exception: where it arose, and whether it is a mistake, a refusal or full memory."""

import dis
import re
import sys
import traceback
from types import TracebackType

from oracle.errors import is_user_code
from oracle.model.problem import source_line

_NEVER_MEANT = NameError, AttributeError, SyntaxError, RecursionError
_MEANT_IF_RAISED = TypeError, LookupError, ArithmeticError, ImportError
# What these raise is about the call that they were given, and was not chosen by the subject.
LIBRARIES = {"torch", "triton", "numpy", "jax", "cupy", "wgpu", "oracle", *sys.stdlib_module_names}
# How libraries word a layout that they cannot take. A name in code, as in `contiguous()`, is none.
_ABOUT_LAYOUT = re.compile(
    r"(?<!\.)\b(contiguous|strided|strides in|aligned|descriptor last dim|in-place modification"
    r"|incompatible function arguments)\b(?![('\"])"
)
# How libraries word sizes, a device or WGSL that make no sense, which no layout is the cause of.
_MALFORMED = re.compile(
    r"is invalid for input of size|must match the (existing )?size|match the broadcast shape"
    r"|shapes cannot be multiplied|Sizes of tensors must match|negative dimension|device string"
    r"|size calculation overflowed|could not (be )?broadcast|cannot reshape array|\) not aligned:"
    r"|parsing error"
)
_ALLOCATION = re.compile(r"allocat(?:e|ing) (?:more than )?(\d[\d,]*\.?\d*) ?(bytes|[KMGTPE]i?B)")


def is_mistake(error: BaseException) -> bool:
    """Whether an exception is one that no author intends, such as a NameError.

    The others may be refusals. They come from a `raise` or an `assert`, or from a library that
    rejects its arguments, as torch's `view` does for a strided tensor.
    """
    inner = error.__cause__ or error.__context__
    if inner and type(error).__name__ == "CompilationError":  # Triton wraps what a kernel raises
        return is_mistake(inner)
    if _MALFORMED.search(str(error)):
        return True
    if _ABOUT_LAYOUT.search(str(error)):
        return False
    if isinstance(error, _NEVER_MEANT) or isinstance(_reworded(error), _NEVER_MEANT):
        return True
    if (last := _innermost(error)) is None:
        return False
    instruction, module = _instruction_at(last), last.tb_frame.f_globals.get("__name__", "")
    if instruction.startswith(("CALL", "PRECALL", "LOAD_ATTR")):  # a property is a call too
        return isinstance(error, _MEANT_IF_RAISED)
    if module.startswith("triton.language"):  # the kernel does not compile
        return not last.tb_frame.f_code.co_name.endswith("_assert")
    if instruction.startswith(("RAISE", "RERAISE")):
        return isinstance(error, _MEANT_IF_RAISED) and module.partition(".")[0] in LIBRARIES
    return True  # an operator, an index or an unpacking has failed


def is_raised(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` in Python, and not from a failed call."""
    last = _innermost(error)
    return last is not None and "RAISE" in _instruction_at(last)


def line_of(error: BaseException) -> str | None:
    """The innermost line of the user's in its traceback, or else the first that its text names."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if is_user_code(x.filename)]
    line = source_line(frames[-1].filename, frames[-1].lineno) if frames else None
    return line or line_named_in(str(error))


def line_named_in(text: str) -> str | None:
    """The first line of source in what a library, a tool or a dying process has printed."""
    found = re.search(r'([^/\s"]+\.py)(?::|", line )(\d+)', text)
    return source_line(found[1], found[2]) if found else None


def bytes_wanted(error: BaseException) -> float:
    """How much memory an allocation that failed has asked for. 0 if the error does not say."""
    if found := _ALLOCATION.search(str(error)):
        return float(found[1].replace(",", "")) * 1024.0 ** "BKMGTPE".index(found[2][0].upper())
    # Python gives no size for a list or a bytearray that it cannot make, and that takes a vast one.
    is_pythons = _innermost(error) and not error.args and not is_raised(error)
    return float("inf") if is_pythons else 0


def _innermost(error: BaseException) -> TracebackType | None:
    """The last place in Python code. Cython adds places of its own, which have none."""
    last, place = None, error.__traceback__
    while place:
        last = place if _instruction_at(place) else last
        place = place.tb_next
    return last


def _reworded(error: BaseException) -> BaseException | None:
    """The exception that this one was raised from, or that it quotes."""
    earlier = error.__context__
    return error.__cause__ or (earlier if earlier and str(earlier) in str(error) else None)


def _instruction_at(place: TracebackType) -> str:
    steps = dis.get_instructions(place.tb_frame.f_code)
    done = [x.opname for x in steps if x.offset <= place.tb_lasti and x.opname != "RESUME"]
    return done[-1] if done else ""
