"""Telling what the interpreter cannot do from what is wrong with a kernel."""

from ..messages import Stop


def unsupported(what: str) -> Stop:
    return Stop("unsupported", f"Triton's interpreter cannot run {what}")
