"""Turning the corrected interpreter on, for the rest of the process."""

import os
from importlib import import_module


def install() -> None:
    """Call it before Triton is first imported: its own functions are compiled or not from then."""
    os.environ["TRITON_INTERPRET"] = "1"
    for corrections in ".floats", ".launch", ".libdevice", ".replay", ".shortcuts":
        import_module(corrections, __package__)
