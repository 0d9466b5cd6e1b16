"""Telling what the emulator cannot do from what is wrong with a kernel."""

from pathlib import PurePath

from oracle.model.problem import Kind, Stop

from .ir import Line


class KernelError(AssertionError):
    """A GPU would refuse this too, or the kernel has broken its own assertion."""


class GridError(KernelError):
    """A launch has more programs than a GPU takes."""


def unsupported(what: str) -> Stop:
    return Stop(Kind.UNSUPPORTED, f"the Triton emulator cannot run {what}")


def fault(kind: Kind, line: Line | None, what: str) -> Stop:
    """The failure of an access that was stopped before it did harm."""
    return Stop(kind, f"{line} {what}", prevented=True, line=PurePath(str(line)).name)
