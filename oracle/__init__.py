"""Tells whether a kernel is right, from a plain torch or JAX function that says what it means.

The names in `__all__`, here and in `oracle.suite`, are public. The other modules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DeclarationError, Mismatch, OracleError

if TYPE_CHECKING:
    from .autotuning import accuracy_check
    from .commands.judge import Judge
    from .declare.inputs import Array, Derived, Offsets, OneOf, Size, Values
    from .declare.lists import ListOf
    from .declare.op import Output, Selection, Stepper
    from .declare.sizes import Dim
    from .declare.subject import KnownFault, Subject
    from .decorators import Op, op
    from .emulators.triton import interpret_triton
    from .emulators.webgpu.dispatch import dispatch_wgsl
    from .matches import assert_matches
    from .verifying import verify

__all__ = [
    "Array", "DeclarationError", "Derived", "Dim", "Judge", "KnownFault", "ListOf", "Mismatch",
    "Offsets", "OneOf", "Op", "OracleError", "Output", "Selection", "Size", "Stepper", "Subject",
    "Values", "accuracy_check", "assert_matches", "dispatch_wgsl", "interpret_triton", "op",
    "verify",
]  # fmt: skip

# Imported on first use, so that `oracle --help` loads neither NumPy nor JAX.
_MODULE_OF = {
    **dict.fromkeys(["Array", "Derived", "Offsets", "OneOf", "Size", "Values"], ".declare.inputs"),
    **dict.fromkeys(["Op", "op"], ".decorators"),
    **dict.fromkeys(["Output", "Selection", "Stepper"], ".declare.op"),
    "ListOf": ".declare.lists",
    "accuracy_check": ".autotuning",
    "Judge": ".commands.judge",
    "verify": ".verifying",
    "Dim": ".declare.sizes",
    **dict.fromkeys(["KnownFault", "Subject"], ".declare.subject"),
    "assert_matches": ".matches",
    "dispatch_wgsl": ".emulators.webgpu.dispatch",
    "interpret_triton": ".emulators.triton",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'oracle' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
