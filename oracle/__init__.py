"""Tells whether a kernel is right, from a plain JAX function that says what it means.

The names in `__all__`, here and in `oracle.suite`, are public. The other modules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DeclarationError, Mismatch, OracleError

if TYPE_CHECKING:
    from .declare.dims import Dim
    from .declare.inputs import Array, Derived, Offsets, OneOf, Size, Values
    from .declare.known_faults import KnownFault
    from .declare.op import Op, op
    from .declare.outputs import Output, Selection
    from .declare.stepper import Stepper
    from .declare.subject import Subject
    from .matches import assert_matches
    from .run.interpreter.install import interpret_triton
    from .run.webgpu.dispatch import dispatch_wgsl

__all__ = [
    "Array",
    "DeclarationError",
    "Derived",
    "Dim",
    "KnownFault",
    "Mismatch",
    "Offsets",
    "OneOf",
    "Op",
    "OracleError",
    "Output",
    "Selection",
    "Size",
    "Stepper",
    "Subject",
    "Values",
    "assert_matches",
    "dispatch_wgsl",
    "interpret_triton",
    "op",
]

# Imported on first use, so that `oracle --help` loads neither NumPy nor JAX.
_HOMES = {
    **dict.fromkeys(["Array", "Derived", "Offsets", "OneOf", "Size", "Values"], ".declare.inputs"),
    **dict.fromkeys(["Op", "op"], ".declare.op"),
    **dict.fromkeys(["Output", "Selection"], ".declare.outputs"),
    "Dim": ".declare.dims",
    "KnownFault": ".declare.known_faults",
    "Stepper": ".declare.stepper",
    "Subject": ".declare.subject",
    "assert_matches": ".matches",
    "dispatch_wgsl": ".run.webgpu.dispatch",
    "interpret_triton": ".run.interpreter.install",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oracle' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
