"""Turning the corrected interpreter on, for the rest of the process."""

import os
from importlib import import_module

_CORRECTIONS = "accesses arithmetic assembly dots floats host launch libdevice replay shortcuts"


def install() -> None:
    """Call it before Triton is first imported: its own functions are compiled or not from then."""
    os.environ["TRITON_INTERPRET"] = "1"
    for corrections in _CORRECTIONS.split():
        import_module(f".{corrections}", __package__)
